#pragma once

#include <cstdint>
#include <functional>

#include "warploom/graph.h"

namespace warploom::test {

/// Supplies a new f32 input or state.
using MakePort = std::function<Tensor(const Shape&)>;

/// Some thirty ops of all kinds with shared intermediates; cache writes too, given `make_state`.
/// Values stay near 1 and no op is ill-conditioned, so rounding errors stay small.
Graph random_graph(std::uint32_t seed, const MakePort& make_input, const MakePort& make_state = {});

/// The same, for tests that never run it.
Graph random_graph(std::uint32_t seed);

/// `usual`, unless WARPLOOM_TEST_SEEDS asks for another number.
std::uint32_t seed_count(std::uint32_t usual);

}  // namespace warploom::test
