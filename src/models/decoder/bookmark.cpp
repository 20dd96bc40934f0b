#include "models/decoder/bookmark.h"

#include "models/decoder/recurrent.h"

namespace warploom::decoder {
namespace {

std::string copy_of(const std::string& state) { return state + ".copy"; }

}  // namespace

Graph Bookmark::copying(const Executable& model) {
  Graph graph;
  for (const Port& port : model.ports()) {
    if (!is_recurrent_state(port.name)) continue;
    graph.output(copy_of(port.name), input(port.name, port.type.dtype, port.type.shape));
  }
  return graph;
}

Bookmark::Bookmark(const Executable& copier, Context& runner) : save_(copier), restore_(copier) {
  for (const Port& port : copier.ports()) {
    if (port.kind != PortKind::input) continue;
    save_.bind(port.name, runner.buffer(port.name));
    restore_.bind(port.name, save_.buffer(copy_of(port.name)));
    restore_.bind(copy_of(port.name), runner.buffer(port.name));
  }
}

}  // namespace warploom::decoder
