#include <shader_text.h>

#include <algorithm>
#include <bit>

#include "backends/vulkan/expr_writer.h"
#include "backends/vulkan/generators.h"
#include "base/arithmetic.h"

namespace warploom::vulkan {
namespace {

using compile::MatmulKernel;

constexpr std::int64_t threads = 256;

// With this many workgroups a large GPU is full, and more would only repeat the prologue.
constexpr std::int64_t plenty_of_groups = 384;

/// The constants of shaders/few_row_matmul.glsl that shape its work.
struct Tiling {
  std::int64_t quads, team, columns, unroll, rounds, groups;
};

Tiling tiling_of(const MatmulKernel& matmul, const Limits& limits) {
  const bool decodes = is_quantised(matmul.rhs.dtype);
  Tiling t{.quads = decodes ? 4 : matmul.rhs.dtype == DType::f32 ? 1 : 2, .columns = 1};
  const std::int64_t chunks = ceil_div(matmul.k(), 4 * t.quads);
  const auto blocks = [&] { return ceil_div(matmul.n(), threads / t.team * t.columns); };

  // Teams grow until one trip takes a whole row, unless there are workgroups enough without.
  const std::int64_t max_unroll = limits.is_software ? 1 : 5;
  t.team = std::min<std::int64_t>(std::bit_ceil<std::uint64_t>(chunks), limits.subgroup);
  while (t.team < threads && chunks > t.team * max_unroll &&
         matmul.batch() * blocks() < plenty_of_groups) {
    t.team *= 2;
  }
  // A thread with several columns reads the other operand less often.
  const std::int64_t max_products = decodes && matmul.m() <= 8 && !limits.is_software ? 4 : 2;
  while (2 * t.columns * matmul.parts <= max_products &&
         matmul.batch() * blocks() > plenty_of_groups) {
    t.columns *= 2;
  }
  const std::int64_t trips = ceil_div(chunks, t.team);
  const std::int64_t most = decodes || matmul.m() > 8 ? 1 : max_unroll;
  t.unroll = ceil_div(trips, ceil_div(trips, most));
  t.rounds = matmul.prologue ? ceil_div(blocks(), plenty_of_groups) : 1;
  t.groups = matmul.batch() * ceil_div(blocks(), t.rounds);
  return t;
}

std::int64_t shared_bytes(const MatmulKernel& matmul, const Limits& limits) {
  const Tiling t = tiling_of(matmul, limits);
  std::int64_t floats =
      threads / std::min(t.team, limits.subgroup) * matmul.m() * matmul.parts * t.columns;
  if (!matmul.prologue) return 4 * floats;
  for (const compile::Instr& instr : matmul.prologue->instrs) {
    if (instr.kind == compile::InstrKind::reduce) floats += 2 * threads / limits.subgroup + 4;
  }
  return 4 * (floats + matmul.m() * matmul.k());
}

void write_prologue(const MatmulKernel& matmul, ShaderWriter& out) {
  const std::int64_t team = threads / std::bit_ceil<std::uint64_t>(matmul.m());
  out.add("shared vec4 staged[m * k / 4];");
  ExprWriter(*matmul.prologue, 4, out).define_row("stage_row", team);
  out.line(
      "void prologue() {{ stage_row(min(thread / {0}, m - 1), thread % {0}, thread / {0} < m); }}",
      team);
}

}  // namespace

bool suits_few_row_matmul(const MatmulKernel& matmul, const Limits& limits) {
  // Its sizes are in its source.
  if (matmul.lhs.dim(1).varies() || matmul.lhs.dim(2).varies() || matmul.rhs.dim(1).varies())
    return false;
  // The code grows with the rows, and a software driver compiles it slowly.
  const std::int64_t max_rows = limits.is_software ? 8 : 16;
  if (matmul.m() > max_rows || shared_bytes(matmul, limits) > limits.shared_bytes) return false;
  return !matmul.prologue || (matmul.batch() == 1 && lanes_for(*matmul.prologue) == 4 &&
                              matmul.k() % (4 * tiling_of(matmul, limits).quads) == 0);
}

Shader generate_few_row_matmul(const MatmulKernel& matmul, const Surroundings& surroundings) {
  const Tiling t = tiling_of(matmul, surroundings.limits);
  const auto quads = static_cast<int>(t.quads);
  ShaderWriter out(surroundings, threads);
  out.constants({{"m", matmul.m()},
                 {"n", matmul.n()},
                 {"k", matmul.k()},
                 {"parts", matmul.parts},
                 {"quads", quads},
                 {"team", t.team},
                 {"columns", t.columns},
                 {"unroll", t.unroll},
                 {"rounds", t.rounds}});
  out.line("#define HAS_PROLOGUE {:d}", matmul.prologue.has_value());
  if (matmul.prologue) {
    write_prologue(matmul, out);
  } else {
    out.add_reader("lhs", matmul.lhs, quads);
  }
  if (quads == 2) {
    out.add_packed_reader("rhs", matmul.rhs, quads, matmul.rhs.dtype);
    out.line("#define unpack_rhs unpack_{}", to_string(matmul.rhs.dtype));
  } else {
    out.add_reader("rhs", matmul.rhs, quads);
  }
  out.add_element("uint matrix_of(uint i0)", matmul.choices, "i0");
  ExprWriter(matmul.epilogue, 1, out).define_columns("epilogue", matmul.parts);
  out.add(shader_text::few_row_matmul);
  return out.finish(t.groups);
}

}  // namespace warploom::vulkan
