// Language models in AWQ, GPTQ, compressed-tensors and block FP8; see
// tools/make_packed_fixtures.py.

#include <numeric>
#include <sstream>

#include "formats/gguf_reader.h"
#include "formats/gguf_writer.h"
#include "formats/weight_store.h"
#include "models/decoder/gguf.h"
#include "models/decoder/network.h"
#include "support/decoder.h"
#include "support/speech.h"
#include "warploom/executable.h"
#include "warploom/gguf.h"
#include "warploom/ops.h"

namespace warploom::test {
namespace {

Checkpoint fixture(const std::string& name) {
  return Checkpoint(source_path("tests/fixtures/packed") / name);
}

Executable logits_of(const decoder::DecoderSource& source, const Shape& ids,
                     const std::string& device) {
  const DecoderNetwork network{DecoderConfig(source.config), source.weights};
  return {network.logits(ids[0], ids[1]), Device(device), {.precision = Precision::f32}};
}

Array run(const Executable& logits, const Array& ids) {
  return logits({{"input_ids", ids.to(DType::i32)}}).at("logits");
}

class PackedModels : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(On, PackedModels, testing::ValuesIn(usable_devices()), device_label);

TEST_P(PackedModels, MatchTransformersFromTheirPackedWeights) {
  for (const std::string name : {"awq", "gptq", "compressed", "fp8"}) {
    SCOPED_TRACE(name);
    const auto source = decoder::open_decoder_source(fixture(name));
    const Array ids = source.weights.array("input_ids");
    const Executable logits = logits_of(source, ids.shape(), GetParam());
    // The CPU rounds the activations to 8 bits, unless the weights are FP8. The next test is exact.
    EXPECT_LT(relative_error(run(logits, ids), source.weights.array("logits")),
              GetParam() == "cpu" && name != "fp8" ? 2e-2 : 1e-4);
  }
}

TEST(PackedModels, MatchTransformersOnceWrittenAsFloats) {
  const TemporaryFolder folder;
  for (const char* name : {"awq", "gptq", "compressed", "fp8"}) {
    save_gguf(fixture(name), folder / "m.gguf", {.type = DType::f32});
    const Weights weights = fixture(name).weights();
    const Array ids = weights.array("input_ids");
    const auto source = decoder::open_decoder_source(Checkpoint(folder / "m.gguf"));
    EXPECT_LT(
        relative_error(run(logits_of(source, ids.shape(), "cpu"), ids), weights.array("logits")),
        1e-4)
        << name;
  }
}

TEST_P(PackedModels, KeepEveryProjectionPacked) {
  for (const char* name : {"awq", "gptq", "compressed", "fp8"}) {
    const auto [config, weights] = decoder::open_decoder_source(fixture(name));
    const DecoderNetwork network{DecoderConfig(config), weights};
    std::istringstream plan(
        describe(network.logits(3, 5), Device(GetParam()), {}, CompileStage::mir));
    int packed = 0;
    for (std::string line; std::getline(plan, line);) {
      const auto mentions = [&](const char* word) { return line.find(word) != line.npos; };
      if (!mentions("_proj.weight") || mentions("weight_scale") || mentions("kv_b_proj")) continue;
      EXPECT_THAT(line, testing::ContainsRegex(" (q[458]_0|nvfp4|fp8|fp8_g32|i32)\\[")) << name;
      ++packed;
    }
    EXPECT_GE(packed, 5) << name;
  }
}

// llama.cpp's converter leaves the scales of NVFP4 and FP8 so.
TEST(GgufScales, MultiplyTheirWeights) {
  const auto path = source_path("tests/fixtures/gguf/converted/qwen3_moe.gguf");
  const Weights weights = Checkpoint(path).weights();
  formats::GgufContents contents{formats::copy_gguf_metadata(path)};
  for (const std::string& name : weights.names()) {
    Array values = weights.array(name).to(DType::f32);
    const bool is_stack = name.ends_with("up_exps.weight");
    if (is_stack || name.ends_with("attn_v.weight")) {
      std::vector<float> scales(is_stack ? values.shape()[0] : 1);
      std::iota(scales.begin(), scales.end(), 2);
      for (std::size_t i = 0; float& value : values.mutable_values<float>()) {
        value /= scales[i++ * scales.size() / values.size()];
      }
      for (const char* suffix : {".scale", ".input_scale"}) {
        contents.tensors.push_back(
            {name.substr(0, name.rfind('.')) + suffix, {Array({std::ssize(scales)}, scales)}});
      }
    }
    contents.tensors.push_back({name, {values}});
  }
  const TemporaryFolder folder;
  formats::write_gguf(folder / "m.gguf", contents);
  const Array ids = decoder_expected("qwen3_moe", "input_ids");
  const auto source = decoder::open_decoder_source(Checkpoint(folder / "m.gguf"));
  EXPECT_LT(relative_error(run(logits_of(source, ids.shape(), "cpu"), ids),
                           decoder_expected("qwen3_moe", "logits")),
            1e-4);
}

}  // namespace
}  // namespace warploom::test
