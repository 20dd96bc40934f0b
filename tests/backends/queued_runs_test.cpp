#include "backends/backend_test.h"
#include "warploom/function.h"

namespace warploom::test {
namespace {

using testing::ElementsAre;

class QueuedRuns : public BackendTest {};
WARPLOOM_BACKEND_SUITE(QueuedRuns);

Array one(std::int32_t value) { return {{1}, std::vector{value}}; }

TEST_P(QueuedRuns, RunInOrderWithTheirInputs) {
  const Tensor log = state("log", DType::f32, {1, 1, 4, 1}),
               place = input("place", DType::i32, {1});
  const Executable executable(
      Graph().update(cache_write(log, reshape(place + 10, {1, 1, 1, 1}), place)), device());
  Context context(executable);
  std::vector<Event> events;
  for (const int at : {2, 0, 3}) {
    context.set("place", one(at));
    // A null stream is CUDA's default one.
    events.push_back(at == 0 ? context.submit(nullptr) : context.submit());
  }
  EXPECT_THAT(context.read("log").values<float>(), ElementsAre(10, 0, 12, 13));
  for (const Event& event : events) EXPECT_TRUE(event.is_done());
}

TEST_P(QueuedRuns, TakeTurnsAmongBuffersAndReportFaults) {
  const Tensor table = constant(Array({3}, std::vector{5, 6, 7}));
  const Executable executable(Graph().output("y", gather(table, input("index", DType::i32, {1}))),
                              device());
  Context context(executable);
  const std::vector outputs{Buffer(device(), one(0)), Buffer(device(), one(0))};
  Event last;
  for (int index = 0; index < 3; ++index) {
    context.bind("y", outputs[index % 2]);
    context.set("index", one(index));
    last = context.submit();
  }
  last.wait();
  EXPECT_THAT(outputs[0].read().values<std::int32_t>(), ElementsAre(7));
  EXPECT_THAT(outputs[1].read().values<std::int32_t>(), ElementsAre(6));

  context.set("index", one(3));
  EXPECT_THAT(error_of([&] { context.submit().wait(); }), testing::HasSubstr("out of range"));
}

TEST_P(QueuedRuns, TheLastValueSetIsTheOneUsed) {
  const Executable executable(Graph().output("y", input("x", DType::i32, {1}) * 2), device());
  Context context(executable);
  for (const int value : {1, 2, 3}) context.set("x", one(value));
  context.submit();
  EXPECT_THAT(context.read("y").values<std::int32_t>(), ElementsAre(6));
}

// More sets of buffers than CUDA keeps graphs for, each seen often enough to be recorded.
TEST_P(QueuedRuns, KeepEachResultAmongManyBuffers) {
  const Executable executable(Graph().output("y", input("x", DType::i32, {1}) * 2), device());
  Context context(executable);
  std::vector<Buffer> outputs;
  while (outputs.size() < 11) outputs.emplace_back(device(), one(0));
  Event last;
  for (int call = 0; call < 33; ++call) {
    context.bind("y", outputs[call % 11]);
    context.set("x", one(call));
    last = call % 3 == 0 ? context.submit() : context.submit(nullptr);
  }
  last.wait();
  for (int i = 0; i < 11; ++i) EXPECT_EQ(outputs[i].read().values<std::int32_t>()[0], 2 * (22 + i));
}

TEST_P(QueuedRuns, AFunctionWorksInTheCallersMemoryAtAnySize) {
  if (GetParam().starts_with("vulkan")) GTEST_SKIP() << "Vulkan's memory has no addresses to give";
  const Tensor x = input("x", DType::i32, {"n"});
  const Function function(Graph().output("y", concat({x, x * 2}, 0)), device());
  const Buffer values(device(), Array({3}, std::vector{1, 2, 3}));
  const auto call = [&](std::int64_t n) {
    const Buffer y(device(), function.ports_at({{"n", n}}).at(1).type);
    function.submit(std::array{values.address(), y.address()}, {{"n", n}}).wait();
    return y.read();
  };
  EXPECT_THAT(call(3).values<std::int32_t>(), ElementsAre(1, 2, 3, 2, 4, 6));
  EXPECT_THAT(call(2).values<std::int32_t>(), ElementsAre(1, 2, 2, 4));
  // A call on arrays has ports of its own.
  function({{"x", Array({3}, std::vector{7, 8, 9})}});
  EXPECT_THAT(call(3).values<std::int32_t>(), ElementsAre(1, 2, 3, 2, 4, 6));
  EXPECT_THAT(error_of([&] { function.submit({}, {{"n", 3}}); }),
              testing::HasSubstr("has 2 ports, and is given 0 addresses"));
}

}  // namespace
}  // namespace warploom::test
