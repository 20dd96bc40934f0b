#include <algorithm>

#include "support/random_graph.h"
#include "support/remote_device.h"
#include "support/support.h"
#include "warploom/executable.h"
#include "warploom/ops.h"

namespace warploom::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

CompileOptions forcing(std::vector<std::string> names) {
  CompileOptions options = CompileOptions::profile("decode", Precision::f32);
  options.on_host = std::move(names);
  return options;
}

bool same_bits(const Array& a, const Array& b) { return std::ranges::equal(a.bytes(), b.bytes()); }

class Fallback : public testing::TestWithParam<std::string> {
 protected:
  Tensor given(const Array& values) {
    const std::string name = "x" + std::to_string(inputs.size());
    inputs[name] = values;
    return input(name, values.dtype(), values.shape());
  }

  NamedArrays run(const Graph& graph, const Device& where, const CompileOptions& options) {
    NamedArrays used;
    for (const Port& port : ports_of(graph)) {
      if (inputs.contains(port.name)) used[port.name] = inputs.at(port.name);
    }
    return Executable(graph, where, options)(used);
  }

  Graph random(std::uint32_t seed) {
    return random_graph(seed, [&](const Shape& shape) {
      return given(random_floats(shape, static_cast<std::uint32_t>(inputs.size())));
    });
  }

  void expect_cpu_bits(const Graph& graph, const CompileOptions& options) {
    const NamedArrays expected = run(graph, cpu, forcing({}));
    for (const auto& [name, values] : run(graph, device, options)) {
      EXPECT_TRUE(same_bits(values, expected.at(name)))
          << name << " in\n"
          << describe(graph, device, options, CompileStage::fused);
    }
  }

  Traffic traffic;
  Device cpu{"cpu"};
  Device device = GetParam() == "remote" ? remote_device(traffic) : Device(GetParam());
  NamedArrays inputs;
  CompileOptions everything = forcing({"region", "matmul", "attention", "routine"});
};
INSTANTIATE_TEST_SUITE_P(Devices, Fallback, testing::ValuesIn(devices_and_remote()), device_label);

TEST_P(Fallback, EveryKindOfStepGivesTheCpusBits) {
  for (std::uint32_t seed = 0; seed < 30; ++seed) expect_cpu_bits(random(seed), everything);
}

TEST_P(Fallback, EveryTypeAndPackedWeightGivesTheCpusBits) {
  const Tensor x = given(random_floats({5, 256}, 1));
  for (const DType stored : {DType::f32, DType::f16, DType::bf16, DType::q8_0, DType::q4_k}) {
    const Tensor weight = cast(constant(random_floats({40, 256}, 2).to(stored)), DType::f32);
    expect_cpu_bits(Graph().output("y", gelu(linear(x, weight))), forcing({"matmul", "region"}));
  }
  for (const DType dtype : {DType::f16, DType::bf16, DType::i32, DType::i64, DType::u8}) {
    const Tensor values = cast(abs(x) * 5, dtype);
    expect_cpu_bits(Graph().output("y", values * values).output("z", values > 3), everything);
  }
}

TEST_P(Fallback, HostAndDeviceStepsAlternate) {
  // A GPU compiles kernels for each graph.
  const std::uint32_t count = GetParam() == "cpu" || GetParam() == "remote" ? 60 : 4;
  for (std::uint32_t seed = 0; seed < count; ++seed) {
    const Graph graph = random(seed);
    const NamedArrays expected = run(graph, cpu, forcing({}));
    for (const char* name : {"region", "matmul", "attention", "tanh", "max"}) {
      for (const auto& [output, values] : run(graph, device, forcing({name}))) {
        ASSERT_LT(relative_error(values, expected.at(output)), 1e-5) << name << ", seed " << seed;
      }
    }
  }
}

TEST_P(Fallback, StatesAndFaultsCrossOver) {
  const Tensor at = input("at", DType::i32, {1});
  const Tensor written = cache_write(state("s", DType::f32, {1, 1, 3, 1}),
                                     exp(input("x", DType::f32, {1, 1, 1, 1})), at);
  Context context(Executable(Graph().output("y", sum(written, {2})), device, forcing({"exp"})));
  context.set<float>("x", std::vector{0.F});
  for (const int position : {2, 0}) {
    context.set<int>("at", std::vector{position});
    context.run();
  }
  const Array kept = context.read("s"), total = context.read("y");
  EXPECT_THAT(kept.values<float>(), ElementsAre(1, 0, 1));
  EXPECT_THAT(total.values<float>(), ElementsAre(2));

  const std::vector<KernelProfile> profile = context.profile(1);
  const auto fell_back = std::ranges::find_if(profile, &KernelProfile::on_host);
  ASSERT_NE(fell_back, profile.end());
  EXPECT_THAT(fell_back->implementation, HasSubstr("host fallback"));
  EXPECT_GT(fell_back->milliseconds, 0);

  context.set<int>("at", std::vector{3});
  EXPECT_THAT(error_of([&] { context.run(); }), AllOf(HasSubstr("out of range"), HasSubstr("exp")));
}

