#include "models/sam/prompts.h"

#include "base/fail.h"
#include "models/sam/mask_decoder.h"
#include "models/sam/runner.h"

namespace warploom::sam {
namespace {

/// Written so that a NaN is outside.
bool is_inside(double x, double y, int width, int height) {
  return x >= 0 && y >= 0 && x <= width && y <= height;
}

Image negative(Image image) {
  const std::size_t channels = image.channels(), colours = channels - (image.has_alpha() ? 1 : 0);
  const auto bytes = image.mutable_pixels();
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] ^= i % channels < colours ? 255 : 0;
  return image;
}

}  // namespace

void check_box(const Box& box, int width, int height) {
  if (is_inside(box.x0, box.y0, width, height) && is_inside(box.x1, box.y1, width, height) &&
      box.x0 < box.x1 && box.y0 < box.y1) {
    return;
  }
  reject(
      "the box {},{},{},{} must be x0,y0,x1,y1 in pixels, with x0 < x1 and y0 < y1, inside the "
      "{}x{} image",
      box.x0, box.y0, box.x1, box.y1, width, height);
}

void check_prompt(const ObjectPrompt& prompt, int width, int height) {
  if (prompt.points.empty() && !prompt.box && !prompt.mask) {
    reject("selecting an object takes a point, a box or a mask");
  }
  for (const Click& point : prompt.points) {
    if (!is_inside(point.x, point.y, width, height))
      reject("the point {},{} is outside the {}x{} image", point.x, point.y, width, height);
  }
  if (prompt.box) check_box(*prompt.box, width, height);
}

void check_video_prompt(int id, const ObjectPrompt& prompt, int width, int height) {
  if (id < 0) reject("an object's id cannot be {}", id);
  check_prompt(prompt, width, height);
  if (prompt.mask && (prompt.box || !prompt.points.empty()))
    reject("in a video, a mask is taken as it is, and cannot join points or a box");
}

Image square_mask(const Image& mask, std::int64_t side) {
  const Image on_black = mask.has_alpha() ? negative(to_rgb(negative(mask))) : to_rgb(mask);
  return resize(on_black, static_cast<int>(side), static_cast<int>(side), ResizeFilter::bilinear);
}

PointList::PointList(const ObjectPrompt& prompt, int width, int height, std::int64_t side) {
  const double x_scale = static_cast<double>(side) / width,
               y_scale = static_cast<double>(side) / height;
  const auto add = [&](double x, double y, PointLabel label) {
    places.insert(places.end(), {static_cast<float>(x * x_scale), static_cast<float>(y * y_scale)});
    labels.push_back(label);
  };
  for (const auto& [x, y, positive] : prompt.points)
    add(x, y, positive ? foreground_point : background_point);
  if (prompt.box) {
    add(prompt.box->x0, prompt.box->y0, first_corner);
    add(prompt.box->x1, prompt.box->y1, second_corner);
  }
  if (labels.empty()) add(0, 0, not_a_point);
  add(0, 0, not_a_point);
  count = static_cast<std::int32_t>(labels.size());
  labels.resize(padded(labels.size(), 8), not_a_point);
  places.resize(2 * labels.size());
}

void PointList::set(Context& context) const {
  context.set<float>("points", places);
  context.set<std::int32_t>("labels", labels);
  context.set<std::int32_t>("count", std::array{count});
}

}  // namespace warploom::sam
