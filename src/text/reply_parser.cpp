#include "text/reply_parser.h"

#include <algorithm>
#include <utility>

#include "text/call_reader.h"

namespace warploom::text {
namespace {

constexpr std::string_view spaces = " \t\r\n";

using Spellings = std::initializer_list<std::string_view>;

}  // namespace

std::string ReplyParser::Trimmer::add(std::string_view text) {
  if (trims_start) text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  const std::size_t end = holds_end ? text.find_last_not_of(spaces) + 1 : text.size();
  if (end == 0) {
    held += text;
    return {};
  }
  trims_start = false;
  return std::exchange(held, text.substr(end)).append(text.substr(0, end));
}

ReplyParser::Markers ReplyParser::markers_of(const Tokenizer& tokenizer,
                                             std::span<const std::string_view> spellings) {
  Markers markers;
  for (const std::string_view spelling : spellings) {
    if (spelling.empty()) continue;
    const TokenId first = tokenizer.encode(spelling, {.match_special = true}).at(0);
    markers.push_back({spelling, tokenizer.is_special(first) ? tokenizer.token(first).size() : 0});
  }
  return markers;
}

ReplyParser::ReplyParser(const Tokenizer& tokenizer, const ReplyFormat& format, Listener listener)
    : format_(format), listener_(std::move(listener)) {
  if (format.is_harmony) {
    // A model that leaves out the header still has its words shown.
    openers_ =
        markers_of(tokenizer, Spellings{"<|channel|>", "<|message|>", "<|constrain|>", "to="});
    header_ends_ = markers_of(tokenizer, Spellings{"<|message|>"});
    reasoning_ends_ = markers_of(tokenizer, Spellings{"<|end|>", "<|start|>", "<|channel|>"});
    answer_ends_ = reasoning_ends_;
    return;
  }
  openers_ = markers_of(tokenizer, {&format.reasoning_opener, 1});
  reasoning_ends_ = markers_of(tokenizer, {&format.reasoning_closer, 1});
  if (format.start != ReplyFormat::Start::either)
    part_ = format.start == ReplyFormat::Start::answer ? Part::answer : Part::reasoning;
  if (format.calls == nullptr) return;
  answer_ends_ = markers_of(tokenizer, format.calls->triggers);
  closers_ = markers_of(tokenizer, format.calls->closers);
  answer_.holds_end = true;
}

void ReplyParser::add_text(std::string_view text) {
  pending_.append(MarkedText(text, true));
  advance();
}

void ReplyParser::add_special(std::string_view spelling) {
  pending_.append(MarkedText(spelling));
  advance();
}

void ReplyParser::finish() {
  is_finishing_ = true;
  advance();
  if (!has_called_) listener_.answer(std::exchange(answer_.held, {}));
}

ReplyParser::Found ReplyParser::find(const Markers& markers) const {
  const std::string_view bytes = pending_.bytes();
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    for (const auto& [spelling, special_bytes] : markers) {
      const std::string_view there = bytes.substr(at, spelling.size());
      if (!spelling.starts_with(there) || pending_.has_plain(at, special_bytes)) continue;
      if (there == spelling) return {at, spelling.size()};
      if (!is_finishing_) return {at};
    }
  }
  return {bytes.size()};
}

std::size_t ReplyParser::leading_space() const {
  return std::min(pending_.bytes().find_first_not_of(spaces), pending_.size());
}

void ReplyParser::pass(std::size_t bytes) {
  for (std::size_t at = 0; at < bytes;) {
    const std::size_t end = std::min(pending_.end_of_run(at), bytes);
    const std::string_view run = pending_.bytes().substr(at, end - at);
    if (part_ == Part::reasoning) {
      if (pending_.is_plain(at)) listener_.reasoning(reasoning_.add(run));
    } else if (pending_.is_plain(at)) {
      has_answer_ = has_answer_ || run.find_first_not_of(spaces) != std::string::npos;
      listener_.answer(answer_.add(run));
    } else {
      listener_.hidden(run);
    }
    at = end;
  }
  drop(bytes);
}

