// Seeded random graphs, compiled under each fusion policy, against their plain evaluation.

#include "support/random_graph.h"
#include "backends/backend_test.h"

namespace warploom::test {
namespace {

class RandomGraphs : public BackendTest {};
WARPLOOM_BACKEND_SUITE(RandomGraphs);

TEST_P(RandomGraphs, MatchTheirEvaluation) {
  // Each graph costs a GPU a dozen kernel compilations.
  const std::uint32_t count = seed_count(GetParam().starts_with("cpu") ? 200 : 40);
  for (std::uint32_t seed = 0; seed < count && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const Graph graph = random_graph(
        seed, [&](const Shape& shape) { return floats(shape); },
        [&](const Shape& shape) { return cache(shape); });
    CompileOptions options =
        CompileOptions::profile(seed % 2 == 0 ? "decode" : "encoder", Precision::f32);
    if (seed % 10 == 9) options.fusion = FusionPolicy::named(seed % 20 == 9 ? "regions" : "none");
    check(graph, options);
  }
}

}  // namespace
}  // namespace warploom::test
