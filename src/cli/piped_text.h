#pragma once

// Text for a model from standard input, after clean_prompt. Each function throws if the input
// cannot be read, or goes on far beyond any context.

#include <optional>
#include <string>

namespace warploom::cli {

constexpr std::size_t prompt_mebibytes = 64;

std::string read_piped_text(std::size_t most_mebibytes = prompt_mebibytes);

/// Without its line break. Nothing at the end of the input.
std::optional<std::string> read_piped_line();

}  // namespace warploom::cli
