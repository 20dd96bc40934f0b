#pragma once

// How quantised weights lie in a panel. The packer writes this form and the loops read it.
//
// A panel holds the weights of `panel_cols` result columns, one block of the format after another.
// Within a block every field is stored for all the columns side by side, so that a vector lane
// stands for a column and no sum has to cross lanes. A block has, in this order:
//
//   units  scales, then any minima, as f16 or f32; for MXFP4 and NVFP4, their scales of a byte each
//   steps  in a two-level format, the planes of each group's scale, then those of any minima
//   codes  the planes of each slice of 32 elements
//
// FP8 has any f32 scales, and then its bytes as [depth, panel_cols].
//
// Some formats would grow in this form. They stay as their file has them, and each panel is
// expanded just before it is multiplied.

#include <bit>
#include <type_traits>

#include "ir/block_formats.h"

namespace warploom::cpu {

/// The elements of a row that share one scale on the side of the activations.
constexpr int slice_depth = 32;
constexpr int slice_quads = slice_depth / 4;

/// `Quads` quads of values of `Bits` bits, in 32-bit words. A quad is four values, one in each byte
/// of a word. Their bits are split into a low and a high plane whose widths divide 8, so a shift
/// and a mask take a quad out of either.
template <int Bits, int Quads>
struct Planes {
  static constexpr int quads = Quads;
  static constexpr int low_bits = std::bit_floor(unsigned{Bits}), high_bits = Bits - low_bits;
  static constexpr int low_words = (Quads * low_bits + 7) / 8;
  static constexpr int words = low_words + (Quads * high_bits + 7) / 8;

  static constexpr int low_word(int quad) { return quad * low_bits / 8; }
  static constexpr int low_shift(int quad) { return quad * low_bits % 8; }
  static constexpr int high_word(int quad) { return low_words + quad * high_bits / 8; }
  static constexpr int high_shift(int quad) { return quad * high_bits % 8; }
};

template <typename F>
concept HasSteps = requires { F::step_bits; };

template <typename F>
concept HasByteScales = requires { &F::scale_byte; };

using ir::blocks::IsFp8;

template <typename F>
concept HasCodebook = requires { &F::octet; };

/// What all formats with codebooks are expanded to, so that they share their loops.
template <int Group>
struct LookedUp : ir::blocks::Format<256, 0, Group, 4, 128, false> {
  static constexpr bool has_table = true, has_wide_units = true;
  static constexpr int step_bits = 8, step_zero = 0;
};

/// The format whose panels and loops serve F.
template <typename F>
auto panel_format() {
  if constexpr (HasCodebook<F>) {
    return LookedUp<F::group>{};
  } else {
    return std::conditional_t<std::is_same_v<F, ir::blocks::TQ1_0>, ir::blocks::TQ2_0, F>{};
  }
}

template <typename F>
using PanelFormat = decltype(panel_format<F>());

template <typename F>
constexpr bool is_expanded = !std::is_same_v<F, PanelFormat<F>>;

template <typename F>
concept HasWideUnits = ir::blocks::HasZeroPoint<F> || PanelFormat<F>::has_wide_units;

template <typename F>
constexpr int step_bits_of() {
  if constexpr (HasSteps<F>) return F::step_bits;
  return 0;
}

/// Offsets and sizes in bytes, for one column: in a panel, they are `panel_cols` times as large.
template <typename F>
struct PanelBlock {
  static constexpr int groups = F::values / F::group;
  static constexpr int slices = F::values / slice_depth;
  static constexpr int step_count = HasSteps<F> ? groups * (F::has_minimum ? 2 : 1) : 0;

  using StepPlanes = Planes<step_bits_of<F>(), step_count / 4>;
  using CodePlanes = Planes<F::bits, slice_quads>;

  static constexpr int minima_at = HasWideUnits<F> ? 4 : 2;
  static constexpr int steps_at = HasByteScales<F> ? groups : (F::has_minimum ? 2 : 1) * minima_at;
  static constexpr int codes_at = steps_at + 4 * StepPlanes::words;
  static constexpr int slice_bytes = 4 * CodePlanes::words;
  static constexpr int bytes = codes_at + slices * slice_bytes;
};

template <IsFp8 F>
struct PanelBlock<F> {
  static constexpr int bytes = F::bytes;
};

}  // namespace warploom::cpu
