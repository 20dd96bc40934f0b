#include "compile/passes.h"

namespace warploom::compile {
namespace {

void pack_weight(MatmulKernel& matmul, Program& program) {
  Storage weight = program.storages[matmul.rhs.storage];
  if (weight.kind != StorageKind::weight || !covers_storage(matmul.rhs, program)) return;
  weight.type.shape = matmul.rhs.layout.dims();
  weight.form = {.packed = true, .parts = matmul.parts};
  matmul.rhs.storage = static_cast<StorageId>(program.storages.size());
  program.storages.push_back(std::move(weight));
}

void drop_unused(Program& program) {
  const std::vector<Uses> uses = uses_of(program);
  std::vector<Storage> kept;
  std::vector<StorageId> moved_to;
  for (std::size_t id = 0; id < uses.size(); ++id) {
    moved_to.push_back(static_cast<StorageId>(kept.size()));
    if (program.storages[id].is_port() || !uses[id].readers.empty() || !uses[id].writers.empty()) {
      kept.push_back(std::move(program.storages[id]));
    }
  }
  program.storages = std::move(kept);
  for (Kernel& step : program.steps) {
    for_each_view(step, [&](View& view) { view.storage = moved_to[view.storage]; });
  }
}

}  // namespace

void finish_storages(Program& program, const Target& target) {
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    auto* matmul = std::get_if<MatmulKernel>(&program.steps[step]);
    const bool packs = target.packs_weights() || program.is_on_host(step);
    if (matmul != nullptr && packs) pack_weight(*matmul, program);
  }
  drop_unused(program);
}

}  // namespace warploom::compile
