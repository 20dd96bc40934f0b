// Graphs whose weights do not fit their device.

#include "formats/weight_store.h"
#include "support/remote_device.h"
#include "support/support.h"
#include "warploom/function.h"
#include "warploom/ops.h"
#include "warploom/ops/indexed_matmul.h"

namespace warploom::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

constexpr std::int64_t width = 256, experts = 4, layers = 4;
constexpr std::size_t matrix_bytes = width * width * sizeof(float);
constexpr std::size_t model_bytes = layers * (2 * experts + 1) * matrix_bytes;

/// Layers of a matrix and two stacks of experts, which an input chooses among.
Graph network(const Dim& rows, DType stored = DType::f32) {
  static std::map<DType, std::vector<Tensor>> all;
  std::vector<Tensor>& weights = all[stored];
  for (std::uint32_t i = weights.size(); i < 3 * layers; ++i) {
    const Shape shape = i % 3 == 0 ? Shape{width, width} : Shape{experts, width, width};
    weights.push_back(cast(constant(random_floats(shape, i, 1.F / 16).to(stored)), DType::f32));
  }
  Tensor x = input("x", DType::f32, {rows, 1, width});
  const Tensor choices = input("choices", DType::i32, {rows});
  for (auto weight = weights.begin(); weight != weights.end(); weight += 3) {
    const Tensor inner = tanh(gather_linear(linear(x, weight[0]), weight[1], choices));
    x = x + gather_linear(softmax(inner) * width, weight[2], choices) / 4;
  }
  return Graph().output("y", x);
}

/// The rows take turns between the first expert and the last.
NamedArrays inputs_of(std::int64_t rows) {
  std::vector<int> choices(rows);
  for (std::int64_t i = 0; i < rows; ++i) choices[i] = i % 2 == 0 ? 0 : experts - 1;
  return {{"x", random_floats({rows, 1, width}, 99)}, {"choices", Array({rows}, choices)}};
}

double error_of_run(const Executable& executable, std::int64_t rows, DType stored = DType::f32) {
  const Executable exact(network(rows, stored), Device("cpu"));
  return relative_error(executable(inputs_of(rows)).at("y"), exact(inputs_of(rows)).at("y"));
}

class Split : public testing::TestWithParam<std::string> {
 protected:
  Device open(const std::string& name, std::size_t bytes,
              compile::Choosing choice = compile::Choosing::batches) {
    const DeviceOptions options{
        .reporter = {.on_warning = [this](auto text) { warnings.emplace_back(text); }},
        .gpu_memory = bytes};
    return name == "remote" ? remote_device(traffic, options, choice) : Device(name, options);
  }

  Traffic traffic;
  std::vector<std::string> warnings;
  const CompileOptions in_f32{.precision = Precision::f32};
};

std::vector<std::string> gpus_and_remote() {
  std::vector<std::string> names = devices_and_remote();
  std::erase(names, "cpu");
  return names;
}

INSTANTIATE_TEST_SUITE_P(Devices, Split, testing::ValuesIn(gpus_and_remote()), device_label);

TEST_P(Split, AllSizesShareOneSplitAndAgreeWithTheCpu) {
  const Device device = open(GetParam(), model_bytes * 7 / 8);
  const Function function(network("rows"), device, in_f32);
  const Executable few = function.plan({{"rows", 2}});
  const std::size_t free = device.free_memory();
  const Executable many = function.plan({{"rows", 70}});
  EXPECT_EQ(device.free_memory(), free);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("the experts of 2 of 4 layers (4.0 MiB) stay on")));
  EXPECT_THAT(few.host_steps(),
              AllOf(Contains(HasSubstr("indexed matmul")), Not(Contains(HasSubstr("upload")))));
  EXPECT_THAT(many.host_steps(), AllOf(Not(IsEmpty()), testing::Each(HasSubstr("upload"))));
  EXPECT_LT(error_of_run(few, 2), 1e-5);
  EXPECT_LT(error_of_run(many, 70), 1e-5);
}

TEST_P(Split, ServesPackedWeightsAtTheAutomaticPrecision) {
  const Device device = open(GetParam(), model_bytes / 4);
  for (const std::int64_t rows : {1, 64}) {
    warnings.clear();
    const Executable executable(network(rows, DType::q8_0), device);
    EXPECT_THAT(warnings, ElementsAre(HasSubstr("stay on the CPU")));
    // As the CPU rounds the activations of a packed matmul to 8 bits.
    EXPECT_LT(error_of_run(executable, rows, DType::q8_0), 2e-2) << rows;
  }
}

