// A transformer that Warploom has never heard of, written against the public API alone.
// suites/own_transformer.py times it beside the same model in PyTorch.

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <iostream>

#include "warploom/checkpoint.h"
#include "warploom/executable.h"
#include "warploom/nn.h"
#include "warploom/npy.h"

namespace {

using namespace warploom;

struct Block {
  Block(const Weights& w, std::int64_t heads, Rotary rotate)
      : heads(heads),
        rotate(std::move(rotate)),
        norm1(w / "norm1"),
        norm2(w / "norm2"),
        q_norm(w / "q_norm", 1e-6),
        k_norm(w / "k_norm", 1e-6),
        q(w / "q"),
        k(w / "k"),
        v(w / "v"),
        out(w / "out"),
        mlp(w, gelu, "gate", "up", "down"),
        scale(w.tensor("scale")) {}

  Tensor operator()(Tensor x) const {
    const Tensor h = norm1(x);
    x = x + scale * out(merge_heads(attention(rotate(q_norm(split_heads(q(h), heads))),
                                              rotate(k_norm(split_heads(k(h), heads))),
                                              split_heads(v(h), heads))));
    return x + mlp(norm2(x));
  }

  std::int64_t heads;
  Rotary rotate;
  LayerNorm norm1, norm2;
  RmsNorm q_norm, k_norm;
  Linear q, k, v, out;
  GatedMlp mlp;
  Tensor scale;
};

Graph transformer(const Checkpoint& model, const Shape& shape) {
  const auto heads = model.config().integer("heads");
  const Rotary rotate = Rotary::at(unsqueeze(arange(shape[1]), 0), shape[2] / heads);
  Flow flow(model.weights());
  flow.from(flow.input("x", DType::f32, shape))
      .repeat("blocks", model.config().integer("layers"),
              [&](Flow& layer, auto) { layer.then(Block(layer.weights(), heads, rotate)); })
      .output("y");
  return flow.graph();
}

double median_ms(Context& context, int runs) {
  std::vector<double> times;
  for (int run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    context.run();
    times.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
            .count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() != 3) {
    std::cerr << "usage: own_transformer FOLDER DEVICE RUNS\n"
                 "Reads the model and x.npy in FOLDER, writes y.npy, and prints the time in ms.\n";
    return 2;
  }
  const std::filesystem::path folder = arguments[0];
  const Array x = read_npy(folder / "x.npy");
  const Executable executable(transformer(Checkpoint(folder), x.shape()), Device(arguments[1]),
                              {.half_type = DType::bf16});
  Context context(executable);
  context.set("x", x);
  std::cout << median_ms(context, std::max(std::stoi(arguments[2]), 1)) << '\n';
  write_npy(folder / "y.npy", context.read("y"));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
