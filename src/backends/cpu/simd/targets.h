#pragma once

// Chooses the targets that Highway compiles. Include it before any of Highway's headers.

#if defined(__x86_64__)
// SSSE3 is the oldest target with real vectors. SSE4 would add build time and little speed.
#define HWY_WANT_SSSE3 1
#define HWY_DISABLED_TARGETS (HWY_SSE4 | HWY_AVX3_DL)
#define HWY_BASELINE_TARGETS HWY_SSSE3
#elif defined(__aarch64__)
// Every such CPU has NEON. The kernels keep vectors in arrays, which SVE does not allow.
#define HWY_COMPILE_ONLY_STATIC
// Or Highway would compile for the AES extension, into which plain functions cannot be inlined.
#define TOOLCHAIN_MISS_SYS_AUXV_H
#else
#error "the CPU backend needs x86-64 or AArch64"
#endif

/// Calls the build of `function` for `target`. Highway's own dispatch holds one choice for the
/// whole process; here each backend has its own.
#if defined(__x86_64__)
#define WARPLOOM_CALL_FOR_TARGET(target, function) \
  ((target) == HWY_AVX3   ? N_AVX3::function()     \
   : (target) == HWY_AVX2 ? N_AVX2::function()     \
                          : N_SSSE3::function())
#else
#define WARPLOOM_CALL_FOR_TARGET(target, function) (static_cast<void>(target), N_NEON::function())
#endif

/// Arrays of vectors stay in registers only if the loops over them are unrolled.
#define WARPLOOM_UNROLL _Pragma("GCC unroll 32")
/// And only if the lambdas that touch them are inlined.
#define WARPLOOM_INLINED __attribute__((always_inline))
