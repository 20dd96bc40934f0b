#pragma once

// Dividing a program's dispatches among jobs that each end before a driver's watchdog does.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

namespace warploom::vulkan {

struct DispatchWork {
  std::int64_t groups = 1;
  double operations = 0;
};

/// Workgroups [begin, end) of a dispatch.
struct GroupRange {
  std::size_t dispatch = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

using Submission = std::vector<GroupRange>;

/// Each holds at most `limit` operations, or one workgroup. There is at least one. A dispatch is
/// split only if it is too large by itself, since each part ends with idle cores.
inline std::vector<Submission> plan_submissions(std::span<const DispatchWork> dispatches,
                                                double limit) {
  std::vector<Submission> submissions(1);
  double taken = 0;
  for (std::size_t index = 0; index < dispatches.size(); ++index) {
    const auto groups = static_cast<double>(dispatches[index].groups);
    const double each = dispatches[index].operations / groups;
    const double most = std::clamp(std::floor(limit / each), 1.0, groups);
    const auto count = static_cast<std::int64_t>(std::ceil(groups / std::ceil(groups / most)));
    for (std::int64_t begin = 0; begin < dispatches[index].groups; begin += count) {
      const std::int64_t end = std::min(begin + count, dispatches[index].groups);
      const double operations = each * static_cast<double>(end - begin);
      if (taken > 0 && taken + operations > limit) {
        submissions.emplace_back();
        taken = 0;
      }
      submissions.back().push_back({index, begin, end});
      taken += operations;
    }
  }
  return submissions;
}

}  // namespace warploom::vulkan
