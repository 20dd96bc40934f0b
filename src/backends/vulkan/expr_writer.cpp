#include "backends/vulkan/expr_writer.h"

#include <algorithm>

#include "compile/expr.h"

namespace warploom::vulkan {
namespace {

using namespace compile;

std::string_view compute_type(DType dtype, int lanes) {
  if (lanes == 1) return gpu::value_type(dtype);
  return is_float(dtype) ? "vec4" : is_integer(dtype) ? "i64vec4" : "bvec4";
}

/// Whether four columns are one load or store.
bool is_vector(const Access& access, const Expr& expr) {
  return (is_float(access.view.dtype) || is_quantised(access.view.dtype)) &&
         moves_in_vectors(access.view, 4) &&
         std::ranges::all_of(access.subscripts, [&](const Subscript& subscript) {
           return expr.instrs[subscript.value].width == 1 && subscript.stride % 4 == 0;
         });
}

/// Such as "vec4(a, b, c, d)", with the text that `of_lane` gives for each lane.
template <typename OfLane>
std::string vector_of(DType dtype, const OfLane& of_lane) {
  return fmt::format("{}({}, {}, {}, {})", compute_type(dtype, 4), of_lane("0"), of_lane("1"),
                     of_lane("2"), of_lane("3"));
}

}  // namespace

int lanes_for(const Expr& expr) {
  if (expr.cols % 4 != 0 && (expr.cols > 1 || !expr.has_reductions())) return 1;
  bool pays = std::ranges::any_of(
      expr.stores, [&](const Store& store) { return is_vector(store.access, expr); });
  for (const Instr& instr : expr.instrs) {
    if (instr.kind == InstrKind::reduce && instr.extent % 4 != 0) return 1;
    if (instr.kind != InstrKind::load || instr.width == 1) continue;
    const bool in_vectors = is_vector(instr.access, expr);
    if (!in_vectors && is_quantised(instr.access.view.dtype)) return 1;
    pays = pays || in_vectors;
  }
  return pays ? 4 : 1;
}

ExprWriter::ExprWriter(const Expr& expr, int lanes, ShaderWriter& out)
    : gpu::ExprWriter(
          expr, lanes,
          {.in_range = "in_range", .subscript_type = "Index", .indexes_lanes = lanes > 1}),
      out_(out) {}

void ExprWriter::define_columns(std::string_view name, int parts) {
  const std::string results =
      fmt::format(", {} results[{}]", compute_type(DType::f32, lanes()), parts);
  write_stores();
  out_.line("void {}(Index r, Index c{}) {{\n{}}}", name, parts > 0 ? results : "", take_code());
}

void ExprWriter::define_row(std::string_view name, std::int64_t team) {
  for (int i = 0; i < std::ssize(expr().instrs); ++i) {
    const Instr& instr = expr().instrs[i];
    if (instr.kind != InstrKind::reduce) continue;
    out_.line("REDUCTION(reduce{}, {}, op_{})", i, gpu::value_type(instr.dtype),
              combiner_of(instr));
  }
  write_reductions(team);
  line("if (stores) {{");
  write_row_stores(team);
  line("}}");
  out_.line("void {}(Index r, uint member, bool stores) {{\n{}}}", name, take_code());
}

// ---- Statements ----

void ExprWriter::each_lane(const std::function<std::string(Lane)>& statement) {
  for (int lane = 0; lane < lanes(); ++lane) line("{}", statement(std::to_string(lane)));
}

std::string ExprWriter::begin_loop(const Dim& extent, const Dim& trips) {
  out_.reach(extent);
  return !trips.varies() && trips <= max_unrolled_trips ? "HOT_LOOP " : "";
}

void ExprWriter::combine_across(int index, std::int64_t team) {
  line("v{0} = reduce{0}(v{0}, {1});", index, team);
}

void ExprWriter::define_lanes(int index) {
  const Instr& instr = expr().instrs[index];
  line("{} v{} = {};", compute_type(instr.dtype, 4), index,
       instr.kind == InstrKind::load && is_vector(instr.access, expr())
           ? load(instr, "0", 4)
           : vector_of(instr.dtype, [&](Lane lane) { return formula(instr, lane); }));
}

void ExprWriter::write_store(const Store& store) {
  const Access& access = store.access;
  const auto of_lane = [&](Lane lane) { return converted(store.value, lane, access.view.dtype); };
  if (store.is_guarded) {
    line("guard({});", lanes() == 4 ? vector_of(DType::f32, of_lane) : of_lane("0"));
  }
  if (access.view.storage == no_storage) {
    return line("staged[uint({}) / 4] = {};", offset(access, "0"), vector_of(DType::f32, of_lane));
  }
  if (lanes() == 4 && is_vector(access, expr())) {
    return line("if ({}) {};", bounds_check(access, "0"),
                out_.store(access.view, offset(access, "0"), vector_of(DType::f32, of_lane), 4));
  }
  // A reduction may leave one column, however many lanes it has.
  for (int j = 0; j < std::min<std::int64_t>(lanes(), expr().cols); ++j) {
    const std::string lane = std::to_string(j);
    line("if ({}) {};", bounds_check(access, lane),
         out_.store(access.view, offset(access, lane), of_lane(lane)));
  }
}

// ---- Expressions ----

std::string ExprWriter::size(const Dim& dim, std::string_view type) { return out_.size(dim, type); }

std::string ExprWriter::load(const Instr& instr, Lane lane) { return load(instr, lane, 1); }

std::string ExprWriter::load(const Instr& instr, Lane lane, int count) {
  std::string loaded = out_.load(instr.access.view, offset(instr.access, lane), count);
  if (instr.access.subscripts.empty()) return loaded;
  return fmt::format("({} ? {} : {}(0))", bounds_check(instr.access, lane), loaded,
                     compute_type(instr.dtype, count));
}

std::string ExprWriter::iota(const Access& access, Lane lane) {
  const Layout& layout = access.view.layout;
  out_.reach(layout.highest_offset() - layout.lowest_offset());
  // An Index is unsigned, so it counts from the lowest value.
  Dim below = 0;
  const Axis all = layout.flattened();
  for (const Run& run : all.runs()) {
    if (run.stride < 0) below -= run.stride * (run.size - 1);
  }
  return fmt::format("{} + int64_t({} + {})", size(layout.offset - below, "int64_t"),
                     size(below, "Index"), offset(access, lane));
}

std::string ExprWriter::converted(int index, Lane lane, DType dtype) const {
  const Instr& instr = expr().instrs[index];
  const bool is_exact = instr.kind == InstrKind::load ||
                        (instr.kind == InstrKind::apply && instr.op == ir::ScalarOp::cast);
  if (is_exact && instr.dtype == dtype) return value(index, lane);
  if (dtype == DType::boolean) return fmt::format("bool({})", value(index, lane));
  return fmt::format("as_{}({}({}))", to_string(dtype), is_float(dtype) ? "float" : "to_integer",
                     value(index, lane));
}

}  // namespace warploom::vulkan
