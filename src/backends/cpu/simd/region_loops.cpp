#include "backends/cpu/simd/loops.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/region_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace warploom::cpu::HWY_NAMESPACE {
namespace {

using ir::ReduceOp;
using ir::ScalarOp;

// ---- Elementwise ----

HWY_INLINE Vec as_number(hn::Mask<Floats> mask) { return hn::IfThenElseZero(mask, splat(1)); }

template <ScalarOp Op>
HWY_INLINE Vec unary(Vec x) {
  if constexpr (Op == ScalarOp::neg) return hn::Neg(x);
  if constexpr (Op == ScalarOp::abs) return hn::Abs(x);
  if constexpr (Op == ScalarOp::exp) return math::exp(x);
  if constexpr (Op == ScalarOp::log) return math::log(x);
  if constexpr (Op == ScalarOp::sqrt) return hn::Sqrt(x);
  if constexpr (Op == ScalarOp::rsqrt) return splat(1) / hn::Sqrt(x);
  if constexpr (Op == ScalarOp::sin) return math::sine<0>(x);
  if constexpr (Op == ScalarOp::cos) return math::sine<1>(x);
  if constexpr (Op == ScalarOp::tanh) return math::tanh(x);
  if constexpr (Op == ScalarOp::erf) return math::erf(x);
  if constexpr (Op == ScalarOp::sigmoid) return math::sigmoid(x);
  if constexpr (Op == ScalarOp::silu) return math::silu(x);
  if constexpr (Op == ScalarOp::gelu) return math::gelu(x);
  if constexpr (Op == ScalarOp::gelu_tanh) return math::gelu_tanh(x);
  if constexpr (Op == ScalarOp::floor) return hn::Floor(x);
  if constexpr (Op == ScalarOp::ceil) return hn::Ceil(x);
  if constexpr (Op == ScalarOp::round) return hn::Round(x);
  if constexpr (Op == ScalarOp::logical_not) return splat(1) - x;
  return x;
}

template <ScalarOp Op>
HWY_INLINE Vec binary(Vec a, Vec b) {
  if constexpr (Op == ScalarOp::sub) return a - b;
  if constexpr (Op == ScalarOp::mul) return a * b;
  if constexpr (Op == ScalarOp::div) return a / b;
  if constexpr (Op == ScalarOp::min) return math::min(a, b);
  if constexpr (Op == ScalarOp::max) return math::max(a, b);
  if constexpr (Op == ScalarOp::equal) return as_number(a == b);
  if constexpr (Op == ScalarOp::not_equal) return hn::IfThenZeroElse(a == b, splat(1));
  if constexpr (Op == ScalarOp::less) return as_number(a < b);
  if constexpr (Op == ScalarOp::less_equal) return as_number(a <= b);
  return a + b;
}

HWY_INLINE Vec select(Vec test, Vec a, Vec b) { return hn::IfThenElse(test == splat(0), b, a); }

template <typename T>
HWY_INLINE Vec round_to(Vec x) {
  T narrow[lanes];
  store(floats, x, narrow);
  return load(floats, narrow);
}

template <int Arity, auto Function>
HWY_INLINE Vec call(const Vec (&x)[Arity]) {
  if constexpr (Arity == 1) return Function(x[0]);
  if constexpr (Arity == 2) return Function(x[0], x[1]);
  if constexpr (Arity == 3) return Function(x[0], x[1], x[2]);
}

/// An input that is uniform in a row is read again and again from one vector of copies, so that a
/// single loop serves every mix of inputs.
template <int Arity, auto Function>
void map(const Map& map) {
  const std::int64_t cols = map.cols;
  HWY_ALIGN float copies[Arity][lanes];
  for (std::int64_t row = 0; row < map.rows; ++row) {
    const float* in[Arity];
    std::int64_t step[Arity];
    WARPLOOM_UNROLL
    for (int i = 0; i < Arity; ++i) {
      in[i] = static_cast<const float*>(map.in[i].data) + row * map.in[i].row_stride;
      step[i] = map.in[i].varies ? lanes : 0;
      if (map.in[i].varies) continue;
      store(floats, splat(*in[i]), copies[i]);
      in[i] = copies[i];
    }
    float* out = static_cast<float*>(map.out) + row * map.out_stride;
    Vec x[Arity];
    std::int64_t col = 0;
    for (; col + lanes <= cols; col += lanes) {
      WARPLOOM_UNROLL
      for (int i = 0; i < Arity; ++i) {
        x[i] = load(floats, in[i]);
        in[i] += step[i];
      }
      store(floats, call<Arity, Function>(x), out + col);
    }
    if (col == cols) continue;
    WARPLOOM_UNROLL
    for (int i = 0; i < Arity; ++i) x[i] = load_first(in[i], cols - col);
    store_first(call<Arity, Function>(x), out + col, cols - col);
  }
}

template <ScalarOp... Ops>
MapLoop find_unary(ScalarOp op) {
  MapLoop found = nullptr;
  ((found = op == Ops ? map<1, unary<Ops>> : found), ...);
  return found;
}

template <ScalarOp... Ops>
MapLoop find_binary(ScalarOp op) {
  MapLoop found = nullptr;
  ((found = op == Ops ? map<2, binary<Ops>> : found), ...);
  return found;
}

MapLoop find_map(ScalarOp op) {
  using enum ScalarOp;
  if (op == select) return map<3, HWY_NAMESPACE::select>;
  if (op == logical_and) op = mul;
  if (op == logical_or) op = max;
  const MapLoop loop =
      find_binary<add, sub, mul, div, min, max, equal, not_equal, less, less_equal>(op);
  if (loop != nullptr) return loop;
  return find_unary<cast, neg, abs, exp, log, sqrt, rsqrt, sin, cos, tanh, erf, sigmoid, silu, gelu,
                    gelu_tanh, floor, ceil, round, logical_not>(op);
}

// ---- Reductions ----

template <ScalarOp Op>
float fold(const float* values, std::int64_t count, float identity) {
  constexpr int chains = 4;  // Independent, to hide the latency of the operation.
  Vec partial[chains] = {splat(identity), splat(identity), splat(identity), splat(identity)};
  std::int64_t i = 0;
  for (; i + chains * lanes <= count; i += chains * lanes) {
    WARPLOOM_UNROLL
    for (int c = 0; c < chains; ++c) {
      partial[c] = binary<Op>(partial[c], load(floats, values + i + c * lanes));
    }
  }
  Vec all = binary<Op>(binary<Op>(partial[0], partial[1]), binary<Op>(partial[2], partial[3]));
  for (; i + lanes <= count; i += lanes) all = binary<Op>(all, load(floats, values + i));
  if (i < count) {
    all = binary<Op>(all, hn::IfThenElse(hn::FirstN(floats, count - i),
                                         load_first(values + i, count - i), splat(identity)));
  }
  if constexpr (Op == ScalarOp::add) return sum_of_lanes(all);
  if (!hn::AllFalse(floats, hn::IsNaN(all))) return std::numeric_limits<float>::quiet_NaN();
  return hn::GetLane(Op == ScalarOp::min ? hn::MinOfLanes(floats, all)
                                         : hn::MaxOfLanes(floats, all));
}

float reduce(ReduceOp op, const float* values, std::int64_t count) {
  if (op == ReduceOp::sum) return fold<ScalarOp::add>(values, count, 0);
  return op == ReduceOp::min ? fold<ScalarOp::min>(values, count, math::infinity)
                             : fold<ScalarOp::max>(values, count, -math::infinity);
}

/// Four rows at a time share the shuffles that end their sums, which for a short row are most of
/// the work.
void sum_rows(const TileValue& input, std::int64_t rows, std::int64_t cols, float* out) {
  for (std::int64_t row = 0; row < rows; row += 4) {
    const float* from[4];
    Vec sums[4], others[4];
    WARPLOOM_UNROLL
    for (int i = 0; i < 4; ++i) {
      from[i] =
          static_cast<const float*>(input.data) + std::min(row + i, rows - 1) * input.row_stride;
      sums[i] = others[i] = splat(0);
    }
    std::int64_t col = 0;
    for (; col + 2 * lanes <= cols; col += 2 * lanes) {
      WARPLOOM_UNROLL
      for (int i = 0; i < 4; ++i) {
        sums[i] += load(floats, from[i] + col);
        others[i] += load(floats, from[i] + col + lanes);
      }
    }
    WARPLOOM_UNROLL
    for (int i = 0; i < 4; ++i) sums[i] += others[i];
    for (; col < cols; col += lanes) {
      WARPLOOM_UNROLL
      for (int i = 0; i < 4; ++i) {
        sums[i] += col + lanes <= cols ? load(floats, from[i] + col)
                                       : load_first(from[i] + col, cols - col);
      }
    }
    const Quad totals = reduce_each<Sum>(floats, sums);
    row + 4 <= rows ? store(quads, totals, out + row)
                    : store_in_pieces(quads, totals, out + row, rows - row);
  }
}

// ---- Conversions ----

template <typename From, typename To>
void convert(const RowCopy& copy) {
  const std::int64_t cols = copy.cols;
  for (std::int64_t row = 0; row < copy.rows; ++row) {
    const From* from = static_cast<const From*>(copy.from) + row * copy.from_stride;
    To* to = static_cast<To*>(copy.to) + row * copy.to_stride;
    std::int64_t col = 0;
    for (; col + lanes <= cols; col += lanes) store(floats, load(floats, from + col), to + col);
    if (col < cols) store_first(load_first(from + col, cols - col), to + col, cols - col);
  }
}

template <typename T>
bool narrow_exactly(const float* from, void* to, std::int64_t count) {
  convert<float, T>({.from = from, .to = to, .rows = 1, .cols = count});
  const T* narrow = static_cast<const T*>(to);
  Vec changed = splat(0);
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    changed = hn::Or(changed, hn::Xor(load(floats, from + i), load(floats, narrow + i)));
  }
  if (i < count) {
    changed = hn::Or(changed,
                     hn::Xor(load_first(from + i, count - i), load_first(narrow + i, count - i)));
  }
  return hn::AllTrue(ints, hn::BitCast(ints, changed) == hn::Zero(ints));
}

