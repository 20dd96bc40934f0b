#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace warploom::text {

/// Text that remembers which of its bytes are plain: they came from a user, and so may not spell a
/// special token. The marks follow the bytes through a chat template and into the tokenizer.
class MarkedText {
 public:
  MarkedText() = default;
  explicit MarkedText(std::string_view bytes, bool plain = false)
      : bytes_(bytes), marks_(bytes.size(), plain ? plain_mark : free_mark) {}

  std::string_view bytes() const { return bytes_; }
  std::size_t size() const { return bytes_.size(); }

  bool is_plain(std::size_t at) const { return marks_[at] == plain_mark; }
  bool has_plain(std::size_t at = 0, std::size_t count = std::string::npos) const {
    return std::string_view(marks_).substr(at, count).find(plain_mark) != std::string::npos;
  }

  /// Where the marks first differ from the one at `at`, or else the size.
  std::size_t end_of_run(std::size_t at) const {
    const std::size_t end = marks_.find_first_not_of(marks_[at], at);
    return end == std::string::npos ? size() : end;
  }

  MarkedText slice(std::size_t at, std::size_t count = std::string::npos) const {
    MarkedText part;
    part.bytes_ = bytes_.substr(at, count);
    part.marks_ = marks_.substr(at, count);
    return part;
  }

  /// `part` is a view into `bytes()`.
  MarkedText slice(std::string_view part) const {
    return slice(part.data() - bytes_.data(), part.size());
  }

  void append(const MarkedText& more) {
    bytes_ += more.bytes_;
    marks_ += more.marks_;
  }

 private:
  static constexpr char free_mark = 0;
  static constexpr char plain_mark = 1;

  std::string bytes_;
  std::string marks_;
};

}  // namespace warploom::text
