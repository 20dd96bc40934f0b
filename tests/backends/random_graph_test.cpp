// Seeded random graphs, compiled with every optimisation, against their plain evaluation.

#include "support/random_graph.h"
#include "backends/backend_test.h"

namespace warploom::test {
namespace {

class RandomGraphs : public BackendTest {};
WARPLOOM_BACKEND_SUITE(RandomGraphs);

TEST_P(RandomGraphs, MatchTheirEvaluation) {
  // Each graph costs a GPU a dozen kernel compilations.
  const std::uint32_t count = GetParam().starts_with("cpu") ? 300 : 40;
  for (std::uint32_t seed = 0; seed < count && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const Graph graph = random_graph(seed, [&](const Shape& shape) { return floats(shape); });
    check(graph, CompileOptions::profile("decode", Precision::f32));
  }
}

}  // namespace
}  // namespace warploom::test
