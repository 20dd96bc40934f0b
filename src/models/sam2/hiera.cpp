#include "models/sam2/hiera.h"

#include <algorithm>

#include "base/fail.h"
#include "warploom/ops/resampling.h"
#include "warploom/ops/shapes.h"

namespace warploom::sam2 {
namespace {

using namespace sam;

/// The largest of each 2x2 cells of a grid.
Tensor halved(const Tensor& grid) {
  const auto pairs = [](const Tensor& x, int axis) {
    return maximum(slice(x, axis, 0, x.size(axis), 2), slice(x, axis, 1, x.size(axis), 2));
  };
  return pairs(pairs(grid, 1), 2);
}

/// The first block of a stage widens its grid, and halves it by pooling the queries.
struct HieraBlock {
  HieraBlock(const Weights& w, const ModelConfig& c, std::int64_t in, const HieraStage& stage)
      : norm1(w / "layer_norm1", in, c.epsilon),
        norm2(w / "layer_norm2", stage.width, c.epsilon),
        qkv(w / "attn.qkv", in, 3 * stage.width),
        out(w / "attn.proj", stage.width, stage.width),
        mlp(w / "mlp", stage.width,
            static_cast<std::int64_t>(static_cast<double>(stage.width) * c.mlp_ratio), c.activation,
            "proj_in", "proj_out"),
        heads(stage.heads) {
    if (in != stage.width) widen.emplace(w / "proj", in, stage.width);
  }

  /// x is a grid.
  Tensor operator()(Tensor x, std::int64_t window) const {
    const Tensor h = norm1(x);
    if (widen) x = halved((*widen)(h));
    x = x +
        from_windows(attend(to_windows(h, window), window), widen ? window / 2 : window, x.shape());
    return x + mlp(norm2(x));
  }

  Tensor attend(const Tensor& windows, std::int64_t side) const {
    std::vector<Tensor> parts = chunk(qkv(windows), 3, -1);
    if (widen) parts[0] = grid_to_tokens(halved(unflatten(parts[0], 1, {side, side})));
    for (Tensor& part : parts) part = split_heads(part, heads);
    return out(merge_heads(attention(parts[0], parts[1], parts[2])));
  }

  LayerNorm norm1, norm2;
  Linear qkv, out;
  std::optional<Linear> widen;
  Mlp mlp;
  std::int64_t heads;
};

/// One table is stretched over the grid, and the other repeated in each window.
Tensor embed_patches(const Weights& w, const ModelConfig& c, const Tensor& pixels) {
  const std::int64_t d = c.stages[0].width, window = c.stages[0].window;
  const Tensor x = Conv(w / "patch_embed.projection", 3, d, {7, 7},
                        {.stride = {4, 4}, .padding = {3, 3}})(pixels);
  const std::int64_t side = x.size(2);
  const Tensor background = resize(w.tensor("pos_embed", {1, d, c.table_side, c.table_side}),
                                   {side, side}, {.interpolation = Interpolation::cubic});
  const Tensor local =
      tile(w.tensor("pos_embed_window", {1, d, window, window}), {side / window, side / window});
  return map_to_grid(x) + map_to_grid(background + local);
}

/// The map that each stage ends in.
Pyramid trunk(const Weights& w, const ModelConfig& c, const Tensor& pixels) {
  Tensor x = embed_patches(w, c, pixels);
  Pyramid maps;
  std::int64_t index = 0, window = c.stages[0].window;
  for (const HieraStage& stage : c.stages) {
    for (std::int64_t i = 0; i < stage.blocks; ++i, ++index) {
      const bool is_global = std::ranges::count(c.global_blocks, index) != 0;
      x = HieraBlock(w / "blocks" / index, c, x.size(3), stage)(x, is_global ? x.size(1) : window);
      window = stage.window;
    }
    maps.push_back(grid_to_map(x));
  }
  if ((w / "blocks" / index).contains("attn.qkv.weight"))
    fail(ErrorKind::bad_data, "the weights have more than the config's {} blocks", index);
  return maps;
}

}  // namespace

Pyramid encode_image(const Weights& w, const ModelConfig& c, const Tensor& pixels) {
  Pyramid levels = trunk(w / "backbone", c, pixels);
  for (std::int64_t i = 3; i >= 0; --i) {
    Tensor& map = levels[i];
    map = Conv(w / "neck.convs" / (3 - i), map.size(1), c.head.width, {1, 1})(map);
    if (i < 3 && std::ranges::count(c.top_down_levels, i) != 0)
      map = map + upsample_nearest(levels[i + 1], 2);
  }
  levels.pop_back();
  return levels;
}

}  // namespace warploom::sam2
