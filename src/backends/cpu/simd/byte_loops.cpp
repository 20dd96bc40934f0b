#include "backends/cpu/simd/byte_loops.h"

#include "backends/cpu/simd/amx.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/byte_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/integer_dots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace warploom::cpu::HWY_NAMESPACE {
namespace {

constexpr int vectors = 2;
constexpr std::int64_t cols = vectors * lanes;
constexpr int register_rows = HWY_TARGET == HWY_AVX3 ? 8 : 4;

/// Into the L2 cache. Returns where the next lines begin.
HWY_INLINE const std::int8_t* prefetch(const std::int8_t* first, std::int64_t lines) {
  for (; lines > 0; --lines, first += 64) __builtin_prefetch(first, 0, 2);
  return first;
}

// ---- The ways to add the products of four unsigned and four signed bytes to each lane ----

struct InShorts {
  static HWY_INLINE void add(Words& sum, Words x, Words weights) {
    const Words low_bytes = hn::Set(ints, 0x00FF00FF);
    const Shorts w = hn::BitCast(shorts, weights);
    const Words even = hn::BitCast(ints, hn::ShiftRight<8>(hn::ShiftLeft<8>(w)));
    const Words odd = hn::BitCast(ints, hn::ShiftRight<8>(w));
    const Words products = hn::Add(short_products(hn::And(x, low_bytes), even),
                                   short_products(hn::And(hn::ShiftRight<8>(x), low_bytes), odd));
    accumulate<false>(sum, products, products);
  }
};

struct InPairs {
  static HWY_INLINE void add(Words& sum, Words x, Words weights) {
    const Words products = sum_pairs(pair_products(x, weights));
    accumulate<false>(sum, products, products);
  }
};

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
struct InQuads {
  static HWY_INLINE void add(Words& sum, Words x, Words weights) {
    VnniDot<8, 1> dot(sum);
    dot.add(0, x, weights);
    sum = dot.total();
  }
};
#elif HWY_TARGET == HWY_NEON
/// To a signed product, the top bit of a byte is worth -128.
struct InSignedQuads {
  static HWY_INLINE void add(Words& sum, Words x, Words weights) {
    const Words low_bits = hn::Set(ints, 0x7F7F7F7F);
    const Words tops = signed_dot(hn::Zero(ints), hn::AndNot(low_bits, x), weights);
    sum = signed_dot(hn::Sub(sum, tops), hn::And(low_bits, x), weights);
  }
};

struct InQuads {
  static HWY_INLINE void add(Words& sum, Words x, Words weights) {
    sum = mixed_dot(sum, x, weights);
  }
};
#endif

template <typename Way, int Rows>
void multiply_rows(const ByteProduct& product, std::int64_t row, std::int64_t panel) {
  const std::int64_t depth = product.depth;
  const std::uint8_t* lhs = product.lhs + row * depth;
  const auto* weights =
      reinterpret_cast<const std::int32_t*>(product.panels + panel * depth * cols);
  Words sums[Rows * vectors];
  WARPLOOM_UNROLL
  for (int i = 0; i < Rows * vectors; ++i) sums[i] = hn::Zero(ints);
  for (const std::uint8_t* end = lhs + product.terms; lhs < end; lhs += 4, weights += cols) {
    const Words first = hn::LoadU(ints, weights), second = hn::LoadU(ints, weights + lanes);
    WARPLOOM_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Words x = splat_word(lhs + r * depth);
      Way::add(sums[r * vectors], x, first);
      Way::add(sums[r * vectors + 1], x, second);
    }
  }
  float* out = product.out + row * product.out_stride + panel * cols;
  WARPLOOM_UNROLL
  for (int i = 0; i < Rows * vectors; ++i) {
    store(floats, hn::ConvertTo(floats, sums[i]),
          out + i / vectors * product.out_stride + i % vectors * lanes);
  }
}

template <typename Way>
void multiply(const ByteProduct& product) {
  for (std::int64_t panel = 0; panel < product.panel_count; ++panel) {
    std::int64_t row = 0;
    // The last few rows are padded to a whole group, unless there is only one.
    for (; row + 1 < product.rows; row += register_rows) {
      multiply_rows<Way, register_rows>(product, row, panel);
    }
    if (row < product.rows) multiply_rows<Way, 1>(product, row, panel);
  }
}

