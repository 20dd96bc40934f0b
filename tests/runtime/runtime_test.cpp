#include <array>
#include <future>

#include "base/free_memory.h"
#include "runtime/device_state.h"
#include "support/speech.h"
#include "support/support.h"
#include "warploom/executable.h"
#include "warploom/ops.h"

namespace warploom::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class Runtime : public testing::TestWithParam<std::string> {
 protected:
  Device device{GetParam()};
  Tensor x = input("x", DType::f32, {2});
  Array one_two{{2}, std::vector{1.F, 2.F}};
};
INSTANTIATE_TEST_SUITE_P(Devices, Runtime, testing::ValuesIn(usable_devices()), device_label);

TEST_P(Runtime, AnOutputMayHaveAnInputsName) {
  const Executable executable(Graph().output("x", sum(x, {0})), device);
  EXPECT_EQ(executable({{"x", one_two}}).at("x").values<float>()[0], 3);
  Context context(executable);
  context.bind("x", Buffer(device, one_two));
  context.run();
  EXPECT_EQ(context.buffer("x").read().values<float>()[0], 3);
}

TEST_P(Runtime, BuffersPassFromOneExecutableToAnother) {
  Context first(Executable(Graph().output("y", x * 10), device));
  Context second(Executable(Graph().output("y", x + 1), device));
  second.bind("x", first.buffer("y"));
  first.set("x", one_two);
  first.run();
  second.run();
  const Array result = second.read("y");
  EXPECT_THAT(result.values<float>(), ElementsAre(11, 21));

  second.bind("x", Buffer(device, one_two));
  second.run();
  std::vector<float> again(2);
  second.read("y", std::span(again));
  EXPECT_THAT(again, ElementsAre(2, 3));
}

TEST_P(Runtime, StatesOutliveRunsAndFaults) {
  const Tensor written = cache_write(state("cache", DType::f32, {1, 1, 3, 2}),
                                     reshape(x, {1, 1, 1, 2}), input("at", DType::i32, {1}));
  Context context(Executable(Graph().update(written), device));
  const auto write_at = [&](std::int32_t at) {
    context.set("at", Array({1}, std::vector{at}));
    context.run();
  };
  context.set("x", one_two);
  write_at(2);
  EXPECT_THAT(error_of([&] { write_at(3); }),
              AllOf(HasSubstr("out of range"), HasSubstr("cache [1, 1, 3, 2]")));
  write_at(0);
  const Array cache = context.buffer("cache").read();
  EXPECT_THAT(cache.values<float>(), ElementsAre(1, 2, 0, 0, 1, 2));
}

TEST_P(Runtime, MisuseNamesThePort) {
  Context context(Executable(Graph().output("y", -x), device));
  EXPECT_THAT(error_of([&] { context.run(); }), HasSubstr("input 'x', a f32[2], has not been set"));
  EXPECT_THAT(error_of([&] { context.set("z", one_two); }), HasSubstr("it has x, y"));
  EXPECT_THAT(error_of([&] { context.set("y", one_two); }), HasSubstr("is an output"));
  EXPECT_THAT(error_of([&] { context.set("x", Array(DType::i32, {2})); }),
              HasSubstr("not a i32[2]"));
  EXPECT_THAT(error_of([&] { context.bind("x", Buffer()); }), HasSubstr("empty"));
  context.bind("x", context.buffer("y"));
  EXPECT_THAT(error_of([&] { context.run(); }), HasSubstr("bound to one buffer"));
}

/// Counts how often a weight is prepared, since its pages are released after each time.
struct CountingOwner final : ArrayOwner {
  void evict(std::span<const std::byte> /*bytes*/) const override { ++preparations; }

  Array values = random_floats({40, 32}, 1);
  mutable int preparations = 0;
};

TEST_P(Runtime, ExecutablesShareWeightsWhileOneLives) {
  const auto owner = std::make_shared<CountingOwner>();
  const Array weight = Array::borrow(owner->values.type(), owner->values.bytes().data(), owner);
  const auto compile = [&](std::int64_t rows) {
    const Tensor y = linear(input("x", DType::f32, {rows, 32}), constant(weight) * 2);
    return Executable(Graph().output("y", y), device);
  };
  {
    const Executable decode = compile(1), prefill = compile(100);
    EXPECT_EQ(owner->preparations, 1);
    EXPECT_GE(prefill.memory().weights, 40 * 32 * 2);
    EXPECT_EQ(prefill.memory().ports, 100 * (32 + 40) * 4);
  }
  compile(1);
  EXPECT_EQ(owner->preparations, 2);
}

