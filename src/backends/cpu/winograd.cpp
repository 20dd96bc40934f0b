// A 3 by 3 convolution with a quarter of the multiplications: Winograd's F(4x4, 3x3) makes a patch
// of 4 by 4 results from 36 products, one at each "point". The weights would be four times as large
// in that form, so they are transformed block by block, as they are used.
//
// Every pixel of a patch adds its rounding error to all the patch's results, also to those whose
// windows it is not in. So an image with outliers, such as a no-data value, is convolved directly.

#include "backends/cpu/winograd.h"

#include <algorithm>
#include <array>

#include "backends/cpu/evaluator.h"
#include "backends/cpu/matmul.h"

namespace warploom::cpu {
namespace {

using compile::MatmulKernel;

constexpr std::int64_t points = winograd_inputs * winograd_inputs;
/// These two are multiples of every target's vector.
constexpr std::int64_t channel_unit = 16;
constexpr std::int64_t block_cols = 64;
/// With these, a task's pixels, weights and sums take about 700 KiB.
constexpr std::int64_t most_channels = 32;
constexpr std::int64_t most_patches = 28;
/// Fetching and transforming the weights takes as long as multiplying this many patches.
constexpr std::int64_t weights_cost = 9;
/// Added to the distance between points, to keep them out of each other's cache sets.
constexpr std::int64_t skew = cache_line / sizeof(float);

/// Of a float's bits: a patch's largest value may be 2^8 times that of each of its windows.
constexpr std::int32_t greatest_contrast = 8 << 23;
/// The transforms would overflow from 2^100 on, or thereabouts.
constexpr std::int32_t greatest_peak = (127 + 100) << 23;

/// The sizes of the result, and the strides of the padded input.
struct Image {
  std::int64_t count, lines, width, channels, line_stride;

