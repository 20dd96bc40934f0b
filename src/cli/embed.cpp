#include <fmt/format.h>

#include <charconv>
#include <filesystem>

#include "cli/commands.h"
#include "cli/outputs.h"
#include "cli/text_list.h"
#include "warploom/embedder.h"
#include "warploom/npy.h"

namespace warploom::cli {
namespace {

struct EmbedArguments {
  TextListArguments list;
  EmbedOptions embedding;
  bool normalize = false;
  std::string format = "text";
  std::string output;
  bool overwrite = false;
};

/// fmt would be compiled into this unoptimised program, and there may be millions.
std::string joined(std::span<const float> numbers, char separator) {
  constexpr std::size_t longest = 16;
  std::string text(numbers.size() * longest, separator);
  char* end = text.data();
  for (const float number : numbers) end = std::to_chars(end, end + longest, number).ptr + 1;
  text.resize(end - 1 - text.data());
  return text;
}

void print(const Array& vectors, bool as_json, Console& console) {
  const std::int64_t rows = vectors.shape()[0], width = vectors.shape()[1];
  if (as_json) console.result("{\"embeddings\":[");
  for (std::int64_t i = 0; i < rows; ++i) {
    const std::span row = vectors.values<float>().subspan(i * width, width);
    console.result(as_json ? fmt::format("{}[{}]", i > 0 ? "," : "", joined(row, ','))
                           : joined(row, ' ') + "\n");
  }
  if (as_json) console.result("]}\n");
}

int embed(const CommonArguments& common, const EmbedArguments& arguments, Console& console) {
  if (!arguments.output.empty()) {
    if (!arguments.overwrite) protect(arguments.output, "choose another name");
    prepare_output(arguments.output);
  }
  const std::vector<std::string> texts = read_text_list(arguments.list, console);
  EmbedOptions options = arguments.embedding;
  options.truncate = arguments.list.truncate;
  options.reporter = console.reporter();
  if (arguments.normalize) options.normalize = true;
  const Device device = open_device(common, console);
  const Array vectors = open_embedder(open_checkpoint(common.model, common, console), device,
                                      model_options(arguments.list, common))
                            ->embed(texts, options)
                            .vectors;
  if (arguments.output.empty()) {
    print(vectors, arguments.format == "json", console);
  } else {
    write_npy(arguments.output, vectors);
    console.note(fmt::format("wrote {}, {}", arguments.output, to_string(vectors.type())));
  }
  return exit_done;
}

std::string output_problem(const std::string& path) {
  return std::filesystem::path(path).extension() == ".npy" ? "" : "the name must end in .npy";
}

void declare(Flags& flags, CommonArguments& common, EmbedArguments& arguments) {
  add_text_list_flags(flags, "TEXT", arguments.list);
  add_model_flag(flags, common, default_model(Task::embed));
  const Flag format = flags.add("--format", arguments.format, "text is a line of numbers for each")
                          .one_of({"text", "json"});
  flags.add("-o,--output", arguments.output, "Writes an array [texts, dimensions] instead")
      .takes("FILE.npy")
      .check(output_problem)
      .excludes(format);
  flags.add_switch("--overwrite", arguments.overwrite, true, "Replaces that file");
  flags.add("--dimensions", arguments.embedding.dimensions, "Keeps only the first so many")
      .range(1, 1 << 24);
  flags.add_switch("--normalize", arguments.normalize, true,
                   "To length 1, even if the model's files do not ask");
  const Flag named = flags
                         .add("--prompt-name", arguments.embedding.prompt_name,
                              "One of the model's prompts, such as query")
                         .takes("NAME");
  flags.add("--prompt", arguments.embedding.prompt, "Goes before each text, such as 'query: '")
      .prompt()
      .excludes(named);
}

}  // namespace

Action embed_command(Flags& flags) { return make_action(flags, declare, embed); }

}  // namespace warploom::cli
