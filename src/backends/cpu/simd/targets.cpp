#include "backends/cpu/simd/targets.h"

#include <hwy/targets.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "backends/cpu/simd/byte_loops.h"
#include "backends/cpu/simd/fourier_loops.h"
#include "backends/cpu/simd/loops.h"
#include "base/machine.h"

namespace warploom::cpu {
namespace {

SimdLoops plain_loops(std::string_view name, std::int64_t target) {
  return {name,
          region_loops(target),
          matmul_loops(target),
          attention_loops(target),
          word_attention_loops(target, false),
          quantised_loops(target),
          winograd_loops(target),
          sequence_loops(target),
          byte_loops(target, false),
          fourier_loops(target)};
}

SimdLoops with_products(SimdLoops loops, std::string_view name, QuantisedLoops quantised,
                        const ByteLoops* bytes) {
  loops.name = name;
  loops.quantised = quantised;
  loops.bytes = bytes;
  return loops;
}

#if defined(__x86_64__)
SimdLoops vnni_loops(std::string_view name, std::int64_t target) {
  SimdLoops loops = with_products(plain_loops(name, target), name, quantised_vnni_loops(target),
                                  byte_loops(target, true));
  loops.word_attention = word_attention_loops(target, true);
  return loops;
}

bool has_amx() {
  constexpr unsigned int8_bit = 1U << 25;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  static const bool is_granted = __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 &&
                                 (edx & int8_bit) != 0 && request_amx();
  return is_granted;
}
#endif

}  // namespace

#if defined(__x86_64__)
std::vector<SimdLoops> supported_loops() {
  const std::int64_t supported = HWY_SUPPORTED_TARGETS & HWY_TARGETS;
  std::vector<SimdLoops> loops;
  if ((supported & HWY_AVX3) != 0) {
    if (__builtin_cpu_supports("avx512vnni")) {
      const SimdLoops vnni = vnni_loops("avx512_vnni", HWY_AVX3);
      if (has_amx())
        loops.push_back(with_products(vnni, "avx512_amx", quantised_amx_loops(), byte_amx_loops()));
      loops.push_back(vnni);
    }
    loops.push_back(plain_loops("avx512", HWY_AVX3));
  }
  if ((supported & HWY_AVX2) != 0) {
    if (__builtin_cpu_supports("avxvnni")) loops.push_back(vnni_loops("avx2_vnni", HWY_AVX2));
    loops.push_back(plain_loops("avx2", HWY_AVX2));
  }
  if ((supported & HWY_SSSE3) != 0) loops.push_back(plain_loops("baseline", HWY_SSSE3));
  return loops;
}
#else
std::vector<SimdLoops> supported_loops() {
  const SimdLoops neon = plain_loops("neon", HWY_NEON);
  std::vector<SimdLoops> loops;
  if (has_i8mm())
    loops.push_back(with_products(neon, "neon_i8mm", quantised_i8mm_loops(), byte_i8mm_loops()));
  if (has_dot_products())
    loops.push_back(with_products(neon, "neon_dot", quantised_sdot_loops(), byte_sdot_loops()));
  loops.push_back(neon);
  return loops;
}
#endif

}  // namespace warploom::cpu
