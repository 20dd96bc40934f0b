#include "compile/placement.h"

#include <algorithm>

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
                     std::vector<std::string> forced, Residences residences)
    : device_(device),
      host_(std::move(host)),
      forced_(std::move(forced)),
      residences_(std::move(residences)) {}

bool Placement::accepts_attention(std::int64_t d, std::int64_t e, bool is_paged) const {
  return (is_forced("attention") ? host_() : device_).accepts_attention(d, e, is_paged);
}

bool Placement::accepts(const MatmulKernel& kernel, const Program& program) const {
  // A GPU would lose the whole matmul to the host for the sake of its epilogue.
  if (has_cpu_only_type(kernel)) return false;
  if (!residences_.empty()) {
    // It would do so too for a weight of its epilogue, and the host would have to fetch a whole
    // cache in order to write to it.
    const bool has_host_rhs = residence_of_view(kernel.rhs, program, *this) == Residence::host;
    if (has_host_rhs ? touches_state(kernel, program) : reads_host_weight(kernel, program, *this))
      return false;
  }
  const Target& runner = runs(kernel, program) ? device_ : host_();
  return at_example_sizes([&] { return runner.accepts(kernel, program); });
}

bool Placement::runs(const Kernel& step, const Program& program) const {
  return as_upload(step) == nullptr &&
         (residences_.empty() || !reads_host_weight(step, program, *this)) &&
         (forced_.empty() || !is_forced(step)) &&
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
  if (as_upload(step) != nullptr) return "copy from main memory";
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

}  // namespace warploom::compile