/// A matmul, two regions that cannot be merged, and another matmul.
Graph sandwich() {
  const Tensor weight = constant(random_floats({8, 8}, 1));
  const Tensor hidden = linear(input("x", DType::f32, {4, 8}), weight);
  return Graph().output("y", linear(softmax(softmax(hidden, 0), 1), weight));
}

TEST(FallbackPlan, NeighboursShareOneFlushAndKeepWhatOnlyTheyRead) {
  Traffic traffic;
  const Executable executable(sandwich(), remote_device(traffic), forcing({"region"}));
  EXPECT_GE(executable.host_steps().size(), 2);
  EXPECT_GT(executable.memory().host, 0);
  executable({{"x", random_floats({4, 8}, 2)}});
  EXPECT_EQ(traffic.waits, 1);
  EXPECT_EQ(traffic.downloaded, 4 * 8 * sizeof(float));
  EXPECT_EQ(traffic.uploaded, 4 * 8 * sizeof(float));
}

TEST(FallbackPlan, CostsNothingWhenNothingFallsBack) {
  Traffic traffic;
  const Executable executable(sandwich(), remote_device(traffic), {.strict = true});
  executable({{"x", random_floats({4, 8}, 2)}});
  EXPECT_THAT(executable.host_steps(), IsEmpty());
  EXPECT_EQ(executable.memory().host + traffic.waits + traffic.downloaded + traffic.uploaded, 0);
}

TEST(FallbackPlan, IsReportedOrRefused) {
  Traffic traffic;
  std::string warning;
  const Device device =
      remote_device(traffic, {.reporter = {.on_warning = [&](auto text) { warning = text; }}});
  CompileOptions options = forcing({"matmul"});
  const Executable executable(sandwich(), device, options);
  EXPECT_THAT(warning, AllOf(HasSubstr("on the CPU instead of remote"), HasSubstr("matmul 4x8x8")));
  EXPECT_THAT(describe(sandwich(), device, options, CompileStage::fused),
              HasSubstr("[host fallback: few-row matmul]"));

  const auto refusal = AllOf(HasSubstr("strict"), HasSubstr("matmul 4x8x8"));
  const Device strict = remote_device(traffic, {.strict = true});
  EXPECT_THAT(error_of([&] { Executable(sandwich(), strict, options); }), refusal);
  options.strict = true;
  EXPECT_THAT(error_of([&] { Executable(sandwich(), device, options); }), refusal);
}

TEST(BorrowedBuffers, AreTheCallersOwnMemory) {
  const Device device("cpu");
  const TensorType type{DType::f32, {2}};
  std::vector<float> memory{1, 2, 0, 0};
  Context context(Executable(Graph().output("y", input("x", type.dtype, type.shape) * 3), device));
  context.bind("x", Buffer::borrow(device, type, memory.data()));
  context.bind("y", Buffer::borrow(device, type, &memory[2]));
  context.run();
  EXPECT_THAT(memory, ElementsAre(1, 2, 3, 6));
  EXPECT_EQ(context.buffer("y").address(), &memory[2]);

  context.bind("y", Buffer::borrow(device, type, &memory[1]));
  EXPECT_THAT(error_of([&] { context.run(); }), HasSubstr("only inputs may share"));
  EXPECT_THAT(error_of([&] { Buffer::borrow(device, type, nullptr); }), HasSubstr("address"));
  Traffic traffic;
  EXPECT_THAT(error_of([&] { Buffer::borrow(remote_device(traffic), type, memory.data()); }),
              HasSubstr("copy it"));
}

TEST_P(Fallback, TheDeviceKnowsItsFreeMemory) {
  EXPECT_GT(device.free_memory(), 0);
  EXPECT_LE(cpu.free_memory(), cpu.info().memory_bytes);
}

}  // namespace
}  // namespace warploom::test
