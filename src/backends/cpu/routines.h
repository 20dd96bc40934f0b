#pragma once

#include <memory>
#include <optional>
#include <string>

#include "backends/cpu/thunk.h"

namespace warploom::cpu {

std::unique_ptr<Thunk> plan_routine(const compile::RoutineKernel& kernel, const Machine& machine);
std::string routine_name(const compile::RoutineKernel& kernel);

// ---- One for each kind of routine ----

std::unique_ptr<Thunk> plan_recurrence(const compile::RoutineKernel& kernel,
                                       const Machine& machine);
std::unique_ptr<Thunk> plan_matrix_scan(const compile::RoutineKernel& kernel,
                                        const Machine& machine);
std::unique_ptr<Thunk> plan_fourier(const compile::RoutineKernel& kernel, const Machine& machine);
std::unique_ptr<Thunk> plan_decomposition(const compile::RoutineKernel& kernel,
                                          const Machine& machine);

/// Null for an operand that is absent.
template <typename T>
const T* elements(const Frame& frame, const std::optional<compile::View>& view) {
  return view ? reinterpret_cast<const T*>(frame.origin(*view)) : nullptr;
}

inline float* floats_of(const Frame& frame, const compile::View& result) {
  return reinterpret_cast<float*>(frame.origin(result));
}

/// Whether the entries of an i32 operand, if it is present, are all in [0, most].
bool all_within(const Frame& frame, const std::optional<compile::View>& view, std::int64_t most);

}  // namespace warploom::cpu