void ReplyParser::advance() {
  for (bool goes_on = true; goes_on && pending_.size() > 0 && !is_complete();) {
    switch (part_) {
      case Part::start: goes_on = read_start(); break;
      case Part::header: goes_on = read_header(); break;
      case Part::reasoning: goes_on = read_reasoning(); break;
      case Part::answer: goes_on = read_answer(); break;
      case Part::call: goes_on = read_call(); break;
      case Part::after_call: goes_on = read_after_call(); break;
    }
  }
}

bool ReplyParser::enter(Part part) {
  part_ = part;
  tried_bytes_ = 0;
  return true;
}

bool ReplyParser::read_start() {
  const Found opener = find(openers_);
  if (opener.at > leading_space() || (opener.size == 0 && is_finishing_))
    return enter(Part::answer);
  if (opener.size == 0) return false;
  if (format_.is_harmony) return enter(Part::header);
  drop(opener.at + opener.size);
  return enter(Part::reasoning);
}

bool ReplyParser::read_header() {
  const Found end = find(header_ends_);
  if (end.size == 0) return false;
  const std::string header(pending_.bytes().substr(0, end.at));
  drop(end.at + end.size);
  const std::size_t to = header.find("to=");
  if (to != std::string::npos && format_.calls != nullptr) {
    constexpr std::string_view space_of_tools = "functions.";
    recipient_ = header.substr(to + 3, header.find_first_of(" <", to) - to - 3) + " ";
    if (recipient_.starts_with(space_of_tools)) recipient_.erase(0, space_of_tools.size());
    return enter(Part::call);
  }
  return enter(header.find("<|channel|>analysis") != std::string::npos ? Part::reasoning
                                                                       : Part::answer);
}

bool ReplyParser::read_reasoning() {
  const Found end = find(reasoning_ends_);
  pass(end.at);
  if (end.size == 0) return false;
  if (format_.is_harmony) return enter(Part::header);
  listener_.hidden(format_.reasoning_closer);
  drop(end.size);
  answer_.trims_start = true;
  return enter(Part::answer);
}

bool ReplyParser::read_answer() {
  const Found end = find(answer_ends_);
  pass(end.at);
  if (end.size == 0) return false;
  if (format_.is_harmony) return enter(Part::header);
  if (!format_.calls->is_bare()) {
    trigger_bytes_ = end.size;
  } else if (has_answer_) {
    pass(end.size);
    return true;
  }
  return enter(Part::call);
}

bool ReplyParser::read_call() {
  // Reading starts afresh each time, so it waits for a character that could end a call.
  const std::string_view bytes = pending_.bytes();
  const bool may_end =
      bytes.find_first_of("}]>", std::exchange(tried_bytes_, bytes.size())) != std::string::npos;
  const std::string text = may_end ? recipient_ + std::string(bytes.substr(trigger_bytes_)) : "";
  if (std::optional<CallsRead> read = read_calls(*format_.calls, text, format_.tools)) {
    drop(trigger_bytes_ + read->bytes - recipient_.size());
    for (ToolCall& call : read->calls) {
      if (!is_complete()) listener_.call(std::move(call));
      has_called_ = true;
    }
    answer_.held.clear();
    answer_.trims_start = !has_answer_;
    return enter(format_.is_harmony ? Part::answer : Part::after_call);
  }
  if (!is_finishing_) return false;
  pass(format_.calls->is_bare() ? 1 : trigger_bytes_);
  return enter(Part::answer);
}

bool ReplyParser::read_after_call() {
  const Found closer = find(closers_);
  if (closer.at > leading_space() || (closer.size == 0 && is_finishing_))
    return enter(Part::answer);
  if (closer.size == 0) return false;
  drop(closer.at + closer.size);
  return true;
}

}  // namespace warploom::text
