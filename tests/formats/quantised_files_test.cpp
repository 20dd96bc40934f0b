// GGUF files, FP8 and NVFP4 in safetensors, and quantising at load.

#include <fcntl.h>
#include <fmt/format.h>

#include <cmath>

#include "base/files.h"
#include "formats/gguf_writer.h"
#include "ir/block_formats.h"
#include "support/support.h"
#include "warploom/checkpoint.h"
#include "warploom/executable.h"
#include "warploom/ops.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using formats::GgufContents;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::string_view text_of(const Array& array) {
  return {reinterpret_cast<const char*>(array.bytes().data()), array.bytes().size()};
}

/// The weight as a linear layer sees it.
Array values_of(const Weights& weights, std::string_view name) {
  const std::int64_t width = weights.type(name).shape[1];
  Array identity(DType::f32, {width, width});
  for (std::int64_t i = 0; i < width; ++i) identity.mutable_values<float>()[i * width + i] = 1;
  Graph graph;
  const Tensor x = input("x", DType::f32, identity.shape());
  graph.output("y", swap_axes(linear(x, weights.tensor(name)), 0, 1));
  const Executable executable(graph, Device("cpu", {.cache = {.limit_bytes = 0}}),
                              {.precision = Precision::f32});
  return executable({{"x", identity}}).at("y");
}

class Gguf : public testing::Test {
 protected:
  std::string error(const std::string& name = "m.gguf") const {
    return error_of([&] { Checkpoint(folder / name).weights(); });
  }

  std::string error_with(std::string_view contents) const {
    write_file(folder / "m.gguf", contents);
    return error();
  }

  /// The fixture, with `bytes` written at `distance` after the first `mark`.
  std::string patched(std::string_view mark, std::size_t distance, std::string_view bytes) const {
    std::string contents = read_text_file(fixture);
    return contents.replace(contents.find(mark) + mark.size() + distance, bytes.size(), bytes);
  }

  void write_shards(std::uint32_t count) const {
    for (std::uint32_t i = 0; i < count; ++i) {
      GgufContents shard{.tensors = {{fmt::format("w{}", i), {random_floats({2, 3}, i)}}}};
      shard.metadata.set("split.no", i);
      shard.metadata.set("split.count", count);
      shard.metadata.set("split.tensors.count", count);
      if (i == 0) shard.metadata.set("general.architecture", std::string("test"));
      formats::write_gguf(folder / fmt::format("m-{:05}-of-{:05}.gguf", i + 1, count), shard);
    }
  }

  TemporaryFolder folder;
  const fs::path fixture = source_path("tests/fixtures/gguf/types.gguf");
};

TEST_F(Gguf, DecodesEveryTypeToTheBitsOfItsMakers) {
  const Weights weights = Checkpoint(fixture).weights();
  std::map<std::string, DType> types{
      {"Q8_1", DType::q8_0}, {"Q8_K", DType::int8_g32}, {"F8_E4M3", DType::fp8}};
  for (const char* name :
       {"Q4_0",  "Q4_1",    "Q5_0",   "Q5_1",   "Q8_0",  "Q2_K",  "Q3_K",    "Q4_K",
        "Q5_K",  "Q6_K",    "IQ4_NL", "IQ4_XS", "IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS",
        "IQ2_S", "IQ3_XXS", "IQ3_S",  "TQ1_0",  "TQ2_0", "Q1_0",  "Q2_0",    "NVFP4"}) {
    types[name] = parse_dtype(name);
  }
  for (const auto& [name, dtype] : types) {
    EXPECT_EQ(weights.type(name), (TensorType{dtype, {2, 256}}));
    const Array decoded = weights.array(name).to(DType::f32);
    EXPECT_TRUE(text_of(decoded) == text_of((weights / name).array("values"))) << name;
  }
  EXPECT_THAT(weights.array("shorts").values<std::int16_t>(), ElementsAre(-300, 7));
}

TEST_F(Gguf, NothingIsQuantisedToATypeThatIsOnlyRead) {
  const auto says_so = AllOf(HasSubstr("iq2_xs"), HasSubstr("cannot quantise to"));
  const Array floats = random_floats({2, 256}, 1);
  EXPECT_THAT(error_of([&] { floats.to(DType::iq2_xs); }), says_so);
  EXPECT_THAT(error_of([&] { quantise(constant(floats), DType::iq2_xs); }), says_so);
  EXPECT_THAT(error_of([&] { Checkpoint(fixture).quantised(DType::iq2_xs); }), says_so);
}

