#include "warploom/checkpoint.h"

#include <cmath>

#include "base/fail.h"
#include "base/files.h"
#include "support/file_bytes.h"
#include "support/support.h"
#include "warploom/npy.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<float> floats(const Array& array) {
  const Array converted = array.to(DType::f32);
  return {converted.values<float>().begin(), converted.values<float>().end()};
}

TEST(Config, ReadsTypedValuesAndTakesNullAsAbsent) {
  const Config config = Config::parse(R"({"n": -3, "big": 1e6, "x": 0.5, "on": true, "s": "é",
      "none": null, "ids": [1, 2], "names": ["a"], "inner": {"k": 7}, "list": [{"k": 8}]})");
  EXPECT_EQ(config.integer("n"), -3);
  EXPECT_EQ(config.integer("big"), 1'000'000);
  EXPECT_EQ(config.number("x", 9), 0.5);
  EXPECT_TRUE(config.boolean("on"));
  EXPECT_EQ(config.string("s"), "é");
  EXPECT_THAT(config.integers("ids"), ElementsAre(1, 2));
  EXPECT_THAT(config.integers("n"), ElementsAre(-3));
  EXPECT_THAT(config.strings("names"), ElementsAre("a"));
  EXPECT_THAT(config.object("inner").keys(), ElementsAre("k"));
  EXPECT_EQ(config.objects("list").at(0).integer("k"), 8);
  EXPECT_FALSE(config.contains("none"));
  EXPECT_EQ(config.integer("none", 4), 4);
  EXPECT_THAT(config.integers("absent", {5}), ElementsAre(5));
}

TEST(Config, ErrorsNameFileKeyAndBothTypes) {
  const Config config = Config::parse(
      R"({"a": {"n": "8", "x": 1.5, "ids": [1, true], "huge": 9223372036854775808}})", "c.json");
  const Config inner = config.object("a");
  EXPECT_EQ(error_of([&] { inner.integer("n", 0); }),
            R"(c.json: "a.n" must be an integer, but is "8")");
  EXPECT_EQ(error_of([&] { inner.string("m"); }), R"(c.json has no "a.m")");
  EXPECT_THAT(error_of([&] { inner.integer("x"); }), HasSubstr("but is 1.5"));
  EXPECT_THAT(error_of([&] { inner.integers("ids"); }), HasSubstr("a.ids[1]"));
  EXPECT_THAT(error_of([&] { inner.integer("huge"); }), HasSubstr("below 2^63"));
}

