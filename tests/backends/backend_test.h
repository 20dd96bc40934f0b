#pragma once

// The op suite's harness: every test runs on every backend, and on each SIMD target of the CPU,
// against the f64 evaluation of the same graph.

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "support/support.h"
#include "warploom/executable.h"
#include "warploom/ops.h"

namespace warploom::test {

/// Relative L2 errors that rounding alone explains.
constexpr double f32_tolerance = 1e-5;
constexpr double f16_tolerance = 2e-3;
constexpr double bf16_tolerance = 1.6e-2;

constexpr float infinity = INFINITY;

double tolerance_of(DType dtype);

class BackendTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  /// A new input with these values.
  Tensor given(const Array& values);
  Tensor floats(const Shape& shape, DType dtype = DType::f32, float scale = 1);
  /// Uniform in [low, high].
  Tensor integers(const Shape& shape, int low, int high, DType dtype = DType::i32);
  Tensor booleans(const Shape& shape) { return integers(shape, 0, 1, DType::boolean); }
  Tensor ints(const std::vector<std::int32_t>& values);
  /// A state that starts with random contents.
  Tensor cache(const Shape& shape, DType dtype = DType::f32);
  /// A constant stored as `dtype` and read as f32, scaled so that products stay near 1.
  Tensor weight(const Shape& shape, DType dtype = DType::f32);

  /// Floats must agree within the tolerance of their type, of the precision, or
  /// `weights_tolerance`, whichever is coarsest; other types exactly. Final states are compared
  /// too.
  void check(const Graph& graph, CompileOptions options, double weights_tolerance = 0);
  /// With every fusion and with none, at f32 precision.
  void check(const std::vector<Tensor>& outputs);
  void check(const Tensor& output) { check(std::vector{output}); }
  /// With every fusion, at each 16-bit precision.
  void check_half(const Tensor& output);

  /// The message of the error that running `output` gives.
  std::string run_error(const Tensor& output, std::string_view fusion = "full");

  const Device& device() const { return *device_; }
  void use(const Device& device) { device_ = device; }

 private:
  NamedArrays inputs_for(const Graph& graph) const;

  std::optional<Device> device_;
  NamedArrays values_;
  std::uint32_t seed_ = 0;
};

/// "cpu_AVX2", "cuda" and so on. A backend with no device is listed, and its tests are skipped.
std::vector<std::string> backend_names();
/// Just the CPU's.
std::vector<std::string> cpu_names();

#define WARPLOOM_BACKEND_SUITE(Suite)                                                             \
  INSTANTIATE_TEST_SUITE_P(Backends, Suite, testing::ValuesIn(::warploom::test::backend_names()), \
                           [](const auto& backend) { return backend.param; })

}  // namespace warploom::test
