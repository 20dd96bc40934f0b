#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/text_list.h"
#include "media/script.h"
#include "warploom/embedder.h"

namespace warploom::cli {
namespace {

struct RerankArguments {
  std::string query;
  TextListArguments list;
  std::string format = "text";
  int top = 0;
};

int rerank(const CommonArguments& common, const RerankArguments& arguments, Console& console) {
  const std::vector<std::string> documents = read_text_list(arguments.list, console);
  const Device device = open_device(common, console);
  std::vector<RankedDocument> ranking =
      open_reranker(open_checkpoint(common.model, common, console), device,
                    model_options(arguments.list, common))
          ->rerank(arguments.query, documents, {arguments.list.truncate, console.reporter()});
  if (arguments.top > 0 && arguments.top < std::ssize(ranking)) ranking.resize(arguments.top);
  const bool as_json = arguments.format == "json";
  std::vector<std::string> entries;
  entries.reserve(ranking.size());
  for (const auto& [index, score] : ranking) {
    entries.push_back(as_json ? fmt::format(R"({{"index":{},"relevance_score":{}}})", index,
                                            static_cast<float>(score))
                              : fmt::format("{:9.4f} {:4}  {}\n", score, index,
                                            media::one_line(documents[index])));
  }
  console.result(as_json ? fmt::format("{{\"results\":[{}]}}\n", fmt::join(entries, ","))
                         : fmt::to_string(fmt::join(entries, "")));
  return exit_done;
}

void declare(Flags& flags, CommonArguments& common, RerankArguments& arguments) {
  flags.add("QUERY", arguments.query, "What the documents should answer").prompt().required();
  add_text_list_flags(flags, "DOCUMENT", arguments.list);
  add_model_flag(flags, common, default_model(Task::rerank));
  flags.add("--format", arguments.format, "text is a line for each: score, index, document")
      .one_of({"text", "json"});
  flags.add("--top", arguments.top, "Lists only the best so many").range(1, 1 << 30);
}

}  // namespace

Action rerank_command(Flags& flags) { return make_action(flags, declare, rerank); }

}  // namespace warploom::cli
