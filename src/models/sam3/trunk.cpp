#include "models/sam3/trunk.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace warploom::sam3 {
namespace {

/// The first half of a head turns with x, and the second with y. Every grid spans the positions of
/// one window, so the global blocks' steps are fractions.
Rotary axial_rotary(const TrunkConfig& c, std::int64_t rows, std::int64_t columns) {
  const std::int64_t pairs = c.width / c.heads / 4;
  const Tensor rates = constant(Array({pairs}, rope_frequencies(2 * pairs, c.rope_base)));
  const double step = static_cast<double>(c.window) / static_cast<double>(columns);
  const Tensor angles =
      reshape(unsqueeze(places(rows, columns) * step, -1) * rates, {-1, 2 * pairs});
  return {cos(angles), sin(angles), RopePairs::adjacent};
}

/// A grid to tokens [batch * windows, side * side, channels], padded with zeros that are attended.
Tensor to_windows(const Tensor& grid, std::int64_t side) {
  const std::int64_t down = ceil_div(grid.size(1), side), across = ceil_div(grid.size(2), side);
  const Tensor padded =
      pad(pad(grid, 1, 0, down * side - grid.size(1)), 2, 0, across * side - grid.size(2));
  const Tensor tiles = reshape(padded, {grid.size(0), down, side, across, side, grid.size(3)});
  return reshape(swap_axes(tiles, 2, 3), {-1, side * side, grid.size(3)});
}

Tensor from_windows(const Tensor& windows, std::int64_t side, const Shape& grid) {
  const std::int64_t down = ceil_div(grid[1], side), across = ceil_div(grid[2], side);
  const Tensor tiles = reshape(windows, {grid[0], down, across, side, side, grid[3]});
  const Tensor padded =
      reshape(swap_axes(tiles, 2, 3), {grid[0], down * side, across * side, grid[3]});
  return slice(slice(padded, 1, 0, grid[1]), 2, 0, grid[2]);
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
  const Rotary local = axial_rotary(c, c.window, c.window);
  const Rotary global = axial_rotary(c, c.rows(), c.columns());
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
