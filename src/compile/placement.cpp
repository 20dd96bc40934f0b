#include "compile/placement.h"

#include <algorithm>
#include <map>

#include "compile/passes.h"

namespace warploom::compile {
namespace {

/// A backend is asked about the example sizes, and leaves no guards: for other sizes, suits_target
/// asks it again.
template <typename Question>
bool at_example_sizes(const Question& question) {
  const ir::ExampleSizes* examples = ir::ExampleSizes::current();
  if (examples == nullptr) return question();
  const ir::ExampleSizes unguarded(examples->sizes(), nullptr);
  return question();
}

}  // namespace

Placement::Placement(const Target& device, std::function<const Target&()> host,
                     std::vector<std::string> forced)
    : device_(device), host_(std::move(host)), forced_(std::move(forced)) {}

bool Placement::accepts_attention(std::int64_t d, std::int64_t e, bool is_paged) const {
  return (is_forced("attention") ? host_() : device_).accepts_attention(d, e, is_paged);
}

bool Placement::accepts(const MatmulKernel& kernel, const Program& program) const {
  // A GPU would lose the whole matmul to the host for the sake of its epilogue.
  if (has_cpu_only_type(kernel)) return false;
  const Target& runner = runs(kernel, program) ? device_ : host_();
  return at_example_sizes([&] { return runner.accepts(kernel, program); });
}

bool Placement::runs(const Kernel& step, const Program& program) const {
  return (forced_.empty() || !is_forced(step)) &&
         at_example_sizes([&] { return device_.runs(step, program); });
}

bool Placement::guards_stores(const MatmulKernel& kernel) const {
  return at_example_sizes([&] { return device_.guards_stores(kernel); });
}

std::string Placement::implementation(const Kernel& step, const Program& program) const {
  return implementation_on(!runs(step, program), step, program);
}

std::string Placement::implementation_on(bool on_host, const Kernel& step,
                                         const Program& program) const {
  return on_host ? "host fallback: " + host_().implementation(step, program)
                 : device_.implementation(step, program);
}

bool Placement::is_forced(std::string_view name) const {
  return std::ranges::find(forced_, name) != forced_.end();
}

bool Placement::is_forced(const Expr& expr) const {
  return std::ranges::any_of(expr.instrs, [&](const Instr& instr) {
    return (instr.kind == InstrKind::apply && is_forced(ir::traits(instr.op).name)) ||
           (instr.kind == InstrKind::reduce && is_forced(to_string(instr.reduce)));
  });
}

bool Placement::is_forced(const Kernel& step) const {
  if (const auto* region = std::get_if<RegionKernel>(&step)) {
    return is_forced("region") || is_forced(region->expr);
  }
  if (const auto* matmul = std::get_if<MatmulKernel>(&step)) {
    return is_forced("matmul") || is_forced(matmul->epilogue) ||
           (matmul->prologue && is_forced(*matmul->prologue));
  }
  if (const auto* routine = std::get_if<RoutineKernel>(&step)) {
    return is_forced("routine") || is_forced(routine->op->name());
  }
  return is_forced("attention");
}

void place_steps(Program& program, const Target& target) {
  std::map<StorageId, StorageId> host_copies;
  const auto use_host_weight = [&](View& view) {
    if (program.storages[view.storage].kind != StorageKind::weight) return;
    const auto [copy, is_new] = host_copies.try_emplace(view.storage, program.storages.size());
    if (is_new) {
      program.storages.push_back(Storage(program.storages[view.storage]));
      program.storages.back().on_host = true;
    }
    view.storage = copy->second;
  };
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    const bool on_host = !target.runs(program.steps[step], program);
    if (program.segments.empty() || program.segments.back().on_host != on_host) {
      program.segments.push_back({.begin = step, .on_host = on_host});
    }
    program.segments.back().end = step + 1;
    if (on_host) for_each_view(program.steps[step], use_host_weight);
  }
  if (program.segments.empty()) program.segments.emplace_back();
}

}  // namespace warploom::compile
