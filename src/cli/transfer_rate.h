#pragma once

#include <deque>
#include <optional>
#include <string>

namespace warploom::cli {

/// The recent speed of a download, which may have begun in an earlier run.
class TransferRate {
 public:
  /// In bytes a second, once there has been time to tell. `now` is in seconds.
  std::optional<double> add(std::string_view task, double bytes, double now) {
    constexpr double window = 10, least = 0.5, spacing = 0.1;
    if (task != task_ || (!marks_.empty() && bytes < marks_.back().bytes)) marks_.clear();
    task_ = task;
    if (marks_.empty() || now - marks_.back().time >= spacing) marks_.push_back({now, bytes});
    while (marks_.size() > 2 && now - marks_.front().time > window) marks_.pop_front();
    const auto [then, before] = marks_.front();
    if (now - then < least || bytes == before) return std::nullopt;
    return (bytes - before) / (now - then);
  }

 private:
  struct Mark {
    double time, bytes;
  };

  std::string task_;
  std::deque<Mark> marks_;
};

}  // namespace warploom::cli