TEST(Config, RefusesWhatIsNotAJsonObject) {
  const auto error = [](const std::string& text) {
    return error_of([&] { Config::parse(text, "c"); });
  };
  EXPECT_THAT(error("{\n\"a\": }"), AllOf(HasSubstr("c is not valid JSON"), HasSubstr("line 2")));
  EXPECT_THAT(error(""), HasSubstr("not valid JSON"));
  EXPECT_THAT(error(std::string(1 << 20, '\n')), HasSubstr("without a string or a number"));
  EXPECT_THAT(error("[1]"), HasSubstr("must hold a JSON object"));
  EXPECT_THAT(error(std::string(100'000, '[')), HasSubstr("64 levels"));
  EXPECT_THAT(error("\xFF\xFE{\0}\0"s), HasSubstr("is in UTF-16"));
}

TEST(Weights, ScopesJoinWithDots) {
  const Array ids({2}, std::vector<std::int32_t>{4, 5});
  const Weights all({{"m.layers.1.w", Array(DType::f16, {2, 3})},
                     {"m.layers.1.ids", ids},
                     {"m.layers.10.w", ids}},
                    "m.safetensors");
  const Weights layer = all / "" / "m" / "layers" / 1;
  EXPECT_EQ(layer.scope(), "m.layers.1");
  EXPECT_THAT(layer.names(), ElementsAre("ids", "w"));
  EXPECT_EQ(layer.array("w").dtype(), DType::f16);
  EXPECT_EQ(layer.tensor("w").type(), (TensorType{DType::f32, {2, 3}}));
  EXPECT_EQ(layer.optional_tensor("ids").dtype(), DType::i32);
  EXPECT_FALSE(layer.optional_tensor("bias"));
  EXPECT_THAT(
      error_of([&] { layer.tensor("idz"); }),
      HasSubstr(
          R"(m.safetensors has no weight "m.layers.1.idz"; the nearest names are "m.layers.1.ids")"));
}

TEST(Weights, RandomOnesAreScaledNonZeroAndRepeatable) {
  const std::map<std::string, Shape> shapes{{"a.weight", {101, 25, 3}},
                                            {"b.weight", {101, 25, 3}},
                                            {"a.bias", {99}},
                                            {"norm.weight", {99}}};
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    const Weights weights = random_weights(shapes, dtype, 1);
    const std::vector<float> filter = floats(weights.array("a.weight"));
    double power = 0;
    for (const float value : filter) power += value * value / static_cast<double>(filter.size());
    EXPECT_NEAR(power * 25 * 3, 1, 0.05);
    EXPECT_THAT(filter, testing::Each(testing::Ne(0)));
    EXPECT_THAT(floats(weights.array("norm.weight")), testing::Each(testing::FloatNear(1, 0.1F)));
    EXPECT_THAT(floats(weights.array("a.bias")), testing::Each(testing::FloatNear(0, 0.04F)));
    EXPECT_EQ(filter, floats(random_weights(shapes, dtype, 1).array("a.weight")));
    EXPECT_NE(filter, floats(random_weights(shapes, dtype, 2).array("a.weight")));
    EXPECT_NE(filter, floats(weights.array("b.weight")));
  }
  EXPECT_THAT(error_of([&] { random_weights(shapes, DType::i8); }), HasSubstr("float type"));
}

/// One tensor of two bytes.
std::string small_model(std::string_view name, std::string_view shape = "[2]",
                        std::string_view offsets = "[0, 2]") {
  return safetensors(fmt::format(R"({{"{}": {{"dtype": "U8", "shape": {}, "data_offsets": {}}}}})",
                                 name, shape, offsets),
                     "\x05\x06");
}

class CheckpointTest : public testing::Test {
 protected:
  Weights open() const { return Checkpoint(folder.path()).weights(); }
  std::string error() const {
    return error_of([&] { open(); });
  }
  std::string error_with(const std::string& contents) const {
    write_file(folder / "model.safetensors", contents);
    return error();
  }

  TemporaryFolder folder;
};

TEST_F(CheckpointTest, LoadsMixedAndMisalignedTypesAndDefersUnsupportedOnes) {
  write_file(folder / "model.safetensors", safetensors(R"({"__metadata__": {"format": "pt"},
      "half": {"dtype": "F16", "shape": [1], "data_offsets": [0, 2]},
      "odd": {"dtype": "F32", "shape": [], "data_offsets": [2, 6]},
      "wide": {"dtype": "BF16", "shape": [1, 1], "data_offsets": [6, 8]},
      "none": {"dtype": "I64", "shape": [0, 3], "data_offsets": [8, 8]},
      "tiny": {"dtype": "F8_E5M2", "shape": [1], "data_offsets": [8, 9]}})",
                                                       "\x00\x3E"
                                                       "\x00\x00\x20\xC0"
                                                       "\x80\x71"
                                                       "\x01"s));
  const Weights weights = open();
  EXPECT_THAT(floats(weights.array("half")), ElementsAre(1.5F));
  EXPECT_THAT(floats(weights.array("odd")), ElementsAre(-2.5F));
  EXPECT_THAT(floats(weights.array("wide")), ElementsAre(0x1p100F));
  EXPECT_THAT(weights.array("none").shape(), ElementsAre(0, 3));
  EXPECT_THAT(error_of([&] { weights.array("tiny"); }),
              AllOf(HasSubstr("\"tiny\""), HasSubstr("F8_E5M2")));
}

TEST_F(CheckpointTest, OpensOneFileWithTheConfigBesideItsLink) {
  create_folder(folder / "测试 é");
  write_file(folder / "blob", small_model("w"));
  fs::create_symlink("../blob", folder / "测试 é/tuned.safetensors");
  write_file(folder / "测试 é/config.json", R"({"width": 2})");
  const Checkpoint checkpoint(folder / "测试 é/tuned.safetensors");
  EXPECT_EQ(checkpoint.config().integer("width"), 2);
  EXPECT_FALSE(checkpoint.optional_config("generation_config.json"));
  EXPECT_THAT(floats(checkpoint.weights().array("w")), ElementsAre(5, 6));
  EXPECT_EQ(checkpoint.weights().array("w").bytes().data(),
            checkpoint.weights().array("w").bytes().data());
  EXPECT_THAT(error_of([&] { checkpoint.file("../blob"); }), HasSubstr("inside a model's folder"));
}

TEST_F(CheckpointTest, JoinsShardsAndNamesAMissingOne) {
  const fs::path index = folder / "model.safetensors.index.json";
  write_file(index, R"({"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}})");
  write_file(folder / "one.safetensors", small_model("a"));
  write_file(folder / "blob", small_model("b"));
  fs::create_symlink("blob", folder / "two.safetensors");
  EXPECT_THAT(open().names(), ElementsAre("a", "b"));

  fs::remove(folder / "blob");
  EXPECT_THAT(error(), HasSubstr("has no two.safetensors; it is a link to a missing file"));
  write_file(index, R"({"weight_map": {"c": "one.safetensors"}})");
  EXPECT_THAT(error(), HasSubstr("\"c\" in the shard one.safetensors"));
  for (const char* outside : {"../one.safetensors", "/one.safetensors"}) {
    write_file(index, fmt::format(R"({{"weight_map": {{"a": "{}"}}}})", outside));
    EXPECT_THAT(error(), HasSubstr("outside the model's folder"));
  }
}

