// Imported ONNX nodes against ONNX Runtime's results, which tools/make_onnx_op_fixtures.py stores.

#include <algorithm>

#include "backends/backend_test.h"
#include "warploom/checkpoint.h"
#include "warploom/onnx_runner.h"

namespace warploom::test {
namespace {

class Imported : public BackendTest {
 protected:
  /// Integers must be equal.
  void expect_as_onnx_runtime(const std::string& name, double tolerance = f32_tolerance) {
    const std::string stem = source_path("tests/fixtures/onnx_ops/" + name);
    const Weights arrays = Checkpoint(stem + ".safetensors").weights();
    const OnnxModel model(stem + ".onnx");
    NamedArrays inputs;
    for (const OnnxPort& port : model.inputs()) inputs[port.name] = arrays.array(port.name);
    const NamedArrays results = OnnxRunner(model, device(), {.precision = Precision::f32})(inputs);
    for (const OnnxPort& port : model.outputs()) {
      const Array &actual = results.at(port.name), expected = arrays.array(port.name);
      ASSERT_EQ(to_string(actual.type()), to_string(expected.type())) << port.name;
      if (is_float(expected.dtype()) && expected.size() > 0) {
        EXPECT_LT(relative_error(actual, expected), tolerance) << port.name;
      } else {
        EXPECT_TRUE(std::ranges::equal(actual.bytes(), expected.bytes())) << port.name;
      }
    }
  }
};
WARPLOOM_BACKEND_SUITE(Imported);

TEST_P(Imported, LoopsSequencesAndFunctions) { expect_as_onnx_runtime("control"); }
TEST_P(Imported, GroupQueryAttention) { expect_as_onnx_runtime("grouped_attention"); }
TEST_P(Imported, OtherAttentionAndRotary) { expect_as_onnx_runtime("attention"); }
TEST_P(Imported, FusedNormsAndActivations) { expect_as_onnx_runtime("fused"); }
TEST_P(Imported, IntegerProductsAndCodes) { expect_as_onnx_runtime("integers"); }
TEST_P(Imported, BlockWeights) { expect_as_onnx_runtime("block_weights"); }

// ONNX Runtime rounds the activations to 8 bits here, and each backend does so in its own way or
// not at all.
TEST_P(Imported, RoundedActivations) { expect_as_onnx_runtime("rounded_activations", 2e-2); }

}  // namespace
}  // namespace warploom::test
