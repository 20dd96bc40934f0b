#include "backends/cpu/quantised_packing.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/packing.h"
#include "backends/cpu/simd/quantised_layout.h"
#include "ir/dequantise.h"

namespace warploom::cpu {
namespace {

using ir::blocks::Byte;
using ir::blocks::fields;
using ir::blocks::Word;

/// One column's share of a block of a panel.
struct Column {
  std::byte* block;
  std::int64_t index;
  std::int64_t cols;

  /// `offset` is as PanelBlock gives it.
  template <typename T>
  void put(int offset, T value) const {
    std::memcpy(block + offset * cols + index * sizeof(T), &value, sizeof(T));
  }

  template <typename T>
  T get(int offset) const {
    T value{};
    std::memcpy(&value, block + offset * cols + index * sizeof(T), sizeof(T));
    return value;
  }
};

template <typename P, typename Quad>
void put_planes(Column column, int offset, const Quad& quad_at) {
  std::array<Word, P::words> words{};
#pragma GCC unroll 8
  for (int q = 0; q < P::quads; ++q) {
    const Word quad = quad_at(q);
    words[P::low_word(q)] |= fields<P::low_bits>(quad, 0) << P::low_shift(q);
    if constexpr (P::high_bits > 0) {
      words[P::high_word(q)] |= fields<P::high_bits>(quad, P::low_bits) << P::high_shift(q);
    }
  }
#pragma GCC unroll 8
  for (int w = 0; w < P::words; ++w) column.put(offset + 4 * w, words[w]);
}

template <typename F>
void put_units(Column column, ir::blocks::Affine units) {
  const auto put = [&](int offset, float unit) {
    HasWideUnits<F> ? column.put(offset, unit) : column.put(offset, float_to_f16(unit));
  };
  put(0, units.scale);
  if (F::has_minimum) put(PanelBlock<F>::minima_at, units.minimum);
}

template <typename F>
void put_scales(Column column, const Byte* block) {
  using Block = PanelBlock<F>;
  if constexpr (HasSteps<F>) {
    put_units<F>(column, F::units(block));
    std::array<Byte, Block::step_count> steps{};
#pragma GCC unroll 16
    for (int g = 0; g < Block::groups; ++g) {
      const ir::blocks::Steps group = F::steps(block, g * F::group);
      steps[g] = static_cast<Byte>(group.scale + F::step_zero);
      if constexpr (F::has_minimum) steps[Block::groups + g] = static_cast<Byte>(group.minimum);
    }
    put_planes<typename Block::StepPlanes>(
        column, Block::steps_at, [&](int q) { return ir::blocks::word_at<1>(&steps[4 * q]); });
  } else if constexpr (HasByteScales<F>) {
    for (int g = 0; g < Block::groups; ++g) column.put(g, F::scale_byte(block, g * F::group));
  } else {
    put_units<F>(column, F::affine(block, 0));
  }
}

template <typename F>
void put_block(Column column, const Byte* block) {
  using Block = PanelBlock<F>;
  if constexpr (IsFp8<F>) {
    if (F::has_scale) column.put(0, F::scale(block));
    for (int i = F::codes_at; i < F::bytes; ++i) column.put(i, block[i]);
  } else if constexpr (HasCodebook<F>) {
    put_scales<F>(column, block);
#pragma GCC unroll 32
    for (int i = 0; i < F::values; i += 8) column.put(Block::codes_at + i / 2, F::octet(block, i));
  } else {
    put_scales<F>(column, block);
#pragma GCC unroll 8
    for (int s = 0; s < Block::slices; ++s) {
      put_planes<typename Block::CodePlanes>(
          column, Block::codes_at + s * Block::slice_bytes,
          [&](int q) { return F::codes(block, s * slice_depth + 4 * q); });
    }
  }
}

template <typename F>
[[gnu::flatten]] void pack_panel(const QuantisedPanels& panels, const std::byte* weight,
                                 std::int64_t panel, std::byte* out) {
  static_assert(PanelBlock<F>::bytes == PanelBlock<PanelFormat<F>>::bytes);
  const std::int64_t blocks = panels.blocks;
  const std::int64_t batch = panel / panels.parts / panels.across;
  const std::int64_t col = panel / panels.parts % panels.across * panels.cols;
  const std::int64_t row = (batch * panels.parts + panel % panels.parts) * panels.n + col;
  const auto* rows = reinterpret_cast<const Byte*>(weight) + row * blocks * F::bytes;
  const std::int64_t cols = panels.cols, used = std::min(cols, panels.n - col);
  for (std::int64_t b = 0; b < blocks; ++b, out += PanelBlock<F>::bytes * cols) {
    for (std::int64_t c = 0; c < used; ++c) {
      if constexpr (is_expanded<F>) {
        // The processor cannot follow so many rows at once, so the next panel is fetched in order.
        const Byte* ahead = rows + (cols * blocks + b * cols + c) * F::bytes;
        for (int at = 0; at < F::bytes; at += cache_line) __builtin_prefetch(ahead + at);
      }
      put_block<F>({out, c, cols}, rows + (c * blocks + b) * F::bytes);
    }
  }
}

template <typename P>
Word get_quad(Column column, int offset, int q) {
  const auto word = [&](int w) { return column.get<Word>(offset + 4 * w); };
  Word quad = fields<P::low_bits>(word(P::low_word(q)), P::low_shift(q));
  if constexpr (P::high_bits > 0) {
    quad |= fields<P::high_bits>(word(P::high_word(q)), P::high_shift(q)) << P::low_bits;
  }
  return quad;
}

int byte_of(Word quad, int i) { return static_cast<int>(quad >> i % 4 * 8 & 255); }

template <typename F>
ir::blocks::Affine get_affine(Column column, int i) {
  using Block = PanelBlock<F>;
  if constexpr (HasByteScales<F>) {
    const Byte scale = column.get<Byte>(i / F::group);
    return F::affine(&scale, 0);
  }
  const auto unit = [&](int offset) {
    return HasWideUnits<F> ? column.get<float>(offset)
                           : f16_to_float(column.get<std::uint16_t>(offset));
  };
  ir::blocks::Affine affine{unit(0), F::has_minimum ? unit(Block::minima_at) : 0};
  if constexpr (HasSteps<F>) {
    const auto step = [&](int at) {
      return byte_of(get_quad<typename Block::StepPlanes>(column, Block::steps_at, at / 4), at);
    };
    affine.scale *= static_cast<float>(step(i / F::group) - F::step_zero);
    if constexpr (F::has_minimum) {
      affine.minimum *= static_cast<float>(step(Block::groups + i / F::group));
    }
  }
  return affine;
}

/// Elements from `first` on, which share a scale.
template <typename F>
void get_elements(Column column, int first, std::span<float> out) {
  using Block = PanelBlock<F>;
  if constexpr (IsFp8<F>) {
    const float scale = F::has_scale ? column.get<float>(0) : 1;
    for (float& value : out)
      value = ir::blocks::e4m3_to_float(column.get<Byte>(F::codes_at + first++)) * scale;
  } else {
    const ir::blocks::Affine affine = get_affine<F>(column, first);
    const int slice = Block::codes_at + first / slice_depth * Block::slice_bytes;
    for (int i = first % slice_depth; float& value : out) {
      Word codes = get_quad<typename Block::CodePlanes>(column, slice, i / 4);
      if constexpr (F::has_table) codes = F::look_up(codes);
      value = affine.scale * static_cast<float>(byte_of(codes, i++) - F::zero) - affine.minimum;
    }
  }
}

}  // namespace

QuantisedPanels::QuantisedPanels(DType dtype, const Shape& shape, int part_count,
                                 const Machine& machine)
    : parts(part_count),
      n(shape[1] / parts),
      cols(machine.loops.quantised.panel_cols),
      across(ceil_div(n, cols)),
      count(shape[0] * across * parts),
      blocks(shape[2] / block_of(dtype).elements) {
  ir::blocks::with_format(dtype, [&]<typename F>(F /*format*/) {
    panel_bytes = blocks * PanelBlock<F>::bytes * cols;
    is_expanded = cpu::is_expanded<F>;
    pack = pack_panel<F>;
  });
}

std::shared_ptr<HostMemory> pack_quantised(const Array& weight, int parts, const Machine& machine,
                                           ThreadPool& pool) {
  const QuantisedPanels panels(weight.dtype(), weight.shape(), parts, machine);
  if (panels.is_expanded) return std::make_shared<HostMemory>(weight);
  auto packed = std::make_shared<HostMemory>(panels.count * panels.panel_bytes);
  pack_panels(weight, panels.count, panels.panel_bytes, pool, [&](std::int64_t panel) {
    panels.pack(panels, weight.bytes().data(), panel, packed->data() + panel * panels.panel_bytes);
    return true;
  });
  return packed;
}

void dequantise_packed(DType dtype, std::byte* panels, std::int64_t panel_cols, std::int64_t depth,
                       std::int64_t first, std::span<float> out) {
  constexpr std::int64_t smallest_group = 16;
  ir::blocks::with_format(dtype, [&]<typename F>(F /*format*/) {
    if constexpr (is_expanded<F>) {
      ir::dequantise(dtype, panels, first, out);
    } else {
      while (!out.empty()) {
        const std::int64_t row = first / depth, at = first % depth;
        const std::int64_t block = (row / panel_cols * depth + at) / F::values;
        const std::int64_t count = std::min(smallest_group - at % smallest_group, std::ssize(out));
        const Column column{panels + block * PanelBlock<F>::bytes * panel_cols, row % panel_cols,
                            panel_cols};
        get_elements<F>(column, static_cast<int>(at % F::values), out.first(count));
        first += count;
        out = out.subspan(count);
      }
    }
  });
}

}  // namespace warploom::cpu
