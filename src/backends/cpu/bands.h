#pragma once

// How the dense and the quantised matmul share out their work.

#include <algorithm>

#include "backends/cpu/thunk.h"
#include "backends/cpu/tiles.h"

namespace warploom::cpu {

/// The most that the prepared rows of one round may take.
constexpr std::int64_t most_prepared_bytes = 4 << 20;

/// The rows of one batch that a task multiplies.
struct Band {
  std::int64_t batch;
  std::int64_t row;
  std::int64_t rows;
  std::byte* prepared;  ///< Its place in the shared workspace.
};

struct BandSizes {
  std::int64_t rows = 0;
  std::int64_t task_cols = 0;
  std::int64_t prepared_bytes = 0;  ///< For each band; 0 if the rows are read where they lie.
  std::int64_t piece_rows = 1;      ///< The rows that one task prepares.
};

/// Takes the bands of a matmul in rounds. All threads prepare the rows of a round, and then all
/// multiply them.
class Bands {
 public:
  Bands(const compile::MatmulKernel& kernel, const BandSizes& sizes)
      : kernel_(kernel),
        sizes_(sizes),
        per_batch_(ceil_div(kernel.m(), sizes.rows)),
        count_(kernel.batch() * per_batch_),
        per_round_(sizes.prepared_bytes == 0
                       ? count_
                       : even_piece(count_, most_prepared_bytes / sizes.prepared_bytes)) {}

  std::size_t shared_workspace_bytes() const { return per_round_ * sizes_.prepared_bytes; }

  /// Calls `prepare(band, first_row, rows, workspace)` for each piece of a band, and then
  /// `multiply(band, col, workspace)` for each block of columns. False if that ever is.
  template <typename Prepare, typename Multiply>
  bool run(const Frame& frame, const Prepare& prepare, const Multiply& multiply) const {
    const std::int64_t pieces =
        sizes_.prepared_bytes == 0 ? 0 : ceil_div(sizes_.rows, sizes_.piece_rows);
    const std::int64_t across = ceil_div(kernel_.n(), sizes_.task_cols);
    for (std::int64_t first = 0; first < count_; first += per_round_) {
      const std::int64_t count = std::min(per_round_, count_ - first);
      frame.pool->run(count * pieces, [&](std::int64_t task, int thread) {
        const Band band = band_at(frame, first + task / pieces);
        const std::int64_t row = task % pieces * sizes_.piece_rows;
        if (row >= band.rows) return;
        prepare(band, row, std::min(sizes_.piece_rows, band.rows - row), frame.workspace(thread));
      });
      const auto multiply_block = [&](std::int64_t task, std::byte* workspace) {
        return multiply(band_at(frame, first + task / across), task % across * sizes_.task_cols,
                        workspace);
      };
      if (!frame.run_checked(count * across, multiply_block)) return false;
    }
    return true;
  }

 private:
  Band band_at(const Frame& frame, std::int64_t index) const {
    const std::int64_t row = index % per_batch_ * sizes_.rows;
    return {index / per_batch_, row, std::min(sizes_.rows, kernel_.m() - row),
            frame.shared_workspace + index % per_round_ * sizes_.prepared_bytes};
  }

  const compile::MatmulKernel& kernel_;
  BandSizes sizes_;
  std::int64_t per_batch_;
  std::int64_t count_;
  std::int64_t per_round_;
};

/// One batch of a matmul's operand, as it is stored: [rows, depth].
inline Matrix batch_of(const Frame& frame, const compile::View& view, std::int64_t batch) {
  const std::vector<compile::Axis>& axes = view.layout.axes;
  return {frame.origin(view) + axes[0].offset_of(batch) * element_bytes(view.dtype), view.dtype,
          axes[1], axes[2]};
}

}  // namespace warploom::cpu
