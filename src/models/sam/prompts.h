#pragma once

// From a user's prompt to what the mask decoder takes.

#include "warploom/executable.h"
#include "warploom/segmenter.h"

namespace warploom::sam {

void check_box(const Box& box, int width, int height);
void check_prompt(const ObjectPrompt& prompt, int width, int height);

/// The same for a frame of video, where a mask stands alone.
void check_video_prompt(int id, const ObjectPrompt& prompt, int width, int height);

/// RGB, stretched to a square. Where it is transparent, the object is not.
Image square_mask(const Image& mask, std::int64_t side);

/// Points and a box's corners, in pixels of the square that an image is stretched to.
struct PointList {
  PointList(const ObjectPrompt& prompt, int width, int height, std::int64_t side);

  /// Sets "points", "labels" and "count", for one row of `capacity()` points.
  void set(Context& context) const;
  std::int64_t capacity() const { return std::ssize(labels); }

  std::vector<float> places;
  std::vector<std::int32_t> labels;
  std::int32_t count = 0;  ///< With the mark that ends them.
};

}  // namespace warploom::sam
