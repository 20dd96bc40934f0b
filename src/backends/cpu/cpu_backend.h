#pragma once

// Opens the CPU backend on a chosen SIMD target, so that tests can reach every one.
// runtime::open_cpu_backend takes the best.

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/backend.h"

namespace warploom::cpu {

/// Those of "avx512_amx", "avx512_vnni", "avx512", "avx2_vnni", "avx2", "baseline", "neon_i8mm",
/// "neon_dot" and "neon" that this CPU runs, best first.
std::vector<std::string> supported_simd_targets();

std::unique_ptr<runtime::Backend> open_backend(const DeviceOptions& options,
                                               std::string_view simd_target);

}  // namespace warploom::cpu
