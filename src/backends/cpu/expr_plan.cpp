#include "backends/cpu/expr_plan.h"

#include <algorithm>
#include <map>
#include <utility>

#include "backends/cpu/scalar_loops.h"
#include "backends/cpu/thunk.h"
#include "backends/cpu/tiles.h"

namespace warploom::cpu {
namespace {

using compile::Expr;
using compile::Instr;
using compile::InstrKind;
using ir::ScalarOp;

/// A few f32 tiles of this size fit in the L1 cache, and each step's fixed cost is small.
constexpr std::int64_t tile_elements = 2048;
/// Rows up to this long stay whole, so that later passes reuse what earlier ones computed.
constexpr std::int64_t longest_whole_row = 8192;
/// A transposed access uses whole cache lines if a tile has this many rows.
constexpr std::int64_t transposed_tile_rows = 32;

constexpr int no_step = -1;

template <typename Visit>
void for_each_input(const Instr& instr, const Visit& visit) {
  for (const int arg : instr.args) visit(arg);
  for (const compile::Subscript& subscript : instr.access.subscripts) visit(subscript.value);
}

bool is_transposed(const compile::Access& access) {
  return cpu::is_transposed(access.rows(), access.cols());
}

bool is_row_of_bytes(const compile::Access& access) {
  const DType dtype = access.view.dtype;
  return (dtype == DType::u8 || dtype == DType::i8) && access.subscripts.empty() &&
         access.cols().is_contiguous();
}

std::optional<std::int64_t> dense_row_stride(const compile::Access& access) {
  const DType dtype = access.view.dtype;
  const bool is_dense = dtype == buffer_type(dtype) && access.subscripts.empty() &&
                        access.cols().is_simple() && access.cols().stride() == 1 &&
                        access.rows().is_simple();
  return is_dense ? std::optional<std::int64_t>(access.rows().stride()) : std::nullopt;
}

class Planner {
 public:
  Planner(const Expr& expr, const RegionLoops& loops)
      : expr_(expr),
        loops_(loops),
        varies_(expr.instrs.size()),
        users_(expr.instrs.size()),
        step_of_(expr.instrs.size(), no_step) {}

  ExprPlan plan(std::int64_t max_cols) && {
    analyse();
    choose_tile(max_cols);
    for (int i = 0; i < std::ssize(expr_.instrs); ++i) {
      if (expr_.instrs[i].kind == InstrKind::reduce) add_reduction(i);
    }
    add_stores();
    assign_buffers();
    return std::move(plan_);
  }

 private:
  /// Works out what varies from the accesses, as a load may be wide and yet repeat one element.
  void analyse() {
    for (int i = 0; i < std::ssize(expr_.instrs); ++i) {
      const Instr& instr = expr_.instrs[i];
      bool varies = instr.kind == InstrKind::accumulator;
      if (instr.kind == InstrKind::load || instr.kind == InstrKind::iota) {
        varies = !instr.access.cols().is_broadcast();
      }
      for_each_input(instr, [&](int input) {
        ++users_[input];
        varies = varies || varies_[input];
      });
      varies_[i] = varies && instr.kind != InstrKind::reduce;
    }
    for (const compile::Store& store : expr_.stores) {
      ++users_[store.value];
      for (const compile::Subscript& subscript : store.access.subscripts) ++users_[subscript.value];
    }
  }

  void choose_tile(std::int64_t max_cols) {
    std::int64_t widest = max_cols;
    bool transposed = false;
    for (const Instr& instr : expr_.instrs) {
      if (instr.kind == InstrKind::reduce) widest = std::max<std::int64_t>(widest, instr.extent);
      if (instr.kind == InstrKind::load) transposed = transposed || is_transposed(instr.access);
    }
    for (const compile::Store& store : expr_.stores) {
      transposed = transposed || is_transposed(store.access);
    }
    if (transposed) {
      const std::int64_t rows = std::min<std::int64_t>(expr_.rows, transposed_tile_rows);
      plan_.tile_cols = std::min(widest, round_up(tile_elements / rows, 16));
    } else {
      const bool whole = expr_.has_reductions() && widest <= longest_whole_row;
      plan_.tile_cols = whole ? widest : std::min(widest, tile_elements);
    }
    plan_.tile_rows = std::clamp<std::int64_t>(tile_elements / plan_.tile_cols, 1, expr_.rows);
  }

  // ---- Passes ----

  /// Adds the uniform values that `instr` rests on, which must not be made again for each tile.
  void add_uniform_inputs(int instr, std::vector<bool>& seen) {
    if (seen[instr]) return;
    seen[instr] = true;
    if (!varies_[instr]) {
      value_of(instr);
      return;
    }
    for_each_input(expr_.instrs[instr], [&](int input) { add_uniform_inputs(input, seen); });
  }

  void begin_pass(const std::vector<int>& results) {
    std::vector<bool> seen(expr_.instrs.size());
    for (const int instr : results) add_uniform_inputs(instr, seen);
    end_pass(1);
  }