TEST_F(Gguf, ReadsEveryKindOfMetadata) {
  const Config metadata = Checkpoint(fixture).gguf().value_or(Config());
  std::vector<std::int64_t> integers;
  for (const char* key : {"u8", "i8", "u16", "i16", "u64", "i64"}) {
    integers.push_back(metadata.integer(key));
  }
  EXPECT_THAT(integers, ElementsAre(200, -100, 60000, -30000, 1L << 40, -(1L << 40)));
  EXPECT_EQ(metadata.number("f64"), 0.1);
  EXPECT_TRUE(metadata.boolean("bool"));
  EXPECT_THAT(metadata.strings("strings"), ElementsAre("a", "é"));
  EXPECT_THAT(metadata.numbers("floats"), ElementsAre(0.5, -2));
  EXPECT_THAT(metadata.integers("flags"), ElementsAre(1, 0));
}

TEST_F(Gguf, HonoursOriginalShapesAndNamesUnsupportedTypes) {
  const Weights weights = Checkpoint(fixture).weights();
  EXPECT_EQ(weights.array("matrix").type(), (TensorType{DType::q8_0, {8, 64}}));
  EXPECT_EQ(weights.array("filter").type(), (TensorType{DType::f32, {32, 4, 2, 2}}));
  EXPECT_THAT(error_of([&] { weights.tensor("unsupported"); }),
              AllOf(HasSubstr("\"unsupported\""), HasSubstr("type number 4")));
  EXPECT_THAT(error_with(patched("orig_shape.matrix", 16, "\x09")), HasSubstr("is [9, 64]"));
}

TEST_F(Gguf, ASettingMustBeFinite) {
  GgufContents contents;
  contents.metadata.set("epsilon", std::nanf(""));
  formats::write_gguf(folder / "m.gguf", contents);
  EXPECT_THAT(error_of([&] { Checkpoint(folder / "m.gguf").gguf()->number("epsilon"); }),
              HasSubstr("\"epsilon\" must be finite, but is nan"));
}

TEST_F(Gguf, NoTensorIsWrittenWithAValueThatIsNotFinite) {
  const auto error_writing = [&](const Array& array, DType stored) {
    return error_of([&] {
      formats::write_gguf(folder / "m.gguf", {.tensors = {{"norm", {.array = array}, stored}}});
    });
  };
  const auto ending_in = [](float value) {
    Array array(DType::f32, {32});
    array.mutable_values<float>().back() = value;
    return array;
  };
  const auto names_it = AllOf(HasSubstr("\"norm\""), HasSubstr("not finite"));
  for (const DType from : {DType::f64, DType::f32, DType::f16, DType::bf16}) {
    for (const DType to : {DType::f32, DType::f16, DType::bf16, DType::q8_0}) {
      EXPECT_THAT(error_writing(ending_in(NAN).to(from), to), names_it);
      EXPECT_THAT(error_writing(ending_in(-INFINITY).to(from), to), names_it);
    }
  }
  Array packed = ending_in(1).to(DType::q8_0);
  packed.mutable_bytes()[1] = std::byte{0x7E};  // Its scale becomes NaN.
  EXPECT_THAT(error_writing(packed, DType::q8_0), names_it);
  EXPECT_THAT(error_writing(ending_in(1e5), DType::f16), HasSubstr("65504"));
  EXPECT_THAT(error_writing(ending_in(3.4e38F), DType::bf16), HasSubstr("too large for bf16"));
  EXPECT_FALSE(fs::exists(folder / "m.gguf"));
}

TEST_F(Gguf, ReadsVersionsTwoAndThreeOnly) {
  using namespace std::string_view_literals;
  EXPECT_EQ(error_with(patched("GGUF", 0, "\x02")), "no error");
  EXPECT_THAT(error_with(patched("GGUF", 0, "\x01")), HasSubstr("GGUF version 1"));
  EXPECT_THAT(error_with(patched("GGUF", 0, "\x04")), HasSubstr("GGUF version 4"));
  EXPECT_THAT(error_with(patched("GGUF", 0, "\0\0\0\x03"sv)), HasSubstr("is big-endian"));
  EXPECT_THAT(error_with("<!DOCTYPE html>"), HasSubstr("not a GGUF file"));

  GgufContents newer;
  newer.metadata.set("warploom.format_version", 2U);
  formats::write_gguf(folder / "m.gguf", newer);
  EXPECT_THAT(error(), AllOf(HasSubstr("warploom.format_version 2"), HasSubstr("newer release")));
}