template <typename T, bool Reads>
void transpose_columns(const Transposition& move) {
  const std::int64_t rows = move.rows;
  const std::int64_t stride = move.tile_stride;
  for (std::int64_t col = 0; col < move.cols; col += 4) {
    T* columns[4];
    WARPLOOM_UNROLL
    for (int i = 0; i < 4; ++i)
      columns[i] = static_cast<T*>(move.memory) + move.col_offsets[col + i];
    float* tile = move.tile + col;
    for (std::int64_t row = 0; row < rows; row += 4, tile += 4 * stride) {
      Quad block[4];
      WARPLOOM_UNROLL
      for (int i = 0; i < 4; ++i) {
        block[i] = Reads ? load(quads, columns[i] + row) : load(quads, tile + i * stride);
      }
      transpose(block);
      WARPLOOM_UNROLL
      for (int i = 0; i < 4; ++i) {
        if constexpr (Reads) {
          store(quads, block[i], tile + i * stride);
        } else {
          store(quads, block[i], columns[i] + row);
        }
      }
    }
  }
}

template <typename T>
FloatCodec codec() {
  return {.widen = convert<T, float>,
          .narrow = convert<float, T>,
          .read_columns = transpose_columns<T, true>,
          .write_columns = transpose_columns<T, false>,
          .round = map<1, round_to<T>>,
          .narrow_exactly = narrow_exactly<T>};
}