void multiply_without_vnni(const ByteProduct& product) {
  product.has_small_weights ? multiply<InPairs>(product) : multiply<InShorts>(product);
}

#if HWY_TARGET == HWY_AVX3
/// Tiles 0 to 3 hold the sums of 32 rows by 32 columns, 4 and 5 the rows, and 6 and 7 the weights.
template <bool HasLowerHalf>
void multiply_in_tiles(const ByteProduct& product) {
  static constexpr amx::Shapes shapes{.row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                                      .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
  const amx::Configuration configuration(shapes);
  const std::int64_t depth = product.depth, stride = product.out_stride;
  const std::int8_t *weights = product.panels, *upcoming = product.upcoming;
  for (std::int64_t panel = 0; panel < product.panel_count; ++panel) {
    asm volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
    for (std::int64_t i = 0; i < depth; i += byte_depth_step, weights += byte_depth_step * cols) {
      upcoming = prefetch(upcoming, product.lines_per_step);
      asm volatile(
          "tileloadd (%0,%1), %%tmm4; tileloaddt1 (%2,%3), %%tmm6; tdpbusd %%tmm6, %%tmm4, %%tmm0;"
          "tileloaddt1 64(%2,%3), %%tmm7; tdpbusd %%tmm7, %%tmm4, %%tmm1"
          :
          : "r"(product.lhs + i), "r"(depth), "r"(weights), "r"(4 * cols)
          : "memory");
      if constexpr (HasLowerHalf) {
        asm volatile(
            "tileloadd (%0,%1), %%tmm5; tdpbusd %%tmm6, %%tmm5, %%tmm2; tdpbusd %%tmm7, %%tmm5, "
            "%%tmm3"
            :
            : "r"(product.lhs + 16 * depth + i), "r"(depth)
            : "memory");
      }
    }
    float* out = product.out + panel * cols;
    asm volatile("tilestored %%tmm0, (%0,%1); tilestored %%tmm1, 64(%0,%1)"
                 :
                 : "r"(out), "r"(4 * stride)
                 : "memory");
    if constexpr (HasLowerHalf) {
      asm volatile("tilestored %%tmm2, (%0,%1); tilestored %%tmm3, 64(%0,%1)"
                   :
                   : "r"(out + 16 * stride), "r"(4 * stride)
                   : "memory");
    }
  }
  for (std::int64_t row = 0; row < product.rows; ++row) {
    float* out = product.out + row * stride;
    for (const float* end = out + product.panel_count * cols; out != end; out += lanes) {
      store(floats, hn::ConvertTo(floats, hn::BitCast(ints, load(floats, out))), out);
    }
  }
}

void multiply_with_amx(const ByteProduct& product) {
  if (product.rows == 1) return multiply<InQuads>(product);
  product.rows <= 16 ? multiply_in_tiles<false>(product) : multiply_in_tiles<true>(product);
}
#endif

const ByteLoops* loops() {
  static constexpr ByteLoops table{cols, multiply_without_vnni};
  return &table;
}

const ByteLoops* vnni_loops() {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  static constexpr ByteLoops table{cols, multiply<InQuads>, true};
  return &table;
#else
  return loops();
#endif
}

}  // namespace
}  // namespace warploom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::cpu {

const ByteLoops* byte_loops(std::int64_t target, bool with_vnni) {
  return with_vnni ? WARPLOOM_CALL_FOR_TARGET(target, vnni_loops)
                   : WARPLOOM_CALL_FOR_TARGET(target, loops);
}

#if defined(__x86_64__)
const ByteLoops* byte_amx_loops() {
  static constexpr ByteLoops table{N_AVX3::cols, N_AVX3::multiply_with_amx, true};
  return &table;
}
#else
const ByteLoops* byte_sdot_loops() {
  static constexpr ByteLoops table{N_NEON::cols, N_NEON::multiply<N_NEON::InSignedQuads>, true};
  return &table;
}

const ByteLoops* byte_i8mm_loops() {
  static constexpr ByteLoops table{N_NEON::cols, N_NEON::multiply<N_NEON::InQuads>, true};
  return &table;
}
#endif

}  // namespace warploom::cpu
#endif
