#include "compile/program.h"

#include <algorithm>

namespace warploom::compile {
namespace {

/// Calls visit(view, is_written) for each view with a storage. `SomeKernel` may be const.
template <typename SomeKernel, typename Visit>
void visit_views(SomeKernel& kernel, const Visit& visit) {
  const auto one = [&](auto& view, bool is_written) {
    if (view.storage != no_storage) visit(view, is_written);
  };
  const auto all_of = [&](auto& expr) {
    for (auto& instr : expr.instrs) one(instr.access.view, false);
    for (auto& store : expr.stores) one(store.access.view, true);
  };
  if (auto* region = std::get_if<RegionKernel>(&kernel)) {
    all_of(region->expr);
  } else if (auto* matmul = std::get_if<MatmulKernel>(&kernel)) {
    if (matmul->prologue) all_of(*matmul->prologue);
    one(matmul->lhs, false);
    one(matmul->rhs, false);
    if (matmul->choices) one(*matmul->choices, false);
    all_of(matmul->epilogue);
  } else if (auto* routine = std::get_if<RoutineKernel>(&kernel)) {
    for (auto& view : routine->inputs) {
      if (view) one(*view, false);
    }
    for (auto& view : routine->results) one(view, true);
  } else {
    auto& attention = std::get<AttentionKernel>(kernel);
    for (auto* view : {&attention.queries, &attention.keys, &attention.values}) one(*view, false);
    for (auto* view : {&attention.bias, &attention.key_lengths, &attention.slots, &attention.pages,
                       &attention.query_starts, &attention.key_scales, &attention.value_scales,
                       &attention.sinks}) {
      if (*view) one(**view, false);
    }
    one(attention.result, true);
  }
}

}  // namespace

bool Program::is_on_host(int step) const {
  const auto segment = std::ranges::upper_bound(segments, step, {}, &Segment::end);
  return segment != segments.end() && segment->on_host;
}

void for_each_read(const Kernel& kernel, const std::function<void(const View&)>& visit) {
  visit_views(kernel, [&](const View& view, bool is_written) {
    if (!is_written) visit(view);
  });
}

void for_each_write(const Kernel& kernel, const std::function<void(const View&)>& visit) {
  visit_views(kernel, [&](const View& view, bool is_written) {
    if (is_written) visit(view);
  });
}

void for_each_view(Kernel& kernel, const std::function<void(View&)>& visit) {
  visit_views(kernel, [&](View& view, bool /*is_written*/) { visit(view); });
}

bool has_cpu_only_type(const Kernel& kernel) {
  static constexpr auto is_for_cpu = [](DType dtype) {
    return dtype >= DType::f64 && dtype <= DType::u64;
  };
  bool found = false;
  visit_views(kernel, [&](const View& view, bool /*is_written*/) {
    found = found || is_for_cpu(view.dtype);
  });
  const auto computes = [](const Expr& expr) {
    return std::ranges::any_of(expr.instrs, is_for_cpu, &Instr::dtype);
  };
  if (const auto* region = std::get_if<RegionKernel>(&kernel))
    return found || computes(region->expr);
  const auto* matmul = std::get_if<MatmulKernel>(&kernel);
  return found || (matmul != nullptr && (computes(matmul->epilogue) ||
                                         (matmul->prologue && computes(*matmul->prologue))));
}

std::vector<Uses> uses_of(const Program& program) {
  std::vector<Uses> uses(program.storages.size());
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    visit_views(program.steps[step], [&](const View& view, bool is_written) {
      std::vector<int>& steps =
          is_written ? uses[view.storage].writers : uses[view.storage].readers;
      if (steps.empty() || steps.back() != step) steps.push_back(step);
    });
  }
  return uses;
}

void remove_steps(Program& program, const std::vector<bool>& removed) {
  std::vector<Kernel> kept;
  for (std::size_t step = 0; step < removed.size(); ++step) {
    if (!removed[step]) kept.push_back(std::move(program.steps[step]));
  }
  program.steps = std::move(kept);
}

bool covers_storage(const View& view, const Program& program) {
  return view.layout.is_dense() &&
         ir::known_equal(element_count(view.layout.dims()),
                         element_count(program.storages[view.storage].type.shape));
}

}  // namespace warploom::compile
