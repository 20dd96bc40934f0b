#pragma once

// The inner loops, which are compiled once for each SIMD target. Everything outside this folder is
// compiled once, and reaches the loops through these tables. Strides count elements.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "backends/cpu/simd/quantised_loops.h"
#include "backends/cpu/simd/sequence_loops.h"
#include "backends/cpu/simd/word_attention_loops.h"
#include "ir/scalar_op.h"
#include "warploom/types.h"

namespace warploom::cpu {

constexpr std::int64_t cache_line = 64;

/// One entry for each of f32, f16 and bf16.
template <typename Entry>
struct ByFloatType {
  Entry f32;
  Entry f16;
  Entry bf16;

  const Entry& operator[](DType dtype) const {
    if (dtype == DType::f32) return f32;
    return dtype == DType::f16 ? f16 : bf16;
  }
};

// ---- Regions ----

/// A value for each row and column of a tile; or, unless it `varies`, one for each row.
struct TileValue {
  const void* data = nullptr;
  std::int64_t row_stride = 0;
  bool varies = false;
};

/// Sets each element of `out` from the same element of the inputs. `out` may be one of them.
struct Map {
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  void* out = nullptr;
  std::int64_t out_stride = 0;
  std::array<TileValue, 3> in;
};
using MapLoop = void (*)(const Map&);

/// `rows` rows of `cols` adjacent elements.
struct RowCopy {
  const void* from = nullptr;
  std::int64_t from_stride = 0;
  void* to = nullptr;
  std::int64_t to_stride = 0;
  std::int64_t rows = 0;
  std::int64_t cols = 0;
};

/// A tile whose columns are contiguous in memory: column j starts at `memory + col_offsets[j]`.
/// `rows` and `cols` are multiples of 4.
struct Transposition {
  void* memory = nullptr;
  const std::int64_t* col_offsets = nullptr;
  float* tile = nullptr;
  std::int64_t tile_stride = 0;
  std::int64_t rows = 0;
  std::int64_t cols = 0;
};

/// Conversions between one float type, in memory, and f32.
struct FloatCodec {
  void (*widen)(const RowCopy&);
  void (*narrow)(const RowCopy&);
  void (*read_columns)(const Transposition&);
  void (*write_columns)(const Transposition&);
  /// Rounds f32 values to those that the type holds.
  MapLoop round;
  /// Narrows `count` values, and says whether that changed none of them.
  bool (*narrow_exactly)(const float* from, void* to, std::int64_t count);
};

/// The activations that cost too little to be worth a pass of their own.
struct Activation {
  enum Kind { none, relu, clamp, hard_swish };

  Kind kind = none;
  float low = 0;  ///< This and `high` are for `clamp`, and are not NaN.
  float high = 0;
};

struct Chain;
using ChainLoop = void (*)(const Chain&);

/// Booleans are the floats 0 and 1 here. The loop for `cast` copies.
struct RegionLoops {
  /// Null for the ops that have no vector form.
  MapLoop (*map)(ir::ScalarOp op);
  ChainLoop chain;
  float (*reduce)(ir::ReduceOp op, const float* values, std::int64_t count);
  void (*sum_rows)(const TileValue& input, std::int64_t rows, std::int64_t cols, float* out);
  ByFloatType<FloatCodec> codecs;
  /// The low bytes of floats that are truncated to integers. False, with nothing of use written, if
  /// one is outside the range of i32.
  bool (*narrow_to_bytes)(const float* from, std::uint8_t* to, std::int64_t count);
  void (*widen_u8)(const RowCopy&);
  void (*widen_i8)(const RowCopy&);
};

// ---- Matmul ----

/// The rows of the result that one pass over a panel keeps in registers.
constexpr std::int64_t strip_rows = 6;

/// The steps along the depth between two bursts of prefetches.
constexpr std::int64_t steps_per_prefetch = 8;

/// The part of a PrefetchQueue that is still to be fetched.
struct PendingLines {
  const std::byte* const* next = nullptr;
  const std::byte* const* end = nullptr;
  std::int64_t burst = 1;  ///< How many are fetched at a time.
};

/// Weights that are prefetched while others are multiplied: a strip moves on by `step` for each
/// step along the depth, so its loop needs no test. All of these count bytes.
struct Lookahead {
  const std::byte* start = nullptr;
  std::int64_t step = 0;
  std::int64_t strip_stride = 0;
  std::int64_t panel_stride = 0;

