#include "backends/vulkan/shader_writer.h"

#include <fmt/ranges.h>
#include <shader_text.h>

#include <algorithm>
#include <limits>

#include "backends/gpu_common/source_text.h"
#include "backends/vulkan/memory.h"
#include "compile/expr.h"
#include "ir/block_formats.h"

namespace warploom::vulkan {
namespace {

using namespace compile;

constexpr std::string_view heading = R"(#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_shader_subgroup_extended_types_int64 : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
)";

// The execution mode SignedZeroInfNanPreserve, for 32 bits, which GLSL has no word for.
constexpr std::string_view keep_non_numbers =
    "spirv_execution_mode(capabilities = [4466], 4461, 32);\n";

/// The argument that Shader::operands lists at `index`.
std::string argument(std::size_t index) {
  if (index < Arguments::inline_operands) return fmt::format("args.operands[{}]", index);
  return fmt::format("entry(args.more_operands, {})", index - Arguments::inline_operands);
}

}  // namespace

std::string index_literal(std::int64_t value) {
  if (value >= 0 && value <= std::numeric_limits<std::uint32_t>::max()) {
    return fmt::format("{}u", value);
  }
  return fmt::format("Index({:#x}ul)", static_cast<std::uint64_t>(value));
}

std::string ShaderWriter::size(const Dim& dim, std::string_view type) {
  if (!dim.varies()) {
    if (type == "Index") return index_literal(dim);
    return fmt::format("{}({:#x}ul)", type,
                       static_cast<std::uint64_t>(static_cast<std::int64_t>(dim)));
  }
  shader_.operands.push_back({.size = dim});
  // A global is read once, where the table would be read again after each store.
  const std::size_t index = shader_.operands.size() - 1;
  accessors_ += fmt::format("{0} size{1} = {0}({2});\n", type, index, argument(index));
  return fmt::format("size{}", index);
}

std::string ShaderWriter::axis_offset(const Axis& axis, std::string_view index) {
  return gpu::axis_offset(axis, index, [&](const Dim& dim) { return size(dim); });
}

std::string ShaderWriter::along(const View& view, std::string_view ahead) {
  return "row" + axis_offset(view.layout.axes.back(), fmt::format("at + {}", ahead));
}

std::string ShaderWriter::length_of(const View& view) {
  return size(view.layout.axes.back().dim(), "uint");
}

void ShaderWriter::constants(std::initializer_list<std::pair<std::string_view, Dim>> values) {
  for (const auto& [name, value] : values) {
    if (value.varies()) {
      line("uint {} = {};", name, size(value, "uint"));
    } else {
      line("const uint {} = {}u;", name, value);
    }
  }
}

void ShaderWriter::reach(std::int64_t index) {
  is_wide_ = is_wide_ || index > surroundings_.limits.narrow_offsets;
}

void ShaderWriter::use_matrices(DType dtype) {
  extensions_ += R"(#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
)";
  if (dtype == DType::bf16) extensions_ += "#extension GL_EXT_bfloat16 : require\n";
  const MatrixShape& shape = *surroundings_.limits.matrices(dtype);
  line("#define Element {}", dtype == DType::bf16 ? "bfloat16_t" : "float16_t");
  line("#define pack_element pack_{}", to_string(dtype));
  constants({{"matrix_m", shape.m}, {"matrix_n", shape.n}, {"matrix_k", shape.k}});
  line("#define IN_LOCKSTEP {:d}", surroundings_.limits.widens_subgroup_barriers);
  add(shader_text::matrices);
}

void ShaderWriter::use_workspace(std::size_t bytes) {
  shader_.workspace_bytes = bytes;
  line("#define workspace operand{}", add_operand({}));
}

std::size_t ShaderWriter::add_operand(const Operand& operand) {
  const std::vector<Operand>& operands = shader_.operands;
  const std::size_t index = std::ranges::find(operands, operand) - operands.begin();
  return index < operands.size() ? index : append_operand(operand);
}

std::size_t ShaderWriter::append_operand(const Operand& operand) {
  const std::size_t index = shader_.operands.size();
  shader_.operands.push_back(operand);

  const std::string given = argument(index);
  std::string body = fmt::format("return {} + byte;", given);
  if (operand.is_paged) {
    const Storage& storage = surroundings_.program.storages[operand.storage];
    body =
        fmt::format("const uint64_t at = byte + {0}ul; return entry({1}, at / {2}ul) + at % {2}ul;",
                    storage.kind == StorageKind::scratch ? storage.offset : 0, given,
                    Paging(surroundings_.limits).page_bytes);
  }
  accessors_ += fmt::format("Address operand{}(Index byte) {{ {} }}\n", index, body);
  return index;
}

std::size_t ShaderWriter::operand_of(const View& view) {
  const Storage& storage = surroundings_.program.storages[view.storage];
  reach(static_cast<std::int64_t>(storage.type.bytes()));
  reach(element_count(storage.type.shape));
  for (const Axis& axis : view.layout.axes) reach(axis.size());
  decodes_ = decodes_ || is_quantised(view.dtype);
  if (ir::blocks::has_codebook(view.dtype)) add_codebooks();
  return add_operand({view.storage, is_paged(view.storage)});
}

