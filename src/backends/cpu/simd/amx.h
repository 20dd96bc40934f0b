#pragma once

// The 8-bit products of Intel's AMX. They are written as assembly because no target of Highway's
// enables them, and GCC's intrinsics do not say which memory they touch.

#include <array>
#include <cstdint>

#include "backends/cpu/simd/quantised_layout.h"

namespace warploom::cpu::amx {

/// The shape of one product: a strip of rows by a slice of a panel, which is two tiles wide.
constexpr std::int64_t strip_rows = 16;
constexpr std::int64_t panel_cols = 32;

/// Unsigned bytes, a quad of them in each word.
using Weights = std::int32_t[slice_quads][panel_cols];
using Dots = std::int32_t[strip_rows][panel_cols];

#if defined(__x86_64__)
/// Of the eight tile registers, as `ldtilecfg` reads them.
struct alignas(64) Shapes {
  std::array<std::uint8_t, 16> palette{1};
  std::array<std::uint16_t, 16> row_bytes{};
  std::array<std::uint8_t, 16> rows{};
};

/// While it lives, this thread's tile registers have these shapes.
class Configuration {
 public:
  explicit Configuration(const Shapes& shapes) { asm volatile("ldtilecfg %0" : : "m"(shapes)); }

  /// Tiles that are in use make every context switch save 8 KiB more.
  ~Configuration() { asm volatile("tilerelease"); }

  Configuration(const Configuration&) = delete;
  Configuration& operator=(const Configuration&) = delete;
};

/// For blocks of quantised weights. Tiles 0 and 1 hold dots, 2 activations, and 3 and 4 weights.
class Tiles {
 public:
  void load(const Weights& weights) {
    asm volatile("tileloadd (%0,%1), %%tmm3; tileloadd 64(%0,%1), %%tmm4"
                 :
                 : "r"(weights), "r"(sizeof weights[0]), "m"(weights));
  }

  /// Starts to multiply signed bytes, whose rows are `stride` apart, by the weights.
  void multiply(const std::int8_t* strip, std::int64_t stride) {
    asm volatile(
        "tilezero %%tmm0; tilezero %%tmm1; tileloadd (%0,%1), %%tmm2;"
        "tdpbsud %%tmm3, %%tmm2, %%tmm0; tdpbsud %%tmm4, %%tmm2, %%tmm1"
        :
        : "r"(strip), "r"(stride)
        : "memory");
  }

  void store(Dots& dots) const {
    asm volatile("tilestored %%tmm0, (%1,%2); tilestored %%tmm1, 64(%1,%2)"
                 : "=m"(dots)
                 : "r"(dots), "r"(sizeof dots[0]));
  }

 private:
  static constexpr Shapes shapes{
      .row_bytes = {64, 64, slice_depth, 64, 64},
      .rows = {strip_rows, strip_rows, strip_rows, slice_quads, slice_quads}};
  Configuration configuration_{shapes};
};
#endif

}  // namespace warploom::cpu::amx
