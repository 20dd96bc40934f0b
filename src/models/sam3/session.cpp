#include "models/sam3/session.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/finite.h"
#include "models/sam3/encoders.h"
#include "models/sam3/interactive.h"

namespace warploom::sam3 {
namespace {

using Ints = std::vector<std::int32_t>;
using Floats = std::vector<float>;

constexpr std::size_t max_batch = 8;
constexpr std::size_t few_masks = 4, some_masks = 12, max_masks = 24;
constexpr std::int64_t canvas_step = 256;
constexpr std::size_t max_canvases = 4;

CompileOptions options_for(Precision precision) {
  CompileOptions options = CompileOptions::profile("encoder", precision);
  options.half_type = half_type;
  return options;
}

/// Counts that vary come in a few sizes, so that executables are reused.
std::int64_t padded(std::size_t count, std::size_t least) {
  return static_cast<std::int64_t>(std::bit_ceil(std::max(count, least)));
}

bool has_canvas(const NamedSizes& sizes) { return sizes.contains("columns"); }

void check_finite(const Array& results) {
  if (all_finite(results.values<float>())) return;
  fail(
      ErrorKind::bad_data,
      "the model's scores are not finite; the weights are damaged, or it needs a precision of more "
      "range, such as bf16 or f32");
}

void set_examples(Context& context, const Features& image, std::span<const Concept> prompts,
                  std::int64_t examples) {
  Floats boxes(prompts.size() * examples * 4);
  Ints labels(prompts.size() * examples, padding_label);
  for (std::size_t row = 0; row < prompts.size(); ++row) {
    std::size_t i = row * examples;
    for (const auto& [box, positive] : prompts[row].examples) {
      const auto x0 = static_cast<float>(box.x0 / image.width),
                 y0 = static_cast<float>(box.y0 / image.height);
      const auto x1 = static_cast<float>(box.x1 / image.width),
                 y1 = static_cast<float>(box.y1 / image.height);
      std::ranges::copy(std::array{(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0}, &boxes[4 * i]);
      labels[i++] = positive ? 1 : 0;
    }
  }
  context.set<float>("boxes", boxes);
  context.set<std::int32_t>("labels", labels);
}

/// One row of the "found" that Stages::detect gives.
struct Found {
  static constexpr std::size_t fields = 5;

  float score(std::size_t query) const { return values[query * fields + 4]; }

  Box box(std::size_t query, double width, double height) const {
    const float* corners = &values[query * fields];
    return {corners[0] * width, corners[1] * height, corners[2] * width, corners[3] * height};
  }

  Ints kept(const DetectOptions& options) const {
    Ints queries(values.size() / fields);
    std::iota(queries.begin(), queries.end(), 0);
    std::erase_if(queries, [&](int query) { return score(query) <= options.threshold; });
    std::ranges::stable_sort(queries, std::greater(), [&](int query) { return score(query); });
    if (options.max_objects > 0 && std::ssize(queries) > options.max_objects)
      queries.resize(options.max_objects);
    return queries;
  }

  std::span<const float> values;
};

/// Takes the spare array if it fits, and leaves its own as the spare.
struct MaskBits final : ArrayOwner {
  MaskBits(std::shared_ptr<SpareArray> home, const TensorType& type) : spare(std::move(home)) {
    const std::scoped_lock lock(spare->mutex);
    std::optional<Array> kept = std::exchange(spare->array, std::nullopt);
    bits = kept && kept->type() == type ? std::move(*kept) : Array(type.dtype, type.shape);
  }

  ~MaskBits() override {
    const std::scoped_lock lock(spare->mutex);
    spare->array = std::move(bits);
  }

  std::shared_ptr<SpareArray> spare;
  Array bits;
};

/// Where a mask is transparent, the object is not.
Image on_black(const Image& mask) {
  const auto negative = [](Image image) {
    const std::size_t channels = image.channels(), colours = channels - (image.has_alpha() ? 1 : 0);
    const auto bytes = image.mutable_pixels();
    for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] ^= i % channels < colours ? 255 : 0;
    return image;
  };
  return mask.has_alpha() ? negative(to_rgb(negative(mask))) : to_rgb(mask);
}

/// A prompt as the interactive head takes it.
struct PointList {
  PointList(const ObjectPrompt& prompt, double x_scale, double y_scale) {
    const auto add = [&](double x, double y, PointLabel label) {
      places.insert(places.end(),
                    {static_cast<float>(x * x_scale), static_cast<float>(y * y_scale)});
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

  Floats places;
  Ints labels;
  std::int32_t count = 0;
};

}  // namespace

Engine::Engine(Network network, const Device& device, Precision precision)
    : device(device),
      options(options_for(precision)),
      stages(std::move(network), operand_type(device, options)),
      trunk(std::bind_front(&Stages::trunk, &stages), device, options),
      neck(std::bind_front(&Stages::detector_neck, &stages), device, options),
      pixels(std::bind_front(&Stages::pixels, &stages), device, options),
      masks(std::bind_front(&Stages::masks, &stages), device, options),
      tracker_neck(std::bind_front(&Stages::tracker_neck, &stages), device, options),
      detect(std::bind_front(&Stages::detect, &stages), device, options),
      selected_masks(std::bind_front(&Stages::selected_masks, &stages), device, options),
      select(std::bind_front(&Stages::select, &stages), device, options) {}

template <typename... Form>
Context& Session::context(const std::string& stage, Functions<Form...>& graph,
                          const NamedSizes& sizes, Features& features, Form... form) {
  const Key key{stage, sizes, {form...}};
  auto slot = slots_.find(key);
  if (slot == slots_.end()) {
    // Images come in any size, and none should wait for kernels of its own.
    const Executable executable =
        has_canvas(sizes) ? graph(form...).plan(sizes) : graph.at(sizes, form...);
    slot = slots_.emplace(key, Slot{executable, Context(executable)}).first;
  }
  bind_ports(slot->second, features);
  return *(latest_[stage] = &slot->second.context);
}

void Session::encode(const Image& image, Features& features) {
  const int side = static_cast<int>(stages_.image_side());
  features.width = image.width();
  features.height = image.height();
  features.necks_done.clear();
  Context& trunk = context("trunk", engine_.trunk, {}, features);
  trunk.set("pixels", resize(to_rgb(image), side, side, ResizeFilter::bilinear).array());
  trunk.run();
}

std::vector<SegmentedObject> Session::detect(Features& features, std::span<const Concept> prompts,
                                             const DetectOptions& options) {
  std::vector<SegmentedObject> objects;
  for (std::size_t first = 0; first < prompts.size(); first += max_batch) {
    const auto batch = prompts.subspan(first, std::min(max_batch, prompts.size() - first));
    const Array results = find(features, batch);
    const std::size_t row_size = results.size() / batch.size();
    for (std::int32_t row = 0; row < std::ssize(batch); ++row) {
      const Found found{results.values<float>().subspan(row * row_size, row_size)};
      const Ints kept = found.kept(options);
      const std::vector<BinaryMask> masks = masks_of(features, std::ssize(batch), row, kept);
      for (std::size_t i = 0; i < kept.size(); ++i) {
        objects.push_back({batch[row].label, found.score(kept[i]),
                           found.box(kept[i], features.width, features.height), masks[i]});
      }
    }
  }
  return objects;
}

std::vector<SegmentedObject> Session::select(Features& features, const ObjectPrompt& prompt,
                                             const SelectOptions& options) {
  run_neck("tracker_neck", engine_.tracker_neck, features);
  const auto side = static_cast<double>(stages_.config().interactive->image_size);
  const PointList points(prompt, side / features.width, side / features.height);
  const std::int64_t capacity = std::ssize(points.labels);
  const bool has_mask = prompt.mask.has_value(), multimask = options.multimask;
  Context& head =
      context("select", engine_.select, {{"points", capacity}}, features, has_mask, multimask);
  head.set<float>("points", points.places);
  head.set<std::int32_t>("labels", points.labels);
  head.set<std::int32_t>("count", std::array{points.count});
  if (has_mask) {
    const int small = static_cast<int>(stages_.selection_side());
    head.set("mask", resize(on_black(*prompt.mask), small, small, ResizeFilter::bilinear).array());
  }
  head.run();
  const Array scores = head.read("scores");
  check_finite(scores);

  std::vector<BinaryMask> masks;
  collect_masks(
      context("selected_masks", engine_.selected_masks, canvas_for(features), features, multimask),
      features, scores.size(), masks);
  std::vector<SegmentedObject> objects;
  objects.reserve(masks.size());
  for (const BinaryMask& mask : masks) {
    objects.push_back({"object", scores.values<float>()[objects.size()], mask.bounds(), mask});
  }
  std::ranges::stable_sort(objects, std::greater(), &SegmentedObject::score);
  return objects;
}

void Session::bind_ports(Slot& slot, Features& features) {
  const std::scoped_lock lock(features.mutex);
  for (const Port& port : slot.executable.ports()) {
    const bool of_image = port.name.starts_with("image.");
    if (!of_image && !port.name.starts_with("shared.")) continue;
    Buffer& buffer =
        of_image ? features.buffers[port.name] : shared_[port.name + to_string(port.type)];
    if (!buffer) buffer = Buffer(engine_.device, port.type);
    slot.context.bind(port.name, buffer);
  }
}

void Session::run_neck(const std::string& stage, Functions<>& neck, Features& features) {
  const std::scoped_lock lock(features.mutex);
  if (features.necks_done.contains(&neck)) return;
  context(stage, neck, {}, features).run();
  features.necks_done.insert(&neck);
}

Array Session::find(Features& features, std::span<const Concept> prompts) {
  run_neck("neck", engine_.neck, features);
  Ints ids, lengths;
  std::size_t most_examples = 0;
  for (const Concept& prompt : prompts) {
    ids.insert(ids.end(), prompt.ids.begin(), prompt.ids.end());
    lengths.push_back(static_cast<std::int32_t>(prompt.ids.size()));
    ids.resize(lengths.size() * stages_.text_tokens());
    most_examples = std::max(most_examples, prompt.examples.size());
  }
  const std::int64_t rows = std::ssize(prompts),
                     examples = most_examples > 0 ? padded(most_examples, 4) : 0;
  Context& detector = context("detect", engine_.detect, {{"prompts", rows}, {"examples", examples}},
                              features, examples > 0);
  detector.set<std::int32_t>("ids", ids);
  detector.set<std::int32_t>("lengths", lengths);
  if (examples > 0) set_examples(detector, features, prompts, examples);
  detector.run();
  Array results = detector.read("found");
  check_finite(results);
  return results;
}

std::vector<BinaryMask> Session::masks_of(Features& features, std::int64_t prompts,
                                          std::int32_t row, std::span<const std::int32_t> queries) {
  std::vector<BinaryMask> masks;
  if (queries.empty()) return masks;
  Context& pixels = context("pixels", engine_.pixels, {{"prompts", prompts}}, features);
  pixels.set<std::int32_t>("row", std::array{row});
  pixels.run();

  NamedSizes sizes = canvas_for(features);
  while (masks.size() < queries.size()) {
    const auto chunk =
        queries.subspan(masks.size(), std::min(queries.size() - masks.size(), max_masks));
    Ints kept(chunk.begin(), chunk.end());
    kept.resize(chunk.size() <= few_masks    ? few_masks
                : chunk.size() <= some_masks ? some_masks
                                             : max_masks);
    sizes["masks"] = std::ssize(kept);
    Context& stage = context("masks", engine_.masks, sizes, features);
    stage.set<std::int32_t>("kept", kept);
    collect_masks(stage, features, chunk.size(), masks);
  }
  return masks;
}

/// The masks share the array that is read. New memory costs more than the copy into it does, so the
/// last array serves again once its masks are gone.
void Session::collect_masks(Context& context, const Features& image, std::size_t count,
                            std::vector<BinaryMask>& masks) {
  context.set<float>("size",
                     std::array{static_cast<float>(image.width), static_cast<float>(image.height)});
  context.run();
  const TensorType& type = context.buffer("bits").type();
  const auto owner = std::make_shared<MaskBits>(spare_bits_, type);
  context.read("bits", owner->bits.mutable_values<std::uint8_t>());
  const TensorType one{DType::u8, {type.shape[1], type.shape[2]}};
  for (std::size_t i = 0; i < count; ++i) {
    masks.emplace_back(image.width, image.height,
                       Array::borrow(one, owner->bits.bytes().data() + i * one.bytes(), owner));
  }
}

/// Memory for masks is kept for only a few canvases, however many sizes of image come.
NamedSizes Session::canvas_for(const Features& features) {
  NamedSizes canvas{{"columns", round_up(features.width, canvas_step)},
                    {"column_bytes", round_up(features.height, canvas_step) / 8}};
  canvases_.insert(canvas);
  if (canvases_.size() > max_canvases) {
    std::erase_if(slots_, [](const auto& slot) { return has_canvas(std::get<1>(slot.first)); });
    canvases_ = {canvas};
  }
  return canvas;
}

}  // namespace warploom::sam3