// In memory, not as a constant array: drivers copy those, or read them one lane at a time.
void ShaderWriter::add_codebooks() {
  using namespace ir::blocks;
  if (std::ranges::any_of(shader_.operands, &Operand::is_codebooks)) return;
  const std::size_t operand = append_operand({.is_codebooks = true});
  accessors_ += fmt::format(
      R"(uint codebook(uint place) {{ return Word(operand{}(4 * place)).value; }}
const uint iq1_book = {}, iq2_xxs_book = {}, iq2_xs_book = {}, iq2_s_book = {}, iq3_xxs_book = {},
  iq3_s_book = {}, seven_signs = {}, eight_signs = {};
{})",
      operand, iq1_book, iq2_xxs_book, iq2_xs_book, iq2_s_book, iq3_xxs_book, iq3_s_book,
      seven_signs, eight_signs, shader_text::codebook_formats);
}

bool ShaderWriter::is_paged(StorageId storage) const {
  const Program& program = surroundings_.program;
  const Storage& stored = program.storages[storage];
  const Paging paging(surroundings_.limits);
  if (stored.kind != StorageKind::scratch) return paging.is_paged(stored.type.bytes());
  return paging.is_paged(program.arena_bytes) &&
         stored.offset % paging.page_bytes + stored.type.bytes() > paging.page_bytes;
}

void ShaderWriter::add_array(std::string_view name, const View& view) {
  const auto bytes = static_cast<std::int64_t>(size_of(view.dtype));
  const bool in_pages = view.storage != no_storage && is_paged(view.storage);
  const std::int64_t start = view.layout.offset * bytes;
  const std::size_t operand = append_operand(
      {.storage = view.storage, .is_paged = in_pages, .offset = in_pages ? 0 : start});
  line(R"({0} {1}(Index i) {{ return load_{2}(operand{3}(i * {4}u + {5})); }}
void set_{1}(Index i, {0} x) {{ store_{2}(operand{3}(i * {4}u + {5}), x); }})",
       gpu::value_type(view.dtype), name, to_string(view.dtype), operand, bytes,
       index_literal(in_pages ? start : 0));
}

void ShaderWriter::add_size(std::string_view name, std::int64_t value) {
  reach(value);
  line("Index {} = Index({});", name, argument(shader_.operands.size()));
  shader_.operands.push_back({.size = value});
}

std::string ShaderWriter::address(const View& view, std::string_view offset) {
  return fmt::format("operand{}(({} + {}) * {})", operand_of(view), size(view.layout.offset),
                     offset, size_of(view.dtype));
}

std::pair<std::string, std::string> ShaderWriter::decoded(const View& view,
                                                          std::string_view offset) {
  const StorageBlock block = block_of(view.dtype);
  const std::string element = fmt::format("({} + {})", size(view.layout.offset), offset);
  return {
      fmt::format("decode_{0}(operand{1}({2} / {3} * {4}), uint({2}) & {5})", to_string(view.dtype),
                  operand_of(view), element, block.elements, block.bytes, block.elements - 16),
      "uint" + element};
}

std::string ShaderWriter::load(const View& view, std::string_view offset, int count) {
  if (is_quantised(view.dtype)) {
    const auto [values, element] = decoded(view, offset);
    return fmt::format("{}_of({}, {})", count == 4 ? "four" : "one", values, element);
  }
  return fmt::format("load{}_{}({})", count == 4 ? "4" : "", to_string(view.dtype),
                     address(view, offset));
}

void ShaderWriter::add_element(std::string_view signature, const std::optional<View>& view,
                               std::string_view otherwise) {
  if (!view) return line("{} {{ return {}; }}", signature, otherwise);
  std::string offset = "Index(0)";
  for (std::size_t axis = 0; axis < view->layout.axes.size(); ++axis) {
    offset += axis_offset(view->layout.axes[axis], fmt::format("i{}", axis));
  }
  line("{} {{ return {}({}); }}", signature, signature.substr(0, signature.find(' ')),
       load(*view, offset));
}

std::string ShaderWriter::store(const View& view, std::string_view offset, std::string_view value,
                                int count) {
  return fmt::format("store{}_{}({}, {})", count == 4 ? "4" : "", to_string(view.dtype),
                     address(view, offset), value);
}

void ShaderWriter::add_row_function(std::string_view name, const View& view) {
  std::vector<std::string> parameters;
  std::string offset = "0";
  for (std::size_t axis = 0; axis + 1 < view.layout.axes.size(); ++axis) {
    parameters.push_back(fmt::format("Index i{}", axis));
    offset += axis_offset(view.layout.axes[axis], fmt::format("i{}", axis));
  }
  line("Index {}_row({}) {{ return {}; }}", name, fmt::join(parameters, ", "), offset);
}

std::string ShaderWriter::read_words(const View& view, int word) {
  return fmt::format("(present{} ? FourWords({}).value : uvec4(0))",
                     word > 0 ? fmt::format(" && at + {} < {}", 8 * word, length_of(view)) : "",
                     address(view, along(view, std::to_string(8 * word))));
}

