#pragma once

#include <array>
#include <cstdint>

#include "warploom/config.h"
#include "warploom/nn.h"

namespace warploom::sam {

constexpr std::int64_t max_side = 1 << 14, max_width = 1 << 16;

/// In cells, of which SAM 3 has 72. No weight's shape depends on it, and memory goes as its square.
constexpr std::int64_t max_grid_side = 512;

/// The reference runs in bf16 on a GPU, so nothing keeps its activations in the range of f16.
constexpr DType half_type = DType::bf16;

/// The sizes of a stack of transformer layers.
struct Stack {
  std::int64_t width = 0, layers = 0, heads = 0, mlp_width = 0;
  Activation activation = relu;
  double epsilon = 1e-5;
};

/// The prompt encoder and the mask decoder, which SAM 3 calls its tracker.
struct HeadConfig : Stack {
  std::int64_t image_size = 0;
  std::int64_t cross_width = 0;  ///< Inside the attention between tokens and image.
  std::int64_t candidates = 0;   ///< The masks for an ambiguous prompt. One more is the sole mask.
  std::int64_t score_depth = 0, score_width = 0;
  std::int64_t labels = 0, mask_channels = 0;
  double mask_epsilon = 0;

  /// The sole mask gives way to the best candidate unless moving its threshold from -margin to
  /// margin keeps this share of its area.
  double min_stability = 0, stability_margin = 0;

  Config source;  ///< For MemoryConfig, which images do not need.
};

/// What carries an object from frame to frame.
struct MemoryConfig : Stack {
  /// `usual_anchors` stands for an absent 'max_cond_frame_num'.
  MemoryConfig(const Config& config, std::int64_t usual_anchors);

  /// If not, the model still serves for images.
  static bool is_supported(const Config& config);

  std::int64_t channels = 0;  ///< Of a memory.
  double rope_base = 0;

  std::int64_t recent = 0;    ///< The frames before this one whose memories are attended.
  std::int64_t anchors = 0;   ///< The most conditioning frames that are; negative for all.
  std::int64_t pointers = 0;  ///< Object pointers reach back one frame less than this.
  bool dates_pointers = false, marks_occlusion = false;

  double mask_scale = 0, mask_bias = 0;
  std::int64_t mask_kernel = 0, mask_stride = 0, mask_padding = 0, mask_layers = 0;
  std::int64_t fuser_layers = 0, fuser_width = 0, fuser_kernel = 0;
  Activation mask_activation = gelu, fuser_activation = gelu;

  /// With so many points, the best of several masks is taken, and not the sole one.
  std::int64_t fewest_ambiguous = 0, most_ambiguous = 0;
  bool ambiguous_while_tracking = false;
};

HeadConfig read_head(const Config& config, std::int64_t usual_image_size);
Stack read_stack(const Config& config, const Stack& usual);

/// A size that is one number or two. The reference's rotary positions take the first as the width.
std::array<std::int64_t, 2> read_sides(const Config& config, std::string_view key,
                                       std::int64_t fallback);
std::int64_t read_square(const Config& config, std::string_view key, std::int64_t fallback);

void check_multiple(const Config& config, std::string_view what, std::int64_t size,
                    std::int64_t step);

}  // namespace warploom::sam
