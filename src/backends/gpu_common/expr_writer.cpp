#include "backends/gpu_common/expr_writer.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "compile/expr.h"

namespace warploom::gpu {

using namespace compile;

void ExprWriter::define(int index) {
  if (in_scope_[index]) return;
  const Instr& instr = expr_.instrs[index];
  for (const int arg : instr.args) define(arg);
  for (const Subscript& subscript : instr.access.subscripts) define(subscript.value);
  in_scope_[index] = true;
  if (!is_scalar(index)) return define_lanes(index);
  line("{} v{} = {};", value_type(instr.dtype), index, formula(instr, "0"));
}

void ExprWriter::define_uniforms(int before) {
  for (int i = 0; i < before; ++i) {
    if (is_uniform(i)) define(i);
  }
}

void ExprWriter::write_stores() {
  // A store may lie on top of a load.
  for (const Store& store : expr_.stores) {
    define(store.value);
    for (const Subscript& subscript : store.access.subscripts) define(subscript.value);
  }
  for (const Store& store : expr_.stores) write_store(store);
}

void ExprWriter::write_reductions(std::int64_t team) {
  for (int i = 0; i < std::ssize(expr_.instrs); ++i) {
    const Instr& instr = expr_.instrs[i];
    if (instr.kind != InstrKind::reduce) continue;
    define_uniforms(i);
    line("{} v{} = {};", value_type(instr.dtype), i,
         literal_of(instr.dtype, neutral_element(instr)));
    column_loop(instr.extent, team, [&] {
      define(instr.args[0]);
      each_lane([&](Lane lane) {
        return fmt::format("v{0} = op_{1}(v{0}, {2});", i, combiner_of(instr),
                           value(instr.args[0], lane));
      });
    });
    combine_across(i, team);
    in_scope_[i] = true;
  }
}

void ExprWriter::write_row_stores(std::int64_t team) {
  define_uniforms(static_cast<int>(expr_.instrs.size()));
  column_loop(expr_.cols, team, [&] { write_stores(); });
}

void ExprWriter::column_loop(const Dim& extent, std::int64_t team,
                             const std::function<void()>& body) {
  const std::int64_t span = team * lanes_;
  const Dim trips = (extent - 1) / span + 1;
  const std::vector<bool> outer_scope = in_scope_;
  code_ += begin_loop(extent, trips);
  line("for (Index trip = 0; trip < {}; ++trip) {{", size(trips, "Index"));
  line("const Index c = (trip * {} + member) * {};", team, lanes_);
  const bool fills_trips = !extent.varies() && extent % span == 0;
  line("if ({}) {{", fills_trips ? "true" : "c < " + size(extent, "Index"));
  body();
  line("}}}}");
  in_scope_ = outer_scope;
}

bool ExprWriter::subscripts_keep_vectors(const Access& access, std::int64_t length) const {
  return std::ranges::all_of(access.subscripts, [&](const Subscript& subscript) {
    return is_uniform(subscript.value) && subscript.stride % length == 0;
  });
}

std::string_view ExprWriter::combiner_of(const Instr& reduction) {
  return ir::traits(ir::combiner(reduction.reduce)).name;
}

std::string ExprWriter::value(int index, Lane lane) const {
  return is_scalar(index) ? fmt::format("v{}", index) : fmt::format("v{}[{}]", index, lane);
}

std::string ExprWriter::formula(const Instr& instr, Lane lane) {
  switch (instr.kind) {
    case InstrKind::literal: return literal_of(instr.dtype, instr.literal);
    case InstrKind::load: return load(instr, lane);
    case InstrKind::iota: return iota(instr.access, lane);
    case InstrKind::accumulator:
      return dialect_.indexes_lanes ? fmt::format("results[{}][{}]", instr.part, lane)
                                    : fmt::format("results[{}]", instr.part);
    default: break;
  }
  if (instr.op == ir::ScalarOp::cast) return converted(instr.args[0], lane, instr.dtype);
  std::vector<std::string> args(instr.args.size());
  std::ranges::transform(instr.args, args.begin(), [&](int arg) { return value(arg, lane); });
  return fmt::format("op_{}({})", ir::traits(instr.op).name, fmt::join(args, ", "));
}

std::string ExprWriter::offset(const Access& access, std::string_view column, Lane lane) {
  const auto index_of = [&](const Dim& dim) { return size(dim, "Index"); };
  std::string text = "Index(0)" + axis_offset(access.rows(), "r", index_of);
  text += axis_offset(access.cols(), column, index_of);
  for (const Subscript& subscript : access.subscripts) {
    text += fmt::format(" + {}({}) * {}", dialect_.subscript_type, value(subscript.value, lane),
                        size(subscript.stride, dialect_.subscript_type));
  }
  return text;
}

std::string ExprWriter::offset(const Access& access, Lane lane) {
  return offset(access, fmt::format("c + {}", lane), lane);
}

std::string ExprWriter::bounds_check(const Access& access, Lane lane) {
  std::string text = "true";
  for (const Subscript& subscript : access.subscripts) {
    text += fmt::format(" && {}({}, {})", dialect_.in_range, value(subscript.value, lane),
                        size(subscript.limit, "uint64_t"));
  }
  return text;
}

}  // namespace warploom::gpu