TEST_F(Split, OtherMatricesGoAfterAllTheExperts) {
  const Executable executable(network(1), open("remote", 3 * matrix_bytes), in_f32);
  EXPECT_THAT(warnings,
              ElementsAre(HasSubstr("4 of 4 layers and the first 2 of 4 other matrices")));
  EXPECT_EQ(executable.memory().weights, 2 * matrix_bytes);
  EXPECT_LT(error_of_run(executable, 1), 1e-5);
}

TEST_F(Split, WeightsThatAreRegroupedAtLoadGoToo) {
  const TensorType type{DType::q8_0, {width, width}};
  constexpr int count = 16;
  Tensor x = input("x", DType::f32, {1, width});
  for (int i = 0; i < count; ++i) {
    x = linear(
        x, formats::DeferredArray(type, [=] { return Array(type.dtype, type.shape); }).tensor("w"));
  }
  // That device unpacks a matrix to multiply by it.
  const Device device = open("remote", matrix_bytes + count / 2 * type.bytes());
  const Executable executable(Graph().output("y", x), device, in_f32);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("stay on the CPU")));
  EXPECT_LT(executable.memory().weights, count * type.bytes());
}

TEST_F(Split, ATokenCrossesOnceALayer) {
  const Executable executable(network(1), open("remote", model_bytes * 7 / 8), in_f32);
  executable(inputs_of(1));
  EXPECT_EQ(traffic.waits, 2);
  EXPECT_LE(traffic.downloaded + traffic.uploaded, 2 * 4 * width * sizeof(float));
}

TEST_F(Split, OnlyTheChosenExpertsAreStreamed) {
  const Executable executable(
      network(64), open("remote", model_bytes * 7 / 8, compile::Choosing::groups), in_f32);
  EXPECT_LT(error_of_run(executable, 64), 1e-5);
  EXPECT_EQ(traffic.uploaded, std::size_t{2} * 2 * 2 * matrix_bytes);  // Layers, stacks, experts.
}

TEST_F(Split, AChoiceOutOfRangeIsAnError) {
  const Device device = open("remote", model_bytes * 7 / 8, compile::Choosing::groups);
  for (const std::int64_t rows : {1, 64}) {
    NamedArrays inputs = inputs_of(rows);
    inputs["choices"] = Array({rows}, std::vector<int>(rows, experts));
    const Executable executable(network(rows), device, in_f32);
    EXPECT_THAT(error_of([&] { executable(inputs); }), HasSubstr("out of range"));
  }
}

TEST_F(Split, WhatFitsIsLeftAlone) {
  const Device held = open("remote", model_bytes + matrix_bytes);
  EXPECT_EQ(describe(network(1), held, in_f32, CompileStage::fused),
            describe(network(1), open("remote", 0), in_f32, CompileStage::fused));
  const Executable first(network(1), held, in_f32), second(network(2), held, in_f32);
  EXPECT_THAT(second.host_steps(), IsEmpty());
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(Split, IsRefusedIfStrict) {
  const Device device = open("remote", model_bytes / 2);
  const auto refusal = [&] {
    return error_of([&] { Executable(network(1), device, {.strict = true}); });
  };
  EXPECT_THAT(refusal(), AllOf(HasSubstr("9.0 MiB of weights do not fit"), HasSubstr("strict")));
  const Executable split(network(1), device);
  EXPECT_THAT(refusal(), HasSubstr("strict"));
}

TEST_P(Split, TheLimitHoldsForBuffersToo) {
  const Device device = open(GetParam(), 3 << 20);
  const TensorType type{DType::u8, {2 << 20}};
  {
    const Buffer first(device, type);
    EXPECT_EQ(device.free_memory(), 1 << 20);
    EXPECT_THAT(error_of([&] { Buffer(device, type); }), HasSubstr("it is held to 3.0 MiB"));
  }
  EXPECT_EQ(device.free_memory(), 3 << 20);
  EXPECT_GT(open("cpu", 1).free_memory(), 3 << 20);
}

}  // namespace
}  // namespace warploom::test