  Lookahead moved(std::int64_t bytes) const {
    return {start != nullptr ? start + bytes : nullptr, step, strip_stride, panel_stride};
  }
};

/// Turns sums into (sum + bias) + (residual + residual_bias), activates them, and stores them.
/// Each term may be null. It rounds exactly as separate loops would.
struct Finish {
  const float* bias = nullptr;
  const float* residual = nullptr;
  const std::int64_t* residual_row_offsets = nullptr;
  const float* residual_bias = nullptr;
  Activation activation;
  float* out = nullptr;
  const std::int64_t* out_row_offsets = nullptr;
};

/// Multiplies lhs [rows, depth] by `panel_count` panels, each dense [depth, panel_cols], and puts
/// the results side by side.
struct PanelProduct {
  const float* lhs = nullptr;
  std::int64_t lhs_row_stride = 0;
  const std::int64_t* lhs_row_offsets = nullptr;  ///< If given, they replace the stride.
  std::int64_t lhs_depth_stride = 1;
  const std::int64_t* lhs_depth_offsets = nullptr;  ///< The same, for `multiply`.
  const void* panels = nullptr;
  std::int64_t panel_stride = 0;
  std::int64_t panel_count = 1;
  std::int64_t rows = 0;
  std::int64_t depth = 0;
  float* out = nullptr;
  std::int64_t out_stride = 0;
  bool accumulate = false;           ///< Adds to `out`.
  PendingLines* upcoming = nullptr;  ///< Worked off on the side. `multiply` needs it.
  const Finish* finish = nullptr;    ///< For `multiply`, which then leaves `out` as it was.
  Lookahead ahead;                   ///< For `multiply`.
  /// For `multiply`: so many columns at the end of the last panel are not wanted. `out` has room
  /// for them, and what `finish` names need not.
  std::int64_t spare_cols = 0;
};
using ProductLoop = void (*)(const PanelProduct&);

struct MatmulLoops {
  std::int64_t panel_cols;
  /// For f32 panels that are in cache.
  ProductLoop multiply;
  /// For a few rows, and panels that come from memory. Rounds exactly as `multiply` does.
  ByFloatType<ProductLoop> stream;
};

// ---- Winograd's convolution ----

/// The sides of the squares of weights, of pixels or points, and of results.
constexpr std::int64_t winograd_taps = 3;
constexpr std::int64_t winograd_inputs = 6;
constexpr std::int64_t winograd_outputs = 4;

/// Makes `count` squares, which is whole vectors, from as many others. Neighbouring squares are one
/// element apart, and the strides lead down and across a square.
struct SquareTransform {
  const void* from = nullptr;
  std::array<std::int64_t, 2> from_strides{};
  /// Inputs that lie further down or across count as zeros, and are not read.
  std::array<std::int64_t, 2> present{winograd_inputs, winograd_inputs};
  float* to = nullptr;
  std::array<std::int64_t, 2> to_strides{};
  std::int64_t count = 0;
};
using TransformLoop = void (*)(const SquareTransform&);

struct WinogradLoops {
  TransformLoop pixels;             ///< To points.
  ByFloatType<TransformLoop> taps;  ///< To points.
  TransformLoop products;           ///< From points to results.

  /// The largest magnitude in each of `count` pixels of whole vectors, as its bits. NaN is largest.
  void (*peaks)(const float* pixels, std::int64_t count, std::int64_t channels, std::int32_t* out);
};

// ---- Attention ----

/// One step of the online softmax, for a panel of queries: one query in each column.
struct PanelSoftmax {
  float* scores = nullptr;  ///< [keys, panel_cols]; they become unnormalised weights.
  std::int64_t keys = 0;
  float* peaks = nullptr;   ///< [panel_cols]: near the largest score so far; never -inf.
  float* totals = nullptr;  ///< [panel_cols]: the sum of the weights so far.
  float* sums = nullptr;    ///< [features, panel_cols]: rescaled when a peak rises.
  std::int64_t features = 0;
  const float* key_bias = nullptr;  ///< [keys]: if given, it is first added to the scores.
};

struct UpcomingRows {
  const std::byte* const* rows = nullptr;
  std::int64_t count = 0;
  std::int64_t row_bytes = 0;
};

/// Keys or values that may lie anywhere, and others to prefetch while these are used.
struct RowList {
  const std::byte* const* rows = nullptr;
  std::int64_t count = 0;
  std::int64_t features = 0;
  UpcomingRows upcoming;
};

struct AttentionLoops {
  void (*panel_softmax)(const PanelSoftmax&);
  /// Replaces each score by exp(score - peak), and returns their sum. No score exceeds `peak`.
  float (*exponentiate)(float* scores, std::int64_t count, float peak);
  /// scores[j] = query . keys[j]. `scores` has room for a multiple of 4.
  ByFloatType<void (*)(const RowList& keys, const float* query, float* scores)> score;
  /// sums = sums * keep + the sum over j of weights[j] * values[j]
  ByFloatType<void (*)(const RowList& values, const float* weights, float keep, float* sums)> blend;
  /// The same two, for rows of i8.
  void (*score_bytes)(const RowList& keys, const float* query, float* scores);
  void (*blend_bytes)(const RowList& values, const float* weights, float keep, float* sums);
};

// ---- Targets ----

struct ByteLoops;
struct FourierLoops;

struct SimdLoops {
  std::string_view name;
  RegionLoops region;
  MatmulLoops matmul;
  AttentionLoops attention;
  WordAttentionLoops word_attention;
  QuantisedLoops quantised;
  WinogradLoops winograd;
  SequenceLoops sequence;
  const ByteLoops* bytes;
  const FourierLoops* fourier;
};

/// The loops of each target that this build holds and this CPU runs, best first.
std::vector<SimdLoops> supported_loops();

/// `target` is one of Highway's target bits.
ChainLoop chain_loop(std::int64_t target);
RegionLoops region_loops(std::int64_t target);
MatmulLoops matmul_loops(std::int64_t target);
WinogradLoops winograd_loops(std::int64_t target);
AttentionLoops attention_loops(std::int64_t target);

}  // namespace warploom::cpu