bool narrow_to_bytes(const float* from, std::uint8_t* to, std::int64_t count) {
  const hn::Rebind<std::uint8_t, Floats> bytes;
  auto fits = hn::Eq(splat(0), splat(0));
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    const Vec x = load(floats, from + i);
    fits = hn::And(fits, hn::Lt(hn::Abs(x), splat(0x1p31F)));
    const auto low = hn::And(hn::ConvertTo(ints, x), hn::Set(ints, 255));
    hn::StoreU(hn::DemoteTo(bytes, low), bytes, to + i);
  }
  for (; i < count && std::abs(from[i]) < 0x1p31F; ++i) {
    to[i] = static_cast<std::uint8_t>(static_cast<std::int32_t>(from[i]));
  }
  return i == count && hn::AllTrue(floats, fits);
}

RegionLoops loops() {
  return {.map = find_map,
          .reduce = reduce,
          .sum_rows = sum_rows,
          .codecs = {codec<float>(), codec<F16>(), codec<BF16>()},
          .narrow_to_bytes = narrow_to_bytes,
          .widen_u8 = convert<std::uint8_t, float>,
          .widen_i8 = convert<std::int8_t, float>};
}

}  // namespace
}  // namespace warploom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::cpu {

RegionLoops region_loops(std::int64_t target) {
  RegionLoops all = WARPLOOM_CALL_FOR_TARGET(target, loops);
  all.chain = chain_loop(target);
  return all;
}

}  // namespace warploom::cpu
#endif
