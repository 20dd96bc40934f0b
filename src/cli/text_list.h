#pragma once

// The texts that `embed` and `rerank` take, and the flags that the two share.

#include "cli/commands.h"
#include "warploom/tasks.h"

namespace warploom::cli {

struct TextListArguments {
  std::vector<std::string> texts;
  bool truncate = false;
  std::int64_t context = 0;
  int batch = 0;
};

void add_text_list_flags(Flags& flags, const std::string& name, TextListArguments& arguments);

/// The arguments, or else the lines of standard input. Blank lines count, but for those at the end.
std::vector<std::string> read_text_list(const TextListArguments& arguments, Console& console);

ModelOptions model_options(const TextListArguments& arguments, const CommonArguments& common);

}  // namespace warploom::cli
