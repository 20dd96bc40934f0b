#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "warploom/checkpoint.h"
#include "warploom/device.h"
#include "warploom/image.h"
#include "warploom/options.h"
#include "warploom/tokenizer.h"

namespace warploom::decoder {

/// A family's way from an image to tokens. It may be used from several threads.
class ImageEncoder {
 public:
  virtual ~ImageEncoder() = default;

  /// What the chat template writes for an image. In `spell`, each stands for a row of features.
  virtual TokenId placeholder() const = 0;

  /// The text that takes the place of that token.
  virtual std::string spell(const Image& image) const = 0;

  /// f32 [rows, width of the language model]. Nothing if it was cancelled.
  virtual std::optional<Array> encode(const Image& image,
                                      const std::function<bool()>& cancelled) = 0;
};

/// SmolVLM and Idefics3. The weights reach the device with the first image.
std::unique_ptr<ImageEncoder> open_smolvlm(const Checkpoint& checkpoint, std::int64_t text_width,
                                           const Device& device, const CompileOptions& options);

}  // namespace warploom::decoder
