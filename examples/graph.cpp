// Builds a graph from blocks, ops and an op of our own, and runs it on the best device.

#include <warploom/custom_op.h>
#include <warploom/executable.h>
#include <warploom/nn.h>

#include <iostream>

using namespace warploom;

namespace {

Tensor sorted(const Tensor& x) {
  return custom_op("sort", {x}, {x.type()}, [](const CustomCall& call) {
    std::ranges::partial_sort_copy(call.input<float>(0), call.output<float>(0));
  })[0];
}

}  // namespace

int main() try {
  // A real model's weights come from Checkpoint("owner/repo").weights().
  const Weights weights({{"proj.weight", Array({3, 2}, std::vector<float>{1, 2, -3, 1, 0, 1})}});

  Flow flow(weights);
  flow.from(flow.input("x", DType::f32, {1, 2}))
      .block<Linear>("proj")
      .then([](const Tensor& x) { return 2 * relu(x); })
      .then(sorted)
      .output("y");

  const Executable executable(flow.graph(), Device());
  const NamedArrays results = executable({{"x", Array({1, 2}, std::vector<float>{1, 2})}});
  for (const float value : results.at("y").values<float>()) std::cout << value << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
