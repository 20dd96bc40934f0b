#include "backends/cpu/packing.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "backends/cpu/tiles.h"
#include "base/fail.h"

namespace warploom::cpu {
namespace {

/// The part of a panel that is transposed at once, in the L1 cache.
constexpr std::int64_t piece_elements = 4096;
/// A mapped source is let go after each round, so that it is never in memory beside all its panels.
constexpr std::int64_t round_bytes = 4 << 20;

/// False if the panel's type cannot hold its weights.
bool pack_panel(const Array& weight, const PackedWeight& packed, std::int64_t panel,
                const compile::Axis& depth_axis, const compile::Axis& col_axis,
                const RegionLoops& loops) {
  const PanelLayout& layout = packed.layout();
  const Matrix source{const_cast<std::byte*>(weight.bytes().data()), weight.dtype(), depth_axis,
                      col_axis};
  const std::int64_t first_of_part = panel / layout.panels_per_part() * layout.n;
  const std::int64_t col = panel % layout.panels_per_part() * layout.panel_cols;
  const std::int64_t cols = std::min(layout.panel_cols, layout.n - col);
  const std::int64_t piece_depth = piece_elements / layout.panel_cols;

  alignas(cache_line) std::array<float, piece_elements> piece;
  if (cols < layout.panel_cols) piece.fill(0);
  std::byte* out = packed.data() + panel * layout.panel_bytes();
  for (std::int64_t done = 0; done < layout.k; done += piece_depth) {
    const std::int64_t depth = std::min(piece_depth, layout.k - done);
    const std::int64_t count = depth * layout.panel_cols;
    read_tile(loops, source, {done, depth, first_of_part + col, cols}, piece.data(),
              layout.panel_cols);
    const bool exact = loops.codecs[layout.dtype].narrow_exactly(piece.data(), out, count);
    if (!exact && layout.dtype != weight.dtype()) return false;
    out += count * element_bytes(layout.dtype);
  }
  return true;
}

/// Null if the layout's type cannot hold the weights. That nearly always shows in the first few,
/// so trying costs less than a pass to check would.
std::shared_ptr<PackedWeight> try_packing(const Array& weight, const PanelLayout& layout,
                                          const RegionLoops& loops, ThreadPool& pool) {
  auto packed = std::make_shared<PackedWeight>(layout);
  const compile::Axis depth_axis(layout.k, 1);
  const compile::Axis col_axis(layout.batch * layout.parts * layout.n, layout.k);
  const bool exact = pack_panels(
      weight, layout.panel_count(), layout.panel_bytes(), pool, [&](std::int64_t panel) {
        return pack_panel(weight, *packed, panel, depth_axis, col_axis, loops);
      });
  return exact ? packed : nullptr;
}

}  // namespace

bool pack_panels(const Array& weight, std::int64_t panels, std::int64_t panel_bytes,
                 ThreadPool& pool, const std::function<bool(std::int64_t)>& pack) {
  const std::int64_t round = std::max<std::int64_t>(round_bytes / panel_bytes, pool.threads());
  std::atomic<bool> good = true;
  for (std::int64_t first = 0; first < panels && good; first += round) {
    if (first > 0) weight.evict();
    // Neighbouring panels go to one thread: two that touch a new huge page would both clear one.
    const std::int64_t count = std::min(round, panels - first);
    const std::int64_t share = ceil_div(count, pool.threads());
    pool.run(ceil_div(count, share), [&](std::int64_t task, int /*thread*/) {
      for (std::int64_t i = task * share; i < std::min(count, (task + 1) * share) && good; ++i) {
        if (!pack(first + i)) good = false;
      }
    });
  }
  return good;
}

std::shared_ptr<PackedWeight> pack_weight(const Array& weight, int parts, const Machine& machine,
                                          ThreadPool& pool) {
  const Shape& shape = weight.shape();
  if (!is_float(weight.dtype()) || shape.size() != 3 || shape[1] % parts != 0) {
    fail(ErrorKind::internal, "cannot pack {} as a matmul's weight in {} parts",
         to_string(weight.type()), parts);
  }
  const auto pack_as = [&](DType dtype) {
    const PanelLayout layout{
        dtype, shape[0], parts, shape[1] / parts, shape[2], machine.loops.matmul.panel_cols};
    return try_packing(weight, layout, machine.loops.region, pool);
  };
  if (weight.dtype() == DType::f32) {
    for (const DType narrow : {DType::f16, DType::bf16}) {
      if (auto packed = pack_as(narrow)) return packed;
    }
  }
  return pack_as(weight.dtype());
}

}  // namespace warploom::cpu
