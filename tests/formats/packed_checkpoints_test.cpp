// AWQ, GPTQ, compressed-tensors and block FP8, layer by layer; see tools/make_packed_fixtures.py.

#include <bit>

#include "base/files.h"
#include "formats/weight_store.h"
#include "support/support.h"
#include "warploom/checkpoint.h"
#include "warploom/executable.h"
#include "warploom/ops.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;

fs::path packed_fixture(const std::string& name) {
  return source_path("tests/fixtures/packed") / name;
}

std::int64_t checksum(const Array& values) {
  std::uint64_t sum = 0, place = 0;
  for (const float value : values.values<float>())
    sum += ++place * std::bit_cast<std::uint32_t>(value + 0.0F);
  return static_cast<std::int64_t>(sum);
}

Array computed(const Tensor& x) {
  return Executable(Graph().output("y", x), Device("cpu", {.cache = {.limit_bytes = 0}}))({}).at(
      "y");
}

TEST(PackedCheckpoints, HaveTheExactValuesOfTheirMakersInTheSmallestBlocks) {
  int layers = 0;
  for (const auto& folder : fs::directory_iterator(packed_fixture(""))) {
    if (!folder.path().string().ends_with("_layers")) continue;
    const Weights weights = Checkpoint(folder.path()).weights();
    const std::vector<std::string> names = (weights / "expected").names();
    EXPECT_EQ(weights.names().size(), 2 * names.size()) << folder;
    for (const std::string& name : names) {
      SCOPED_TRACE(folder.path() / name);
      const formats::StoredWeight& weight = weights.store().at(name);
      const std::int64_t expected = (weights / "expected").array(name).values<std::int64_t>()[0];
      EXPECT_EQ(to_string(weight.loaded_type().dtype), name.substr(0, name.find('.')));
      EXPECT_EQ(checksum(computed(weights.tensor(name))), expected);
      if (!weight.scale) {
        EXPECT_EQ(checksum(weights.array(name).to(DType::f32)), expected);
      }
      ++layers;
    }
  }
  EXPECT_EQ(layers, 30);
}

TEST(PackedCheckpoints, AFileThatIsNamedByItselfUsesTheConfigBesideIt) {
  const Weights weights = Checkpoint(packed_fixture("awq_layers") / "model.safetensors").weights();
  EXPECT_EQ(weights.type("int4_g128.two_groups.weight"), (TensorType{DType::int4_g128, {32, 256}}));
}

class AlteredCheckpoint : public testing::Test {
 protected:
  /// Of using all weights of a fixture, one of whose files has `to` for the first `from`.
  std::string error_with(const std::string& name, const char* file, std::string_view from,
                         std::string_view to) const {
    for (const char* each : {"config.json", "model.safetensors"}) {
      std::string text = read_text_file(packed_fixture(name) / each);
      if (std::string_view(each) == file) text.replace(text.find(from), from.size(), to);
      write_file(folder / each, text);
    }
    return error_of([&] {
      const Weights weights = Checkpoint(folder.path()).weights();
      for (const std::string& layer : (weights / "expected").names()) weights.array(layer);
    });
  }

  /// The same, where the tensor starts with `bytes`.
  std::string error_with_start(const std::string& name, const std::string& tensor,
                               std::string_view bytes) const {
    fs::remove(folder / "config.json");
    fs::copy_file(packed_fixture(name) / "model.safetensors", folder / "model.safetensors",
                  fs::copy_options::overwrite_existing);
    const Array raw = Checkpoint(folder.path()).weights().array(tensor);
    const std::string stored(reinterpret_cast<const char*>(raw.bytes().data()), raw.bytes().size());
    return error_with(name, "model.safetensors", stored,
                      std::string(bytes) + stored.substr(bytes.size()));
  }

  TemporaryFolder folder;
};

TEST_F(AlteredCheckpoint, DamageNamesTheWeight) {
  EXPECT_THAT(
      error_with("awq_layers", "model.safetensors", "two_groups.qzeros", "two_groups.others"),
      AllOf(HasSubstr("two_groups.weight"), HasSubstr("needs a matrix qzeros")));
  EXPECT_THAT(error_with("awq_layers", "config.json", "\"awq\"", "\"gptq\""),
              AllOf(HasSubstr("is damaged"), HasSubstr("qweight i32[128, 20]")));
  EXPECT_THAT(
      error_with_start("gptq_v1_layers", "int4_g128.act_order.g_idx", "\x02"),
      AllOf(HasSubstr("act_order.weight"), HasSubstr("2 groups, and column 0 is in number 2")));
  EXPECT_THAT(error_with_start("awq_layers", "int4_g128.two_groups.scales", "\xFF\xFF"),
              AllOf(HasSubstr("two_groups.weight"), HasSubstr("a scale is not finite")));
  EXPECT_THAT(error_with_start("compressed_layers", "q4_0.group.weight_shape", "\x06"),
              AllOf(HasSubstr("q4_0.group.weight"), HasSubstr("do not match")));
}

TEST_F(AlteredCheckpoint, WhatCannotBeRunIsRefusedByName) {
  EXPECT_THAT(error_with("compressed_layers", "config.json", "mxfp4-pack", "mxfp6-pack"),
              HasSubstr("in the mxfp6-pack-quantized format"));
  EXPECT_THAT(error_with("gptq_v2_layers", "config.json", "gptq_v2", "bitblas"),
              HasSubstr("GPTQ in the bitblas layout"));
  const auto error_rotating = [&](const std::string& location) {
    return error_with("compressed_layers", "config.json", "\"quant_method\"",
                      R"("transform_config": {"config_groups": {"u": {"apply": [{"location": ")" +
                          location + R"("}]}}}, "quant_method")");
  };
  EXPECT_THAT(error_rotating("input"), HasSubstr("transforms of the activations"));
  EXPECT_EQ(error_rotating("weight_input"), "no error");
}

}  // namespace
}  // namespace warploom::test
