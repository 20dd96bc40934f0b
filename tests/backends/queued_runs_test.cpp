#include "backends/backend_test.h"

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

}  // namespace
}  // namespace warploom::test
