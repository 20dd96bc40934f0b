#include "warploom/segmentation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/fail.h"

namespace warploom {
namespace {

using Colour = std::array<std::uint8_t, 3>;

/// Steps of the golden angle keep each hue far from those before it.
Colour colour_of(std::size_t index) {
  const double hue = 6 * std::fmod(0.58 + 0.381966 * static_cast<double>(index), 1.0);
  const auto channel = [&](double centre) {
    const double distance = std::abs(std::remainder(hue - centre, 6.0));
    return static_cast<std::uint8_t>(40 + 215 * std::clamp(2 - distance, 0.0, 1.0));
  };
  return {channel(0), channel(2), channel(4)};
}

void check_size(const Image& image, const BinaryMask& mask) {
  if (image.width() != mask.width() || image.height() != mask.height()) {
    reject("a mask of {}x{} pixels does not belong to an image of {}x{}", mask.width(),
           mask.height(), image.width(), image.height());
  }
}

void tint(Image& image, const BinaryMask& mask, const Colour& colour) {
  check_size(image, mask);
  const std::int64_t width = image.width(), height = image.height();
  const std::int64_t line = 1 + std::max(width, height) / 800;
  const Image shape = mask.to_image();
  const auto inside = [&, flags = shape.pixels()](std::int64_t x, std::int64_t y) {
    return x >= 0 && y >= 0 && x < width && y < height && flags[y * width + x] != 0;
  };
  const auto pixels = image.mutable_pixels();
  const Box box = mask.bounds();
  for (auto y = static_cast<std::int64_t>(box.y0); y < box.y1; ++y) {
    for (auto x = static_cast<std::int64_t>(box.x0); x < box.x1; ++x) {
      if (!inside(x, y)) continue;
      const bool within =
          inside(x - line, y) && inside(x + line, y) && inside(x, y - line) && inside(x, y + line);
      std::uint8_t* pixel = &pixels[(y * width + x) * 3];
      for (int c = 0; c < 3; ++c) pixel[c] = within ? (pixel[c] + colour[c]) / 2 : colour[c];
    }
  }
}

double rounded(double value, double steps) { return std::round(value * steps) / steps; }

using Json = nlohmann::ordered_json;

Json json_of(const SegmentedObject& object) {
  const auto& [label, score, box, mask] = object;
  Json corners;
  for (const double value : {box.x0, box.y0, box.x1, box.y1})
    corners.push_back(rounded(value, 1e3));
  return {{"label", label},
          {"score", rounded(score, 1e6)},
          {"box", corners},
          {"area", mask.area()},
          {"mask", {{"size", {mask.height(), mask.width()}}, {"counts", mask.coco_counts()}}}};
}

std::string line_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string format_segmentation(std::string_view image_name, int width, int height,
                                std::span<const SegmentedObject> objects) {
  Json list = Json::array();
  for (const SegmentedObject& object : objects) list.push_back(json_of(object));
  return line_of({{"image", image_name}, {"width", width}, {"height", height}, {"objects", list}});
}

std::string format_segmentation(const TrackedFrame& frame) {
  Json list = Json::array();
  for (const TrackedObject& object : frame.objects) {
    list.push_back({{"id", object.id}});
    list.back().update(json_of(object));
  }
  return line_of({{"frame", frame.index}, {"time", rounded(frame.time, 1e6)}, {"objects", list}});
}

Image draw_overlay(const TrackedFrame& frame) {
  Image overlay = to_rgb(frame.image);
  for (const TrackedObject& object : frame.objects)
    tint(overlay, object.mask, colour_of(object.id));
  return overlay;
}

Image draw_overlay(const Image& image, std::span<const SegmentedObject> objects) {
  Image overlay = to_rgb(image);
  // The best objects come first, and are drawn on top.
  for (std::size_t i = objects.size(); i-- > 0;) tint(overlay, objects[i].mask, colour_of(i));
  return overlay;
}

Image cut_out(const Image& image, const BinaryMask& mask) {
  check_size(image, mask);
  const Box box = mask.bounds();
  const int left = static_cast<int>(box.x0), top = static_cast<int>(box.y0);
  const int width = std::max(static_cast<int>(box.x1) - left, 1);
  const int height = std::max(static_cast<int>(box.y1) - top, 1);
  const Image source = image.channels() == 4 ? image : to_rgb(image), shape = mask.to_image();
  const auto in = source.pixels(), inside = shape.pixels();
  const int channels = source.channels();

  Image result(width, height, 4);
  std::uint8_t* out = result.mutable_pixels().data();
  for (int y = 0; y < height; ++y) {
    const std::size_t row = static_cast<std::size_t>(top + y) * image.width() + left;
    for (int x = 0; x < width; ++x, out += 4) {
      if (inside[row + x] == 0) continue;
      out[3] = 255;
      std::copy_n(&in[(row + x) * channels], channels, out);
    }
  }
  return result;
}

}  // namespace warploom
