#include "cli/text_list.h"

#include <unistd.h>

#include <algorithm>

#include "base/environment.h"
#include "base/fail.h"
#include "base/parse.h"
#include "cli/piped_text.h"

namespace warploom::cli {

void add_text_list_flags(Flags& flags, const std::string& name, TextListArguments& arguments) {
  flags.add(name, arguments.texts, "By default, each line of standard input").prompt();
  flags.add_switch("--truncate", arguments.truncate, true, "Cuts what is too long for the model");
  flags
      .add("--context", arguments.context,
           "The most tokens; by default, what the model's files say")
      .range(1, most_tokens);
  flags.add("--batch", arguments.batch, "The most texts that run at once").range(1, 1 << 20);
}

std::vector<std::string> read_text_list(const TextListArguments& arguments, Console& console) {
  if (!arguments.texts.empty()) return arguments.texts;
  if (is_terminal(STDIN_FILENO)) console.note("type one text a line, and then Ctrl-D");
  constexpr std::size_t most_mebibytes = 1024;
  std::string all = read_piped_text(most_mebibytes);
  std::ranges::replace(all, '\r', '\n');
  std::vector<std::string> lines;
  for (std::string_view rest = all; !rest.empty();) lines.emplace_back(take_until(rest, '\n'));
  while (!lines.empty() && trim(lines.back()).empty()) lines.pop_back();
  if (lines.empty())
    reject("there are no texts: give them as arguments, or as lines of standard input");
  return lines;
}

ModelOptions model_options(const TextListArguments& arguments, const CommonArguments& common) {
  return {.precision = parse_precision(common.precision),
          .batch = arguments.batch,
          .context = arguments.context};
}

}  // namespace warploom::cli
