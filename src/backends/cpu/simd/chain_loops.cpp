#include "backends/cpu/simd/chain_loops.h"

#include <algorithm>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/chain_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace warploom::cpu::HWY_NAMESPACE {
namespace {

enum class Form {
  rows,     ///< Each line of a block is in a row of its own.
  flat,     ///< They follow each other in one row.
  partial,  ///< As `rows`, with less than a vector of columns.
};

/// `Lines` by `Vectors` vectors, in registers.
template <int Lines, int Vectors, Form Shape>
class Block {
 public:
  static constexpr bool is_flat = Shape == Form::flat;
  static constexpr std::int64_t line_width = Vectors * lanes;
  static constexpr std::int64_t width = is_flat ? Lines * line_width : line_width;

  /// Runs the chain, or with a `Kind` only that, on the columns [col, end) from `row` on.
  template <Curve Kind>
  static HWY_NOINLINE void run(const Chain& chain, std::int64_t row, std::int64_t col,
                               std::int64_t end) {
    const float* from[Lines];
    float* to[Lines];
    WARPLOOM_UNROLL
    for (int i = 0; i < Lines; ++i) {
      from[i] = is_flat ? chain.source.row(row) + i * line_width : chain.source.row(row + i);
      to[i] = is_flat ? chain.out.row(row) + i * line_width : chain.out.row(row + i);
    }
    for (; col < end; col += width) {
      Block block(row, col, end - col);
      if constexpr (Kind == Curve::none) {
        block.start(from, chain.taps);
        for (const Link& link : chain.links) block.apply(link, chain.values);
      } else {
        block.start(from, {});
        block.template bend<Kind>();
      }
      block.finish(to);
    }
  }

 private:
  HWY_INLINE Block(std::int64_t row, std::int64_t col, std::int64_t count)
      : row_(row), col_(col), count_(count) {}

  HWY_INLINE Vec read(const float* from) const {
    return Shape == Form::partial ? load_first(from, count_) : load(floats, from);
  }

  /// Replaces each vector by `change(vector, line, column in the line)`.
  template <typename Change>
  HWY_INLINE void update(const Change& change) {
    WARPLOOM_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      WARPLOOM_UNROLL
      for (int i = 0; i < Lines; ++i) x_[i][v] = change(x_[i][v], i, v * lanes);
    }
  }

  template <auto Function>
  HWY_INLINE void map() {
    update([](Vec x, int, std::int64_t) WARPLOOM_INLINED { return Function(x); });
  }

  template <Curve Kind>
  HWY_INLINE void bend() {
    WARPLOOM_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      math::Several<Lines> all;
      WARPLOOM_UNROLL
      for (int i = 0; i < Lines; ++i) all.each[i] = x_[i][v];
      if constexpr (Kind == Curve::silu) all = math::silu(all);
      if constexpr (Kind == Curve::gelu) all = math::gelu(all);
      if constexpr (Kind == Curve::gelu_tanh) all = math::gelu_tanh(all);
      WARPLOOM_UNROLL
      for (int i = 0; i < Lines; ++i) x_[i][v] = all.each[i];
    }
  }

  template <auto Function>
  HWY_INLINE void fold(const float* const (&from)[Lines], const Taps& taps) {
    for (const std::int64_t offset : taps.offsets.subspan(1)) {
      update([&](Vec x, int i, std::int64_t at)
                 WARPLOOM_INLINED { return Function(x, read(from[i] + (col_ + offset) + at)); });
    }
  }

  HWY_INLINE void dot(const float* const (&from)[Lines], const Taps& taps) {
    update([](Vec, int, std::int64_t) WARPLOOM_INLINED { return splat(0); });
    for (std::size_t tap = 0; tap < taps.offsets.size(); ++tap) {
      const float* weights = taps.weights + col_ + taps.weight_offsets[tap];
      const std::int64_t offset = col_ + taps.offsets[tap];
      update([&](Vec x, int i, std::int64_t at) WARPLOOM_INLINED {
        const Vec weight = read(weights + (is_flat ? i * line_width : 0) + at);
        return hn::MulAdd(read(from[i] + offset + at), weight, x);
      });
    }
  }

  HWY_INLINE void start(const float* const (&from)[Lines], const Taps& taps) {
    if (taps.op == TapOp::dot) return dot(from, taps);
    const std::int64_t first = col_ + (taps.offsets.empty() ? 0 : taps.offsets[0]);
    update([&](Vec, int i, std::int64_t at)
               WARPLOOM_INLINED { return read(from[i] + first + at); });
    if (taps.offsets.empty()) return;
    if (taps.op == TapOp::sum) return fold<add>(from, taps);
    taps.op == TapOp::min ? fold<math::min>(from, taps) : fold<math::max>(from, taps);
  }

  /// Calls `use` with what gives the operand's vector at a line and a column.
  template <typename Use>
  HWY_INLINE void with(const TileValue& operand, const Use& use) const {
    const std::int64_t stride = operand.row_stride;
    const float* first = static_cast<const float*>(operand.data) + row_ * stride;
    if (!operand.varies) {
      return use([&](int i, std::int64_t)
                     WARPLOOM_INLINED { return splat(first[is_flat ? 0 : i * stride]); });
    }
    use([&](int i, std::int64_t at) WARPLOOM_INLINED {
      return read(first + col_ + i * (is_flat ? line_width : stride) + at);
    });
  }

  template <auto Function>
  HWY_INLINE void combine(const TileValue& operand) {
    with(operand, [&](const auto& a) WARPLOOM_INLINED {
      update([&](Vec x, int i, std::int64_t at) WARPLOOM_INLINED { return Function(x, a(i, at)); });
    });
  }

  HWY_INLINE void multiply_add(const TileValue& factor, const TileValue& term) {
    with(factor, [&](const auto& a) WARPLOOM_INLINED {
      with(term, [&](const auto& b) WARPLOOM_INLINED {
        update([&](Vec x, int i, std::int64_t at)
                   WARPLOOM_INLINED { return hn::MulAdd(x, a(i, at), b(i, at)); });
      });
    });
  }

  HWY_INLINE void requantise(const TileValue& step, const Activation& range) {
    const Vec scale = splat(*static_cast<const float*>(step.data));
    const Vec low = splat(range.low), high = splat(range.high);
    update([&](Vec x, int, std::int64_t) WARPLOOM_INLINED {
      return math::at_most(math::number_at_least(hn::Round(x / scale), low), high) * scale;
    });
  }

  static HWY_INLINE Vec add(Vec a, Vec b) { return a + b; }
  static HWY_INLINE Vec sub(Vec a, Vec b) { return a - b; }
  static HWY_INLINE Vec mul(Vec a, Vec b) { return a * b; }
  static HWY_INLINE Vec div(Vec a, Vec b) { return a / b; }
  static HWY_INLINE Vec round(Vec x) { return hn::Round(x); }
  static HWY_INLINE Vec truncate(Vec x) {
    return hn::IfThenElseZero(hn::Abs(x) >= splat(1), hn::Trunc(x));
  }

  HWY_INLINE void apply(const Link& link, const TileValue* values) {
    switch (link.op) {
      case LinkOp::add: return combine<add>(values[link.a]);
      case LinkOp::sub: return combine<sub>(values[link.a]);
      case LinkOp::mul: return combine<mul>(values[link.a]);
      case LinkOp::div: return combine<div>(values[link.a]);
      case LinkOp::min: return combine<math::min>(values[link.a]);
      case LinkOp::max: return combine<math::max>(values[link.a]);
      case LinkOp::multiply_add: return multiply_add(values[link.a], values[link.b]);
      case LinkOp::activate: return math::activate(x_, link.activation);
      case LinkOp::round: return map<round>();
      case LinkOp::truncate: return map<truncate>();
      case LinkOp::requantise: return requantise(values[link.a], link.activation);
    }
  }

  HWY_INLINE void finish(float* const (&to)[Lines]) const {
    WARPLOOM_UNROLL
    for (int i = 0; i < Lines; ++i) {
      WARPLOOM_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        if constexpr (Shape == Form::partial) {
          store_first(x_[i][v], to[i] + col_, count_);
        } else {
          store(floats, x_[i][v], to[i] + col_ + v * lanes);
        }
      }
    }
  }

  Vec x_[Lines][Vectors] = {};
  std::int64_t row_, col_, count_;
};

