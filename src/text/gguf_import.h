#pragma once

#include <optional>
#include <string_view>

#include "text/definition.h"

namespace warploom::text {

/// The checkpoint's GGUF metadata, if it has any and that describes a tokenizer.
std::optional<Config> gguf_with_tokenizer(const Checkpoint& checkpoint);

Definition read_gguf_tokenizer(const Config& metadata);
TokenRoles read_gguf_roles(const Config& metadata);

/// The value of "tokenizer.ggml.pre" that cuts words as `pre_tokenizer` does, if there is one.
std::optional<std::string_view> gguf_name_of(const PreTokenizer& pre_tokenizer);

}  // namespace warploom::text
