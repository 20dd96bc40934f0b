#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace warploom::decoder {

/// Translate between the names that llama.cpp and transformers give to the weights of a GGUF
/// `architecture`. They give nothing for a weight that these models do not have.
std::optional<std::string> name_from_gguf(std::string_view architecture, std::string_view name);
std::optional<std::string> name_to_gguf(std::string_view architecture, std::string_view name);

}  // namespace warploom::decoder
