#include "models/decoder/stop_filter.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/utf8.h"

namespace warploom::decoder {

StopFilter::StopFilter(std::vector<std::string> stops) : stops_(std::move(stops)) {
  for (const std::string& stop : stops_) {
    if (stop.empty() || !is_utf8(stop)) reject("a stop string must be UTF-8, and not empty");
  }
}

std::string_view StopFilter::add(std::string_view piece) {
  if (stopped()) return {};
  text_ += piece;
  std::size_t match = std::string::npos;
  for (const std::string& stop : stops_) {
    if (const std::size_t at = text_.find(stop, released_); at < match) match = at, matched_ = stop;
  }
  if (stopped()) {
    text_.resize(match);
    return finish();
  }

  const auto may_stop_from = [&](std::size_t start) {
    const std::string_view end = std::string_view(text_).substr(start);
    return std::ranges::any_of(stops_, [&](const auto& stop) { return stop.starts_with(end); });
  };
  std::size_t safe = released_;
  while (safe < text_.size() && !may_stop_from(safe)) ++safe;
  return release(safe);
}

std::string_view StopFilter::add_hidden(std::string_view piece) {
  const auto spells = [&](const std::string& stop) {
    return stop.find(piece) != std::string::npos;
  };
  if (std::ranges::none_of(stops_, spells)) return {};
  if (!stopped()) hidden_.emplace_back(text_.size(), text_.size() + piece.size());
  return add(piece);
}

std::string_view StopFilter::release(std::size_t end) {
  while (!hidden_.empty() && hidden_.front().first < end) {
    const auto [first, last] = hidden_.front();
    hidden_.erase(hidden_.begin());
    text_.erase(first, last - first);
    end -= std::min(last, end) - first;
    for (auto& later : hidden_)
      later = {later.first - (last - first), later.second - (last - first)};
  }
  const std::size_t start = std::exchange(released_, end);
  return std::string_view(text_).substr(start, end - start);
}

}  // namespace warploom::decoder
