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
  if (stopped_) return {};
  text_ += piece;
  std::size_t match = std::string::npos;
  for (const std::string& stop : stops_) match = std::min(match, text_.find(stop, released_));
  if (match != std::string::npos) {
    stopped_ = true;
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
  if (!stopped_) hidden_.emplace_back(text_.size(), text_.size() + piece.size());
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
