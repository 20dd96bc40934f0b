#include "backends/cpu/byte_matmul.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "backends/cpu/bands.h"
#include "backends/cpu/evaluator.h"
#include "backends/cpu/packing.h"
#include "backends/cpu/simd/byte_loops.h"

namespace warploom::cpu {
namespace {

using compile::MatmulKernel;

/// A block's weights stay in the L2 cache while the strips of its band pass over them, and the
/// results of one strip stay in the L1 cache for the epilogue.
constexpr std::int64_t most_rows = 8 * byte_strip_rows;
constexpr std::int64_t most_block_cols = 192;
/// Multiply-adds: less work than this is not worth handing to another thread.
constexpr std::int64_t least_byte_work = 1 << 20;
constexpr std::int64_t byte_tasks_per_thread = 2;

/// A right operand as [batch, parts, across] panels.
struct Panels {
  Panels(const Shape& shape, int part_count, const Machine& machine)
      : parts(part_count),
        n(shape[1] / parts),
        k(shape[2]),
        depth(round_up(k, byte_depth_step)),
        cols(machine.loops.bytes->panel_cols),
        across(ceil_div(n, cols)),
        count(shape[0] * parts * across) {}

  std::int64_t bytes_each() const { return depth * cols; }

  std::int64_t parts, n, k, depth, cols, across, count;
};

class PackedBytes final : public HostMemory {
 public:
  using HostMemory::HostMemory;

  std::atomic<bool> has_small_weights = true;
};

/// Copies a row of `matrix`, and leaves what lies past its end as it is.
void copy_row(const Matrix& matrix, std::int64_t row, std::byte* out) {
  const std::byte* from = matrix.origin + matrix.rows.offset_of(row);
  const std::int64_t run = matrix.cols.is_simple() ? matrix.cols.size() : matrix.cols.inner_size();
  const std::int64_t stride = matrix.cols.stride();
  for (std::int64_t done = 0; done < matrix.cols.size(); done += run) {
    const std::byte* first = from + matrix.cols.offset_of(done);
    if (stride == 1) {
      std::memcpy(out + done, first, run);
    } else {
      for (std::int64_t i = 0; i < run; ++i) out[done + i] = first[i * stride];
    }
  }
}

/// `matrix` is the panel's batch, and `row` has room for one of its rows, followed by zeros. Says
/// whether the weights are small.
bool pack_panel(const Matrix& matrix, const Panels& panels, std::int64_t panel, std::byte* row,
                std::byte* packed) {
  const std::int64_t first = panel % panels.across * panels.cols;
  const std::int64_t part = panel / panels.across % panels.parts;
  std::byte* out = packed + panel * panels.bytes_each();
  std::memset(out, 0, panels.bytes_each());
  std::memset(row, 0, panels.depth);
  int largest = 0;
  for (std::int64_t col = 0; col < std::min(panels.cols, panels.n - first); ++col) {
    copy_row(matrix, part * panels.n + first + col, row);
    for (std::int64_t i = 0; i < panels.k; i += 4) {
      std::memcpy(out + i * panels.cols + 4 * col, row + i, 4);
    }
    for (std::int64_t i = 0; i < panels.k; ++i) {
      largest = std::max(largest, std::abs(static_cast<std::int8_t>(row[i])));
    }
  }
  return largest <= 64;
}

BandSizes band_sizes(const MatmulKernel& kernel, const Panels& panels, const Machine& machine) {
  const std::int64_t work = kernel.batch() * kernel.m() * kernel.rhs.size(1) * kernel.k();
  const std::int64_t most_tasks =
      machine.threads == 1 ? 1 : machine.threads * byte_tasks_per_thread;
  const std::int64_t tasks = std::clamp<std::int64_t>(work / least_byte_work, 1, most_tasks);
  const std::int64_t rows = even_piece(kernel.m(), most_rows, byte_strip_rows);
  const std::int64_t across = ceil_div(tasks, kernel.batch() * ceil_div(kernel.m(), rows));
  return {rows, round_up(ceil_div(kernel.n(), across), panels.cols), rows * panels.depth,
          byte_strip_rows};
}

class ByteMatmulThunk final : public Thunk {
 public:
  ByteMatmulThunk(const MatmulKernel& kernel, const PackedBytes* packed, const Machine& machine)
      : kernel_(kernel),
        packed_(packed),
        loops_(machine.loops),
        panels_(kernel.rhs.layout.shape(), kernel.parts, machine),
        sizes_(band_sizes(kernel, panels_, machine)),
        block_cols_(even_piece(sizes_.task_cols, most_block_cols / kernel.parts, panels_.cols)),
        bands_(kernel, sizes_),
        epilogue_(plan_expr(kernel.epilogue, std::min(block_cols_, kernel.n()), loops_.region)) {
    workspace_.reserve<std::byte>(static_cast<std::int64_t>(epilogue_.workspace_bytes));
    sums_ = workspace_.reserve<float>(byte_strip_rows * kernel.parts * block_cols_);
    if (packed == nullptr) row_ = workspace_.reserve<std::byte>(panels_.depth);
  }

