#include <fmt/core.h>

#include "cli/commands.h"
#include "cli/outputs.h"
#include "warploom/gguf.h"

namespace warploom::cli {
namespace {

struct QuantizeArguments {
  std::string type = "q8_0";
  std::string output;
};

int quantize(const CommonArguments& common, const QuantizeArguments& arguments, Console& console) {
  prepare_output(arguments.output);
  save_gguf(Checkpoint(common.model, console.reporter()), arguments.output,
            {parse_dtype(arguments.type), common.threads, console.reporter()});
  std::error_code error;
  const auto bytes = static_cast<double>(std::filesystem::file_size(arguments.output, error));
  if (!error) console.note(fmt::format("wrote {} ({:.1f} MB)", arguments.output, bytes / 1e6));
  return exit_done;
}

void declare(Flags& flags, CommonArguments& common, QuantizeArguments& arguments) {
  keep_common_flags(flags, {"--threads"});
  add_model_argument(flags, common, ".safetensors or .gguf");
  std::vector<std::string> types = quantised_types(DType::iq4_xs);
  types.insert(types.end(), {"f32", "f16", "bf16"});
  flags.add("--type", arguments.type, "The type of the matrices").one_of_any_case(types);
  flags.add("-o,--output", arguments.output).takes("FILE.gguf").required();
}

}  // namespace

Action quantize_command(Flags& flags) { return make_action(flags, declare, quantize); }

}  // namespace warploom::cli
