#pragma once

#include <list>
#include <mutex>
#include <span>

#include "base/digest.h"
#include "generate/job.h"
#include "models/decoder/vision/image_encoder.h"
#include "warploom/decoder.h"

namespace warploom::decoder {

/// Puts the images of a chat into its prompt. It keeps the features of the latest, since every turn
/// passes them all again. It may be used from several threads.
class ChatImages {
 public:
  /// An encoder that `options` name is opened now, and the model's own with the first image.
  ChatImages(Checkpoint model, const DecoderConfig& config, const Tokenizer& tokenizer,
             const Device& device, const DecoderOptions& options);

  /// Has the chat template write each image's tokens. Throws if the model takes no images.
  void spell(std::span<const Image> images, ChatOptions& layout);

  /// For a prompt that was laid out so. Nothing if it was cancelled.
  std::optional<std::vector<generate::Insert>> inserts_for(std::span<const TokenId> prompt,
                                                           std::span<const Image> images,
                                                           const std::function<bool()>& cancelled);

 private:
  struct Seen {
    Digest digest;
    Array features;
  };

  ImageEncoder& encoder();
  std::optional<Seen> see(const Image& image, const std::function<bool()>& cancelled);

  Checkpoint model_;
  VisionTarget target_;
  std::mutex mutex_;
  std::unique_ptr<ImageEncoder> encoder_;  ///< Set once.
  std::list<Seen> seen_;                   ///< The latest used first.
};

}  // namespace warploom::decoder
