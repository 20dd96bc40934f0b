#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "models/decoder/config.h"
#include "warploom/device.h"
#include "warploom/image.h"
#include "warploom/options.h"
#include "warploom/tokenizer.h"
#include "warploom/weights.h"

namespace warploom::decoder {

/// A family's way from an image to tokens. It may be used from several threads.
class ImageEncoder {
 public:
  virtual ~ImageEncoder() = default;

  /// What the chat template writes for an image.
  virtual std::string_view mark() const { return placeholder(); }

  /// The text that takes the place of that. In it, each `placeholder` stands for a row of features.
  virtual std::string spell(const Image& image) const = 0;
  virtual std::string_view placeholder() const = 0;

  /// See generate::Insert.
  virtual std::int64_t positions(const Image& /*image*/) const { return 0; }

  /// f32 [rows, DecoderConfig::image_token_width]. Nothing if it was cancelled. The weights reach
  /// the device with the first image.
  virtual std::optional<Array> encode(const Image& image,
                                      const std::function<bool()>& cancelled) = 0;

 protected:
  std::string placeholders(std::int64_t count) const {
    std::string text;
    for (std::int64_t i = 0; i < count; ++i) text += placeholder();
    return text;
  }
};

/// An encoder under transformers' keys and names, whatever its files' format.
struct VisionSource {
  const VisionType* type;
  Config config;  ///< Of the whole model.
  Config preprocessing;
  Weights weights;

  /// From an mmproj file, whose weights stay as llama.cpp's converter laid them out.
  bool is_converted = false;
};

/// The language model that an encoder is for, and where it runs.
struct VisionTarget {
  DecoderConfig text;
  Tokenizer tokenizer;
  Device device;
  CompileOptions options;
};

/// Each has a file in this folder.
struct VisionType {
  std::string_view text_family;  ///< How the model_type of its language models starts.
  std::unique_ptr<ImageEncoder> (*open)(const VisionSource& source, const VisionTarget& target);
};

template <typename Subclass>
std::unique_ptr<ImageEncoder> open_encoder(const VisionSource& source, const VisionTarget& target) {
  return std::make_unique<Subclass>(source, target);
}

extern const VisionType gemma3_vision, gemma4_vision, gemma4_unified_vision, qwen3_vision,
    smolvlm_vision;

}  // namespace warploom::decoder