  std::size_t thread_workspace_bytes() const override { return workspace_.bytes(); }
  std::size_t shared_workspace_bytes() const override {
    return bands_.shared_workspace_bytes() +
           (packed_ == nullptr ? panels_.count * panels_.bytes_each() : 0);
  }

  bool run(const Frame& frame) const override {
    std::byte* weights = packed_ != nullptr ? packed_->data() : pack_operand(frame);
    return bands_.run(
        frame,
        [&](const Band& band, std::int64_t first, std::int64_t rows, std::byte* /*workspace*/) {
          const Matrix lhs = batch_of(frame, kernel_.lhs, band.matrix);
          for (std::int64_t row = first; row < first + rows; ++row) {
            copy_row(lhs, band.row + row, band.prepared + row * panels_.depth);
          }
        },
        [&](const Band& band, std::int64_t col, std::byte* workspace) {
          const std::int64_t end = std::min(col + sizes_.task_cols, kernel_.n());
          for (; col < end; col += block_cols_) {
            if (!multiply(frame, weights, band, col, std::min(block_cols_, end - col), workspace))
              return false;
          }
          return true;
        });
  }

 private:
  std::byte* pack_operand(const Frame& frame) const {
    std::byte* packed = frame.shared_workspace + bands_.shared_workspace_bytes();
    frame.pool->run(panels_.count, [&](std::int64_t panel, int thread) {
      const Matrix rhs = batch_of(frame, kernel_.rhs, panel / (panels_.parts * panels_.across));
      pack_panel(rhs, panels_, panel, frame.workspace(thread) + row_, packed);
    });
    return packed;
  }

  bool multiply(const Frame& frame, std::byte* weights, const Band& band, std::int64_t col,
                std::int64_t cols, std::byte* workspace) const {
    auto* sums = part_at<float>(workspace, sums_);
    Evaluator epilogue(epilogue_, loops_.region, frame, workspace);
    const std::int64_t strips = ceil_div(band.rows, byte_strip_rows);
    ByteProduct product{.depth = panels_.depth,
                        .terms = panels_.k,
                        .panel_count = ceil_div(cols, panels_.cols),
                        .out_stride = kernel_.parts * block_cols_,
                        .has_small_weights = packed_ != nullptr && packed_->has_small_weights,
                        .lines_per_step = ceil_div(panels_.cols, strips)};
    const std::int64_t block_bytes = product.panel_count * panels_.bytes_each();
    for (std::int64_t strip = 0, row = 0; strip < strips; ++strip, row += byte_strip_rows) {
      product.lhs = part_at<std::uint8_t>(band.prepared, row * panels_.depth);
      product.rows = std::min(byte_strip_rows, band.rows - row);
      for (int part = 0; part < kernel_.parts; ++part) {
        const std::int64_t panel =
            (band.matrix * kernel_.parts + part) * panels_.across + col / panels_.cols;
        product.panels = part_at<std::int8_t>(weights, panel * panels_.bytes_each());
        // Each strip fetches its share of the next block. A lone one fetches just ahead of itself.
        constexpr std::int64_t just_ahead = 4096;
        product.upcoming = product.panels +
                           (strips == 1 ? just_ahead : block_bytes + block_bytes * strip / strips);
        product.out = sums + part * block_cols_;
        loops_.bytes->multiply(product);
      }
      const Tile results{band.matrix * kernel_.m() + band.row + row, product.rows, col, cols};
      if (!epilogue.run(results, {sums, product.out_stride, block_cols_})) return false;
    }
    return true;
  }

  const MatmulKernel& kernel_;
  const PackedBytes* packed_;
  const SimdLoops& loops_;
  Panels panels_;
  BandSizes sizes_;
  std::int64_t block_cols_;
  Bands bands_;
  ExprPlan epilogue_;
  WorkspacePlan workspace_;  ///< The epilogue's part comes first.
  std::size_t sums_ = 0;
  std::size_t row_ = 0;
};

}  // namespace

std::shared_ptr<HostMemory> pack_bytes(const Array& weight, int parts, const Machine& machine,
                                       ThreadPool& pool) {
  const Panels panels(weight.shape(), parts, machine);
  auto packed = std::make_shared<PackedBytes>(panels.count * panels.bytes_each());
  const compile::Axis rows(parts * panels.n, panels.k), depth(panels.k, 1);
  pack_panels(weight, panels.count, panels.bytes_each(), pool, [&](std::int64_t panel) {
    const std::int64_t batch = panel / (parts * panels.across);
    auto* origin = const_cast<std::byte*>(weight.bytes().data()) + batch * rows.size() * panels.k;
    std::vector<std::byte> row(panels.depth);
    if (!pack_panel({origin, DType::i8, rows, depth}, panels, panel, row.data(), packed->data())) {
      packed->has_small_weights = false;
    }
    return true;
  });
  return packed;
}

std::unique_ptr<Thunk> plan_byte_matmul(const MatmulKernel& kernel, const runtime::Memory* packed,
                                        const Machine& machine) {
  return std::make_unique<ByteMatmulThunk>(kernel, static_cast<const PackedBytes*>(packed),
                                           machine);
}

}  // namespace warploom::cpu
