#pragma once

// Code that branches on sizes runs once, at example sizes. Each answer that it gets from the
// examples leaves a guard, and what it made is then right at all sizes that pass the guards.

#include <fmt/core.h>

#include <map>
#include <string>

#include "warploom/dim.h"

namespace warploom::ir {

class SizeEvaluator;

class Guards {
 public:
  enum class Kind { zero, not_zero, not_negative };

  /// By their kinds and their dims' keys.
  using Map = std::map<std::pair<Kind, std::string>, Dim>;

  void add(Kind kind, const Dim& dim);

  /// Those on sizes that are not known yet count as passed.
  bool pass(SizeEvaluator& sizes) const;

  Dims dims() const;
  const Map& all() const { return guards_; }

  /// One line each, such as "tokens - 2 >= 0".
  std::vector<std::string> describe() const;

 private:
  Map guards_;
};

/// While one lives, comparing a Dim on this thread, or converting it to a number, uses these sizes.
/// Pass null for `guards` to ask questions whose answers will be checked in another way.
class ExampleSizes {
 public:
  ExampleSizes(SizeEvaluator& sizes, Guards* guards);
  ExampleSizes(const ExampleSizes&) = delete;
  ExampleSizes& operator=(const ExampleSizes&) = delete;
  ~ExampleSizes();

  /// The innermost on this thread, or null.
  static ExampleSizes* current();

  SizeEvaluator& sizes() const { return sizes_; }
  void guard(Guards::Kind kind, const Dim& dim) const;

  /// `spec` in numbers, which are guarded. It lives as long as this does.
  const TensorType& pin(const TensorSpec& spec);

 private:
  SizeEvaluator& sizes_;
  Guards* guards_;
  ExampleSizes* outer_;
  std::map<std::string, TensorType> pinned_;
};

// ---- For checks ----
// With no examples these pass unless they fail at every size. The verifier repeats each op's checks
// once there are examples.

bool can_equal(const Dim& a, const Dim& b);
bool can_equal(const Dims& a, const Dims& b);
bool can_equal(const TensorSpec& a, const TensorSpec& b);
/// a <= b.
bool can_fit(const Dim& a, const Dim& b);

// ---- For choices ----
// Where "no" is right at every size and "yes" only faster, so that only "yes" needs a guard.

/// Never looks at the examples.
bool always_equal(const Dim& a, const Dim& b);
bool known_equal(const Dim& a, const Dim& b);
bool known_multiple(const Dim& a, const Dim& divisor);

/// For a choice that is right either way. It leaves no guard.
std::int64_t example_of(const Dim& dim);

}  // namespace warploom::ir

template <>
struct fmt::formatter<warploom::Dim> : fmt::formatter<fmt::string_view> {
  auto format(const warploom::Dim& dim, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(warploom::to_string(dim), context);
  }
};