TEST_F(CheckpointTest, SaysHowMuchOfAFileIsMissing) {
  const std::string whole = small_model("w");
  EXPECT_THAT(
      error_with(whole.substr(0, whole.size() - 1)),
      HasSubstr(fmt::format("has {} bytes and should have {}", whole.size() - 1, whole.size())));
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT(error_with(whole.substr(0, size)), HasSubstr("is incomplete")) << size;
  }
  EXPECT_THAT(error_with("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12345\n"),
              AllOf(HasSubstr("12345 bytes"), HasSubstr("git lfs pull")));
}

TEST_F(CheckpointTest, RefusesDamagedHeaders) {
  EXPECT_THAT(error_with("<!DOCTYPE html><html>"), HasSubstr("not a safetensors file"));
  EXPECT_THAT(error_with(std::string(8, '\xFF') + "{}"), HasSubstr("not a safetensors file"));
  EXPECT_THAT(error_with(small_model("w") + "x"), HasSubstr("header accounts for"));
  EXPECT_THAT(error_with(small_model("w", "[3]")), HasSubstr("takes 3 bytes"));
  EXPECT_THAT(error_with(small_model("w", "[-1, -2]")), HasSubstr("negative"));
  EXPECT_THAT(error_with(small_model("w", "[4294967296, 4294967296]")), HasSubstr("too many"));
  EXPECT_THAT(error_with(small_model("w", "[2]", "[2, 0]")), HasSubstr("impossible offsets"));
  EXPECT_THAT(error_with(small_model("w", "[0, 4294967296, 4294967296]")), HasSubstr("too many"));
  EXPECT_THAT(error_with(small_model("w", "[1]", "[1, 2]")), HasSubstr("data before it ends at 0"));
  EXPECT_THAT(error_with(small_model("w", "[2]", "[0, 9223372036854775807]")),
              HasSubstr("incomplete"));
}

TEST_F(CheckpointTest, AForeignQuantisationExplainsAMissingWeight) {
  write_file(folder / "model.safetensors", small_model("x.qweight"));
  write_file(folder / "config.json", R"({"quantization_config": {"quant_method": "hqq"}})");
  EXPECT_EQ(open().array("x.qweight").size(), 2);
  EXPECT_THAT(error_of([&] { open().tensor("x.weight"); }), HasSubstr("quantised as hqq"));
}

