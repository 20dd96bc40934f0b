#pragma once

// The graphs that SAM 2 and SAM 3 share. docs/reference/named-graphs.md lists their ports.

#include "models/sam/memory.h"
#include "warploom/executable.h"

namespace warploom::sam {

/// The sizes of the optional inputs of `interactive_graph`; zero or false leaves one out.
struct InteractiveInputs {
  std::int64_t objects = 1, points = 0;
  bool boxes = false, masks = false;
};

/// Adds the labels if there are points without any.
InteractiveInputs complete_interactive(NamedArrays& inputs);

/// `levels` are narrowed, and have a row for each image.
Graph interactive_graph(const Head& head, const Pyramid& levels, const InteractiveInputs& inputs,
                        bool multimask);

/// Encodes each object's masks as memories of one frame's features, and lets that frame attend
/// them. The first mask and pointer are of a conditioning frame, and the others 1, 2... frames old.
Graph memory_graph(const MemoryNetwork& network, const NamedArrays& inputs);
NamedArrays memory_example(const HeadConfig& config, std::int64_t side);

const Shape& pixels_shape(const NamedArrays& inputs);
void default_to_ones(NamedArrays& inputs, const std::string& name, const Shape& shape);

}  // namespace warploom::sam
