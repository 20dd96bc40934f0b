#pragma once

// The task of making and editing images.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/image.h"
#include "warploom/tasks.h"

namespace warploom {

/// A setting that is left out is the one that the model wants.
struct ImagineOptions {
  /// Give both or neither. By default, those of `latents`, or of the first reference, or 1024.
  int width = 0;
  int height = 0;

  std::optional<int> steps;
  std::optional<double> guidance;
  std::string negative_prompt;  ///< For base models.

  /// The images to edit or to draw on.
  std::vector<Image> references;

  /// Image i is made from seed + i.
  std::uint64_t seed = 0;
  int count = 1;

  /// The noise to start from, in place of the seed's: [count, 128, height / 16, width / 16].
  std::optional<Array> latents;

  /// Hears of each step, on the caller's thread. To cancel the call, throw from it.
  Reporter reporter;

  /// In place of the model's variant, for this call.
  std::string variant;
};

/// An image, and the settings that it was made with.
struct Picture {
  Image image;
  std::uint64_t seed = 0;
  int steps = 0;
  double guidance = 0;
};

/// May be used from several threads.
class ImageGenerator {
 public:
  virtual ~ImageGenerator() = default;

  virtual std::vector<Picture> imagine(std::string_view prompt,
                                       const ImagineOptions& options) const = 0;
};

/// For any kind of model that has this task.
std::shared_ptr<ImageGenerator> open_image_generator(const Checkpoint& checkpoint,
                                                     const Device& device,
                                                     const ModelOptions& options = {});

}  // namespace warploom
