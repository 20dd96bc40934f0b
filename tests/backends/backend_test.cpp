#include "backends/backend_test.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "backends/cpu/cpu_backend.h"
#include "ir/evaluate.h"
#include "runtime/device_state.h"
#include "runtime/plugins.h"
#include "support/devices.h"
#include "warploom/error.h"

namespace warploom::test {
namespace {

constexpr std::string_view cpu_prefix = "cpu_";

Graph graph_of(const std::vector<Tensor>& outputs) {
  Graph graph;
  for (const Tensor& output : outputs) {
    graph.output("y" + std::to_string(graph.outputs().size()), output);
  }
  return graph;
}

}  // namespace

double tolerance_of(DType dtype) {
  if (dtype == DType::f16) return f16_tolerance;
  return dtype == DType::bf16 ? bf16_tolerance : f32_tolerance;
}

std::vector<std::string> backend_names() {
  std::vector<std::string> names;
  for (const std::string& target : cpu::supported_simd_targets()) {
    names.push_back(std::string(cpu_prefix) + target);
    std::erase_if(names.back(), [](char c) { return c != '_' && std::isalnum(c) == 0; });
  }
  names.insert(names.end(), runtime::plugin_names.begin(), runtime::plugin_names.end());
  return names;
}

std::vector<std::string> cpu_names() {
  std::vector<std::string> names = backend_names();
  std::erase_if(names, [](const std::string& name) { return !name.starts_with(cpu_prefix); });
  return names;
}

void BackendTest::SetUp() {
  const std::string backend = GetParam().substr(0, GetParam().find('_'));
  if (const auto reason = why_untested(backend)) GTEST_SKIP() << *reason;
  if (GetParam().starts_with(cpu_prefix)) {
    // More threads than most test machines have cores, so that uneven shares of work occur.
    const DeviceOptions options{.threads = 3};
    const std::vector<std::string> names = backend_names();
    const std::string target =
        cpu::supported_simd_targets()[std::ranges::find(names, GetParam()) - names.begin()];
    device_.emplace(
        std::make_shared<runtime::DeviceState>(cpu::open_backend(options, target), options));
    return;
  }
  device_ = shared_device(backend);
}

Tensor BackendTest::given(const Array& values) {
  const std::string name = "x" + std::to_string(values_.size());
  values_[name] = values;
  return input(name, values.dtype(), values.shape());
}

Tensor BackendTest::floats(const Shape& shape, DType dtype, float scale) {
  return given(random_floats(shape, ++seed_, scale).to(dtype));
}

Tensor BackendTest::integers(const Shape& shape, int low, int high, DType dtype) {
  std::mt19937 generator(++seed_);
  std::uniform_int_distribution<std::int32_t> uniform(low, high);
  Array values(DType::i32, shape);
  for (std::int32_t& value : values.mutable_values<std::int32_t>()) value = uniform(generator);
  return given(values.to(dtype));
}

Tensor BackendTest::ints(const std::vector<std::int32_t>& values) {
  return given(Array({std::ssize(values)}, values));
}

Tensor BackendTest::cache(const Shape& shape, DType dtype) {
  const std::string name = "cache" + std::to_string(values_.size());
  values_[name] = random_floats(shape, ++seed_).to(dtype);
  return state(name, dtype, shape);
}

Tensor BackendTest::weight(const Shape& shape, DType dtype) {
  const auto fan_in = static_cast<float>(element_count(shape)) / static_cast<float>(shape[0]);
  return cast(constant(random_floats(shape, ++seed_, 1 / std::sqrt(fan_in)).to(dtype)), DType::f32);
}

NamedArrays BackendTest::inputs_for(const Graph& graph) const {
  NamedArrays inputs;
  for (const Port& port : ports_of(graph)) {
    if (port.kind != PortKind::output) inputs[port.name] = values_.at(port.name);
  }
  return inputs;
}

void BackendTest::check(const Graph& graph, CompileOptions options, double weights_tolerance) {
  options.verify_passes = true;
  const NamedArrays inputs = inputs_for(graph);
  const NamedArrays expected = ir::evaluate(graph, inputs);
  const NamedArrays actual = Executable(graph, device(), options)(inputs);
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, wanted] : expected) {
    const Array& got = actual.at(name);
    ASSERT_EQ(to_string(got.type()), to_string(wanted.type()));
    const double tolerance = std::max({tolerance_of(wanted.dtype()), weights_tolerance,
                                       tolerance_of(operand_type(device(), options))});
    const double error = relative_error(got, wanted);
    const bool agrees = is_float(wanted.dtype()) ? error <= tolerance
                                                 : std::ranges::equal(got.bytes(), wanted.bytes());
    ASSERT_TRUE(agrees) << name << " is off by " << error << " in\n"
                        << describe(graph, device(), options, CompileStage::fused);
  }
}

void BackendTest::check(const std::vector<Tensor>& outputs) {
  for (const char* fusion : {"full", "none"}) {
    check(graph_of(outputs), {.precision = Precision::f32, .fusion = FusionPolicy::named(fusion)});
  }
}

void BackendTest::check_half(const Tensor& output) {
  for (const Precision precision : {Precision::f16, Precision::bf16}) {
    check(graph_of({output}), CompileOptions::profile("decode", precision));
  }
}

std::string BackendTest::run_error(const Tensor& output, std::string_view fusion) {
  const Graph graph = graph_of({output});
  const Executable executable(graph, device(), {.fusion = FusionPolicy::named(fusion)});
  return error_of([&] { executable(inputs_for(graph)); });
}

}  // namespace warploom::test
