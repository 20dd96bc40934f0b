#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <new>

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

void prepare_streams() {
  // A closed pipe and a limit on a file's size become errors, which name their cause.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  // A file would get the number of a closed stream, and then the messages that are meant for that.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

}  // namespace
}  // namespace warploom::cli

int main(int argc, char** argv) {
  using namespace warploom::cli;
  prepare_streams();
  try {
    return run_command_line(commands(), argc, argv);
  } catch (const std::bad_alloc&) {
    Console(false).error("out of memory; try a smaller model, batch or beam size");
  } catch (const std::exception& error) {
    Console(false).error(error.what());
  }
  return exit_failed;
}
