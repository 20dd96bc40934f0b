#pragma once

#include <chrono>

#include "cli/console.h"
#include "warploom/text_generator.h"

namespace warploom::cli {

/// A model's side of `generate`: it makes replies and shows them, and remembers the chat.
class Speaker {
 public:
  struct Settings {
    GenerateOptions options;
    std::optional<std::string> system;
    std::vector<Image> images;  ///< For the first turn.
    bool thinks = true, writes_json = false;
  };

  Speaker(const TextGenerator& generator, Settings settings, Console& console);

  /// Only with `is_raw` do the spellings of special tokens count.
  void complete(std::string_view text, bool is_raw);

  /// A turn that fails leaves the conversation as it was.
  void answer(std::string text);

  /// For the next turn.
  void attach(Image image) { attached_.push_back(std::move(image)); }
  void forget();

  /// Such as "48 tokens, 31.5 a second, the first after 0.20 s", for the latest reply.
  std::string speed() const;

 private:
  using Clock = std::chrono::steady_clock;

  GenerateOptions begin();
  void end_reasoning();
  void finish(const Generation& result);

  const TextGenerator& generator_;
  Settings settings_;
  Console& console_;
  std::vector<ChatMessage> messages_;
  std::vector<Image> attached_;
  bool is_reasoning_ = false;
  Clock::time_point start_, first_token_, last_token_;
  std::int64_t tokens_ = 0;
};

}  // namespace warploom::cli
