#include "backends/cuda/independence.h"

#include <algorithm>
#include <numeric>

#include "compile/report.h"

namespace warploom::cuda {
namespace {

using namespace compile;

// More would not find room on a multiprocessor together.
constexpr int max_together = 4;

bool share_memory(const View& a, const View& b, const Program& program) {
  const Storage &x = program.storages[a.storage], &y = program.storages[b.storage];
  if (x.kind != StorageKind::scratch || y.kind != StorageKind::scratch)
    return a.storage == b.storage;
  return x.offset < y.offset + y.type.bytes() && y.offset < x.offset + x.type.bytes();
}

bool disturbs(const Kernel& writer, const Kernel& other, const Program& program) {
  bool found = false;
  for_each_write(writer, [&](const View& written) {
    const auto test = [&](const View& view) {
      found = found || share_memory(written, view, program);
    };
    for_each_read(other, test);
    for_each_write(other, test);
  });
  return found;
}

}  // namespace

std::vector<bool> find_independent_steps(const Program& program,
                                         std::span<const std::unique_ptr<Thunk>> thunks) {
  const auto can_share = [&](int step) {
    return thunks[step] && thunks[step]->orders_itself() && thunks[step]->workspace_bytes() == 0;
  };
  std::vector<bool> independent(thunks.size());
  int first = 0;
  for (int step = 1; step < std::ssize(thunks); ++step) {
    const Kernel& kernel = program.steps[step];
    const auto conflicts = [&](const Kernel& earlier) {
      return disturbs(earlier, kernel, program) || disturbs(kernel, earlier, program);
    };
    independent[step] = step - first < max_together && can_share(first) && can_share(step) &&
                        std::none_of(&program.steps[first], &kernel, conflicts);
    if (!independent[step]) first = step;
  }
  return independent;
}

std::vector<int> launch_order(const Program& program, const std::vector<bool>& independent) {
  std::vector<int> order(independent.size());
  std::iota(order.begin(), order.end(), 0);
  for (auto first = order.begin(); first != order.end();) {
    const auto end =
        std::find_if(first + 1, order.end(), [&](int step) { return !independent[step]; });
    std::ranges::stable_sort(first, end, std::greater(),
                             [&](int step) { return cost_of(program.steps[step]).bytes; });
    first = end;
  }
  return order;
}

}  // namespace warploom::cuda
