#include "models/sam3/trunk.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace warploom::sam3 {
namespace {

/// Every grid spans the positions of one window, so the global blocks' steps are fractions.
Rotary trunk_rotary(const TrunkConfig& c, std::int64_t rows, std::int64_t columns) {
  const double step = static_cast<double>(c.window) / static_cast<double>(columns);
  return axial_rotary(c.width / c.heads, c.rope_base, rows, columns, step);
}

struct TrunkBlock {
  TrunkBlock(const Weights& w, const TrunkConfig& c)
      : norm1(w / "layer_norm1", c.width, c.epsilon),
        norm2(w / "layer_norm2", c.width, c.epsilon),
        a(attention_in(w / "attention", c)),
        mlp(w / "mlp", c.width, c.mlp_width, c.activation) {}

  /// x is a grid. With a `window` of 0, every token sees all the others.
  Tensor operator()(Tensor x, const Rotary& rotate, std::int64_t window) const {
    const Tensor h = norm1(x);
    x = x + (window == 0 ? reshape(attend(grid_to_tokens(h), rotate), x.shape())
                         : from_windows(attend(to_windows(h, window), rotate), window, x.shape()));
    return x + mlp(norm2(x));
  }

  Tensor attend(const Tensor& x, const Rotary& rotate) const {
    return a.out(
        merge_heads(attention(rotate(split_heads(a.q(x), a.heads)),
                              rotate(split_heads(a.k(x), a.heads)), split_heads(a.v(x), a.heads))));
  }

  LayerNorm norm1, norm2;
  MultiHeadAttention a;
  Mlp mlp;
};

/// The table is repeated, not stretched.
Tensor tiled(const Tensor& table, std::int64_t side, std::int64_t rows, std::int64_t columns) {
  const std::int64_t down = ceil_div(rows, side), across = ceil_div(columns, side);
  const std::int64_t width = table.size(-1);
  const Tensor tiles =
      expand(reshape(table, {1, side, 1, side, width}), {down, side, across, side, width});
  return slice(slice(reshape(tiles, {down * side, across * side, width}), 0, 0, rows), 1, 0,
               columns);
}

Tensor neck_level(const Weights& w, std::int64_t scale, std::int64_t width, Tensor x) {
  const std::int64_t in = x.size(1);
  if (scale >= 2) x = doubling(w / "scale_layers.0", in, in / 2)(x);
  if (scale == 4) x = doubling(w / "scale_layers.2", in / 2, in / 4)(gelu(x));
  x = Conv(w / "proj1", in / scale, width, {1, 1})(x);
  return Conv(w / "proj2", width, width, {3, 3}, {.padding = {1, 1}})(x);
}

}  // namespace

Tensor embed_patches(const Weights& w, const TrunkConfig& c, const Tensor& pixels) {
  const Conv project(w / "embeddings.patch_embeddings.projection", c.channels, c.width,
                     {c.patch, c.patch}, {.stride = {c.patch, c.patch}}, false);
  const Tensor x = map_to_grid(project(pixels));
  const Tensor table =
      w.tensor("embeddings.position_embeddings", {1, c.table_size * c.table_size, c.width});
  const Tensor positions = tiled(table, c.table_size, x.size(1), x.size(2));
  return LayerNorm(w / "layer_norm", c.width, c.epsilon)(x + positions);
}

Tensor trunk_blocks(const Weights& w, const TrunkConfig& c, Tensor x) {
  const Rotary local = trunk_rotary(c, c.window, c.window);
  const Rotary global = trunk_rotary(c, c.rows(), c.columns());
  for (std::int64_t i = 0; i < c.layers; ++i) {
    const TrunkBlock block(w / "layers" / i, c);
    x = std::ranges::count(c.global_layers, i) != 0 ? block(x, global, 0)
                                                    : block(x, local, c.window);
  }
  return x;
}

Pyramid neck(const Weights& w, const NeckConfig& c, const Tensor& grid) {
  Pyramid levels;
  for (const std::int64_t scale : c.scales) {
    levels.push_back(
        neck_level(w / "fpn_layers" / std::ssize(levels), scale, c.width, grid_to_map(grid)));
  }
  return levels;
}

}  // namespace warploom::sam3