std::string ShaderWriter::read_quads(const View& view, int quads) {
  std::string code;
  if (is_quantised(view.dtype) && quads == 4 && moves_in_vectors(view, 16)) {
    code = fmt::format("const mat4 all = present ? {} : mat4(0);\n",
                       decoded(view, along(view, "0")).first);
    return code + "UNROLL for (uint q = 0; q < 4; ++q) values[q] = all[q];";
  }
  const bool is_narrow = view.dtype == DType::f16 || view.dtype == DType::bf16;
  if (is_narrow && quads > 1 && moves_in_vectors(view, 8)) {
    for (int word = 0; word < quads / 2; ++word) {
      code += fmt::format(
          "const uvec4 w{0} = {1};\n"
          "values[2 * {0}] = unpack_{2}(w{0}.xy), values[2 * {0} + 1] = unpack_{2}(w{0}.zw);\n",
          word, read_words(view, word), to_string(view.dtype));
    }
    return code;
  }
  const bool in_fours = moves_in_vectors(view, 4);
  const std::string wanted = moves_in_vectors(view, 4 * quads)
                                 ? "present"
                                 : fmt::format("present && at + j < {}", length_of(view));
  if (in_fours && view.dtype == DType::i8) {
    return fmt::format(
        R"(UNROLL for (uint j = 0; j < {}; j += 4) {{
  const int word = {} ? int(load_i32({})) : 0;
  values[j / 4] = vec4(ivec4(word) << ivec4(24, 16, 8, 0) >> 24);
}})",
        4 * quads, wanted, address(view, along(view, "j")));
  }
  if (in_fours) {
    return fmt::format("UNROLL for (uint j = 0; j < {}; j += 4) values[j / 4] = {} ? {} : vec4(0);",
                       4 * quads, wanted, load(view, along(view, "j"), 4));
  }
  // Shifting each value in needs no index, so the loop may stay rolled.
  return fmt::format(
      R"(UNROLL for (uint q = 0; q < {0}; ++q) values[q] = vec4(0);
HOT_LOOP for (uint j = 0; j < 4 * {0}; ++j) {{
  UNROLL for (uint q = 1; q < {0}; ++q) values[q - 1] = vec4(values[q - 1].yzw, values[q].x);
  values[{0} - 1] = vec4(values[{0} - 1].yzw, {1} ? float({2}) : 0);
}})",
      quads, wanted, load(view, along(view, "j")));
}

void ShaderWriter::add_reader(std::string_view name, const View& view, int quads) {
  add_row_function(name, view);
  line("void {}_read(Index row, uint at, bool present, out vec4 values[{}]) {{\n{}\n}}", name,
       quads, read_quads(view, quads));
}

void ShaderWriter::add_packed_reader(std::string_view name, const View& view, int quads,
                                     DType element) {
  add_reader(name, view, quads);
  line("void {}_packed(Index row, uint at, bool present, out uvec4 words[{}]) {{", name, quads / 2);
  const bool is_packed = view.dtype == element && moves_in_vectors(view, 8);
  if (!is_packed) line("vec4 values[{}];\n{}_read(row, at, present, values);", quads, name);
  for (int word = 0; word < quads / 2; ++word) {
    line("words[{}] = {};", word,
         is_packed ? read_words(view, word)
                   : fmt::format("uvec4(pack_{0}(values[{1}]), pack_{0}(values[{1} + 1]))",
                                 to_string(element), 2 * word));
  }
  add("}");
}

void ShaderWriter::add_writer(std::string_view name, const View& view) {
  add_row_function(name, view);
  line("void {}_write(Index row, uint at, vec4 four) {{", name);
  line("UNROLL for (uint j = 0; j < 4; ++j) four[j] = as_{}(four[j]);", to_string(view.dtype));
  if (moves_in_vectors(view, 4)) {
    line("{};", store(view, along(view, "0"), "four", 4));
  } else {
    line("ROLLED for (uint j = 0; j < min(4, {} - at); ++j, four = four.yzwx) {};", length_of(view),
         store(view, along(view, "j"), "four.x"));
  }
  add("}");
}

Shader ShaderWriter::finish(std::int64_t groups, std::int64_t rows) {
  const Limits& limits = surroundings_.limits;
  reach(rows);
  // A software driver takes far longer to compile an unrolled loop than it saves in running it.
  shader_.source = fmt::format(
      R"({}{}#define Index {}
#define HOT_LOOP {}
const uint threads = {}, subgroup = {}, inline_operands = {};
{}{}{}{}{}{}void main() {{
if (group < args.end_group) run();
}}
)",
      heading, extensions_, is_wide_ ? "uint64_t" : "uint",
      limits.is_software ? "ROLLED" : "UNROLL", threads_, limits.subgroup,
      Arguments::inline_operands, shader_text::prelude, shader_text::scalar_ops,
      decodes_ ? shader_text::block_formats : "", accessors_, code_,
      limits.keeps_non_numbers ? keep_non_numbers : "");
  shader_.groups = groups;
  shader_.rows = rows;
  return std::move(shader_);
}

}  // namespace warploom::vulkan
