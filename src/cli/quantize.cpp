#include <fmt/core.h>

#include "cli/commands.h"
#include "warploom/gguf.h"

namespace warploom::cli {

int quantize(const CommonArguments& common, const QuantizeArguments& arguments, Console& console) {
  save_gguf(Checkpoint(common.model, console.reporter()), arguments.output,
            {parse_dtype(arguments.type), common.threads, console.reporter()});
  std::error_code error;
  const auto bytes = static_cast<double>(std::filesystem::file_size(arguments.output, error));
  if (!error) console.note(fmt::format("wrote {} ({:.1f} MB)", arguments.output, bytes / 1e6));
  return exit_done;
}

}  // namespace warploom::cli
