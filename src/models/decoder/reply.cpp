#include "models/decoder/reply.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>

namespace warploom::decoder {
namespace {

/// Only the last few tokens of a prompt bear on how the reply's are spelled.
std::span<const TokenId> context_of(const Tokenizer& tokenizer, std::span<const TokenId> prompt) {
  constexpr std::size_t ample = 32;
  const auto is_unknown = [&](TokenId token) { return token >= tokenizer.size(); };
  const std::span known(std::find_if(prompt.rbegin(), prompt.rend(), is_unknown).base(),
                        prompt.end());
  const std::span last = known.last(std::min(known.size(), ample));
  return tokenizer.decode_bytes(last, {.skip_special = true}).size() < ample / 2 ? known : last;
}

}  // namespace

Reply::Reply(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
             const text::ReplyFormat& format, const std::vector<std::string>& stops,
             const GenerateOptions& options)
    : tokenizer_(tokenizer),
      options_(options),
      has_markers_(format.calls != nullptr || format.start != text::ReplyFormat::Start::answer),
      stream_(tokenizer, {.skip_special = true}, context_of(tokenizer, prompt)),
      parser_(tokenizer, format,
              {.answer = [this](std::string_view text) { show(filter_.add(text)); },
               .reasoning = std::bind_front(&Reply::add_reasoning, this),
               .hidden = [this](std::string_view text) { show(filter_.add_hidden(text)); },
               .call = std::bind_front(&Reply::add_call, this)}),
      filter_(stops) {}

// Models pad their vocabularies, and the tokens that pad them have no text.
void Reply::add(TokenId token) {
  ++tokens_;
  if (token >= tokenizer_.size()) return;
  if (!tokenizer_.is_special(token)) return parser_.add_text(stream_.push(token));
  // A marker must not overtake the bytes of a character that the stream still holds.
  if (has_markers_) {
    parser_.add_text(stream_.finish());
    stream_ = TextStream(tokenizer_, {.skip_special = true}, tokenizer_.encode("a"));
  }
  parser_.add_special(tokenizer_.token(token));
}

void Reply::finish(Generation& result) {
  parser_.add_text(stream_.finish());
  parser_.finish();
  show(filter_.finish());
  result.text = filter_.text();
  result.stop_string = filter_.matched();
  result.reasoning = std::move(reasoning_);
  result.reasoning_tokens = reasoning_tokens_;
  result.tool_calls = std::move(calls_);
}

void Reply::show(std::string_view text) const {
  if (options_.on_text && !text.empty()) options_.on_text(text);
}

void Reply::add_reasoning(std::string_view text) {
  if (text.empty()) return;
  reasoning_ += text;
  reasoning_tokens_ = tokens_;
  if (options_.on_reasoning) options_.on_reasoning(text);
}

void Reply::add_call(ToolCall call) {
  if (filter_.stopped()) return;
  std::random_device random;
  call.id = fmt::format("call_{:08x}{:08x}{:08x}", random(), random(), random());
  calls_.push_back(std::move(call));
  if (options_.on_tool_call) options_.on_tool_call(calls_.back());
}

}  // namespace warploom::decoder
