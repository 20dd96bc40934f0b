// A 3 by 3 convolution with half the multiplications: along each line of the image, Winograd's
// F(4, 3) makes a group of four results from six products. Doing so down the columns too would need
// a second, larger copy of the weights. These are transformed block by block, as they are used.

#include "backends/cpu/winograd.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "backends/cpu/evaluator.h"

namespace warploom::cpu {
namespace {

using compile::MatmulKernel;

constexpr std::int64_t taps = 3;
/// These two are multiples of every target's vector.
constexpr std::int64_t channel_unit = 16;
constexpr std::int64_t block_cols = 64;
constexpr std::int64_t most_groups = 112;
constexpr std::int64_t most_line_groups = 14;
/// With fewer, transforming the weights costs as much as it saves.
constexpr std::int64_t least_groups = 24;

/// The sizes of the result, and the strides of the padded input.
struct Image {
  std::int64_t count, lines, width, channels, line_stride;

  std::int64_t line_groups() const { return ceil_div(width, winograd_outputs); }
};

std::optional<Image> image_of(const MatmulKernel& kernel) {
  const std::vector<compile::Run>& places = kernel.lhs.layout.axes[1].runs();
  const std::vector<compile::Run>& window = kernel.lhs.layout.axes[2].runs();
  if (places.size() < 2 || window.size() != 2) return std::nullopt;
  const compile::Run &pixel = places.back(), &line = places[places.size() - 2];
  if (window[0] != compile::Run{taps, line.stride} ||
      window[1] != compile::Run{taps * pixel.stride, 1}) {
    return std::nullopt;
  }
  return Image{kernel.m() / (line.size * pixel.size), line.size, pixel.size, pixel.stride,
               line.stride};
}

class WinogradThunk final : public Thunk {
 public:
  WinogradThunk(const MatmulKernel& kernel, const PanelLayout& packed, const Machine& machine)
      : kernel_(kernel),
        packed_(packed),
        loops_(machine.loops),
        image_(*image_of(kernel)),
        // The transformed weights take under a third of the L2 cache.
        channels_(even_piece(image_.channels, machine.l2_bytes / (16 << 10), channel_unit)),
        line_groups_(even_piece(image_.line_groups(), most_line_groups)),
        lines_(even_piece(image_.lines, most_groups / line_groups_)),
        epilogue_(plan_expr(kernel.epilogue, std::min(block_cols, kernel.n()), loops_.region)) {
    const auto is_uneven = [&] {
      return tasks() < 8 * machine.threads && tasks() % machine.threads != 0;
    };
    while (is_uneven() && lines_ * line_groups_ >= 2 * least_groups) {
      lines_ = even_piece(image_.lines, lines_ - 1);
    }
    workspace_.reserve<std::byte>(static_cast<std::int64_t>(epilogue_.workspace_bytes));
    pixels_ = workspace_.reserve<float>(winograd_points * pixels_per_point());
    weights_ = workspace_.reserve<float>(winograd_points * weights_per_point());
    sums_ = workspace_.reserve<float>(winograd_points * sums_per_point());
    results_ = workspace_.reserve<float>(line_groups_ * winograd_outputs * block_cols);
    queue_ = workspace_.reserve<PrefetchQueue::Line>(PrefetchQueue::capacity);
  }

  std::size_t thread_workspace_bytes() const override { return workspace_.bytes(); }

  bool run(const Frame& frame) const override {
    std::atomic<bool> in_range = true;
    frame.pool->run(tasks(), [&](std::int64_t task, int thread) {
      if (!run_block(frame, block_at(task), frame.workspace(thread))) in_range = false;
    });
    return in_range;
  }

 private:
  /// What one task computes: some groups of some lines of one image, in some columns.
  struct Block {
    std::int64_t row;  ///< Of the matmul, for the first result.
    std::int64_t lines;
    std::int64_t width;
    std::int64_t col;
    std::int64_t cols;

    std::int64_t line_groups() const { return ceil_div(width, winograd_outputs); }
  };

