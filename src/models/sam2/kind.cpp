#include "models/sam2/kind.h"

#include "base/fail.h"
#include "models/common/loading.h"
#include "models/sam/named_graphs.h"
#include "models/sam/workloads.h"
#include "models/sam2/hiera.h"

namespace warploom::sam2 {
namespace {

/// Every conditioning frame is attended.
constexpr std::int64_t usual_anchors = -1;

struct Network {
  /// Checks the weights, under whatever prefix, against the config.
  Network(ModelConfig given, const Weights& weights)
      : config(std::move(given)),
        head(scope_holding(weights, "no_memory_embedding").value_or(weights), config.head,
             config.grid_side()) {
    levels(full({1, 3, config.head.image_size, config.head.image_size}, 0));
    check_depth(head.body / "mask_decoder.transformer", config.head.layers, "layer_norm1.weight");
    head.check_weights();
  }

  explicit Network(const registry::Model& model)
      : Network(ModelConfig(model.config), model.weights) {}

  /// From normalised pixels.
  sam::Pyramid levels(const Tensor& pixels) const {
    return head.narrowed(encode_image(head.body / "vision_encoder", config, pixels));
  }

  ModelConfig config;
  sam::Head head;
};

[[noreturn]] void refuse_concepts() {
  fail(ErrorKind::unsupported,
       "SAM 2 takes points, boxes and masks; phrases and example boxes need facebook/sam3");
}

class Model final : public sam::Model {
 public:
  Model(Network network, const Device& device, Precision precision)
      : sam::Model(device, precision, network.config.head.image_size, network.head.side,
                   usual_anchors),
        network_(std::move(network)) {}

  const sam::Head& head() const override { return network_.head; }

  std::vector<SegmentedObject> detect(const EncodedImage& /*image*/,
                                      const std::vector<ConceptPrompt>& /*prompts*/,
                                      const DetectOptions& /*options*/) const override {
    refuse_concepts();
  }

  std::unique_ptr<Tracker> tracker_on(std::shared_ptr<sam::Runner> runner,
                                      const TrackerOptions& options) const override {
    if (!options.phrases.empty()) refuse_concepts();
    return sam::Model::tracker_on(std::move(runner), options);
  }

 private:
  /// With ImageNet's means and deviations.
  Graph trunk(const Tensor& pixels) const override {
    const Tensor mean = constant(Array({3}, std::vector{0.485F, 0.456F, 0.406F}));
    const Tensor deviation = constant(Array({3}, std::vector{0.229F, 0.224F, 0.225F}));
    return maps.levels("tracker",
                       network_.levels(sam::grid_to_map((pixels / 255 - mean) / deviation)));
  }

  Network network_;
};

std::shared_ptr<Segmenter> open(const Checkpoint& checkpoint, const Device& device,
                                const ModelOptions& options) {
  const ModelConfig config(checkpoint.config());
  return std::make_shared<Model>(Network(config, checkpoint.weights()), device, options.precision);
}

template <bool multimask>
Graph build_interactive(const registry::Model& model, NamedArrays& inputs, DType /*state_type*/) {
  const Network network(model);
  const Shape& shape = sam::pixels_shape(inputs);
  const std::int64_t side = network.config.head.image_size;
  if (shape != Shape{shape[0], 3, side, side}) {
    reject("'pixel_values' must be [batch, 3, {0}, {0}] for this config, and is {1}", side,
           to_string(shape));
  }
  const sam::Pyramid levels = network.levels(input("pixel_values", DType::f32, shape));
  return sam::interactive_graph(network.head, levels, sam::complete_interactive(inputs), multimask);
}

Graph build_memory(const registry::Model& model, NamedArrays& inputs, DType /*state_type*/) {
  return sam::memory_graph({Network(model).head, usual_anchors}, inputs);
}

NamedArrays example_click(const Config& config) {
  const std::int64_t side = ModelConfig(config).head.image_size;
  return {{"pixel_values", Array(DType::f32, {1, 3, side, side})},
          {"input_points", Array(DType::f32, {1, 1, 1, 2})}};
}

NamedArrays example_memory(const Config& config) {
  const ModelConfig c(config);
  return sam::memory_example(c.head, c.grid_side());
}

std::map<std::string, Shape> weight_shapes(const Config& config) {
  return declared_weights([&](const Weights& w) {
    const Network network(ModelConfig(config), w);
    if (network.config.has_video && sam::MemoryConfig::is_supported(config))
      const sam::MemoryNetwork memory(network.head, usual_anchors);
  });
}

std::vector<Workload> workloads(const registry::Model& source, const Device& device,
                                Precision precision, const registry::WorkloadSizes& sizes) {
  const auto model = std::make_shared<Model>(Network(source), device, precision);
  const auto bench = std::make_shared<sam::Bench>(model);
  std::vector<Workload> list = sam::encoding_workloads(bench);
  list.insert(list.end(), {sam::click_workload(bench), sam::again(bench->runner, "select")});
  const auto start = [=, objects = sizes.batch](std::shared_ptr<sam::Runner> runner,
                                                const EncodedImage& frame) {
    std::unique_ptr<Tracker> tracker = model->tracker_on(std::move(runner), {});
    tracker->push(frame);
    for (int id = 0; id < objects; ++id)
      tracker->prompt(id, {.points = {{frame.width * (id + 0.5) / objects, frame.height / 2.0}}});
    return tracker;
  };
  const std::vector<Workload> video = sam::video_workloads(bench, start);
  list.insert(list.end(), video.begin(), video.end());
  return list;
}

}  // namespace

registry::ModelKind kind() {
  return {
      .model_types = {"sam2", "sam2_video"},
      .tasks = {.segment = open},
      .graphs = {{"interactive", "encoder", build_interactive<true>, example_click},
                 {"interactive_single", "encoder", build_interactive<false>, example_click},
                 {"memory", "encoder", build_memory, example_memory}},
      .weight_shapes = weight_shapes,
      .workloads = workloads,
      .bench_flags = {"--batch"},
      .half_type = [](const registry::Model& /*model*/) { return sam::half_type; },
  };
}

}  // namespace warploom::sam2
