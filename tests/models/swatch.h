#pragma once

// The kind of model that docs/internals/extending.md shows. A test keeps the two the same.

#include "models/registry/graph_inputs.h"
#include "models/registry/kind.h"
#include "warploom/function.h"
#include "warploom/image_generator.h"
#include "warploom/nn.h"

namespace warploom::swatch {

/// Paints a prompt in the mean colour of its bytes.
inline Graph colour(const Weights& weights, const Dim& length) {
  const Embedding letters(weights / "letters", 256, 3);
  const Tensor ids = input("input_ids", DType::i32, {1, length});
  const Tensor levels = round(sigmoid(mean(letters(ids), {1}, true)) * 255);
  return Graph().output("colour", cast(levels, DType::u8));
}

class Pipeline final : public ImageGenerator {
 public:
  Pipeline(const Checkpoint& checkpoint, const Device& device, const ModelOptions& /*options*/)
      : paint_(colour(checkpoint.weights(), "length"), device) {}

  std::vector<Picture> imagine(std::string_view prompt,
                               const ImagineOptions& /*options*/) const override {
    std::vector<std::int32_t> bytes;
    for (const unsigned char byte : prompt) bytes.push_back(byte);
    const Array pixel = paint_({{"input_ids", Array({1, std::ssize(bytes)}, bytes)}}).at("colour");
    return {{Image(pixel)}};
  }

 private:
  Function paint_;
};

inline registry::ModelKind kind() {
  const auto build = [](const registry::Model& model, NamedArrays& inputs, DType /*states*/) {
    return colour(model.weights, registry::ids_shape(inputs)[1]);
  };
  const auto example = [](const Config& /*config*/) {
    return NamedArrays{{"input_ids", Array(DType::i32, {1, 8})}};
  };
  return {.model_types = {"swatch"},
          .tasks = {.imagine = registry::open_as<ImageGenerator, Pipeline>},
          .graphs = {{"colour", "encoder", build, example}}};
}

}  // namespace warploom::swatch
