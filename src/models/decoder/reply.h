#pragma once

#include <span>

#include "models/decoder/stop_filter.h"
#include "text/reply_parser.h"
#include "warploom/text_generator.h"

namespace warploom::decoder {

/// What the tokens that follow a prompt say: reasoning, text up to the first stop string, and
/// calls.
class Reply {
 public:
  /// Only the callbacks of `options` are used, and it must outlive this.
  Reply(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
        const text::ReplyFormat& format, const std::vector<std::string>& stops,
        const GenerateOptions& options);
  Reply(const Reply&) = delete;
  Reply& operator=(const Reply&) = delete;

  void add(TokenId token);

  /// Whether no further token could add to it.
  bool is_over() const { return filter_.stopped() || parser_.is_complete(); }

  /// Sets those parts of `result`.
  void finish(Generation& result);

 private:
  void show(std::string_view text) const;
  void add_reasoning(std::string_view text);
  void add_call(ToolCall call);

  const Tokenizer& tokenizer_;
  const GenerateOptions& options_;
  bool has_markers_;
  TextStream stream_;
  text::ReplyParser parser_;
  StopFilter filter_;
  std::string reasoning_;
  std::vector<ToolCall> calls_;
  std::size_t tokens_ = 0, reasoning_tokens_ = 0;
};

}  // namespace warploom::decoder