  std::int64_t patches_across() const { return ceil_div(width, winograd_outputs); }
  std::int64_t patches_down() const { return ceil_div(lines, winograd_outputs); }
  std::int64_t patches() const { return count * patches_down() * patches_across(); }
};

std::optional<Image> image_of(const MatmulKernel& kernel) {
  const compile::Runs& places = kernel.lhs.layout.axes[1].runs();
  const compile::Runs& window = kernel.lhs.layout.axes[2].runs();
  if (places.size() < 2 || window.size() != 2) return std::nullopt;
  const compile::Run &pixel = places.back(), &line = places[places.size() - 2];
  if (window[0] != compile::Run{winograd_taps, line.stride} ||
      window[1] != compile::Run{winograd_taps * pixel.stride, 1}) {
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
        direct_(plan_matmul(kernel, &packed, machine)),
        image_(*image_of(kernel)),
        channels_(even_piece(image_.channels, most_channels, channel_unit)),
        patches_(even_piece(image_.patches(), most_patches)),
        epilogue_(plan_expr(kernel.epilogue, std::min(block_cols, kernel.n()), loops_.region)) {
    const auto is_uneven = [&] {
      return tasks() < 8 * machine.threads && tasks() % machine.threads != 0;
    };
    while (is_uneven() && patches_ > 2 * weights_cost) {
      patches_ = even_piece(image_.patches(), patches_ - 1);
    }
    workspace_.reserve<std::byte>(static_cast<std::int64_t>(epilogue_.workspace_bytes));
    pixels_ = workspace_.reserve<float>(points * pixels_per_point());
    weights_ = workspace_.reserve<float>(points * weights_per_point());
    sums_ = workspace_.reserve<float>(points * sums_per_point());
    results_ = workspace_.reserve<float>(winograd_outputs * results_per_line());
    peaks_ = workspace_.reserve<std::int32_t>(winograd_inputs * (image_.width + winograd_taps));
    queue_ = workspace_.reserve<PrefetchQueue::Line>(PrefetchQueue::capacity);
  }

  std::size_t thread_workspace_bytes() const override {
    return std::max(workspace_.bytes(), direct_->thread_workspace_bytes());
  }
  std::size_t shared_workspace_bytes() const override { return direct_->shared_workspace_bytes(); }

  bool run(const Frame& frame) const override {
    const auto is_even = [&](std::int64_t band, std::byte* workspace) {
      return lacks_outliers(frame, band, part_at<std::int32_t>(workspace, peaks_));
    };
    if (!frame.run_checked(image_.count * image_.patches_down(), is_even))
      return direct_->run(frame);
    const std::int64_t across = ceil_div(kernel_.n(), block_cols);
    return frame.run_checked(tasks(), [&](std::int64_t task, std::byte* workspace) {
      const std::int64_t patch = task / across * patches_, col = task % across * block_cols;
      const Tile block{patch, std::min(patches_, image_.patches() - patch), col,
                       std::min(block_cols, kernel_.n() - col)};
      return run_block(frame, block, workspace);
    });
  }

 private:
  // The rows of a task's block count patches, and not results.

  /// Neighbouring patches of a block, in one line of patches.
  struct Stretch {
    std::int64_t patch;  ///< Its first, counted in the block.
    std::int64_t row;    ///< Of the matmul, for its first result.
    std::int64_t lines;
    std::int64_t width;
  };

  /// The input channels whose terms are added at once.
  struct Channels {
    std::int64_t first;
    std::int64_t count;
  };

  std::int64_t pixels_per_point() const { return patches_ * channels_ + skew; }
  std::int64_t weights_per_point() const { return channels_ * packed_.panel_cols + skew; }
  std::int64_t sums_per_point() const { return patches_ * block_cols + skew; }
  std::int64_t results_per_line() const {
    return std::min(patches_, image_.patches_across()) * winograd_outputs * block_cols + skew;
  }

  std::int64_t tasks() const {
    return ceil_div(image_.patches(), patches_) * ceil_div(kernel_.n(), block_cols);
  }

  template <typename Visit>
  void for_each_stretch(const Tile& block, const Visit& visit) const {
    const std::int64_t across = image_.patches_across(), down = image_.patches_down();
    for (std::int64_t done = 0, count = 0; done < block.rows; done += count) {
      const std::int64_t patch = block.row + done, image = patch / across / down;
      const std::int64_t x = patch % across * winograd_outputs;
      const std::int64_t y = patch / across % down * winograd_outputs;
      count = std::min(across - patch % across, block.rows - done);
      visit(Stretch{done, (image * image_.lines + y) * image_.width + x,
                    std::min(winograd_outputs, image_.lines - y),
                    std::min(count * winograd_outputs, image_.width - x)});
    }
  }

  /// For one line of patches.
  bool lacks_outliers(const Frame& frame, std::int64_t band, std::int32_t* peaks) const {
    const std::int64_t down = image_.patches_down(), y = band % down * winograd_outputs;
    const std::int64_t lines = std::min(winograd_outputs, image_.lines - y);
    const std::int64_t span = image_.width + winograd_taps - 1;
    const std::int64_t row = (band / down * image_.lines + y) * image_.width;
    const float* first =
        part_at<float>(frame.origin(kernel_.lhs), 0) + kernel_.lhs.layout.axes[1].offset_of(row);
    for (std::int64_t line = 0; line < lines + winograd_taps - 1; ++line) {
      loops_.winograd.peaks(first + line * image_.line_stride, span, image_.channels,
                            peaks + line * span);
    }
    // Down the lines, and then along them, each peak becomes that of a window.
    for (std::int64_t i = 0; i < lines * span; ++i) {
      peaks[i] = std::max({peaks[i], peaks[i + span], peaks[i + 2 * span]});
    }
    for (std::int64_t x = 0; x < image_.width; x += winograd_outputs) {
      std::int32_t least = greatest_peak, most = 0;
      for (std::int64_t line = 0; line < lines; ++line) {
        for (std::int64_t i = x; i < std::min(x + winograd_outputs, image_.width); ++i) {
          const std::int32_t* window = peaks + line * span + i;
          const std::int32_t peak = std::max({window[0], window[1], window[2]});
          least = std::min(least, peak);
          most = std::max(most, peak);
        }
      }
      if (most >= greatest_peak || most - least > greatest_contrast) return false;
    }
    return true;
  }

  /// Makes [point, patch, channel].
  void transform_pixels(const Frame& frame, const Tile& block, Channels some, float* out) const {
    constexpr std::int64_t border = winograd_taps - 1;
    for_each_stretch(block, [&](const Stretch& stretch) {
      const float* first = part_at<float>(frame.origin(kernel_.lhs), 0) +
                           kernel_.lhs.layout.axes[1].offset_of(stretch.row) + some.first;
      float* to = out + stretch.patch * some.count;
      for (std::int64_t x = 0; x < stretch.width; x += winograd_outputs, to += some.count) {
        loops_.winograd.pixels({.from = first + x * image_.channels,
                                .from_strides = {image_.line_stride, image_.channels},
                                .present = {stretch.lines + border, stretch.width + border - x},
                                .to = to,
                                .to_strides = square_strides(pixels_per_point()),
                                .count = some.count});
      }
    });
  }

  static std::array<std::int64_t, 2> square_strides(std::int64_t per_point) {
    return {winograd_inputs * per_point, per_point};
  }

  /// The packed weights of a result column's panel, for a term: [tap, input channel].
  const std::byte* weights_at(const Frame& frame, std::int64_t col, std::int64_t term) const {
    return frame.storages[kernel_.rhs.storage] +
           (col * packed_.k + term * packed_.panel_cols) * element_bytes(packed_.dtype);
  }

  /// Makes one panel for each point.
  void transform_weights(const Frame& frame, std::int64_t col, Channels some, float* out) const {
    const std::int64_t tap = image_.channels * packed_.panel_cols;
    loops_.winograd.taps[packed_.dtype]({.from = weights_at(frame, col, some.first),
                                         .from_strides = {winograd_taps * tap, tap},
                                         .to = out,
                                         .to_strides = square_strides(weights_per_point()),
                                         .count = some.count * packed_.panel_cols});
  }

  /// The share of a panel's weights that is prefetched during one point's product.
  Lookahead look_ahead_to(const Frame& frame, const Tile& block, std::int64_t col, Channels some,
                          std::int64_t point) const {
    constexpr std::int64_t shares = points / (winograd_taps * winograd_taps);
    if (some.count == 0) return {};
    const std::int64_t count = some.count / shares;
    const std::int64_t term =
        point / shares * image_.channels + some.first + point % shares * count;
    return look_ahead(weights_at(frame, block.col + col, term),
                      count * packed_.panel_bytes() / packed_.k, block.rows, channels_);
  }

  Channels channels_from(std::int64_t first) const {
    return {first, std::min(channels_, image_.channels - first)};
  }

  /// For the panel that starts `col` columns into the block.
  void multiply(const Frame& frame, const Tile& block, std::int64_t col, Channels some,
                std::byte* workspace, PrefetchQueue& queue) const {
    const Channels next = channels_from(some.first + some.count);
    queue.spread_over(points * round_up(block.rows, strip_rows), 1, some.count);
    for (std::int64_t point = 0; point < points; ++point) {
      loops_.matmul.multiply(
          {.lhs = part_at<float>(workspace, pixels_) + point * pixels_per_point(),
           .lhs_row_stride = some.count,
           .panels = part_at<float>(workspace, weights_) + point * weights_per_point(),
           .rows = block.rows,
           .depth = some.count,
           .out = part_at<float>(workspace, sums_) + point * sums_per_point() + col,
           .out_stride = block_cols,
           .accumulate = some.first > 0,
           .upcoming = queue.pending(),
           .ahead = look_ahead_to(frame, block, col, next, point)});
    }
  }

  Tile results_of(const Tile& block, const Stretch& stretch, std::int64_t line) const {
    return {stretch.row + line * image_.width, stretch.width, block.col, block.cols};
  }

  bool finish(const Tile& block, const Stretch& stretch, Evaluator& epilogue,
              std::byte* workspace) const {
    auto* results = part_at<float>(workspace, results_);
    const float* sums = part_at<float>(workspace, sums_) + stretch.patch * block_cols;
    for (std::int64_t x = 0; x < stretch.width; x += winograd_outputs, sums += block_cols) {
      loops_.winograd.products({.from = sums,
                                .from_strides = square_strides(sums_per_point()),
                                .to = results + x * block_cols,
                                .to_strides = {results_per_line(), block_cols},
                                .count = round_up(block.cols, packed_.panel_cols)});
    }
    for (std::int64_t line = 0; line < stretch.lines; ++line, results += results_per_line()) {
      if (!epilogue.run(results_of(block, stretch, line), {results, block_cols, 0})) return false;
    }
    return true;
  }

  void queue_results(const Tile& block, const Evaluator& epilogue, PrefetchQueue& queue) const {
    for_each_stretch(block, [&](const Stretch& stretch) {
      for (std::int64_t line = 0; line < stretch.lines; ++line) {
        epilogue.queue_accesses(results_of(block, stretch, line), queue);
      }
    });
  }

  bool run_block(const Frame& frame, const Tile& block, std::byte* workspace) const {
    Evaluator epilogue(epilogue_, loops_.region, frame, workspace);
    for (Channels some = channels_from(0); some.count > 0;
         some = channels_from(some.first + some.count)) {
      transform_pixels(frame, block, some, part_at<float>(workspace, pixels_));
      for (std::int64_t col = 0; col < block.cols; col += packed_.panel_cols) {
        transform_weights(frame, block.col + col, some, part_at<float>(workspace, weights_));
        PrefetchQueue queue(part_at<PrefetchQueue::Line>(workspace, queue_));
        if (some.first + some.count == image_.channels && col + packed_.panel_cols >= block.cols) {
          queue_results(block, epilogue, queue);
        }
        multiply(frame, block, col, some, workspace, queue);
      }
    }
    bool in_range = true;
    for_each_stretch(block, [&](const Stretch& stretch) {
      in_range = in_range && finish(block, stretch, epilogue, workspace);
    });
    return in_range;
  }

  const MatmulKernel& kernel_;
  const PanelLayout& packed_;
  const SimdLoops& loops_;
  std::unique_ptr<Thunk> direct_;
  Image image_;
  std::int64_t channels_;  ///< This and the next are the most that a task takes at once.
  std::int64_t patches_;
  ExprPlan epilogue_;
  WorkspacePlan workspace_;  ///< The epilogue's part comes first.
  std::size_t pixels_ = 0;
  std::size_t weights_ = 0;
  std::size_t sums_ = 0;
  std::size_t results_ = 0;
  std::size_t peaks_ = 0;
  std::size_t queue_ = 0;
};

}  // namespace

bool suits_winograd(const MatmulKernel& kernel) {
  const std::optional<Image> image = image_of(kernel);
  return image && kernel.batch() == 1 && !kernel.choices && kernel.parts == 1 &&
         kernel.lhs.dtype == DType::f32 && image->channels % channel_unit == 0 &&
         points * (image->patches() + weights_cost) < winograd_taps * winograd_taps * kernel.m();
}

std::unique_ptr<Thunk> plan_winograd(const MatmulKernel& kernel, const PanelLayout& packed,
                                     const Machine& machine) {
  return std::make_unique<WinogradThunk>(kernel, packed, machine);
}

}  // namespace warploom::cpu
