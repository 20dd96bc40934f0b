#pragma once

// Fourier transforms of a few rows at once. The rows lie side by side, with the real and imaginary
// parts apart, so that every lane of a vector has the same twiddle and none is shuffled.

#include <complex>
#include <cstdint>
#include <vector>

namespace warploom::cpu {

template <typename Real>
struct FourierPlan {
  using Table = std::vector<std::complex<Real>>;

  /// One step of Stockham's method, which needs no reordering at the end.
  struct Pass {
    int radix = 0;   ///< From 2 to 5.
    Table twiddles;  ///< [butterflies, radix - 1]
  };

  std::int64_t length = 0;  ///< Of a row.
  bool is_real = false;
  std::int64_t points = 0;  ///< The complex numbers that a row is taken as.
  std::int64_t padded = 0;  ///< The product of the radices.
  std::vector<Pass> passes;

  /// Bluestein's method, if `points` has other factors: a convolution with a chirp.
  Table chirp, response;
  /// For a real row of even length: what the bins of its odd samples are multiplied by.
  Table odd_turns;

  std::int64_t bins() const { return is_real ? length / 2 + 1 : length; }
  /// The elements of scratch memory for so many rows.
  std::int64_t scratch_count(std::int64_t rows) const { return 4 * (padded + 1) * rows; }
};

template <typename Real>
using FourierLoop = void (*)(const FourierPlan<Real>& plan, std::int64_t rows, const Real* in,
                             Real* out, Real* scratch);

struct FourierLoops {
  std::int64_t vector_bytes;
  FourierLoop<float> floats;
  FourierLoop<double> doubles;
};

/// `target` is one of Highway's target bits.
const FourierLoops* fourier_loops(std::int64_t target);

}  // namespace warploom::cpu