TEST_F(Gguf, SaysThatACutFileIsIncomplete) {
  const std::string whole = read_text_file(fixture);
  const std::size_t needed = whole.size() - 32;  // The last tensor is padded.
  for (const std::size_t size : {0UL, 10UL, 300UL, whole.size() / 2, needed - 1}) {
    EXPECT_THAT(error_with(whole.substr(0, size)),
                HasSubstr(fmt::format("incomplete: it has {} bytes", size)));
  }
  EXPECT_THAT(error(), HasSubstr(fmt::format("should have {}", needed)));
  EXPECT_THAT(error_with("version https://git-lfs.github.com/spec/v1\nsize 77\n"),
              HasSubstr("Git LFS"));
}

TEST_F(Gguf, NamesTheDamageInAHeader) {
  EXPECT_THAT(error_with(patched("GGUF", 11, "\x7F")), HasSubstr("a count of"));
  EXPECT_THAT(error_with(patched("u16", 0, "\x63")), HasSubstr("unknown type 99"));
  EXPECT_THAT(error_with(patched("general.alignment", 4, "\x07")), HasSubstr("alignment of 7"));
  EXPECT_THAT(error_with(patched("Q4_0", 0, "\x63")), HasSubstr("has 99 axes"));
  EXPECT_THAT(error_with(patched("Q4_0", 4, "\x01")), HasSubstr("whole blocks"));
  EXPECT_THAT(error_with(patched("Q4_0", 19, "\xFF")), HasSubstr("negative"));
  EXPECT_THAT(error_with(patched("Q4_0", 24, "\x40")), HasSubstr("starts at"));
}

TEST_F(Gguf, AnyDamagedByteOfAHeaderLoadsOrIsAnError) {
  const std::string whole = read_text_file(fixture);
  int refused = 0;
  for (std::size_t i = 0; i < whole.find("Q5_0"); ++i) {
    std::string contents = whole;
    contents[i] = static_cast<char>(~contents[i]);
    const File file(folder / "m.gguf", O_WRONLY | O_CREAT);
    file.write(contents);
    refused += error() != "no error" ? 1 : 0;
  }
  EXPECT_GT(refused, 100);
}

TEST_F(Gguf, JoinsShardsFromAnyOfThemOrFromTheirFolder) {
  write_shards(3);
  for (const fs::path& path :
       {folder / "m-00001-of-00003.gguf", folder / "m-00003-of-00003.gguf", folder.path()}) {
    const Checkpoint checkpoint(path);
    EXPECT_THAT(checkpoint.weights().names(), ElementsAre("w0", "w1", "w2"));
    EXPECT_EQ(relative_error(checkpoint.weights().array("w1"), random_floats({2, 3}, 1)), 0);
    EXPECT_EQ(checkpoint.gguf().value_or(Config()).string("general.architecture"), "test");
  }
  fs::rename(folder / "m-00002-of-00003.gguf", folder / "m.gguf");
  EXPECT_THAT(error("m-00001-of-00003.gguf"), HasSubstr("has no m-00002-of-00003.gguf"));
  EXPECT_THAT(error(), HasSubstr("must end in -00002-of-00003.gguf"));
  EXPECT_THAT(error(""), HasSubstr("one of: m-00001-of-00003.gguf, m.gguf"));
  fs::copy(folder / "m-00003-of-00003.gguf", folder / "m-00002-of-00003.gguf");
  EXPECT_THAT(error("m-00001-of-00003.gguf"), HasSubstr("is not shard 2"));
}

TEST_F(Gguf, AFileThatCarriesItsConfigIgnoresItsNeighbours) {
  write_file(folder / "config.json", R"({"width": 1})");
  write_file(folder / "tokenizer.json", "{}");
  GgufContents contents;
  formats::write_gguf(folder / "m.gguf", contents);
  EXPECT_EQ(Checkpoint(folder / "m.gguf").config().integer("width"), 1);

  contents.metadata.set("warploom.format_version", 1U);
  contents.metadata.set("warploom.file.config.json", std::string(R"({"width": 2})"));
  formats::write_gguf(folder / "m.gguf", contents);
  const Checkpoint checkpoint(folder / "m.gguf");
  EXPECT_EQ(checkpoint.config().integer("width"), 2);
  EXPECT_EQ(read_text_file(checkpoint.file("config.json")), R"({"width": 2})");
  EXPECT_FALSE(checkpoint.optional_file("tokenizer.json"));
  EXPECT_THAT(error_of([&] { checkpoint.file("vocab.json"); }), HasSubstr("carries no vocab.json"));
}

