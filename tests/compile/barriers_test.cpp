// Checks barriers byte by byte, with no code in common with the search for them. Vulkan's
// validation cannot: it does not see what shaders reach by address.

#include "compile/barriers.h"

#include <algorithm>
#include <set>

#include "compile/pipeline.h"
#include "compile/test_target.h"
#include "support/random_graph.h"
#include "support/support.h"

namespace warploom::test {
namespace {

using namespace compile;

/// A byte of a port or a weight, or of the arena.
using Place = std::pair<StorageId, std::size_t>;

struct Touched {
  std::set<Place> read, written;
};

Touched touched_by(const Kernel& step, const Program& program) {
  Touched touched;
  const auto add = [&](std::set<Place>& places, const View& view) {
    const Storage& storage = program.storages[view.storage];
    if (storage.kind != StorageKind::scratch) return void(places.emplace(view.storage, 0));
    // Every 64th byte is enough, as storages start at multiples of that.
    for (std::size_t byte = 0; byte < storage.type.bytes(); byte += 64) {
      places.emplace(no_storage, storage.offset + byte);
    }
  };
  for_each_read(step, [&](const View& view) { add(touched.read, view); });
  for_each_write(step, [&](const View& view) { add(touched.written, view); });
  return touched;
}

bool meet(const std::set<Place>& a, const std::set<Place>& b) {
  return std::ranges::any_of(a, [&](const Place& place) { return b.contains(place); });
}

TEST(Barriers, StandWhereverStepsCollideAndNowhereElse) {
  std::int64_t barriers = 0, overlaps = 0;
  for (std::uint32_t seed = 0; seed < 40; ++seed) {
    const Graph graph = random_graph(seed);
    const CompileOptions options{.fusion = FusionPolicy::named(seed % 2 == 0 ? "none" : "full")};
    const Program program = compile_program(graph, options, TestTarget());
    const std::vector<bool> waits = find_barriers(program);
    std::vector<Touched> running;
    for (int step = 0; step < std::ssize(waits); ++step) {
      if (std::ranges::count(program.segments, step, &Segment::begin) > 0) running.clear();
      const Touched own = touched_by(program.steps[step], program);
      const bool collides = std::ranges::any_of(running, [&](const Touched& other) {
        return meet(own.read, other.written) || meet(own.written, other.read) ||
               meet(own.written, other.written);
      });
      ASSERT_EQ(waits[step], collides) << "seed " << seed << ", step " << step;
      if (collides) running.clear();
      running.push_back(own);
      ++(collides ? barriers : overlaps);
    }
  }
  EXPECT_GT(barriers, 100);
  EXPECT_GT(overlaps, 100);
}

}  // namespace
}  // namespace warploom::test