TEST_F(CheckpointTest, ExplainsWhatIsNotAModel) {
  EXPECT_THAT(error(), HasSubstr("has no model.safetensors"));
  for (const char* path :
       {"", "whisper", "./whisper", "/no/such", "a/b/c", "a/b/", "dir/m.safetensors"}) {
    EXPECT_THAT(error_of([&] { Checkpoint{path}; }),
                HasSubstr("does not exist as a file or folder"));
  }
}

class NpyTest : public testing::Test {
 protected:
  Array read(std::string_view descr, std::string_view fortran, std::string_view shape,
             const std::string& data) const {
    const std::string dict =
        fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }}\n", descr, fortran, shape);
    write_file(path, "\x93NUMPY\x01\x00"s + static_cast<char>(dict.size()) + '\0' + dict + data);
    return read_npy(path);
  }

  TemporaryFolder folder;
  fs::path path = folder / "a.npy";
};

TEST_F(NpyTest, EveryTypeAndRankComesBack) {
  const Array values({2, 3}, std::vector<float>{1, 0, 0, 1, 1, 0});
  for (const DType dtype :
       {DType::f32, DType::f16, DType::bf16, DType::i64, DType::i32, DType::i8, DType::i16,
        DType::u64, DType::u32, DType::u16, DType::u8, DType::boolean}) {
    write_npy(path, values.to(dtype));
    EXPECT_EQ(read_npy(path).type(),
              (TensorType{dtype == DType::bf16 ? DType::f32 : dtype, {2, 3}}));
    EXPECT_EQ(floats(read_npy(path)), floats(values));
  }
  for (const Shape& shape : {Shape{}, Shape{4}, Shape{0, 2}}) {
    write_npy(path, Array(DType::f32, shape));
    EXPECT_EQ(read_npy(path).shape(), shape);
    EXPECT_EQ((fs::file_size(path) - 4 * element_count(shape)) % 64, 0);
  }
}

TEST_F(NpyTest, QuantisedArraysAreWrittenAsFloats) {
  const Array packed = random_floats({2, 32}, 1).to(DType::q8_0);
  write_npy(path, packed);
  EXPECT_EQ(floats(read_npy(path)), floats(packed));
}

TEST_F(NpyTest, ConvertsTheOrderOfAxesAndBytes) {
  EXPECT_THAT(floats(read("'|u1'", "True", "(2, 3)", "\1\4\2\5\3\6")),
              ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(read("'>i2'", "False", "(2,)", "\xFF\xFE\x01\x02").values<std::int16_t>()[1], 258);
  EXPECT_EQ(read("'<f8'", "False", "()", "\1\0\0\0\0\0\xF8\x3F"s).values<double>()[0],
            1.5 + 0x1p-52);
}

TEST_F(NpyTest, RefusesByName) {
  const auto error = [&](const char* descr, const char* shape) {
    return error_of([&] { read(descr, "False", shape, std::string(8, '\xFF')); });
  };
  EXPECT_THAT(error("'<c8'", "(1,)"), AllOf(HasSubstr("a.npy"), HasSubstr("'<c8'")));
  EXPECT_THAT(error("[('x', '<f4')]", "(1,)"), HasSubstr("structured"));
  EXPECT_THAT(error("'<f4'", "(3,)"), HasSubstr("incomplete"));
  EXPECT_THAT(error("'<f4'", "(-1,)"), HasSubstr("other than sizes"));
  EXPECT_THAT(error("'<f4'", "(4294967296, 4294967296)"), HasSubstr("too many"));
  EXPECT_THAT(error_of([&] { read("'|u1'", "1", "(1,)", "a"); }), HasSubstr("True nor False"));
  write_file(path, "text");
  EXPECT_THAT(error_of([&] { read_npy(path); }), HasSubstr("not a NumPy"));
}

}  // namespace
}  // namespace warploom::test