  void end_pass(std::int64_t width) {
    const int begin = plan_.passes.empty() ? 0 : plan_.passes.back().end;
    plan_.passes.push_back({width, begin, static_cast<int>(plan_.steps.size())});
    if (width <= plan_.tile_cols) return;
    // The buffers now hold only the last tile of each row.
    for (std::size_t i = 0; i < step_of_.size(); ++i) {
      if (varies_[i]) step_of_[i] = no_step;
    }
  }

  void add_reduction(int index) {
    const Instr& instr = expr_.instrs[index];
    begin_pass(instr.args);
    const int input = spread(value_of(instr.args[0]), instr.extent);
    step_of_[index] = add({.kind = StepKind::reduce,
                           .type = plan_.steps[input].type,
                           .inputs = {input},
                           .reduce = instr.reduce});
    end_pass(instr.extent);
  }

  void add_stores() {
    std::vector<int> results;
    for (const compile::Store& store : expr_.stores) {
      results.push_back(store.value);
      for (const auto& subscript : store.access.subscripts) results.push_back(subscript.value);
    }
    begin_pass(results);
    for (const compile::Store& store : expr_.stores) add_store(store);
    end_pass(expr_.cols);
  }

  void add_store(const compile::Store& store) {
    const DType dtype = store.access.view.dtype;
    int source = store.value;
    bool is_private = users_[source] == 1;
    // Writing rounds or wraps anyway.
    if (is_op(source, ScalarOp::cast) && expr_.instrs[source].dtype == dtype && varies_[source]) {
      source = expr_.instrs[source].args[0];
      is_private = is_private && users_[source] == 1;
    }
    const int first_new = static_cast<int>(plan_.steps.size());
    int value = value_of(source);
    // A row's result that shares a region with wide ones has one place for all the columns.
    const bool is_column = store.access.cols().is_broadcast() && store.access.subscripts.empty() &&
                           !varies_[source] && plan_.steps[value].type == buffer_type(dtype);
    if (!is_column) value = spread(value, expr_.cols);
    const bool narrows = plan_.steps[value].type == DType::f32 && is_row_of_bytes(store.access);
    if (plan_.steps[value].type != buffer_type(dtype) && !narrows) {
      value = add_cast(value, is_float(dtype) ? buffer_type(dtype) : dtype);
    }
    Step step{.kind = narrows ? StepKind::store_bytes : StepKind::store,
              .type = buffer_type(dtype),
              .varies = !is_column,
              .inputs = {value},
              .access = store.access};
    add_subscripts(step);
    const int index = add(std::move(step));
    if (is_private && value >= first_new && value == index - 1) {
      plan_.steps[value].destination = index;
    }
  }

  // ---- Steps ----

  int add(Step step) {
    if (step.kind == StepKind::load || step.kind == StepKind::store) {
      step.dense_row_stride = dense_row_stride(step.access);
    }
    plan_.steps.push_back(std::move(step));
    return static_cast<int>(plan_.steps.size()) - 1;
  }

  int add_map(MapLoop loop, std::vector<int> inputs, DType dtype) {
    const bool varies = std::ranges::any_of(inputs, [&](int i) { return plan_.steps[i].varies; });
    return add(
        {.type = buffer_type(dtype), .varies = varies, .inputs = std::move(inputs), .loop = loop});
  }

  /// Repeats a uniform value over the columns.
  int spread(int value, std::int64_t width) {
    const DType type = plan_.steps[value].type;
    if (plan_.steps[value].varies || width == 1) return value;
    return add(
        {.type = type, .varies = true, .inputs = {value}, .loop = loop_for(ScalarOp::cast, type)});
  }

  /// For operands of `type`; the loop for `cast` copies.
  MapLoop loop_for(ScalarOp op, DType type) const {
    if (type == DType::i64) return integer_loop(op);
    if (type == DType::u64) return u64_loop(op);
    if (type == DType::f64) return f64_loop(op);
    const MapLoop loop = loops_.map(op);
    return loop != nullptr ? loop : library_loop(op);
  }

  int add_cast(int value, DType dtype) {
    const DType from = plan_.steps[value].type;
    if (from != (is_float(dtype) ? buffer_type(dtype) : dtype)) {
      value = add_map(cast_loop(from, dtype), {value}, dtype);
    }
    if (dtype != DType::f16 && dtype != DType::bf16) return value;
    return add_map(loops_.codecs[dtype].round, {value}, dtype);
  }

  void add_subscripts(Step& step) {
    for (const auto& subscript : step.access.subscripts) {
      step.inputs.push_back(value_of(subscript.value));
    }
  }

  bool is_op(int instr, ScalarOp op) const {
    return expr_.instrs[instr].kind == InstrKind::apply && expr_.instrs[instr].op == op;
  }

  /// Whether `instr` is this op on whole rows, and only one other instruction needs it.
  bool is_inner(int instr, ScalarOp op) const {
    return is_op(instr, op) && users_[instr] == 1 && varies_[instr];
  }

