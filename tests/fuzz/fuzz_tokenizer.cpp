#include "harness.h"

namespace warploom {

void fuzz::consume(std::string_view bytes) {
  use(Tokenizer::read(put_file("tokenizer.json", bytes)));
}

}  // namespace warploom
