#include "cli/token_loop_flags.h"

namespace warploom::cli {

void add_token_loop_flags(Flags& flags, TokenLoopArguments& arguments) {
  flags.group("A language model's speed and memory");
  flags
      .add("--draft", arguments.draft, "What guesses the next tokens: a small model, ngram or none")
      .takes("MODEL|ngram|none")
      .shows_default();
  flags.add("--cache-memory", arguments.cache_memory, "The most for keys and values, such as 2GiB")
      .in_bytes();
  flags.add_switch("--quantize-cache", arguments.quantize_cache, true,
                   "Keeps keys and values in 8 bits");
}

TokenLoopOptions token_loop_options(const TokenLoopArguments& arguments,
                                    const CommonArguments& common, Console& console) {
  TokenLoopOptions options{.cache_memory = arguments.cache_memory,
                           .quantize_cache = arguments.quantize_cache,
                           .speculate = arguments.draft != "none"};
  if (options.speculate && arguments.draft != "ngram")
    options.draft = open_checkpoint(arguments.draft, common, console);
  return options;
}

}  // namespace warploom::cli
