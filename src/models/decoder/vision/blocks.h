#pragma once

// What several image encoders have in common.

#include "models/common/functions.h"
#include "models/common/loading.h"
#include "models/decoder/vision/image_encoder.h"
#include "warploom/nn.h"

namespace warploom::decoder {

struct ImageSize {
  int width, height;
};

/// The steps of a transformers image processor that need no size.
class Preprocessor {
 public:
  /// `usual` has the family's "resample", "do_normalize", "image_mean" and "image_std".
  Preprocessor(const Config& settings, std::string_view usual);

  Image resized(const Image& image, ImageSize size) const {
    return resize(to_rgb(image), size.width, size.height, filter_);
  }

  /// From bytes [..., 3] to f32.
  Tensor normalised(const Tensor& bytes) const;

 private:
  ResizeFilter filter_;
  double factor_;
  std::vector<double> mean_{0}, deviation_{1};
};

/// The scope that holds `name`, under whatever prefix.
Weights vision_scope(const Weights& weights, const std::string& name);

/// For an image of any shape, in which each square of patches becomes a token.
class PatchEncoder : public ImageEncoder {
 public:
  std::optional<Array> encode(const Image& image, const std::function<bool()>& cancelled) final;

 protected:
  /// `merged` is the patches across one token.
  PatchEncoder(Preprocessor preprocessor, std::int64_t patch_size, std::int64_t merged,
               const VisionTarget& target);

  /// The tokens across and down that an image is resized to.
  virtual ImageSize grid_of(const Image& image) const = 0;

  /// From normalised pixels [tokens, patches of a token, patch_size, patch_size, 3], and each
  /// patch's row and column [tokens, patches of a token, 2].
  virtual Tensor features(const Tensor& pixels, const Tensor& places) const = 0;

  std::int64_t tokens_of(const Image& image) const;
  std::int64_t token_side() const { return patch_size_ * merged_; }

  /// [1, patches, all values of one]
  static Tensor flattened(const Tensor& pixels, bool channels_first);

  /// For RoPE in two dimensions: from places [patches, 2] to [patches, 2, head_width / 4].
  static Tensor axial_angles(const Tensor& places, std::int64_t head_width, double base);

 private:
  Graph graph() const;

  Preprocessor preprocessor_;
  std::int64_t patch_size_, merged_;
  Functions<> function_;
};

}  // namespace warploom::decoder