TEST(Devices, ForgetTheWeightsOfExecutablesThatAreGone) {
  const Device device("cpu");
  // Arrays that are alive together have different addresses, and so different keys.
  const std::array weights{random_floats({4, 32}, 1), random_floats({4, 32}, 2)};
  for (const Array& weight : weights) {
    const Tensor y = linear(input("x", DType::f32, {1, 32}), constant(weight));
    const Executable executable(Graph().output("y", y), device);
    EXPECT_EQ(device.state().weights.entry_count(), 1);
  }
}

TEST_P(Runtime, ContextsRunSideBySide) {
  const Tensor rows = input("x", DType::f32, {150, 64});
  const Executable executable(
      Graph().output("y", softmax(linear(rows, constant(random_floats({300, 64}, 9))))), device);
  std::vector<std::future<void>> threads;
  for (std::uint32_t seed = 0; seed < 4; ++seed) {
    const NamedArrays inputs{{"x", random_floats({150, 64}, seed)}};
    threads.push_back(
        std::async(std::launch::async, [&, inputs, alone = executable(inputs).at("y")] {
          for (int i = 0; i < 20; ++i)
            EXPECT_EQ(relative_error(executable(inputs).at("y"), alone), 0);
        }));
  }
  for (auto& thread : threads) thread.get();
}

TEST_P(Runtime, ProfilesEachKernel) {
  Context context(
      Executable(Graph().output("y", linear(exp(x), constant(random_floats({70, 2}, 1)))), device));
  context.set("x", one_two);
  const std::vector<KernelProfile> profile = context.profile(3);
  ASSERT_EQ(profile.size(), 2);
  EXPECT_EQ(profile[1].description, "matmul 1x70x2");
  EXPECT_EQ(profile[1].flops, 2 * 70 * 2);
  EXPECT_FALSE(profile[1].implementation.empty());
}

TEST_P(Runtime, RunningOutOfMemoryIsAnErrorThatPasses) {
  EXPECT_THAT(error_of([&] { Buffer(device, TensorType{DType::u8, {1LL << 50}}); }),
              HasSubstr("cannot allocate"));
  EXPECT_EQ(relative_error(Buffer(device, one_two).read(), one_two), 0);
}

TEST(HostMemory, ARunThatCouldNotFitIsRefusedBeforeItStarts) {
  // The system would grant each output, and kill the process as it filled them.
  const auto rows = static_cast<std::int64_t>(obtainable_memory_bytes() / 2 / sizeof(float) >> 16U);
  const Tensor large = input("x", DType::f32, {rows, 1}) + input("y", DType::f32, {1 << 16});
  Graph graph;
  graph.output("a", large).output("b", exp(large)).output("c", tanh(large));
  const Executable executable(graph, Device("cpu"));
  EXPECT_THAT(
      error_of([&] { Context{executable}; }),
      testing::ContainsRegex("cannot allocate [0-9]+ bytes of host memory: .* only [0-9]+ more"));
  EXPECT_EQ(Array(DType::f32, {1 << 20}).bytes().size(), 4 << 20);
}

TEST(HostMemory, ATiedEmbeddingIsNotNarrowedBesideItsPackedCopy) {
  const Tensor table = constant(random_floats({4096, 64}, 1));
  const Tensor logits = linear(gather(table, input("id", DType::i32, {1})), table);
  const Graph graph = Graph().output("logits", logits);
  const std::string plan = describe(graph, Device("cpu"), {Precision::f16}, CompileStage::plan);
  EXPECT_THAT(plan, AllOf(HasSubstr("weight f32[4096, 64]"), HasSubstr("weight f16[1, 4096, 64]"),
                          testing::Not(HasSubstr("weight f16[4096, 64]"))));
}

TEST(Devices, BadNamesAreExplained) {
  for (const char* name : {"", "gpu", "cpu:1", "cuda:", "cuda:x", "cuda:-1"}) {
    EXPECT_THAT(error_of([&] { Device{name}; }), HasSubstr("use auto, cpu, cuda[:N] or vulkan[:N]"))
        << name;
  }
  EXPECT_THAT(error_of([] { Device{"cuda:999"}; }),
              HasSubstr("device 'cuda:999' is not available: "));
}

}  // namespace
}  // namespace warploom::test
