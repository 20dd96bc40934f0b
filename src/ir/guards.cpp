#include "ir/guards.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.h"
#include "ir/polynomial.h"

namespace warploom {
namespace {

using namespace ir;
using GuardKind = Guards::Kind;
using Relation = Dim::Relation;

thread_local ExampleSizes* innermost = nullptr;

/// The answer, if it is the same at every size.
std::optional<bool> settled(Relation relation, const Dim& a, const Dim& b) {
  if (a.is_number() && b.is_number()) return Dim::test(relation, a, b);
  // The difference overflows for the largest integers, which stand for "to the end".
  const Bounds x = bounds_of(a), y = bounds_of(b);
  if (x.least > y.most) return false;
  if (x.most < y.least) return relation == Relation::less_equal;
  const Bounds gap = bounds_of(b - a);
  if (gap.most < 0) return false;
  if (relation == Relation::less_equal) return gap.least >= 0 ? std::optional(true) : std::nullopt;
  if (gap.least > 0) return false;
  return gap.least == gap.most ? std::optional(true) : std::nullopt;
}

bool by_example(Relation relation, const Dim& a, const Dim& b) {
  const Dim gap = b - a;
  const std::int64_t value = innermost->sizes()(gap);
  if (relation == Relation::equal) {
    innermost->guard(value == 0 ? GuardKind::zero : GuardKind::not_zero, gap);
    return value == 0;
  }
  innermost->guard(GuardKind::not_negative, value >= 0 ? gap : -1 - gap);
  return value >= 0;
}

bool can_hold(Relation relation, const Dim& a, const Dim& b) {
  if (const std::optional<bool> answer = settled(relation, a, b)) return *answer;
  return !has_example(a) || !has_example(b) || by_example(relation, a, b);
}

[[noreturn]] void fail_for_want_of_sizes(std::string_view what) {
  reject("{} is not known until the graph is called; use a Function, and dims in place of numbers",
         what);
}

}  // namespace

std::int64_t Dim::pin() const {
  if (!has_example(*this)) fail_for_want_of_sizes(fmt::format("the size {}", *this));
  const std::int64_t value = innermost->sizes()(*this);
  innermost->guard(GuardKind::zero, *this - value);
  return value;
}

bool Dim::decide(Relation relation, const Dim& a, const Dim& b) {
  if (const std::optional<bool> answer = settled(relation, a, b)) return *answer;
  if (has_example(a) && has_example(b)) return by_example(relation, a, b);
  if (relation == Relation::equal) return false;
  fail_for_want_of_sizes(fmt::format("whether {} exceeds {}", a, b));
}

namespace ir {

void Guards::add(GuardKind kind, const Dim& dim) { guards_.try_emplace({kind, key_of(dim)}, dim); }

bool Guards::pass(SizeEvaluator& sizes) const {
  return std::ranges::all_of(guards_, [&](const auto& guard) {
    const std::optional<std::int64_t> value = sizes.find(guard.second);
    if (!value) return true;
    const GuardKind kind = guard.first.first;
    return kind == GuardKind::not_negative ? *value >= 0
                                           : (*value == 0) == (kind == GuardKind::zero);
  });
}

Dims Guards::dims() const {
  Dims dims;
  for (const auto& [key, dim] : guards_) dims.push_back(dim);
  return dims;
}

std::vector<std::string> Guards::describe() const {
  constexpr std::array relations{"==", "!=", ">="};
  std::vector<std::string> lines;
  lines.reserve(guards_.size());
  for (const auto& [key, dim] : guards_) {
    lines.push_back(fmt::format("{} {} 0", dim, relations.at(static_cast<std::size_t>(key.first))));
  }
  return lines;
}

ExampleSizes::ExampleSizes(SizeEvaluator& sizes, Guards* guards)
    : sizes_(sizes), guards_(guards), outer_(std::exchange(innermost, this)) {}

ExampleSizes::~ExampleSizes() { innermost = outer_; }

ExampleSizes* ExampleSizes::current() { return innermost; }

void ExampleSizes::guard(Guards::Kind kind, const Dim& dim) const {
  if (guards_ != nullptr) guards_->add(kind, dim);
}

const TensorType& ExampleSizes::pin(const TensorSpec& spec) {
  TensorType type = spec.type();
  return pinned_.try_emplace(to_string(type), type).first->second;
}

bool can_equal(const Dim& a, const Dim& b) { return can_hold(Relation::equal, a, b); }

bool can_equal(const Dims& a, const Dims& b) {
  return std::ranges::equal(a, b, [](const Dim& x, const Dim& y) { return can_equal(x, y); });
}

bool can_equal(const TensorSpec& a, const TensorSpec& b) {
  return a.dtype == b.dtype && can_equal(a.shape, b.shape);
}

bool can_fit(const Dim& a, const Dim& b) { return can_hold(Relation::less_equal, a, b); }

bool always_equal(const Dim& a, const Dim& b) {
  if (a.is_number() != b.is_number()) return false;
  return settled(Relation::equal, a, b).value_or(false);
}

bool known_equal(const Dim& a, const Dim& b) {
  if (a.is_number() && b.is_number()) return a == b;
  return (!has_example(a) || !has_example(b) || example_of(a) == example_of(b)) && a == b;
}

bool known_multiple(const Dim& a, const Dim& divisor) {
  if (has_example(a) && has_example(divisor) && Dim(example_of(a)) % example_of(divisor) != 0)
    return false;
  return a % divisor == 0;
}

bool has_example(const Dim& dim) {
  return dim.is_number() || (innermost != nullptr && innermost->sizes().find(dim));
}

std::int64_t example_of(const Dim& dim) {
  return innermost != nullptr ? innermost->sizes()(dim) : static_cast<std::int64_t>(dim);
}

}  // namespace ir
}  // namespace warploom
