#include "backends/cuda/thunk.h"

#include <algorithm>

namespace warploom::cuda {

bool moves_in_vectors(const compile::View& view, std::int64_t count) {
  if (count == 1) return true;
  const compile::Axis& last = view.layout.axes.back();
  if (last.stride() != 1 || last.runs().back().size % count != 0) return false;
  const compile::Axis all = view.layout.flattened();
  return view.layout.offset % count == 0 &&
         std::all_of(all.runs().begin(), all.runs().end() - 1,
                     [&](const compile::Run& run) { return run.stride % count == 0; });
}

}  // namespace warploom::cuda
