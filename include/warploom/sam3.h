#pragma once

// Segmenting images with SAM 3. See docs/sam3.md.

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/checkpoint.h"
#include "warploom/device.h"
#include "warploom/image.h"
#include "warploom/options.h"
#include "warploom/segmentation.h"

namespace warploom {

struct Sam3Options {
  Precision precision = Precision::automatic;
};

// Prompts are in pixels of the image that was encoded, and must lie inside it.

struct ExampleBox {
  Box box;
  bool positive = true;  ///< False for something that is not wanted.
};

/// A kind of thing, of which every instance is wanted: a short phrase, examples, or both.
struct ConceptPrompt {
  std::string text;
  std::vector<ExampleBox> examples;
};

struct DetectOptions {
  double threshold = 0.3;  ///< Keeps the objects whose score is above it.
  int max_objects = 0;     ///< Keeps only the best so many for each prompt; 0 keeps all.
};

struct Click {
  double x = 0, y = 0;
  bool positive = true;  ///< False for a place that is not part of the object.
};

/// One object, shown in any of three ways or in several.
struct ObjectPrompt {
  std::vector<Click> points;
  std::optional<Box> box;
  std::optional<Image> mask;  ///< A rough one, white on black; it is stretched over the image.
};

struct SelectOptions {
  bool multimask = false;  ///< Gives three readings of the prompt, such as a part and its whole.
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
