#include "backends/cpu/bands.h"

#include <numeric>

namespace warploom::cpu {

using compile::MatmulKernel;

RowGroups::RowGroups(const MatmulKernel& kernel) : count(kernel.batch()), rows(kernel.m()) {
  if (!kernel.choices) return;
  // Some matrices are chosen far more often than the average one.
  constexpr std::int64_t skew = 3;
  count = std::min(count, kernel.rhs.size(0));
  rows *= std::min(kernel.batch(), skew * ceil_div(kernel.batch(), count));
}

bool has_interleaved_batches(const MatmulKernel& kernel) {
  const std::vector<compile::Axis>& axes = kernel.lhs.layout.axes;
  return !kernel.choices && axes[0].stride() > 0 && axes[0].stride() < axes[1].stride() &&
         !axes[2].is_simple();
}

Bands::Bands(const MatmulKernel& kernel, const BandSizes& sizes)
    : kernel_(kernel),
      sizes_(sizes),
      interleaves_(has_interleaved_batches(kernel)),
      per_batch_(ceil_div(kernel.m(), sizes.rows)),
      count_(kernel.choices
                 ? (kernel.batch() * kernel.m() + RowGroups(kernel).count * (sizes.rows - 1)) /
                       sizes.rows
                 : kernel.batch() * per_batch_),
      per_round_(sizes.prepared_bytes == 0
                     ? count_
                     : even_piece(count_, most_prepared_bytes / sizes.prepared_bytes)) {
  workspace_.reserve<std::byte>(per_round_ * sizes_.prepared_bytes);
  if (!kernel.choices) return;
  bands_ = workspace_.reserve<Band>(count_);
  rows_ = workspace_.reserve<std::int64_t>(kernel.batch() * kernel.m());
  ends_ = workspace_.reserve<std::int64_t>(kernel.rhs.size(0));
}

std::int64_t Bands::list_bands(const Frame& frame) const {
  const compile::View& choices = kernel_.choices.value();
  const auto choice_of = [&](std::int64_t batch) {
    return part_at<std::int32_t>(frame.origin(choices), 0)[choices.layout.axes[0].offset_of(batch)];
  };
  const std::int64_t batches = kernel_.batch(), m = kernel_.m();
  const std::span ends(part_at<std::int64_t>(frame.shared_workspace, ends_), kernel_.rhs.size(0));
  std::ranges::fill(ends, 0);
  for (std::int64_t batch = 0; batch < batches; ++batch) ends[choice_of(batch)] += m;
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), std::int64_t{0});
  auto* rows = part_at<std::int64_t>(frame.shared_workspace, rows_);
  for (std::int64_t row = 0; row < batches * m; ++row) rows[ends[choice_of(row / m)]++] = row;

  auto* bands = part_at<Band>(frame.shared_workspace, bands_);
  std::int64_t count = 0;
  for (std::int64_t matrix = 0, row = 0; matrix < std::ssize(ends); row = ends[matrix++]) {
    for (; row < ends[matrix]; row += sizes_.rows) {
      bands[count++] = {matrix, row, std::min(sizes_.rows, ends[matrix] - row), rows};
    }
  }
  return count;
}

void read_rows(const Frame& frame, const MatmulKernel& kernel, const RegionLoops& loops,
               const Band& band, std::int64_t first, std::int64_t count, float* out,
               std::int64_t stride) {
  const std::int64_t m = kernel.m();
  band.for_each_run(first, count, m, [&](std::int64_t at, std::int64_t row, std::int64_t rows) {
    read_tile(loops, batch_of(frame, kernel.lhs, row / m), {row % m, rows, 0, kernel.k()},
              out + (at - first) * stride, stride);
  });
}

void list_rows(const MatmulKernel& kernel, const Band& band, std::int64_t first, std::int64_t count,
               std::int64_t* offsets) {
  const std::vector<compile::Axis>& axes = kernel.lhs.layout.axes;
  const std::int64_t m = kernel.m();
  band.for_each_run(first, count, m, [&](std::int64_t at, std::int64_t row, std::int64_t rows) {
    const std::span own(offsets + at - first, rows);
    list_offsets(axes[1], row % m, rows, own.data());
    if (row < m) return;
    const std::int64_t batch = axes[0].offset_of(row / m);
    for (std::int64_t& offset : own) offset += batch;
  });
}

}  // namespace warploom::cpu
