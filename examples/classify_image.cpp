// A vision transformer, written with the public blocks: prints an image's five likeliest classes.
//
//     classify_image photo.jpg [MODEL [DEVICE]]

#include <warploom/checkpoint.h>
#include <warploom/executable.h>
#include <warploom/image.h>
#include <warploom/nn.h>

#include <algorithm>
#include <iostream>
#include <numeric>

using namespace warploom;

namespace {

struct Layer {
  Layer(const Weights& w, const Config& c)
      : heads(c.integer("num_attention_heads")),
        norm1(w / "layernorm_before", c.number("layer_norm_eps")),
        norm2(w / "layernorm_after", c.number("layer_norm_eps")),
        q(w / "attention.attention.query"),
        k(w / "attention.attention.key"),
        v(w / "attention.attention.value"),
        out(w / "attention.output.dense"),
        mlp(w, activation_named(c.string("hidden_act")), "intermediate.dense", "output.dense") {}

  Tensor operator()(Tensor x) const {
    const Tensor h = norm1(x);
    x = x + out(merge_heads(attention(split_heads(q(h), heads), split_heads(k(h), heads),
                                      split_heads(v(h), heads))));
    return x + mlp(norm2(x));
  }

  std::int64_t heads;
  LayerNorm norm1, norm2;
  Linear q, k, v, out;
  Mlp mlp;
};

/// Bytes [height, width, 3] to a class token and one token for each patch.
Tensor embed(const Weights& w, const Config& c, const Tensor& image) {
  const std::int64_t patch = c.integer("patch_size");
  const Tensor pixels = unsqueeze(transpose(cast(image, DType::f32) / 127.5 - 1, {2, 0, 1}), 0);
  const Tensor map = Conv(w / "patch_embeddings.projection", {.stride = {patch, patch}})(pixels);
  const Tensor patches = swap_axes(reshape(map, {1, map.size(1), -1}), 1, 2);
  return concat({w.tensor("cls_token"), patches}, 1) + w.tensor("position_embeddings");
}

Graph classifier(const Weights& w, const Config& c, const Shape& image) {
  Flow flow(w);
  flow.from(embed(w / "vit.embeddings", c, flow.input("image", DType::u8, image)))
      .repeat("vit.encoder.layer", c.integer("num_hidden_layers"),
              [&](Flow& f, auto) { f.then(Layer(f.weights(), c)); })
      .then([](const Tensor& x) { return slice(x, 1, 0, 1); })
      .block<LayerNorm>("vit.layernorm", c.number("layer_norm_eps"))
      .block<Linear>("classifier");
  return flow.output("probabilities", softmax(flow.value())).graph();
}

void print_best(std::span<const float> probabilities, const Config& labels) {
  std::vector<std::size_t> classes(probabilities.size());
  std::iota(classes.begin(), classes.end(), 0);
  std::ranges::stable_sort(classes, std::greater(),
                           [&](std::size_t i) { return probabilities[i]; });
  classes.resize(std::min<std::size_t>(classes.size(), 5));
  for (const std::size_t i : classes) {
    std::cout << std::fixed << probabilities[i] << ' ' << labels.string(std::to_string(i)) << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2 || argc > 4) {
    std::cerr << "usage: classify_image IMAGE [MODEL [DEVICE]]\n";
    return 2;
  }
  const Image photo = read_image(argv[1]);
  const Checkpoint checkpoint(argc > 2 ? argv[2] : "google/vit-base-patch16-224");
  const Config config = checkpoint.config();
  const int side = static_cast<int>(config.integer("image_size"));
  const Array image = resize(photo, side, side, ResizeFilter::bilinear).array();

  const Executable classify(classifier(checkpoint.weights(), config, image.shape()),
                            Device(argc > 3 ? argv[3] : "auto"));
  const NamedArrays results = classify({{"image", image}});
  print_best(results.at("probabilities").values<float>(), config.object("id2label"));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
