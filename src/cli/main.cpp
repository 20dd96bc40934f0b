#include <algorithm>
#include <new>

#include "base/environment.h"
#include "cli/commands.h"

namespace warploom::cli {
namespace {

std::vector<Command> commands() {
  return {
      {"transcribe", "Turn speech into text", transcribe_command},
      {"generate", "Answer or chat with a language model", generate_command},
      {"embed", "Turn texts into vectors", embed_command},
      {"rerank", "Order documents by how well they answer a query", rerank_command},
      {"segment", "Find objects and their masks", segment_command},
      {"imagine", "Make or edit an image", imagine_command},
      {"serve", "Serve models over HTTP, with a page to try them", serve_command},
      {"run", "Run one graph of a model on .npy files", run_command},
      {"inspect", "Show a model's tensors, or how a graph compiles", inspect_command},
      {"bench", "Time a model's stages and kernels", bench_command},
      {"quantize", "Write a model as one GGUF file", quantize_command},
      {"models", "List, download or remove models of the hub", models_command},
      {"cache", "Show or clear the ahead-of-time cache", cache_command},
      {"devices", "List the devices, and why a backend has none", devices_command},
  };
}

}  // namespace
}  // namespace warploom::cli

int main(int argc, char** argv) {
  using namespace warploom::cli;
  warploom::prepare_standard_streams();
  try {
    std::vector<std::string> arguments = warploom::program_arguments(argc, argv);
    std::vector<char*> words(arguments.size());
    std::ranges::transform(arguments, words.begin(), [](std::string& word) { return word.data(); });
    return run_command_line(commands(), static_cast<int>(words.size()), words.data());
  } catch (const std::bad_alloc&) {
    Console(false).error("out of memory; try a smaller model, batch or beam size");
  } catch (const std::exception& error) {
    Console(false).error(error.what());
  }
  return exit_failed;
}
