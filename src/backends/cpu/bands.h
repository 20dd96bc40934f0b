#pragma once

// How the dense and the quantised matmul share out their work.

#include <algorithm>

#include "backends/cpu/thunk.h"
#include "backends/cpu/tiles.h"

namespace warploom::cpu {

/// The most that the prepared rows of one round may take.
constexpr std::int64_t most_prepared_bytes = 4 << 20;

/// Rows that a task multiplies by one matrix.
struct Band {
  /// Calls `visit(at, row, count)` for `count` rows of the band from `first` on: once for each run
  /// of them that are neighbours in one batch of `m` rows. `row` counts through all batches.
  template <typename Visit>
  void for_each_run(std::int64_t first, std::int64_t count, std::int64_t m,
                    const Visit& visit) const {
    if (listed == nullptr) return visit(first, matrix * m + row + first, count);
    for (std::int64_t at = first, run = 0; at < first + count; at += run) {
      run = std::min(m - listed[row + at] % m, first + count - at);  // A batch is listed whole.
      visit(at, listed[row + at], run);
    }
  }

  std::int64_t matrix;  ///< Of rhs.
  std::int64_t row;     ///< The first, in its batch or in `listed`.
  std::int64_t rows;
  const std::int64_t* listed = nullptr;  ///< With choices: all rows, sorted by their matrix.
  std::byte* prepared = nullptr;         ///< Its place in the shared workspace.
};

/// What to plan for: so many groups of so many rows. Without choices, those are the batches.
struct RowGroups {
  explicit RowGroups(const compile::MatmulKernel& kernel);

  std::int64_t count, rows;
};

/// Whether the batches of lhs share cache lines, as the groups of a convolution do.
bool has_interleaved_batches(const compile::MatmulKernel& kernel);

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
  Bands(const compile::MatmulKernel& kernel, const BandSizes& sizes);

  std::size_t shared_workspace_bytes() const { return workspace_.bytes(); }

  /// Calls `prepare(band, first_row, rows, workspace)` for each piece of a band, and then
  /// `multiply(band, col, workspace)` for each block of columns. False if that ever is.
  template <typename Prepare, typename Multiply>
  bool run(const Frame& frame, const Prepare& prepare, const Multiply& multiply) const {
    const std::int64_t pieces =
        sizes_.prepared_bytes == 0 ? 0 : ceil_div(sizes_.rows, sizes_.piece_rows);
    const std::int64_t across = ceil_div(kernel_.n(), sizes_.task_cols);
    const std::int64_t all = kernel_.choices ? list_bands(frame) : count_;
    for (std::int64_t first = 0; first < all; first += per_round_) {
      const std::int64_t count = std::min(per_round_, all - first);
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
  /// Sorts the rows by their choices, and returns the number of bands that they make.
  std::int64_t list_bands(const Frame& frame) const;

  Band band_at(const Frame& frame, std::int64_t index) const {
    const std::int64_t batches = kernel_.batch();
    const std::int64_t matrix = interleaves_ ? index % batches : index / per_batch_;
    const std::int64_t row = (interleaves_ ? index / batches : index % per_batch_) * sizes_.rows;
    Band band = kernel_.choices ? part_at<Band>(frame.shared_workspace, bands_)[index]
                                : Band{matrix, row, std::min(sizes_.rows, kernel_.m() - row)};
    band.prepared = frame.shared_workspace + index % per_round_ * sizes_.prepared_bytes;
    return band;
  }

  const compile::MatmulKernel& kernel_;
  BandSizes sizes_;
  bool interleaves_;  ///< The batches take turns, band by band.
  std::int64_t per_batch_;
  std::int64_t count_;  ///< With choices, the most that there may be.
  std::int64_t per_round_;
  WorkspacePlan workspace_;  ///< The prepared rows come first.
  std::size_t bands_ = 0, rows_ = 0, ends_ = 0;
};

/// One batch of a matmul's operand, as it is stored: [rows, depth].
inline Matrix batch_of(const Frame& frame, const compile::View& view, std::int64_t batch) {
  const std::vector<compile::Axis>& axes = view.layout.axes;
  return {frame.origin(view) + axes[0].offset_of(batch) * element_bytes(view.dtype), view.dtype,
          axes[1], axes[2]};
}

/// Copies rows of a band as f32, from its row `first` on.
void read_rows(const Frame& frame, const compile::MatmulKernel& kernel, const RegionLoops& loops,
               const Band& band, std::int64_t first, std::int64_t count, float* out,
               std::int64_t stride);

/// Where each of those rows is, from the origin of lhs.
void list_rows(const compile::MatmulKernel& kernel, const Band& band, std::int64_t first,
               std::int64_t count, std::int64_t* offsets);

}  // namespace warploom::cpu
