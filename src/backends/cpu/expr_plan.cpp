#include "backends/cpu/expr_plan.h"

#include <algorithm>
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

/// With fewer columns, the loops that join rows beat a chain.
constexpr std::int64_t fewest_chain_cols = 8, long_row = 256;
/// So many instructions and loads are likely to be a window's taps. They need few buffers, and in a
/// tall tile they share their weights and pixels.
constexpr std::size_t window_instrs = 24;
constexpr std::int64_t window_loads = 6, window_cols = 128;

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
      : expr_(expr), loops_(loops), facts_(facts_of(expr)), step_of_(expr.instrs.size(), no_step) {}

  ExprPlan plan(std::int64_t max_cols, std::optional<ir::ReduceOp> fold) && {
    choose_tile(max_cols);
    for (int i = 0; i < std::ssize(expr_.instrs); ++i) {
      if (expr_.instrs[i].kind == InstrKind::reduce) add_reduction(i);
    }
    fold ? add_fold(*fold) : add_stores();
    assign_buffers(plan_);
    return std::move(plan_);
  }

 private:
  void choose_tile(std::int64_t max_cols) {
    std::int64_t widest = max_cols;
    bool transposed = false;
    for (const Instr& instr : expr_.instrs) {
      if (instr.kind == InstrKind::reduce) widest = std::max<std::int64_t>(widest, instr.extent);
      if (instr.kind == InstrKind::load) transposed = transposed || is_transposed(instr.access);
      // The rows of a tall tile share the work on indices, as those of a transpose share lines.
      for (const compile::Subscript& subscript : instr.access.subscripts) {
        transposed = transposed || (varies(subscript.value) && !facts_[subscript.value].spans_rows);
      }
    }
    for (const compile::Store& store : expr_.stores) {
      transposed = transposed || is_transposed(store.access);
    }
    const bool is_window =
        !expr_.has_reductions() && expr_.rows >= chain_rows &&
        expr_.instrs.size() >= window_instrs &&
        std::ranges::count(expr_.instrs, InstrKind::load, &Instr::kind) >= window_loads;
    if (transposed) {
      const std::int64_t rows = std::min<std::int64_t>(expr_.rows, transposed_tile_rows);
      plan_.tile_cols = std::min(widest, round_up(tile_elements / rows, 16));
    } else {
      const bool whole = expr_.has_reductions() && widest <= longest_whole_row;
      plan_.tile_cols = whole ? widest : std::min(widest, tile_elements);
      if (is_window) plan_.tile_cols = std::min(widest, even_piece(widest, window_cols, 16));
    }
    const std::int64_t rows =
        std::max<std::int64_t>((is_window ? 2 : 1) * tile_elements / plan_.tile_cols, 1);
    plan_.tile_rows = std::min<std::int64_t>(
        rows < chain_rows ? rows : rows / chain_rows * chain_rows, expr_.rows);
  }

  bool varies(int instr) const { return facts_[instr].varies; }

  // ---- Passes ----

  /// Adds the uniform values that `instr` rests on, which must not be made again for each tile.
  void add_uniform_inputs(int instr, std::vector<bool>& seen) {
    if (seen[instr]) return;
    seen[instr] = true;
    if (!varies(instr)) {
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
      if (facts_[i].varies) step_of_[i] = no_step;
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

  void add_fold(ir::ReduceOp op) {
    const int value = expr_.stores[0].value;
    begin_pass({value});
    Step step = reading(value);
    step.kind = StepKind::fold;
    step.reduce = op;
    add(std::move(step));
    end_pass(expr_.cols);
  }

  void add_store(const compile::Store& store) {
    const DType dtype = store.access.view.dtype;
    int source = store.value;
    bool is_private = facts_[source].users == 1;
    // Writing rounds or wraps anyway.
    if (is_op(source, ScalarOp::cast) && expr_.instrs[source].dtype == dtype && varies(source)) {
      source = expr_.instrs[source].args[0];
      is_private = is_private && facts_[source].users == 1;
    }
    const int first_new = static_cast<int>(plan_.steps.size());
    int value = value_of(source);
    // A row's result that shares a region with wide ones has one place for all the columns.
    const bool is_column = store.access.cols().is_broadcast() && store.access.subscripts.empty() &&
                           !varies(source) && plan_.steps[value].type == buffer_type(dtype);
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
    if (is_private && last_chain_end_ == source && value >= first_new &&
        value == step_of_[source] && has_float_rows(store.access) &&
        store.access.subscripts.empty()) {
      plan_.steps[value].kind = StepKind::stored_chain;
      plan_.steps[value].target = store.access;
      return;
    }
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

  /// Whether `instr` is a load that a chain can read where it lies.
  bool is_read_in_place(int index) const {
    const Instr& instr = expr_.instrs[index];
    const auto is_uniform = [&](const compile::Subscript& s) { return !varies(s.value); };
    return instr.kind == InstrKind::load && has_float_rows(instr.access) && varies(index) &&
           facts_[index].spans_rows && std::ranges::all_of(instr.access.subscripts, is_uniform);
  }

  /// A chain with no links.
  Step reading(int source, bool has_taps = false) {
    Step step{.kind = StepKind::chain, .varies = true};
    if (has_taps || is_read_in_place(source)) {
      step.access = expr_.instrs[source].access;
      add_subscripts(step);
    } else {
      step.inputs = {spread(value_of(source), expr_.cols)};
    }
    return step;
  }

  /// One step for `last` and the ops that lead up to it, where they make a chain; or no_step.
  int add_chain(int last) {
    if (plan_.tile_cols < fewest_chain_cols) return no_step;
    ChainMatch match = match_chain(expr_, facts_, last);
    const bool has_taps = !match.taps.offsets.empty();
    const bool looks_up = !expr_.instrs[last].access.subscripts.empty() && is_read_in_place(last);
    // One plain op on the long rows of a norm is faster in a loop of its own.
    const bool is_plain = match.links.size() == 1 && match.links[0].op <= LinkOp::div &&
                          plan_.tile_cols >= long_row && expr_.has_reductions() &&
                          expr_.instrs[match.source].access.subscripts.empty();
    if ((match.links.empty() || is_plain) && match.curve == Curve::none && !has_taps && !looks_up)
      return no_step;

    std::vector<int*> operands;
    for (Link& link : match.links) {
      for (int* operand : {&link.a, &link.b}) {
        if (*operand >= 0) operands.push_back(operand);
      }
    }
    // In the order in which they were written, the fewest are alive at once.
    std::ranges::sort(operands, {}, [](const int* operand) { return *operand; });
    for (int* operand : operands) *operand = value_of(*operand);
    Step step = reading(match.source, has_taps);
    const auto subscripts = static_cast<std::ptrdiff_t>(step.access.subscripts.size());
    for (const int* operand : operands)
      step.inputs.insert(step.inputs.end() - subscripts, *operand);
    step.curve = match.curve;
    step.taps = std::move(match.taps);
    step.links = std::move(match.links);
    last_chain_end_ = last;
    return add(std::move(step));
  }

  int add_apply(const Instr& instr) {
    if (instr.op == ScalarOp::cast) {
      const Instr& from = expr_.instrs[instr.args[0]];
      if (instr.dtype == DType::f32 && from.kind == InstrKind::load && varies(instr.args[0]) &&
          is_row_of_bytes(from.access)) {
        return add({.kind = StepKind::load_bytes, .varies = true, .access = from.access});
      }
      return add_cast(value_of(instr.args[0]), instr.dtype);
    }
    std::vector<int> inputs;
    inputs.reserve(instr.args.size());
    for (const int arg : instr.args) inputs.push_back(value_of(arg));
    const MapLoop loop = loop_for(instr.op, plan_.steps[inputs.back()].type);
    return add_map(loop, std::move(inputs), instr.dtype);
  }

  int add_source(int index) {
    const Instr& instr = expr_.instrs[index];
    Step step{.type = buffer_type(instr.dtype), .varies = varies(index)};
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
    if (const int chain = add_chain(index); chain != no_step) return step_of_[index] = chain;
    const Instr& instr = expr_.instrs[index];
    return step_of_[index] = instr.kind == InstrKind::apply ? add_apply(instr) : add_source(index);
  }

  const Expr& expr_;
  const RegionLoops& loops_;
  std::vector<ValueFacts> facts_;
  std::vector<int> step_of_;
  int last_chain_end_ = -1;  ///< An instruction.
  ExprPlan plan_;
};

}  // namespace

ExprPlan plan_expr(const Expr& expr, std::int64_t max_cols, const RegionLoops& loops,
                   std::optional<ir::ReduceOp> fold) {
  return Planner(expr, loops).plan(max_cols, fold);
}

}  // namespace warploom::cpu
