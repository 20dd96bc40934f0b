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
      : norm1(w / "layer_norm1", c.epsilon),
        norm2(w / "layer_norm2", c.epsilon),
        a(w / "attention", c.heads),
        mlp(w / "mlp", c.activation) {}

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
  MultiHead a;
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

Tensor neck_level(const Weights& w, std::int64_t scale, Tensor x) {
  const ConvOptions doubling{.stride = {2, 2}};
  if (scale >= 2) x = ConvTranspose(w / "scale_layers.0", doubling)(x);
  if (scale == 4) x = ConvTranspose(w / "scale_layers.2", doubling)(gelu(x));
  return Conv(w / "proj2", {.padding = {1, 1}})(Conv(w / "proj1")(x));
}

}  // namespace

Tensor embed_patches(const Weights& w, const TrunkConfig& c, const Tensor& pixels) {
  const Conv project(w / "embeddings.patch_embeddings.projection", {.stride = {c.patch, c.patch}});
  const Tensor x = map_to_grid(project(pixels));
  const Tensor positions =
      tiled(w.tensor("embeddings.position_embeddings"), c.table_size, x.size(1), x.size(2));
  return LayerNorm(w / "layer_norm", c.epsilon)(x + positions);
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
    levels.push_back(neck_level(w / "fpn_layers" / std::ssize(levels), scale, grid_to_map(grid)));
  }
  return levels;
}

}  // namespace warploom::sam3
