#include "compile/passes.h"

namespace warploom::compile {

void elide_copies(Program& program) {
  std::vector<Uses> uses = uses_of(program);
  std::vector<bool> removed(program.steps.size());
  for (std::size_t step = 0; step < program.steps.size(); ++step) {
    const auto* region = std::get_if<RegionKernel>(&program.steps[step]);
    if (region == nullptr || region->expr.instrs.size() != 1) continue;
    const View from = region->expr.instrs[0].access.view;
    const View to = region->expr.stores[0].access.view;
    if (from.storage == no_storage || program.storages[from.storage].kind != StorageKind::scratch ||
        program.storages[to.storage].kind == StorageKind::state || !covers_storage(from, program) ||
        !to.layout.is_dense()) {
      continue;
    }
    removed[step] = true;
    // From here on, those who used the source count as users of the destination.
    for (const auto list : {&Uses::readers, &Uses::writers}) {
      for (const int user : uses[from.storage].*list) {
        (uses[to.storage].*list).push_back(user);
        for_each_view(program.steps[user], [&](View& view) {
          if (view.storage != from.storage) return;
          view.storage = to.storage;
          view.layout.offset += to.layout.offset;
        });
      }
    }
  }
  remove_steps(program, removed);
}

}  // namespace warploom::compile
