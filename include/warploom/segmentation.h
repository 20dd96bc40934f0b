#pragma once

// What a segmentation model finds in an image, and the forms in which it is written out.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/image.h"

namespace warploom {

/// In pixels of the image as displayed, from its top left corner.
struct Box {
  double x0 = 0, y0 = 0, x1 = 0, y1 = 0;

  bool operator==(const Box&) const = default;
};

/// One bit for each pixel of an image. Copies are cheap.
class BinaryMask {
 public:
  /// `bits` is u8[columns, bytes]: pixel (x, y) is bit y % 8 of bits[x, y / 8]. It may be larger
  /// than the mask.
  BinaryMask(int width, int height, Array bits);

  /// The inverse of `runs`.
  static BinaryMask from_runs(int width, int height, std::span<const std::int64_t> runs);

  int width() const { return width_; }
  int height() const { return height_; }

  /// The lengths of the runs down each column in turn: outside the mask, inside, outside...
  std::vector<std::int64_t> runs() const;

  /// Those runs as the "counts" of COCO's compressed RLE.
  std::string coco_counts() const;

  std::int64_t area() const;

  /// The smallest box around the pixels; all zeros if there are none.
  Box bounds() const;

  /// Grey: 255 inside and 0 outside.
  Image to_image() const;

 private:
  int width_, height_;
  Array bits_;
};

struct SegmentedObject {
  std::string label;
  double score = 0;
  Box box;
  BinaryMask mask;
};

struct TrackedObject : SegmentedObject {
  int id = 0;  ///< The same in every frame.
};

/// Those that are in view, in the order of their ids. Each box is the bounds of its mask.
using TrackedObjects = std::vector<TrackedObject>;

struct TrackedFrame {
  std::int64_t index = 0;
  double time = 0;  ///< In seconds.
  Image image;
  TrackedObjects objects;
};

/// One line: {image, width, height, objects: [{label, score, box, area, mask: {size, counts}}]}.
std::string format_segmentation(std::string_view image_name, int width, int height,
                                std::span<const SegmentedObject> objects);

/// One line: {frame, time, objects: [{id, label, score, box, area, mask: {size, counts}}]}.
std::string format_segmentation(const TrackedFrame& frame);

/// The image with each object tinted and outlined in a colour of its own.
Image draw_overlay(const Image& image, std::span<const SegmentedObject> objects);

/// The same, with colours that follow the ids.
Image draw_overlay(const TrackedFrame& frame);

/// RGBA, cropped to the mask's bounds and clear outside it. An empty mask gives one clear pixel.
Image cut_out(const Image& image, const BinaryMask& mask);

}  // namespace warploom