  /// One step for `outer` and the ops that feed it, where a loop does them all; or no_step.
  int add_fused(const Instr& outer) {
    using enum ScalarOp;
    if (buffer_type(outer.dtype) != DType::f32 || outer.args.size() != 2) return no_step;
    for (const int side : {0, 1}) {
      const int inner = outer.args[side];
      const auto fuse = [&](MapLoop loop, int first) {
        const std::vector<int>& args = expr_.instrs[first].args;
        return add_map(loop, {value_of(args[0]), value_of(args[1]), value_of(outer.args[1 - side])},
                       outer.dtype);
      };
      if (outer.op == min && is_inner(inner, max)) return fuse(loops_.clamp, inner);
      if (outer.op != ScalarOp::add) continue;
      if (is_inner(inner, mul)) return fuse(loops_.multiply_add, inner);
      if (is_inner(inner, round) && is_inner(expr_.instrs[inner].args[0], div)) {
        return fuse(loops_.quantise, expr_.instrs[inner].args[0]);
      }
    }
    return no_step;
  }

  int add_apply(const Instr& instr) {
    if (instr.op == ScalarOp::cast) return add_cast(value_of(instr.args[0]), instr.dtype);
    if (const int fused = add_fused(instr); fused != no_step) return fused;
    std::vector<int> inputs;
    inputs.reserve(instr.args.size());
    for (const int arg : instr.args) inputs.push_back(value_of(arg));
    const MapLoop loop = loop_for(instr.op, plan_.steps[inputs.back()].type);
    return add_map(loop, std::move(inputs), instr.dtype);
  }

  int add_source(int index) {
    const Instr& instr = expr_.instrs[index];
    Step step{.type = buffer_type(instr.dtype), .varies = varies_[index]};
    if (instr.kind == InstrKind::literal) {
      step.kind = StepKind::literal;
      ir::write_element(step.type, step.literal.data(), 0, instr.literal);
    } else if (instr.kind == InstrKind::accumulator) {
      step.kind = StepKind::accumulator;
      step.part = instr.part;
    } else {
      step.kind = instr.kind == InstrKind::load ? StepKind::load : StepKind::iota;
      step.type = instr.kind == InstrKind::iota ? DType::i64 : buffer_type(instr.access.view.dtype);
      step.access = instr.access;
      add_subscripts(step);
    }
    return add(std::move(step));
  }

  /// Adds the steps for an instruction, unless its value is at hand.
  int value_of(int index) {
    if (step_of_[index] != no_step) return step_of_[index];
    const Instr& instr = expr_.instrs[index];
    return step_of_[index] = instr.kind == InstrKind::apply ? add_apply(instr) : add_source(index);
  }

  // ---- Buffers ----

  /// The step after which each value's buffer is free.
  std::vector<int> last_uses() const {
    std::vector<int> last(plan_.steps.size(), no_step);
    for (const Pass& pass : plan_.passes) {
      for (int i = pass.begin; i < pass.end; ++i) {
        // A value from an earlier pass is needed again for each tile of this one.
        const bool repeats = pass.width > plan_.tile_cols;
        for (const int input : plan_.steps[i].inputs) {
          last[input] = repeats && input < pass.begin ? pass.end - 1 : i;
        }
      }
    }
    return last;
  }

  void assign_buffers() {
    WorkspacePlan workspace;
    plan_.values = workspace.reserve<TileValue>(std::ssize(plan_.steps));
    plan_.offsets = workspace.reserve<std::int64_t>(plan_.tile_cols);
    const auto bytes_of = [&](const Step& step) -> std::int64_t {
      if (step.kind == StepKind::literal || step.kind >= StepKind::store) return 0;
      return plan_.tile_rows * (step.varies ? plan_.tile_cols : 1) * element_bytes(step.type);
    };
    const std::vector<int> last = last_uses();
    std::vector<std::vector<int>> dying(plan_.steps.size());
    std::map<std::int64_t, std::vector<std::size_t>> spare;
    for (std::size_t i = 0; i < plan_.steps.size(); ++i) {
      Step& step = plan_.steps[i];
      std::vector<std::size_t>& fitting = spare[bytes_of(step)];
      // A reduction's result builds up from tile to tile, so no other step of its pass may share
      // it.
      if (fitting.empty() || step.kind == StepKind::reduce) {
        fitting.push_back(workspace.reserve<std::byte>(bytes_of(step)));
      }
      step.buffer = fitting.back();
      fitting.pop_back();
      if (last[i] != no_step) dying[last[i]].push_back(static_cast<int>(i));
      for (const int dead : dying[i]) {
        spare[bytes_of(plan_.steps[dead])].push_back(plan_.steps[dead].buffer);
      }
    }
    plan_.workspace_bytes = workspace.bytes();
  }

  const Expr& expr_;
  const RegionLoops& loops_;
  std::vector<bool> varies_;
  std::vector<int> users_;
  std::vector<int> step_of_;
  ExprPlan plan_;
};

}  // namespace

ExprPlan plan_expr(const Expr& expr, std::int64_t max_cols, const RegionLoops& loops) {
  return Planner(expr, loops).plan(max_cols);
}

}  // namespace warploom::cpu
