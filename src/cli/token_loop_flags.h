#pragma once

// The flags for a language model's cache and speculation, which `generate` and `serve` share.

#include "cli/commands.h"
#include "warploom/tasks.h"

namespace warploom::cli {

struct TokenLoopArguments {
  std::uint64_t cache_memory = 0;
  bool quantize_cache = false;
  std::string draft = "ngram";
};

void add_token_loop_flags(Flags& flags, TokenLoopArguments& arguments);

/// Opens the draft model, if there is one.
TokenLoopOptions token_loop_options(const TokenLoopArguments& arguments,
                                    const CommonArguments& common, Console& console);

}  // namespace warploom::cli
