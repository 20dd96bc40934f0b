#include "base/utf8.h"
#include "harness.h"
#include "warploom/chat.h"

namespace warploom {

void fuzz::consume(std::string_view bytes) {
  const std::vector<ChatMessage> chat{
      {"system", " Be brief. "}, {"user", "Hi <s>"}, {"assistant", "<think>hm</think>\nCaf\u00E9"}};
  const ChatTemplate layout = ChatTemplate::parse(bytes, {{"bos_token", "<s>"}});
  expect(is_utf8(layout.render(chat)), "a template gives UTF-8");
}

}  // namespace warploom