/// Whether the last columns can be a whole vector that repeats some before them.
bool can_overlap(const Chain& chain) {
  const float* out = chain.out.row(0);
  const auto is_out = [&](int value) { return value >= 0 && chain.values[value].data == out; };
  return chain.cols >= lanes && chain.source.row(0) != out &&
         std::ranges::none_of(chain.links, [&](auto& l) { return is_out(l.a) || is_out(l.b); });
}

template <int Lines, Form Shape, Curve Kind>
void run_rows(const Chain& chain, std::int64_t row, bool overlaps) {
  using Wide = Block<chain_rows, 2, Shape>;
  const std::int64_t cols = chain.cols;
  const std::int64_t wide = cols / Wide::width * Wide::width, whole = cols / lanes * lanes;
  if (wide > 0) Wide::template run<Kind>(chain, row, 0, wide);
  if (whole > wide) Block<Lines, 1, Form::rows>::template run<Kind>(chain, row, wide, whole);
  if (whole == cols) return;
  if (overlaps)
    return Block<Lines, 1, Form::rows>::template run<Kind>(chain, row, cols - lanes, cols);
  Block<Lines, 1, Form::partial>::template run<Kind>(chain, row, whole, cols);
}

template <Curve Kind>
void run_pass(const Chain& chain) {
  const bool overlaps = chain.cols % lanes != 0 && can_overlap(chain);
  std::int64_t row = 0;
  for (; row + chain_rows <= chain.rows; row += chain_rows) {
    run_rows<chain_rows, Form::rows, Kind>(chain, row, overlaps);
  }
  for (; row < chain.rows; ++row) run_rows<1, Form::flat, Kind>(chain, row, overlaps);
}

void run_chain(const Chain& chain) {
  const bool only_bends =
      chain.curve != Curve::none && chain.links.empty() && chain.taps.offsets.empty();
  if (!only_bends) run_pass<Curve::none>(chain);
  const Chain rest{.rows = chain.rows,
                   .cols = chain.cols,
                   .source = only_bends ? chain.source : chain.out,
                   .out = chain.out};
  switch (chain.curve) {
    case Curve::silu: return run_pass<Curve::silu>(rest);
    case Curve::gelu: return run_pass<Curve::gelu>(rest);
    case Curve::gelu_tanh: return run_pass<Curve::gelu_tanh>(rest);
    case Curve::none: break;
  }
}

ChainLoop loop() { return run_chain; }

}  // namespace
}  // namespace warploom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::cpu {

ChainLoop chain_loop(std::int64_t target) { return WARPLOOM_CALL_FOR_TARGET(target, loop); }

}  // namespace warploom::cpu
#endif
