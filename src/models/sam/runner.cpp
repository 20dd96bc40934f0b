#include "models/sam/runner.h"

#include <bit>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/finite.h"
#include "models/sam/blocks.h"

namespace warploom::sam {
namespace {

constexpr std::int64_t canvas_step = 256;

/// Takes the spare array if it fits, and leaves its own as the spare.
struct MaskBits final : ArrayOwner {
  MaskBits(std::shared_ptr<Runner::SpareArray> home, const TensorType& type)
      : spare(std::move(home)) {
    const std::scoped_lock lock(spare->mutex);
    std::optional<Array> kept = std::exchange(spare->array, std::nullopt);
    bits = kept && kept->type() == type ? std::move(*kept) : Array(type.dtype, type.shape);
  }

  ~MaskBits() override {
    const std::scoped_lock lock(spare->mutex);
    spare->array = std::move(bits);
  }

  std::shared_ptr<Runner::SpareArray> spare;
  Array bits;
};

}  // namespace

// The coarsest maps are small, and are the start of residual streams, so they stay in f32.
Tensor MapPorts::input(const std::string& name, const Dim& rows, std::int64_t scale,
                       std::int64_t channels) const {
  const Dims shape{rows, side * scale, side * scale, channels};
  return grid_to_map(cast(warploom::input(name, scale > 1 ? half : DType::f32, shape), DType::f32));
}

void MapPorts::output(Graph& graph, const std::string& name, const Tensor& map) const {
  graph.output(name, cast(map_to_grid(map), map.size(2) > side ? half : DType::f32));
}

std::string MapPorts::level_name(std::string_view neck, std::size_t index) {
  return fmt::format("image.{}.{}", neck, index);
}

Graph MapPorts::levels(std::string_view neck, const std::vector<Tensor>& maps) const {
  Graph graph;
  for (std::size_t i = 0; i < maps.size(); ++i) output(graph, level_name(neck, i), maps[i]);
  return graph;
}

NamedSizes canvas_for(const Features& image) {
  return {{"columns", round_up(image.width, canvas_step)},
          {"column_bytes", round_up(image.height, canvas_step) / 8}};
}

Context& Runner::context(const Key& key, std::size_t kept, Features& features,
                         const std::function<Executable()>& make) {
  const std::string& stage = std::get<0>(key);
  auto slot = slots_.find(key);
  if (slot == slots_.end()) {
    const auto is_alike = [&](const auto& other) {
      return std::get<0>(other.first) == stage && std::get<1>(other.first) == std::get<1>(key);
    };
    if (std::cmp_greater_equal(std::ranges::count_if(slots_, is_alike), kept)) {
      latest_.erase(stage);
      std::erase_if(slots_, is_alike);
    }
    const Executable executable = make();
    slot = slots_.emplace(key, Slot{executable, Context(executable)}).first;
  }
  auto& [executable, context] = slot->second;
  const std::scoped_lock lock(features.mutex);
  for (const Port& port : executable.ports()) {
    const bool of_image = port.name.starts_with("image.");
    if (!of_image && !port.name.starts_with("shared.")) continue;
    Buffer& buffer =
        of_image ? features.buffers[port.name] : shared_[port.name + to_string(port.type)];
    if (!buffer) buffer = Buffer(executable.device(), port.type);
    context.bind(port.name, buffer);
  }
  return *(latest_[stage] = &context);
}

void Runner::run_neck(const std::string& stage, Functions<>& neck, Features& features) {
  const std::scoped_lock lock(features.mutex);
  if (features.necks_done.contains(&neck)) return;
  compiled(stage, neck, {}, features).run();
  features.necks_done.insert(&neck);
}

/// The masks share the array that is read. New memory costs more than the copy into it does, so the
/// last array serves again once its masks are gone.
std::vector<Array> Runner::run_canvas(Context& context, const Features& image, std::size_t count) {
  context.set<float>("size",
                     std::array{static_cast<float>(image.width), static_cast<float>(image.height)});
  context.run();
  const TensorType& type = context.buffer("bits").type();
  const auto owner = std::make_shared<MaskBits>(spare_bits_, type);
  context.read("bits", owner->bits.mutable_values<std::uint8_t>());
  const TensorType one{DType::u8, {type.shape[1], type.shape[2]}};
  std::vector<Array> masks(count);
  for (std::size_t i = 0; i < count; ++i)
    masks[i] = Array::borrow(one, owner->bits.bytes().data() + i * one.bytes(), owner);
  return masks;
}

void check_scores(const Array& scores) {
  if (all_finite(scores.values<float>())) return;
  fail(
      ErrorKind::bad_data,
      "the model's scores are not finite; the weights are damaged, or it needs a precision of more "
      "range, such as bf16 or f32");
}

std::int64_t padded(std::size_t count, std::size_t least) {
  return static_cast<std::int64_t>(std::bit_ceil(std::max(count, least)));
}

}  // namespace warploom::sam
