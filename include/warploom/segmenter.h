#pragma once

// The task of finding objects and their masks in images, and following them through video.

#include <any>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "warploom/error.h"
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

struct TrackerOptions {
  /// Finds every object of these kinds as it appears. Without any, objects come from prompts.
  std::vector<std::string> phrases;
  std::optional<double> threshold;  ///< That a detection must pass. Unless given, the model's.
  int max_objects = 0;              ///< The most that phrases give at once; 0 is the model's limit.

  /// Delays the results for phrases by some frames, and so leaves out finds that prove false.
  bool hold_back = false;

  /// How many frames there will be, or 0. The models space a very short clip's memories by it.
  std::int64_t length = 0;
};

/// Follows objects through frames of one size, forwards or backwards as they are pushed. Its memory
/// does not grow with their number. For one thread at a time; others may encode the next frames.
class Tracker {
 public:
  virtual ~Tracker() = default;

  /// The objects in this frame. With `hold_back`, those of the earliest frame that has not been
  /// given yet, or nothing.
  virtual std::optional<TrackedObjects> push(const EncodedImage& frame) = 0;

  /// After the last frame, gives those that were held back, one for each call.
  virtual std::optional<TrackedObjects> flush() { return std::nullopt; }

  /// Shows an object in the latest frame, by points and a box or by a mask. A new id, from 0 up,
  /// starts an object, and a known one corrects it. Gives that frame's objects again.
  virtual TrackedObjects prompt(int id, const ObjectPrompt& prompt) = 0;

  virtual void remove(int id) = 0;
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

  /// For frames that this model encodes. It keeps the model alive.
  virtual std::unique_ptr<Tracker> tracker(const TrackerOptions& /*options*/) const {
    throw Error(ErrorKind::unsupported, "this model does not track objects");
  }
};

/// For any kind of model that has this task.
std::shared_ptr<Segmenter> open_segmenter(const Checkpoint& checkpoint, const Device& device,
                                          const ModelOptions& options = {});

}  // namespace warploom
