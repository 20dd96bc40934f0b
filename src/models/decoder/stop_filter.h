#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace warploom::decoder {

/// Collects text up to the first stop string, and holds back an end that may yet become one. The
/// views that it returns last until its next call.
class StopFilter {
 public:
  /// Throws for a string that is empty or not UTF-8.
  explicit StopFilter(std::vector<std::string> stops);

  /// Returns what has become safe to show.
  std::string_view add(std::string_view piece);

  /// The same, for a piece that a stop string may spell out but that is no part of the text.
  std::string_view add_hidden(std::string_view piece);

  /// Returns what was held back.
  std::string_view finish() { return release(text_.size()); }

  bool stopped() const { return !matched_.empty(); }
  const std::string& matched() const { return matched_; }
  const std::string& text() const { return text_; }

 private:
  std::string_view release(std::size_t end);

  std::vector<std::string> stops_;
  std::string text_;
  std::vector<std::pair<std::size_t, std::size_t>>
      hidden_;  ///< Starts and ends, in what is held back.
  std::size_t released_ = 0;
  std::string matched_;
};

}  // namespace warploom::decoder
