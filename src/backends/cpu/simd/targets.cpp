#include "backends/cpu/simd/targets.h"

#include <hwy/targets.h>

#include <utility>

#include "backends/cpu/simd/loops.h"

namespace warploom::cpu {

std::vector<SimdLoops> supported_loops() {
  constexpr std::array<std::pair<std::int64_t, std::string_view>, 4> names{
      {{HWY_AVX3, "avx512"}, {HWY_AVX2, "avx2"}, {HWY_SSSE3, "baseline"}, {HWY_NEON, "neon"}}};
  const std::int64_t supported = HWY_SUPPORTED_TARGETS & HWY_TARGETS;
  std::vector<SimdLoops> loops;
  for (const auto& [target, name] : names) {
    if ((supported & target) == 0) continue;
    loops.push_back({name, region_loops(target), matmul_loops(target), attention_loops(target)});
  }
  return loops;
}

}  // namespace warploom::cpu
