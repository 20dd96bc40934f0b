#pragma once

#include <cstdint>
#include <functional>

#include "warploom/graph.h"

namespace warploom::test {

/// Some thirty ops of all kinds with shared intermediates, on f32 inputs that `make_input`
/// supplies. Values stay near 1 and no op is ill-conditioned, so rounding errors stay small.
Graph random_graph(std::uint32_t seed, const std::function<Tensor(const Shape&)>& make_input);

}  // namespace warploom::test
