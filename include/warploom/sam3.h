#pragma once

// Segmenting images with SAM 3. See docs/guides/segment.md.

#include <memory>
#include <string_view>
#include <vector>

#include "warploom/segmenter.h"

namespace warploom {

struct Sam3Options {
  Precision precision = Precision::automatic;
};

/// Segments images with SAM 3. Graphs are compiled on first use and kept. Copies are cheap, and may
/// be used from several threads.
class Sam3 {
 public:
  static constexpr std::string_view default_model = "facebook/sam3";

  /// An image's features, on the device. Copies are cheap, and may be prompted from several
  /// threads.
  class EncodedImage {
   public:
    int width() const;
    int height() const;

   private:
    friend class Sam3;

    struct State;
    explicit EncodedImage(std::shared_ptr<State> state) : state_(std::move(state)) {}

    std::shared_ptr<State> state_;
  };

  Sam3(const Checkpoint& checkpoint, const Device& device, const Sam3Options& options = {});

  /// Nearly all of the work. Prompting the result is cheap.
  EncodedImage encode(const Image& image) const;

  /// The objects of each prompt in turn, best first, labelled with its text.
  std::vector<SegmentedObject> detect(const EncodedImage& image,
                                      const std::vector<ConceptPrompt>& prompts,
                                      const DetectOptions& options = {}) const;

  /// Masks for one object, best first, labelled "object". A score is the model's estimate of IoU.
  std::vector<SegmentedObject> select(const EncodedImage& image, const ObjectPrompt& prompt,
                                      const SelectOptions& options = {}) const;

  /// False for a checkpoint that holds only the detector.
  bool can_select() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace warploom
