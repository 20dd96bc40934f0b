#include "models/common/long_text.h"

namespace warploom {
namespace {

/// Long enough that the few tokens that a cut adds do not count.
constexpr std::size_t piece_bytes = 64 << 10;

/// At `at`, or just before it.
std::size_t character_start(std::string_view text, std::size_t at) {
  for (int i = 0; i < 3 && at > 0 && at < text.size() && (text[at] & 0xC0) == 0x80; ++i) --at;
  return at;
}

std::int64_t count_tokens(const Tokenizer& tokenizer, std::string_view text) {
  return std::ssize(tokenizer.encode(text, {.match_special = true}));
}

}  // namespace

std::string_view ample_start(const Tokenizer& tokenizer, std::string_view text,
                             std::int64_t tokens) {
  std::size_t end = 0;
  for (std::int64_t count = 0; count <= 2 * tokens;) {
    if (text.size() - end <= piece_bytes) return text;
    const std::size_t next = character_start(text, end + piece_bytes);
    count += count_tokens(tokenizer, text.substr(end, next - end));
    end = next;
  }
  return text.substr(0, end);
}

std::string_view ample_end(const Tokenizer& tokenizer, std::string_view text, std::int64_t tokens) {
  std::size_t start = text.size();
  for (std::int64_t count = 0; count <= 2 * tokens;) {
    if (start <= piece_bytes) return text;
    const std::size_t next = character_start(text, start - piece_bytes);
    count += count_tokens(tokenizer, text.substr(next, start - next));
    start = next;
  }
  return text.substr(start);
}

}  // namespace warploom
