#pragma once

#include <list>
#include <mutex>
#include <span>

#include "base/digest.h"
#include "generate/job.h"
#include "models/decoder/vision/image_encoder.h"
#include "warploom/chat.h"

namespace warploom::decoder {

/// Puts the images of a chat into its prompt. It keeps the features of the latest, since every turn
/// passes them all again. It may be used from several threads.
class ChatImages {
 public:
  ChatImages(std::unique_ptr<ImageEncoder> encoder, Tokenizer tokenizer)
      : encoder_(std::move(encoder)), tokenizer_(std::move(tokenizer)) {}

  /// From the template's tokens, which have one for each image, to the model's.
  std::vector<TokenId> expand(std::span<const TokenId> rendered,
                              std::span<const Image> images) const;

  /// For a prompt that `expand` made. Nothing if it was cancelled.
  std::optional<std::vector<generate::Insert>> inserts_for(std::span<const TokenId> prompt,
                                                           std::span<const Image> images,
                                                           const std::function<bool()>& cancelled);

 private:
  struct Seen {
    Digest digest;
    Array features;
  };

  std::optional<Seen> see(const Image& image, const std::function<bool()>& cancelled);

  std::unique_ptr<ImageEncoder> encoder_;
  Tokenizer tokenizer_;
  std::mutex mutex_;
  std::list<Seen> seen_;  ///< The latest used first.
};

}  // namespace warploom::decoder
