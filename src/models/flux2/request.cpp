#include "models/flux2/request.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/check_range.h"
#include "base/finite.h"

namespace warploom::flux2 {
namespace {

Grid grid_of(const Array& pixels) { return {pixels.shape()[0], pixels.shape()[1]}; }

Array crop_centre(const Array& pixels, Grid size) {
  const Grid whole = grid_of(pixels);
  return crop(pixels, {(whole.rows - size.rows) / 2, (whole.columns - size.columns) / 2}, size);
}

Grid choose_size(const ImagineOptions& options, const std::vector<Array>& references,
                 std::int64_t token_pixels) {
  if (options.width != 0 || options.height != 0) return {options.height, options.width};
  if (options.latents && options.latents->shape().size() == 4) {
    return Grid{options.latents->shape()[2], options.latents->shape()[3]} * token_pixels;
  }
  return references.empty() ? Grid{64, 64} * token_pixels : grid_of(references[0]);
}

double choose_guidance(const ImagineOptions& options, const Recipe& recipe) {
  const double guidance = options.guidance.value_or(recipe.guidance);
  check_range("the guidance", guidance, 0, 1000);
  const bool is_used = recipe.embeds_guidance || (recipe.contrasts && guidance > 1);
  if (is_used || guidance == 1) return guidance;
  options.reporter.warn(recipe.contrasts
                            ? "a base model takes a guidance below 1 as 1, which is none"
                            : "a distilled model has its guidance built in, and ignores any other");
  return 1;
}

std::function<Array(std::int64_t)> choose_noise(const ImagineOptions& options, const Shape& one) {
  if (!options.latents) {
    return [one, seed = options.seed](std::int64_t i) { return normal_noise(one, seed + i); };
  }
  const Shape all = {options.count, one[0], one[1], one[2]};
  if (options.latents->shape() != all || !is_float(options.latents->dtype())) {
    reject("for this size and count the latents must be floats {}, and are {}", to_string(all),
           to_string(options.latents->type()));
  }
  const Array rows = options.latents->to(DType::f32).reshaped({all[0], element_count(one), 1});
  if (!all_finite(rows.values<float>())) {
    reject("the latents that were given are not all finite");
  }
  return [=](std::int64_t i) { return crop(rows, {i, 0}, {1, element_count(one)}).reshaped(one); };
}

}  // namespace

Array prepare_reference(const Image& image, std::int64_t token_pixels) {
  constexpr double largest_area = 1024 * 1024;
  constexpr std::int64_t shortest_side = 64, widest_aspect = 8;
  const std::int64_t shorter = std::min(image.width(), image.height());
  if (shorter < shortest_side ||
      std::max(image.width(), image.height()) > widest_aspect * shorter) {
    reject("a reference is {}x{}; its sides must be {} or more, and one at most {} times the other",
           image.width(), image.height(), shortest_side, widest_aspect);
  }
  Image rgb = to_rgb(image);
  if (const double area = static_cast<double>(rgb.width()) * rgb.height(); area > largest_area) {
    const double scale = std::sqrt(largest_area / area);
    rgb = resize(rgb, static_cast<int>(rgb.width() * scale), static_cast<int>(rgb.height() * scale),
                 ResizeFilter::lanczos);
  }
  const Grid tokens{rgb.height() / token_pixels, rgb.width() / token_pixels};
  return crop_centre(rgb.array(), tokens * token_pixels);
}

Request::Request(const ImagineOptions& options, const Recipe& recipe, const Schedule& schedule,
                 const VaeConfig& vae)
    : steps(options.steps.value_or(recipe.steps)), guidance(choose_guidance(options, recipe)) {
  check_range("the number of steps", steps, 1, 10000);
  check_range("the number of images", options.count, 1, 10000);
  const std::int64_t side = vae.token_pixels();
  const auto tokens_for = [&](Grid pixels) {
    return Grid{ceil_div(pixels.rows, side), ceil_div(pixels.columns, side)};
  };
  for (const Image& image : options.references) {
    job.references.push_back(prepare_reference(image, side));
    job.layout.references.push_back(tokens_for(grid_of(job.references.back())));
  }
  size = choose_size(options, job.references, side);
  check_range("the width", size.columns, side, 16384);
  check_range("the height", size.rows, side, 16384);

  const Grid grid = job.layout.image = tokens_for(size);
  job.layout.contrasts = recipe.contrasts && guidance > 1;
  job.layout.caches = recipe.caches_references && !job.references.empty();
  job.sigmas = schedule.sigmas(steps, grid.area());
  job.guidance = static_cast<float>(guidance);
  job.images = options.count;
  job.noise = choose_noise(options, {vae.token_channels(), grid.rows, grid.columns});
  if (!options.negative_prompt.empty() && !job.layout.contrasts) {
    options.reporter.warn(
        "the negative prompt needs a base model and guidance above 1; ignoring it");
  }
}

Image Request::finish(const Array& pixels) const { return Image(crop_centre(pixels, size)); }

}  // namespace warploom::flux2
