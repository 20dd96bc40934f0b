#include "models/decoder/reply.h"

#include <algorithm>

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
             const std::vector<std::string>& stops, Callback on_text, Callback on_reasoning)
    : known_tokens_(tokenizer.size()),
      harmony_(Harmony::after(tokenizer, prompt)),
      stream_(tokenizer, {.skip_special = true}, context_of(tokenizer, prompt)),
      reasoning_stream_(tokenizer, {.skip_special = true}),
      filter_(stops),
      on_text_(std::move(on_text)),
      on_reasoning_(std::move(on_reasoning)) {
  for (const std::string& stop : stops) {
    for (const TokenId token : tokenizer.encode(stop, {.match_special = true})) {
      if (tokenizer.is_special(token)) spellings_[token] = tokenizer.token(token);
    }
  }
}

// Models pad their vocabularies, and the tokens that pad them have no text.
void Reply::add(TokenId token) {
  if (token >= known_tokens_) return;
  const Harmony::Part part = harmony_ ? harmony_->add(token) : Harmony::Part::text;
  if (part == Harmony::Part::reasoning) add_reasoning(reasoning_stream_.push(token));
  if (part == Harmony::Part::text) show(filter_.add(stream_.push(token)));
  if (const auto found = spellings_.find(token); found != spellings_.end()) {
    show(filter_.add_hidden(found->second));
  }
}

std::string Reply::finish() {
  add_reasoning(reasoning_stream_.finish());
  show(filter_.add(stream_.finish()));
  show(filter_.finish());
  return filter_.text();
}

void Reply::add_reasoning(std::string_view text) {
  reasoning_ += text;
  if (on_reasoning_ && !text.empty()) on_reasoning_(text);
}

void Reply::show(std::string_view text) const {
  if (on_text_ && !text.empty()) on_text_(text);
}

}  // namespace warploom::decoder
