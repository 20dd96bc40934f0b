#pragma once

#include <string>
#include <string_view>

namespace warploom::whisper {

/// Whisper's code for a language written as "German", "DE" or "<|de|>". Others only lose their
/// case.
std::string normalise_language(std::string_view name);

}  // namespace warploom::whisper