TEST_F(Gguf, WritesAnyRankAndLeavesNothingAfterAFailure) {
  GgufContents contents{.tensors = {{"scalar", {random_floats({}, 1)}},
                                    {"video", {random_floats({2, 3, 1, 2, 5}, 2)}},
                                    {"long", {random_floats({4200, 1024}, 3)}, DType::q8_0}}};
  formats::write_gguf(folder / "m.gguf", contents, 2);
  const Weights weights = Checkpoint(folder / "m.gguf").weights();
  for (const formats::GgufTensor& tensor : contents.tensors) {
    const Array expected = tensor.source.array.to(tensor.dtype);
    EXPECT_EQ(weights.type(tensor.name), expected.type());
    EXPECT_TRUE(text_of(weights.array(tensor.name)) == text_of(expected));
  }
  fs::remove(folder / "m.gguf");
  contents.tensors = {{"big", {Array({1}, std::vector{1e6F})}, DType::f16}};
  EXPECT_THAT(error_of([&] { formats::write_gguf(folder / "m.gguf", contents); }),
              AllOf(HasSubstr("\"big\""), HasSubstr("65504")));
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

class ScaledWeights : public testing::Test {
 protected:
  void add(std::string_view name, std::string_view dtype, const Array& array) {
    entries.push_back(fmt::format(
        R"("{}": {{"dtype": "{}", "shape": {}, "data_offsets": [{}, {}]}})", name, dtype,
        to_string(array.shape()), data.size(), data.size() + text_of(array).size()));
    data += text_of(array);
  }

  Weights open() const {
    const std::string header = fmt::format("{{{}}}", fmt::join(entries, ","));
    write_file(folder / "model.safetensors",
               {text_of(Array({1}, std::vector{std::ssize(header)})), header, data});
    return Checkpoint(folder.path()).weights();
  }

  /// Bytes that are all finite as E4M3.
  static Array bytes(const Shape& shape, int step) {
    Array array(DType::u8, shape);
    for (int i = 0; std::uint8_t& byte : array.mutable_values<std::uint8_t>()) {
      byte = (i += step) % 251 % 256;
      if (byte == 127) byte = 0;
    }
    return array;
  }

  TemporaryFolder folder;
  std::vector<std::string> entries;
  std::string data;
};

TEST_F(ScaledWeights, Fp8TakesAScalarOrAScaleForEachRow) {
  const std::vector<float> scales{0.5F, 3, 0.01F};
  for (const auto& [layer, width] : {std::pair{"one", 32}, {"rows", 32}, {"ragged", 5}}) {
    add(fmt::format("{}.weight", layer), "F8_E4M3", bytes({3, width}, 7));
    add(fmt::format("{}.weight_scale", layer), "F32",
        layer[0] == 'o' ? Array({}, std::vector{0.5F}) : Array({3, 1}, scales));
  }
  add("one.input_scale", "F32", Array({}, std::vector{2.0F}));
  const Weights weights = open();
  EXPECT_THAT(weights.names(), ElementsAre("one.weight", "ragged.weight", "rows.weight"));
  EXPECT_EQ(weights.type("rows.weight"), (TensorType{DType::fp8, {3, 32}}));
  for (const std::string& name : weights.names()) {
    const Array stored = bytes(weights.type(name).shape, 7);
    std::vector<float> expected;
    for (const std::uint8_t byte : stored.values<std::uint8_t>()) {
      const std::size_t row = name[0] == 'o' ? 0 : expected.size() / stored.shape()[1];
      expected.push_back(ir::blocks::e4m3_to_float(byte) * scales[row]);
    }
    EXPECT_LT(relative_error(values_of(weights, name), Array(stored.shape(), expected)), 1e-6);
  }
}

TEST_F(ScaledWeights, Nvfp4HasItsEvenElementsHighAndItsScalesTiled) {
  constexpr int rows = 130, width = 96;
  const Array pairs = bytes({rows, width / 2}, 37), tiles = bytes({256, 8}, 11);
  add("x.weight", "U8", pairs);
  add("x.weight_scale", "F8_E4M3", tiles);
  add("x.weight_scale_2", "F32", Array({}, std::vector{0.25F}));
  constexpr std::array<float, 8> magnitudes{0, 0.5, 1, 1.5, 2, 3, 4, 6};
  std::vector<float> expected;
  for (int r = 0; r < rows; ++r) {
    for (int k = 0; k < width; ++k) {
      const int code = pairs.values<std::uint8_t>()[(r * width + k) / 2] >> (k % 2 == 0 ? 4 : 0);
      const int c = k / 16;
      const int at = (r / 128 * 2 + c / 4) * 512 + r % 32 * 16 + r % 128 / 32 * 4 + c % 4;
      expected.push_back(((code & 8) != 0 ? -0.25F : 0.25F) * magnitudes[code & 7] *
                         ir::blocks::e4m3_to_float(tiles.values<std::uint8_t>()[at]));
    }
  }
  const Weights weights = open();
  EXPECT_THAT(weights.names(), ElementsAre("x.weight"));
  EXPECT_EQ(weights.type("x.weight"), (TensorType{DType::nvfp4, {rows, width}}));
  EXPECT_EQ(weights.array("x.weight").bytes().data(), weights.array("x.weight").bytes().data());
  EXPECT_LT(relative_error(values_of(weights, "x.weight"), Array({rows, width}, expected)), 1e-6);

  write_file(folder / "hf_quant_config.json", "{}");
  EXPECT_THAT(error_of([&] { open(); }), HasSubstr("ModelOpt"));
}

TEST_F(ScaledWeights, OtherLayoutsAreRefusedByName) {
  add("x.weight", "F8_E4M3", bytes({256, 256}, 1));
  add("x.weight_scale_inv", "F32", Array(DType::f32, {3, 2}));
  EXPECT_THAT(error_of([&] { open().tensor("x.weight"); }),
              HasSubstr("FP8[256, 256] with the scales f32[3, 2]"));
  add("y.weight", "U8", bytes({128, 32}, 1));
  add("y.weight_scale", "F8_E4M3", bytes({128, 4}, 1));
  EXPECT_THAT(error_of([&] { open(); }), HasSubstr("y.weight_scale_2"));
}

std::map<std::string, Shape> model_shapes() {
  return {{"embed_tokens.weight", {40, 256}},
          {"embed_positions.weight", {8, 256}},
          {"a.weight", {24, 256}},
          {"a.bias", {256}},
          {"self_attn.v_proj.weight", {8, 256}},
          {"b.weight", {24, 96}},
          {"c.weight", {24, 96}},
          {"d.weight", {24, 40}},
          {"conv.weight", {4, 8, 32}}};
}

TEST(QuantiseAtLoad, ChoosesATypeForEachMatrixAndReportsEachKindOfDepartureOnce) {
  std::vector<std::string> warnings;
  const Reporter reporter{
      .on_warning = [&](std::string_view text) { warnings.emplace_back(text); }};
  const Weights dense = random_weights(model_shapes(), DType::bf16);
  const Weights weights = dense.quantised(DType::q4_k, reporter);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("get q5_0: b.weight bf16[24, 96] and 1 more"),
                                    HasSubstr("stay in floats: d.weight")));
  const std::map<std::string, DType> types{{"embed_tokens.weight", DType::q6_k},
                                           {"embed_positions.weight", DType::bf16},
                                           {"a.weight", DType::q4_k},
                                           {"self_attn.v_proj.weight", DType::q6_k},
                                           {"b.weight", DType::q5_0},
                                           {"d.weight", DType::bf16}};
  for (const auto& [name, dtype] : types) {
    EXPECT_LT(relative_error(values_of(weights, name), dense.array(name).to(dtype).to(DType::f32)),
              1e-6)
        << name;
  }
  EXPECT_THAT(error_of([&] { dense.quantised(DType::f16); }), HasSubstr("not a quantised type"));
}

