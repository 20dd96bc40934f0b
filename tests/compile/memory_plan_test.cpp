// Checks memory plans by replaying them, with no code in common with the planner.

#include <algorithm>

#include "compile/pipeline.h"
#include "compile/test_target.h"
#include "support/random_graph.h"
#include "support/support.h"

namespace warploom::test {
namespace {

using namespace compile;

/// Calls `visit` with the arena position of each element of a scratch view, in row-major order.
void for_each_place(const View& view, const Program& program,
                    const std::function<void(std::size_t)>& visit) {
  const Storage& storage = program.storages[view.storage];
  if (storage.kind != StorageKind::scratch) return;
  const Axis all = view.layout.flattened();
  for (std::int64_t i = 0; i < all.size(); ++i) {
    visit(storage.offset + (view.layout.offset + all.offset_of(i)) * size_of(view.dtype));
  }
}

/// Every element that a step reads must still be its storage's, and a step may write over what it
/// reads only element for element.
void replay(const Program& program, int& in_place_steps) {
  std::vector<StorageId> owner(program.arena_bytes, no_storage);
  for (const Kernel& step : program.steps) {
    for_each_read(step, [&](const View& view) {
      for_each_place(view, program,
                     [&](std::size_t place) { ASSERT_EQ(owner.at(place), view.storage); });
    });
    for_each_write(step, [&](const View& view) {
      for_each_place(view, program, [&](std::size_t place) {
        ASSERT_LE(place + size_of(view.dtype), owner.size());
        std::fill_n(owner.begin() + place, size_of(view.dtype), view.storage);
      });
    });
    for_each_read(step, [&](const View& read) {
      bool overwritten = false;
      for_each_place(read, program,
                     [&](std::size_t place) { overwritten |= owner[place] != read.storage; });
      if (!overwritten) return;
      ++in_place_steps;
      for_each_write(step, [&](const View& written) {
        EXPECT_EQ(written.layout, read.layout);
        EXPECT_EQ(program.storages[written.storage].offset, program.storages[read.storage].offset);
      });
    });
  }
}

TEST(MemoryPlan, NoLiveValueIsOverwritten) {
  int in_place_steps = 0;
  for (std::uint32_t seed = 0; seed < seed_count(90) && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const Graph graph = random_graph(seed);
    TestTarget target;
    target.is_library = seed % 5 == 0;
    const CompileOptions options{.precision = seed % 2 == 0 ? Precision::f32 : Precision::f16,
                                 .fusion = FusionPolicy::named(seed % 3 == 0 ? "none" : "full")};
    replay(compile_program(graph, options, target), in_place_steps);
  }
  EXPECT_GT(in_place_steps, 50);
}

TEST(MemoryPlan, OffsetsPassFourGibibytes) {
  const Tensor x = input("x", DType::f32, {1 << 20, 1 << 11});
  const Tensor y = matmul(swap_axes(exp(x), 0, 1), tanh(x));
  const Program program = compile_program(Graph().output("y", y), {}, TestTarget());
  EXPECT_EQ(program.arena_bytes, std::size_t{16} << 30);
}

TEST(Layouts, ReshapeSplitsAndMergesRuns) {
  const Layout merged = *Layout::dense({2, 3, 4}).transposed({1, 0, 2}).reshaped({3, 8});
  EXPECT_EQ(to_string(merged), "[3:4, 2:12 x 4:1]");
  EXPECT_EQ(merged.axes[1].offset_of(6), 14);
  EXPECT_EQ(to_string(*merged.sliced(1, 4, 4, 1)), "[3:4, 4:1] + 12");
  EXPECT_FALSE(merged.sliced(1, 3, 2, 1));
  EXPECT_FALSE(merged.reshaped({4, 6}));
}

}  // namespace
}  // namespace warploom::test
