#include "backends/vulkan/expr_writer.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "compile/expr.h"

namespace warploom::vulkan {
namespace {

using namespace compile;

constexpr std::int64_t max_unrolled_trips = 4;

std::string_view compute_type(DType dtype, int lanes = 1) {
  if (is_float(dtype)) return lanes == 1 ? "float" : "vec4";
  if (is_integer(dtype)) return lanes == 1 ? "int64_t" : "i64vec4";
  return lanes == 1 ? "bool" : "bvec4";
}

std::string literal_of(DType dtype, ir::Number value) {
  if (is_float(dtype)) return float_literal(static_cast<float>(value));
  return fmt::format("{}({:#x}ul)", compute_type(dtype),
                     static_cast<std::uint64_t>(static_cast<std::int64_t>(value)));
}

std::string_view combiner_of(const Instr& reduction) {
  return ir::traits(ir::combiner(reduction.reduce)).name;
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
  return fmt::format("{}({}, {}, {}, {})", compute_type(dtype, 4), of_lane(0), of_lane(1),
                     of_lane(2), of_lane(3));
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

void ExprWriter::define_columns(std::string_view name, int parts) {
  const std::string results =
      fmt::format(", {} results[{}]", compute_type(DType::f32, lanes_), parts);
  out_.line("void {}(Index r, Index c{}) {{", name, parts > 0 ? results : "");
  write_stores();
  out_.add("}");
}

void ExprWriter::define_row(std::string_view name, std::int64_t team) {
  for (int i = 0; i < std::ssize(expr_.instrs); ++i) {
    const Instr& instr = expr_.instrs[i];
    if (instr.kind != InstrKind::reduce) continue;
    out_.line("REDUCTION(reduce{}, {}, op_{})", i, compute_type(instr.dtype), combiner_of(instr));
  }
  out_.line("void {}(Index r, uint member, bool stores) {{", name);
  for (int i = 0; i < std::ssize(expr_.instrs); ++i) {
    if (expr_.instrs[i].kind != InstrKind::reduce) continue;
    define_uniforms(i);
    write_reduction(i, team);
  }
  out_.add("if (stores) {");
  define_uniforms(static_cast<int>(expr_.instrs.size()));
  column_loop(expr_.cols, team, [&] { write_stores(); });
  out_.add("}\n}");
}

template <typename Body>
void ExprWriter::column_loop(const Dim& extent, std::int64_t team, const Body& body) {
  const std::int64_t span = team * lanes_;
  const Dim trips = (extent - 1) / span + 1;
  const std::vector<bool> outer_scope = in_scope_;
  out_.reach(extent);
  out_.line("{}for (Index trip = 0; trip < {}; ++trip) {{",
            !trips.varies() && trips <= max_unrolled_trips ? "HOT_LOOP " : "", out_.size(trips));
  out_.line("const Index c = trip * {} + member * {};", span, lanes_);
  out_.line("if ({}) {{",
            !extent.varies() && extent % span == 0 ? "true" : "c < " + out_.size(extent));
  body();
  out_.add("}\n}");
  in_scope_ = outer_scope;
}

void ExprWriter::write_reduction(int index, std::int64_t team) {
  const Instr& instr = expr_.instrs[index];
  out_.line("{} v{} = {};", compute_type(instr.dtype), index,
            literal_of(instr.dtype, neutral_element(instr)));
  column_loop(instr.extent, team, [&] {
    define(instr.args[0]);
    for (int lane = 0; lane < lanes_; ++lane) {
      out_.line("v{0} = op_{1}(v{0}, {2});", index, combiner_of(instr), value(instr.args[0], lane));
    }
  });
  out_.line("v{0} = reduce{0}(v{0}, {1});", index, team);
  in_scope_[index] = true;
}

void ExprWriter::define_uniforms(int before) {
  for (int i = 0; i < before; ++i) {
    if (expr_.instrs[i].width == 1) define(i);
  }
}

void ExprWriter::define(int index) {
  if (in_scope_[index]) return;
  const Instr& instr = expr_.instrs[index];
  for (const int arg : instr.args) define(arg);
  for (const Subscript& subscript : instr.access.subscripts) define(subscript.value);
  in_scope_[index] = true;
  std::string text;
  if (is_scalar(index)) {
    text = formula(instr, 0);
  } else if (instr.kind == InstrKind::load && is_vector(instr.access, expr_)) {
    text = guarded_load(instr, 0, 4);
  } else {
    text = vector_of(instr.dtype, [&](int lane) { return formula(instr, lane); });
  }
  out_.line("{} v{} = {};", compute_type(instr.dtype, is_scalar(index) ? 1 : 4), index, text);
}

void ExprWriter::write_stores() {
  for (const Store& store : expr_.stores) {
    define(store.value);
    for (const Subscript& subscript : store.access.subscripts) define(subscript.value);
  }
  for (const Store& store : expr_.stores) write_store(store);
}

void ExprWriter::write_store(const Store& store) {
  const Access& access = store.access;
  const auto of_lane = [&](int lane) { return converted(store.value, lane, access.view.dtype); };
  if (store.is_guarded) {
    out_.line("guard({});", lanes_ == 4 ? vector_of(DType::f32, of_lane) : of_lane(0));
  }
  if (access.view.storage == no_storage) {
    return out_.line("staged[uint({}) / 4] = {};", offset(access, 0),
                     vector_of(DType::f32, of_lane));
  }
  if (lanes_ == 4 && is_vector(access, expr_)) {
    return out_.line("if ({}) {};", bounds_check(access, 0),
                     out_.store(access.view, offset(access, 0), vector_of(DType::f32, of_lane), 4));
  }
  // A reduction may leave one column, however many lanes it has.
  for (int lane = 0; lane < std::min<std::int64_t>(lanes_, expr_.cols); ++lane) {
    out_.line("if ({}) {};", bounds_check(access, lane),
              out_.store(access.view, offset(access, lane), of_lane(lane)));
  }
}

std::string ExprWriter::value(int index, int lane) const {
  return is_scalar(index) ? fmt::format("v{}", index) : fmt::format("v{}[{}]", index, lane);
}

std::string ExprWriter::converted(int index, int lane, DType dtype) const {
  const Instr& instr = expr_.instrs[index];
  const bool is_exact = instr.kind == InstrKind::load ||
                        (instr.kind == InstrKind::apply && instr.op == ir::ScalarOp::cast);
  if (is_exact && instr.dtype == dtype) return value(index, lane);
  if (dtype == DType::boolean) return fmt::format("bool({})", value(index, lane));
  return fmt::format("as_{}({}({}))", to_string(dtype), is_float(dtype) ? "float" : "to_integer",
                     value(index, lane));
}

std::string ExprWriter::formula(const Instr& instr, int lane) {
  switch (instr.kind) {
    case InstrKind::literal: return literal_of(instr.dtype, instr.literal);
    case InstrKind::accumulator:
      return fmt::format("results[{}]{}", instr.part, lanes_ == 4 ? fmt::format("[{}]", lane) : "");
    case InstrKind::load: return guarded_load(instr, lane, 1);
    case InstrKind::iota: {
      const Layout& layout = instr.access.view.layout;
      out_.reach(layout.highest_offset() - layout.lowest_offset());
      // An Index is unsigned, so it counts from the lowest value.
      Dim below = 0;
      const Axis all = layout.flattened();
      for (const Run& run : all.runs()) {
        if (run.stride < 0) below -= run.stride * (run.size - 1);
      }
      return fmt::format("{} + int64_t({} + {})", out_.size(layout.offset - below, "int64_t"),
                         out_.size(below), offset(instr.access, lane));
    }
    default: break;
  }
  if (instr.op == ir::ScalarOp::cast) return converted(instr.args[0], lane, instr.dtype);
  std::vector<std::string> args(instr.args.size());
  std::ranges::transform(instr.args, args.begin(), [&](int arg) { return value(arg, lane); });
  return fmt::format("op_{}({})", ir::traits(instr.op).name, fmt::join(args, ", "));
}

std::string ExprWriter::guarded_load(const Instr& instr, int lane, int count) {
  std::string load = out_.load(instr.access.view, offset(instr.access, lane), count);
  if (instr.access.subscripts.empty()) return load;
  return fmt::format("({} ? {} : {}(0))", bounds_check(instr.access, lane), load,
                     compute_type(instr.dtype, count));
}

std::string ExprWriter::offset(const Access& access, int lane) const {
  std::string text = "Index(0)" + out_.axis_offset(access.rows(), "r");
  text += out_.axis_offset(access.cols(), lane == 0 ? "c" : fmt::format("c + {}", lane));
  for (const Subscript& subscript : access.subscripts) {
    text +=
        fmt::format(" + Index({}) * {}", value(subscript.value, lane), out_.size(subscript.stride));
  }
  return text;
}

std::string ExprWriter::bounds_check(const Access& access, int lane) const {
  std::string text = "true";
  for (const Subscript& subscript : access.subscripts) {
    text += fmt::format(" && in_range({}, {})", value(subscript.value, lane),
                        out_.size(subscript.limit, "uint64_t"));
  }
  return text;
}

}  // namespace warploom::vulkan
