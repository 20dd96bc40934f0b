#include "models/decoder/bookmark.h"

#include "models/decoder/recurrent.h"

namespace warploom::decoder {
namespace {

std::string copy_of(const std::string& state) { return state + ".copy"; }

}  // namespace

Graph Bookmarks::copying(const Function& model) {
  Graph graph;
  const Tensor slot = input("slot", DType::i32, {1});
  for (const auto& [name, kind, type] : model.ports()) {
    if (!is_recurrent_state(name)) continue;
    graph.update(cache_write(state(copy_of(name), type.dtype, type.shape),
                             gather(input(name, type.dtype, type.shape), slot),
                             full({1}, 0, DType::i32), slot));
  }
  return graph;
}

Bookmarks::Bookmarks(const Executable& copier, Context& runner) : save_(copier), restore_(copier) {
  for (const Port& port : copier.ports()) {
    if (!is_recurrent_state(port.name)) continue;
    save_.bind(port.name, runner.buffer(port.name));
    restore_.bind(port.name, save_.buffer(copy_of(port.name)));
    restore_.bind(copy_of(port.name), runner.buffer(port.name));
  }
}

void Bookmarks::copy(Context& direction, std::int32_t slot) {
  direction.set<std::int32_t>("slot", {&slot, 1});
  direction.run();
}

}  // namespace warploom::decoder
