#pragma once

// The steps between text and the words that BPE merges. A tokenizer.json lists them as
// "normalizer" and "pre_tokenizer"; a new kind is one function and one case in stages.cpp.

#include <functional>
#include <string>
#include <vector>

#include "warploom/config.h"

namespace warploom::text {

/// Rewrites one piece of text as any number of pieces.
using Stage = std::function<std::vector<std::string>(const std::string&)>;

/// Cuts text into words as GPT-2 does, if `split_words`, and spells their bytes.
Stage byte_level_stage(bool add_prefix_space, bool split_words);

/// The stages of a tokenizer.json, in order. Throws for any that is not supported, decoders too.
std::vector<Stage> read_stages(const Config& tokenizer);

std::vector<std::string> run_stages(const std::vector<Stage>& stages, std::string text);

}  // namespace warploom::text
