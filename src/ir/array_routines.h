#pragma once

// The routines under the op library. None has a size among its attributes: kernels read every size
// from their operands.

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "ir/routine.h"
#include "ir/scalar_op.h"

namespace warploom::ir {

/// A copy of x in which update [o, j, i] is combined with element [o, index, i], in the order of j.
struct Scatter final : Routine {
  enum Operand {
    x,        ///< [outer, n, inner]. To be combined, it must be f32, f64, i32 or i64.
    indices,  ///< i64 [outer or 1, updates, inner or 1]
    updates,  ///< [outer, updates, inner]
  };

  Scatter(std::optional<ScalarOp> combine, bool from_end) : combine(combine), from_end(from_end) {}

  std::string_view name() const override { return "scatter"; }
  std::string attributes() const override;
  Types infer(Inputs inputs) const override;
  std::vector<Numbers> define(Inputs inputs, const std::vector<Numbers>& values) const override;
  std::vector<Tensor> of_empty(Inputs inputs) const override { return {inputs[x]}; }

  std::optional<ScalarOp> combine;  ///< add, mul, min or max. Without it, an update replaces.
  bool from_end;                    ///< Indices from -n to -1 are valid too.
};

/// The i64 indices that sort each row of f32, f64, i32 or i64 [rows, n], or the first `limit` of
/// them. Equal elements keep their order, and NaN is larger than any number.
struct Argsort final : Routine {
  Argsort(bool descending, std::optional<std::int64_t> limit)
      : descending(descending), limit(limit) {}

  std::string_view name() const override { return limit ? "top_k" : "sort"; }
  std::string attributes() const override;
  Types infer(Inputs inputs) const override;
  std::vector<Numbers> define(Inputs inputs, const std::vector<Numbers>& values) const override;

  bool descending;
  std::optional<std::int64_t> limit;
};

/// Running totals along the middle axis of f32, f64 or i64 [outer, n, inner].
struct PrefixScan final : Routine {
  enum class Kind { sum, product, min, max, logsumexp };

  PrefixScan(Kind kind, bool reverse, bool exclusive)
      : kind(kind), reverse(reverse), exclusive(exclusive) {}

  std::string_view name() const override;
  std::string attributes() const override;
  Types infer(Inputs inputs) const override;
  std::vector<Numbers> define(Inputs inputs, const std::vector<Numbers>& values) const override;

  /// The total of no elements.
  Number neutral(DType dtype) const;

  Kind kind;
  bool reverse, exclusive;
};

/// Four random words [n, 4], for a key i64 [] and each of the counters i64 [n].
struct Philox final : Routine {
  explicit Philox(DType dtype) : dtype(dtype) {}

  std::string_view name() const override { return "random_bits"; }
  std::string attributes() const override { return std::string(to_string(dtype)); }
  Types infer(Inputs inputs) const override;
  std::vector<Numbers> define(Inputs inputs, const std::vector<Numbers>& values) const override;

  DType dtype;  ///< i32, or f32 for each word's fraction_of.
};

/// In [0, 1).
constexpr float fraction_of(std::uint32_t word) { return static_cast<float>(word >> 8) * 0x1p-24F; }

/// Philox4x32-10, with the upper half of its counter zero.
constexpr std::array<std::uint32_t, 4> philox(std::uint64_t key, std::uint64_t counter) {
  using Word = std::uint32_t;
  Word a = counter, b = counter >> 32, c = 0, d = 0, low = key, high = key >> 32;
  for (int round = 0; round < 10; ++round, low += 0x9E3779B9, high += 0xBB67AE85) {
    const std::uint64_t p = a * std::uint64_t{0xD2511F53}, q = c * std::uint64_t{0xCD9E8D57};
    a = static_cast<Word>(q >> 32) ^ b ^ low;
    c = static_cast<Word>(p >> 32) ^ d ^ high;
    b = static_cast<Word>(q);
    d = static_cast<Word>(p);
  }
  return {a, b, c, d};
}

/// Greedy non-maximum suppression. For each class it gives the boxes kept, best first and then -1,
/// as i64 [batch, classes, min(limit, n)].
struct Suppression final : Routine {
  enum Operand {
    boxes,      ///< f32 [batch, n, 4]: the lower corner, then the upper one.
    scores,     ///< f32 [batch, classes, n]. NaN leaves a box out.
    threshold,  ///< f32 []: a box goes if its overlap with one that is kept is above this.
  };

  explicit Suppression(std::int64_t limit) : limit(limit) {}

  std::string_view name() const override { return "non_max_suppression"; }
  std::string attributes() const override { return "limit=" + std::to_string(limit); }
  Types infer(Inputs inputs) const override;
  std::vector<Numbers> define(Inputs inputs, const std::vector<Numbers>& values) const override;

  std::int64_t limit;
};

/// Intersection over union; 0 if that is undefined.
template <typename Real>
Real overlap_of(const Real* a, const Real* b) {
  const Real height = std::min(a[2], b[2]) - std::max(a[0], b[0]);
  const Real width = std::min(a[3], b[3]) - std::max(a[1], b[1]);
  if (!(height > 0 && width > 0)) return 0;
  const auto area = [](const Real* box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  return height * width / (area(a) + area(b) - height * width);
}

/// Kernels hold a place along a sorted or scattered axis in 32 bits.
constexpr std::int64_t max_sorted_size = (std::int64_t{1} << 31) - 1;

}  // namespace warploom::ir
