#include "compile/bind_sizes.h"

#include <algorithm>

#include "compile/passes.h"

namespace warploom::compile {
namespace {

class Binder {
 public:
  explicit Binder(ir::SizeEvaluator& sizes) : sizes_(sizes) {}

  void operator()(Dim& dim) const {
    if (!dim.is_number()) dim = ir::Polynomial::varying(sizes_(dim));
  }

  void operator()(View& view) const {
    (*this)(view.layout.offset);
    const auto is_fixed = [](const Run& run) {
      return run.size.is_number() && run.stride.is_number();
    };
    for (Axis& axis : view.layout.axes) {
      if (std::ranges::all_of(axis.runs(), is_fixed)) continue;
      std::vector<Run> runs = axis.runs();
      for (Run& run : runs) each(run.size, run.stride);
      axis = Axis(runs);
    }
  }

  void operator()(Access& access) const {
    (*this)(access.view);
    for (Subscript& subscript : access.subscripts) each(subscript.stride, subscript.limit);
  }

  void operator()(Expr& expr) const {
    each(expr.rows, expr.cols);
    for (Instr& instr : expr.instrs) each(instr.width, instr.extent, instr.access);
    for (Store& store : expr.stores) (*this)(store.access);
  }

  void operator()(RegionKernel& region) const { (*this)(region.expr); }

  void operator()(MatmulKernel& matmul) const {
    each(matmul.lhs, matmul.rhs, matmul.prologue, matmul.epilogue, matmul.choices);
  }

  void operator()(AttentionKernel& attention) const {
    each(attention.queries, attention.keys, attention.values, attention.result, attention.bias,
         attention.key_lengths, attention.slots, attention.pages, attention.query_starts,
         attention.key_scales, attention.value_scales, attention.sinks);
  }

  void operator()(RoutineKernel& routine) const {
    for (std::optional<View>& input : routine.inputs) (*this)(input);
    for (View& result : routine.results) (*this)(result);
  }

  template <typename Part>
  void operator()(std::optional<Part>& part) const {
    if (part) (*this)(*part);
  }

 private:
  template <typename... Parts>
  void each(Parts&... parts) const {
    ((*this)(parts), ...);
  }

  ir::SizeEvaluator& sizes_;
};

bool guards_a_store(const MatmulKernel& matmul) {
  const auto guards = [](const Expr& expr) {
    return std::ranges::any_of(expr.stores, &Store::is_guarded);
  };
  return guards(matmul.epilogue) || (matmul.prologue && guards(*matmul.prologue));
}

}  // namespace

Program bind_sizes(Program program, ir::SizeEvaluator& sizes) {
  const Binder bind(sizes);
  for (Storage& storage : program.storages) {
    program.sizes_vary = program.sizes_vary || !storage.type.shape.are_numbers();
    for (Dim& dim : storage.type.shape) bind(dim);
  }
  for (Kernel& step : program.steps) std::visit(bind, step);
  plan_memory(program);
  return program;
}

std::vector<bool> suits_target(const Program& program, const Target& target) {
  std::vector<bool> suits(program.steps.size());
  for (int step = 0; step < std::ssize(suits); ++step) {
    const Kernel& kernel = program.steps[step];
    const auto* matmul = std::get_if<MatmulKernel>(&kernel);
    suits[step] =
        program.is_on_host(step) ||
        (target.runs(kernel, program) &&
         (matmul == nullptr || (target.accepts(*matmul, program) &&
                                (!guards_a_store(*matmul) || target.guards_stores(*matmul)))));
  }
  return suits;
}

}  // namespace warploom::compile
