#include "backends/cpu/simd/targets.h"

#include <hwy/targets.h>

#include <utility>

#include "backends/cpu/simd/amx.h"
#include "backends/cpu/simd/byte_loops.h"
#include "backends/cpu/simd/fourier_loops.h"
#include "backends/cpu/simd/loops.h"

namespace warploom::cpu {
namespace {

/// Empty unless this CPU has the integer dot products for the vectors of `target`.
std::string_view name_with_vnni([[maybe_unused]] std::int64_t target) {
#if defined(__x86_64__)
  if (target == HWY_AVX3 && __builtin_cpu_supports("avx512vnni")) return "avx512_vnni";
  if (target == HWY_AVX2 && __builtin_cpu_supports("avxvnni")) return "avx2_vnni";
#endif
  return {};
}

}  // namespace

std::vector<SimdLoops> supported_loops() {
  constexpr std::array<std::pair<std::int64_t, std::string_view>, 4> names{
      {{HWY_AVX3, "avx512"}, {HWY_AVX2, "avx2"}, {HWY_SSSE3, "baseline"}, {HWY_NEON, "neon"}}};
  const std::int64_t supported = HWY_SUPPORTED_TARGETS & HWY_TARGETS;
  std::vector<SimdLoops> loops;
  for (const auto& [target, name] : names) {
    if ((supported & target) == 0) continue;
    const SimdLoops plain{name,
                          region_loops(target),
                          matmul_loops(target),
                          attention_loops(target),
                          word_attention_loops(target, false),
                          quantised_loops(target),
                          winograd_loops(target),
                          sequence_loops(target),
                          byte_loops(target, false),
                          fourier_loops(target)};
    if (const std::string_view extended = name_with_vnni(target); !extended.empty()) {
      loops.push_back(plain);
      loops.back().name = extended;
      loops.back().word_attention = word_attention_loops(target, true);
      loops.back().quantised = quantised_vnni_loops(target);
      loops.back().bytes = byte_loops(target, true);
    }
    loops.push_back(plain);
  }
#if defined(__x86_64__)
  if (!loops.empty() && loops.front().name == "avx512_vnni" && amx::is_granted()) {
    SimdLoops tiled = loops.front();
    tiled.name = "avx512_amx";
    tiled.quantised = quantised_amx_loops();
    tiled.bytes = byte_amx_loops();
    loops.insert(loops.begin(), tiled);
  }
#endif
  return loops;
}

}  // namespace warploom::cpu
