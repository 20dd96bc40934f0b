#pragma once

#include <functional>

#include "text/marked_text.h"
#include "text/reply_format.h"

namespace warploom::text {

/// Takes a reply apart as it comes, into reasoning, an answer and calls of tools. The parts do not
/// depend on where the text is split. What only looks like the start of a call stays in the answer.
class ReplyParser {
 public:
  struct Listener {
    std::function<void(std::string_view)> answer, reasoning;
    std::function<void(std::string_view)> hidden;  ///< The special tokens in the answer.
    std::function<void(ToolCall)> call;
  };

  ReplyParser(const Tokenizer& tokenizer, const ReplyFormat& format, Listener listener);

  /// In whole UTF-8 characters. It is never taken for a special token that it spells.
  void add_text(std::string_view text);
  void add_special(std::string_view spelling);
  void finish();

  /// Whether the one call that the reply may have has come. All that follows is dropped.
  bool is_complete() const { return format_.has_one_call && has_called_; }

 private:
  enum class Part { start, header, reasoning, answer, call, after_call };

  struct Marker {
    std::string_view spelling;
    std::size_t special_bytes = 0;  ///< At its start.
  };
  using Markers = std::vector<Marker>;

  /// The first marker in what is pending; or, with no size, the first place where one may yet be.
  struct Found {
    std::size_t at = 0, size = 0;
  };

  /// Holds back white space that may turn out to be the end of a part.
  struct Trimmer {
    std::string add(std::string_view text);

    bool trims_start = false, holds_end = false;
    std::string held;
  };

  static Markers markers_of(const Tokenizer& tokenizer,
                            std::span<const std::string_view> spellings);
  Found find(const Markers& markers) const;
  std::size_t leading_space() const;
  void drop(std::size_t bytes) { pending_ = pending_.slice(bytes); }
  void pass(std::size_t bytes);
  void advance();

  // Each of these returns whether there is more to do.
  bool read_start();
  bool read_header();
  bool read_reasoning();
  bool read_answer();
  bool read_call();
  bool read_after_call();
  bool enter(Part part);

  ReplyFormat format_;
  Listener listener_;
  Markers openers_, reasoning_ends_, answer_ends_, header_ends_, closers_;

  Part part_ = Part::start;
  MarkedText pending_;
  std::string recipient_;          ///< Of a call in harmony.
  std::size_t trigger_bytes_ = 0;  ///< At the start of what is pending, in a call.
  std::size_t tried_bytes_ = 0;    ///< No call ends within these.
  Trimmer answer_, reasoning_{.trims_start = true, .holds_end = true};
  bool has_answer_ = false, has_called_ = false, is_finishing_ = false;
};

}  // namespace warploom::text
