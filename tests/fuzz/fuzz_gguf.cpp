#include "formats/gguf_reader.h"
#include "harness.h"
#include "warploom/chat.h"
#include "warploom/checkpoint.h"

namespace warploom {

void fuzz::consume(std::string_view bytes) {
  const std::filesystem::path path = put_file("model.gguf", bytes);
  const Checkpoint checkpoint(path);
  use(checkpoint.weights());
  formats::copy_gguf_metadata(path);
  checkpoint.gguf()->summary();
  const Tokenizer tokenizer(checkpoint);
  use(tokenizer);
  const std::vector<ChatMessage> chat{{"user", "Hi"}};
  ChatTemplate(checkpoint).encode(tokenizer, chat);
}

}  // namespace warploom