TEST(QuantiseAtLoad, ScalesTheTypesOfSmallRange) {
  for (const float deviation : {1e-4F, 1e4F}) {
    const Array dense = random_floats({24, 64}, 1, deviation);
    const Weights weights({{"weight", dense}});
    // Half a step of E4M3 is up to 1/16 of a value, and of E2M1 up to 1/6 of a group's largest.
    for (const auto& [dtype, bound] : {std::pair{DType::fp8, 0.03}, {DType::nvfp4, 0.1}}) {
      const double error = relative_error(values_of(weights.quantised(dtype), "weight"), dense);
      EXPECT_THAT(error, AllOf(testing::Gt(bound / 2), testing::Lt(bound)));
    }
  }
}

TEST(QuantiseAtLoad, RandomWeightsAreMadeQuantisedAtTheirUsualScale) {
  for (const DType dtype : {DType::q4_k, DType::q8_0, DType::fp8, DType::nvfp4}) {
    const Weights weights = random_weights(model_shapes(), dtype);
    EXPECT_EQ(weights.type("a.weight").dtype, dtype);
    EXPECT_EQ(weights.type("a.bias").dtype, DType::f32);
    EXPECT_EQ(weights.type("conv.weight").dtype, DType::f32);
    const Array values = values_of(weights, "a.weight");
    double power = 0;
    for (const float value : values.values<float>()) power += value * value;
    EXPECT_NEAR(power / 24, 1, 0.1) << to_string(dtype);
  }
}

}  // namespace
}  // namespace warploom::test
