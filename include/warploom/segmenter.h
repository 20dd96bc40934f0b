#pragma once

// The task of finding objects and their masks in images.

#include <any>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "warploom/image.h"
#include "warploom/segmentation.h"
#include "warploom/tasks.h"

namespace warploom {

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

/// An image as one model has prepared it for prompts. Copies are cheap.
struct EncodedImage {
  int width = 0;
  int height = 0;
  std::any features;
};

/// May be used from several threads.
class Segmenter {
 public:
  virtual ~Segmenter() = default;

  virtual EncodedImage encode(const Image& image) const = 0;

  /// The objects of each prompt in turn, best first, labelled with its text.
  virtual std::vector<SegmentedObject> detect(const EncodedImage& image,
                                              const std::vector<ConceptPrompt>& prompts,
                                              const DetectOptions& options) const = 0;

  /// Masks for one object, best first.
  virtual std::vector<SegmentedObject> select(const EncodedImage& image, const ObjectPrompt& prompt,
                                              const SelectOptions& options) const = 0;
};

/// For any kind of model that has this task.
std::shared_ptr<Segmenter> open_segmenter(const Checkpoint& checkpoint, const Device& device,
                                          const ModelOptions& options = {});

}  // namespace warploom