  /// The input channels whose terms are added at once.
  struct Channels {
    std::int64_t first;
    std::int64_t count;
  };

  std::int64_t pixels_per_point() const { return line_groups_ * (lines_ + taps - 1) * channels_; }
  std::int64_t weights_per_point() const { return taps * channels_ * block_cols; }
  std::int64_t sums_per_point() const { return lines_ * line_groups_ * block_cols; }

  std::int64_t tasks() const {
    return image_.count * ceil_div(image_.lines, lines_) *
           ceil_div(image_.line_groups(), line_groups_) * ceil_div(kernel_.n(), block_cols);
  }

  Block block_at(std::int64_t task) const {
    const auto next_start = [&](std::int64_t total, std::int64_t piece) {
      const std::int64_t pieces = ceil_div(total, piece), index = task % pieces;
      task /= pieces;
      return index * piece;
    };
    const std::int64_t width = line_groups_ * winograd_outputs;
    const std::int64_t col = next_start(kernel_.n(), block_cols);
    const std::int64_t x = next_start(image_.width, width);
    const std::int64_t line = next_start(image_.lines, lines_);
    return {(task * image_.lines + line) * image_.width + x, std::min(lines_, image_.lines - line),
            std::min(width, image_.width - x), col, std::min(block_cols, kernel_.n() - col)};
  }

  /// Makes [point, group, line, channel], in which a window's three lines are adjacent.
  void transform_pixels(const Frame& frame, const Block& block, Channels some, float* out) const {
    const float* first = part_at<float>(frame.origin(kernel_.lhs), 0) +
                         kernel_.lhs.layout.axes[1].offset_of(block.row) + some.first;
    const std::int64_t lines = block.lines + taps - 1;
    for (std::int64_t x = 0; x < block.width; x += winograd_outputs, out += lines * some.count) {
      loops_.winograd.pixels({.from = first + x * image_.channels,
                              .from_stride = image_.channels,
                              .from_row_stride = image_.line_stride,
                              .inputs = std::min(winograd_points, block.width + taps - 1 - x),
                              .to = out,
                              .to_stride = pixels_per_point(),
                              .to_row_stride = some.count,
                              .rows = lines,
                              .cols = some.count});
    }
  }

  /// The packed weights of a result column's panel, for the first tap and an input channel.
  const std::byte* weights_at(const Frame& frame, std::int64_t col, std::int64_t channel) const {
    return frame.storages[kernel_.rhs.storage] +
           (col * packed_.k + channel * packed_.panel_cols) * element_bytes(packed_.dtype);
  }

  /// Makes panels for each point, whose depth is [line, channel].
  void transform_weights(const Frame& frame, const Block& block, Channels some, float* out) const {
    const std::int64_t panel_cols = packed_.panel_cols, size = some.count * panel_cols;
    for (std::int64_t col = 0; col < block.cols; col += panel_cols, out += taps * size) {
      loops_.winograd.taps[packed_.dtype]({.from = weights_at(frame, block.col + col, some.first),
                                           .from_stride = image_.channels * panel_cols,
                                           .from_row_stride = taps * image_.channels * panel_cols,
                                           .inputs = taps,
                                           .to = out,
                                           .to_stride = weights_per_point(),
                                           .to_row_stride = size,
                                           .rows = taps,
                                           .cols = size});
    }
  }

  void queue_weights(const Frame& frame, const Block& block, Channels some,
                     PrefetchQueue& queue) const {
    const std::int64_t row_bytes = packed_.panel_bytes() / packed_.k;
    for (std::int64_t col = 0; col < block.cols; col += packed_.panel_cols) {
      queue.add(weights_at(frame, block.col + col, some.first), some.count * row_bytes, taps * taps,
                image_.channels * row_bytes);
    }
  }

