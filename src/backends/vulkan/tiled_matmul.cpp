// The matmuls of many rows: the portable one, and the one on cooperative matrices.

#include <shader_text.h>

#include <algorithm>

#include "backends/vulkan/expr_writer.h"
#include "backends/vulkan/generators.h"
#include "base/arithmetic.h"

namespace warploom::vulkan {
namespace {

using compile::MatmulKernel;

// Vulkan does not say how many cores a GPU has. With fewer tiles than this, smaller ones are used.
constexpr std::int64_t plenty_of_tiles = 96;

/// See shaders/matmul_tile.glsl.
struct Tile {
  std::int64_t rows, cols, depth;
};

std::int64_t tile_count(const MatmulKernel& matmul, const Tile& tile) {
  return matmul.batch() * ceil_div(matmul.m(), tile.rows) *
         ceil_div(matmul.n(), tile.cols / matmul.parts);
}

/// Adds all that follows the readers.
Shader finish(ShaderWriter& out, const MatmulKernel& matmul, const Tile& tile, int quads,
              std::string_view shader) {
  const int lanes = lanes_for(matmul.epilogue);
  out.constants({{"n", matmul.epilogue.cols},
                 {"k", matmul.lhs.dim(2)},
                 {"parts", matmul.parts},
                 {"tile_rows", tile.rows},
                 {"tile_cols", tile.cols},
                 {"depth", tile.depth},
                 {"quads", quads}});
  out.line("#define LANES {}", lanes);
  out.reach(matmul.epilogue.rows);
  out.add_element("uint matrix_of(uint i0)", matmul.choices, "i0");
  ExprWriter(matmul.epilogue, lanes, out).define_columns("epilogue", matmul.parts);
  out.add(shader_text::matmul_tile);
  out.add(shader);
  return out.finish(tile_count(matmul, tile), matmul.m());
}

/// See shaders/matrix_matmul.glsl.
struct MatrixTiling {
  Tile tile;
  std::int64_t grid_rows, grid_cols;
};

std::int64_t shared_bytes(const MatrixTiling& t, const MatrixShape& shape) {
  return 16 * std::max((t.tile.rows + t.tile.cols) * (t.tile.depth / 8 + 1),
                       t.grid_rows * t.grid_cols * shape.m * (t.tile.cols / t.grid_cols / 4 + 1));
}

MatrixTiling matrix_tiling(const MatmulKernel& matmul, const Limits& limits) {
  if (limits.is_software) return {{32, 32, 32}, 2, 2};
  const MatrixTiling large{{128, 128, 64}, 2, 4};
  const MatrixTiling frugal{{128, 128, 32}, 2, 4}, small{{64, 64, 64}, 2, 2};
  if (tile_count(matmul, large.tile) < plenty_of_tiles || matmul.m() <= 64 ||
      matmul.n() * matmul.parts <= 64) {
    return small;
  }
  const MatrixShape& shape = *limits.matrices(matmul.lhs.dtype);
  return shared_bytes(large, shape) <= limits.shared_bytes ? large : frugal;
}

}  // namespace

bool suits_matrix_matmul(const MatmulKernel& matmul, const Limits& limits) {
  return limits.matrices(matmul.lhs.dtype) != nullptr &&
         (matmul.rhs.dtype == matmul.lhs.dtype || is_quantised(matmul.rhs.dtype));
}

Shader generate_matrix_matmul(const MatmulKernel& matmul, const Surroundings& surroundings) {
  const MatrixTiling t = matrix_tiling(matmul, surroundings.limits);
  const DType element = matmul.lhs.dtype;
  const int quads = is_quantised(matmul.rhs.dtype) ? 4 : 2;
  ShaderWriter out(surroundings, t.grid_rows * t.grid_cols * surroundings.limits.subgroup);
  out.use_matrices(element);
  out.constants({{"grid_cols", t.grid_cols}});
  out.add_packed_reader("lhs", matmul.lhs, quads, element);
  out.add_packed_reader("rhs", matmul.rhs, quads, element);
  return finish(out, matmul, t.tile, quads, shader_text::matrix_matmul);
}

Shader generate_tiled_matmul(const MatmulKernel& matmul, const Surroundings& surroundings) {
  Tile tile{128, 64, 32};
  if (tile_count(matmul, tile) < plenty_of_tiles || matmul.m() <= 64) tile.rows = 64;
  if (surroundings.limits.is_software && matmul.m() <= 64) tile.rows = 32;
  const int quads = is_quantised(matmul.rhs.dtype) ? 4 : 1;
  ShaderWriter out(surroundings, 256);
  out.add_reader("lhs", matmul.lhs, quads);
  out.add_reader("rhs", matmul.rhs, quads);
  return finish(out, matmul, tile, quads, shader_text::tiled_matmul);
}

}  // namespace warploom::vulkan
