#pragma once

// The kernels for ir/array_routines.h, ir/roi_align.h and ir/threshold.h.

#include <algorithm>
#include <bit>
#include <type_traits>

#include "backends/cpu/routines.h"
#include "ir/array_routines.h"

namespace warploom::cpu {

std::unique_ptr<Thunk> plan_scatter(const compile::RoutineKernel& kernel, const Machine& machine);
std::unique_ptr<Thunk> plan_argsort(const compile::RoutineKernel& kernel, const Machine& machine);
std::unique_ptr<Thunk> plan_prefix_scan(const compile::RoutineKernel& kernel,
                                        const Machine& machine);
std::unique_ptr<Thunk> plan_philox(const compile::RoutineKernel& kernel, const Machine& machine);
std::unique_ptr<Thunk> plan_suppression(const compile::RoutineKernel& kernel,
                                        const Machine& machine);
std::unique_ptr<Thunk> plan_roi_align(const compile::RoutineKernel& kernel, const Machine& machine);
std::unique_ptr<Thunk> plan_threshold(const compile::RoutineKernel& kernel, const Machine& machine);

template <typename T>
T* result_of(const Frame& frame, const compile::RoutineKernel& kernel) {
  return reinterpret_cast<T*>(frame.origin(kernel.results[0]));
}

/// Calls `work(begin, end, workspace)` for ranges of `count` items, each of about `cost` simple
/// operations. A range is long enough to be worth a thread.
template <typename Work>
void for_each_range(const Frame& frame, std::int64_t count, std::int64_t cost, const Work& work) {
  const std::int64_t size = std::max(ceil_div(count, 4 * std::int64_t{frame.pool->threads()}),
                                     ceil_div(1 << 15, std::max<std::int64_t>(cost, 1)));
  frame.pool->run(ceil_div(count, size), [&](std::int64_t task, int thread) {
    work(task * size, std::min(count, (task + 1) * size), frame.workspace(thread));
  });
}

/// ScalarOp's add, mul, min and max: integers wrap, and NaN wins.
template <ir::ScalarOp op, typename T>
T combined(T a, T b) {
  using enum ir::ScalarOp;
  if constexpr (op == min) {
    return a < b || a != a ? a : b;
  } else if constexpr (op == max) {
    return a > b || a != a ? a : b;
  } else if constexpr (std::is_signed_v<T> && std::is_integral_v<T>) {
    return static_cast<T>(combined<op, std::make_unsigned_t<T>>(a, b));
  } else {
    return op == add ? a + b : a * b;
  }
}

/// An unsigned number with the order of `x`. The two zeros are equal, and NaN comes last.
template <typename T>
auto sort_key(T x) {
  using Key = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  constexpr int top = 8 * sizeof(T) - 1;
  const auto bits = std::bit_cast<Key>(x + 0);
  if constexpr (std::is_integral_v<T>) {
    return bits ^ Key { 1 } << top;
  } else {
    return (bits ^ (-(bits >> top) | Key{1} << top)) | -static_cast<Key>(x != x);
  }
}

}  // namespace warploom::cpu