  void multiply(const Block& block, Channels some, std::byte* workspace,
                PrefetchQueue& queue) const {
    const std::int64_t across = block.line_groups(), groups = block.lines * across;
    const std::int64_t depth = taps * some.count, panels = ceil_div(block.cols, packed_.panel_cols);
    std::array<std::int64_t, most_groups> offsets;
    for (std::int64_t i = 0; i < groups; ++i) {
      offsets[i] = (i % across * (block.lines + taps - 1) + i / across) * some.count;
    }
    queue.spread_over(winograd_points * groups, panels, depth);
    for (std::int64_t point = 0; point < winograd_points; ++point) {
      loops_.matmul.multiply(
          {.lhs = part_at<float>(workspace, pixels_) + point * pixels_per_point(),
           .lhs_row_offsets = offsets.data(),
           .panels = part_at<float>(workspace, weights_) + point * weights_per_point(),
           .panel_stride = depth * packed_.panel_cols,
           .panel_count = panels,
           .rows = groups,
           .depth = depth,
           .out = part_at<float>(workspace, sums_) + point * sums_per_point(),
           .out_stride = block_cols,
           .accumulate = some.first > 0,
           .upcoming = queue.pending()});
    }
  }

  Tile results_of(const Block& block, std::int64_t line) const {
    return {block.row + line * image_.width, block.width, block.col, block.cols};
  }

  bool finish(const Block& block, Evaluator& epilogue, std::byte* workspace) const {
    auto* results = part_at<float>(workspace, results_);
    for (std::int64_t line = 0; line < block.lines; ++line) {
      loops_.winograd.products(
          {.from = part_at<float>(workspace, sums_) + line * block.line_groups() * block_cols,
           .from_stride = sums_per_point(),
           .from_row_stride = block_cols,
           .inputs = winograd_points,
           .to = results,
           .to_stride = block_cols,
           .to_row_stride = winograd_outputs * block_cols,
           .rows = block.line_groups(),
           .cols = round_up(block.cols, packed_.panel_cols)});
      if (!epilogue.run(results_of(block, line), {results, block_cols, 0})) return false;
    }
    return true;
  }

  bool run_block(const Frame& frame, const Block& block, std::byte* workspace) const {
    Evaluator epilogue(epilogue_, loops_.region, frame, workspace);
    const auto from = [&](std::int64_t first) {
      return Channels{first, std::min(channels_, image_.channels - first)};
    };
    for (Channels some = from(0); some.count > 0; some = from(some.first + some.count)) {
      transform_pixels(frame, block, some, part_at<float>(workspace, pixels_));
      transform_weights(frame, block, some, part_at<float>(workspace, weights_));
      PrefetchQueue queue(part_at<PrefetchQueue::Line>(workspace, queue_));
      if (const Channels next = from(some.first + some.count); next.count > 0) {
        queue_weights(frame, block, next, queue);
      } else {
        for (std::int64_t line = 0; line < block.lines; ++line) {
          epilogue.queue_accesses(results_of(block, line), queue);
        }
      }
      multiply(block, some, workspace, queue);
    }
    return finish(block, epilogue, workspace);
  }

  const MatmulKernel& kernel_;
  const PanelLayout& packed_;
  const SimdLoops& loops_;
  Image image_;
  std::int64_t channels_;  ///< This and the next two are the most that a task takes at once.
  std::int64_t line_groups_;
  std::int64_t lines_;
  ExprPlan epilogue_;
  WorkspacePlan workspace_;  ///< The epilogue's part comes first.
  std::size_t pixels_ = 0;
  std::size_t weights_ = 0;
  std::size_t sums_ = 0;
  std::size_t results_ = 0;
  std::size_t queue_ = 0;
};

}  // namespace

bool suits_winograd(const MatmulKernel& kernel) {
  const std::optional<Image> image = image_of(kernel);
  return image && kernel.batch() == 1 && kernel.parts == 1 && kernel.lhs.dtype == DType::f32 &&
         image->channels % channel_unit == 0 && image->width >= winograd_outputs &&
         image->lines * image->line_groups() >= least_groups;
}

std::unique_ptr<Thunk> plan_winograd(const MatmulKernel& kernel, const PanelLayout& packed,
                                     const Machine& machine) {
  return std::make_unique<WinogradThunk>(kernel, packed, machine);
}

}  // namespace warploom::cpu
