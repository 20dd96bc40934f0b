// The files that tools/make_torch_fixtures.py writes with torch.save.

#include <fstream>

#include "base/files.h"
#include "support/support.h"
#include "warploom/checkpoint.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

fs::path fixture(const std::string& name) { return source_path("tests/fixtures/torch") / name; }

Weights open(const fs::path& path) { return Checkpoint(path).weights(); }

void expect_all_of(const Weights& expected, const Weights& actual) {
  ASSERT_FALSE(expected.names().empty());
  for (const std::string& name : expected.names()) {
    EXPECT_EQ(actual.type(name), expected.type(name)) << name;
    EXPECT_TRUE(std::ranges::equal(actual.array(name).bytes(), expected.array(name).bytes()))
        << name;
  }
}

std::vector<std::int64_t> integers(const Array& array) {
  const Array wide = array.to(DType::i64);
  return {wide.values<std::int64_t>().begin(), wide.values<std::int64_t>().end()};
}

class TorchFile : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, TorchFile,
                         testing::Values("views.pt", "legacy.pt", "protocol5.pt", "deflated.pt",
                                         "zip64.pt"));

TEST_P(TorchFile, HoldsWhatSafetensorsDoes) {
  const Weights weights = open(fixture(GetParam()));
  expect_all_of(open(fixture("views.safetensors")), weights);
  EXPECT_EQ(weights.type("float64").dtype, DType::f64);
  EXPECT_EQ(weights.tensor("float64").dtype(), DType::f32);
  EXPECT_EQ(weights.array("tied").bytes().data(), weights.array("whole").bytes().data());
  EXPECT_THAT(error_of([&] { weights.array("complex"); }), HasSubstr("C64"));
  EXPECT_THAT(error_of([&] { weights.array("sparse"); }), HasSubstr("sparse_tensor"));
}

TEST_P(TorchFile, ACutIsReportedAndNoChangedByteDoesHarm) {
  const TemporaryFolder folder;
  const std::string whole = read_text_file(fixture(GetParam()));
  const auto error_with = [&](const std::string& contents) {
    std::ofstream(folder / "m.bin", std::ios::binary) << contents;
    return error_of([&] {
      const Weights weights = open(folder / "m.bin");
      for (const std::string& name : weights.names()) error_of([&] { weights.array(name); });
    });
  };
  for (std::size_t size = 40; size + 200 < whole.size(); size += 97) {
    EXPECT_THAT(error_with(whole.substr(0, size)), HasSubstr("m.bin is incomplete")) << size;
  }
  for (std::size_t at = 0; at < whole.size(); at += 23) {
    std::string changed = whole;
    changed[at] = static_cast<char>(changed[at] ^ 0x55);
    EXPECT_THAT(error_with(changed), testing::AnyOf("no error", HasSubstr("m.bin"))) << at;
  }
}

TEST(Torch, ReadsTheRarerIntegerTypes) {
  for (const char* file : {"unsigned.pt", "unsigned.safetensors"}) {
    for (const char* name : {"uint16", "uint32", "uint64"}) {
      EXPECT_THAT(integers(open(fixture(file)).array(name)), ElementsAre(1, 65535)) << file;
    }
  }
  EXPECT_THAT(integers(open(fixture("unsigned.safetensors")).array("int16")), ElementsAre(-2, 3));
}

TEST(Torch, ATrainersCheckpointGivesTheModelAndRunsNoCode) {
  const Weights weights = open(fixture("trainer.ckpt"));
  EXPECT_THAT(weights.names(), ElementsAre("0.bias", "0.weight", "1.num_batches_tracked",
                                           "1.running_mean", "1.running_var", "ema.steps.0"));
  EXPECT_THAT(integers(weights.array("ema.steps.0")), ElementsAre(7));
  EXPECT_FALSE(fs::exists("unpickled"));

  const Weights module = open(fixture("module.pth"));
  EXPECT_EQ(module.names().size(), 5);
  expect_all_of(module, weights);
}

TEST(Torch, AFolderMayHaveShardsOrOneFile) {
  const Weights expected = open(source_path("tests/fixtures/decoder/llama"));
  expect_all_of(expected, open(fixture("sharded")));

  const TemporaryFolder folder;
  fs::copy(fixture("views.pt"), folder / "tuned.pt");
  EXPECT_THAT(error_of([&] { open(folder.path()); }), HasSubstr("to use tuned.pt"));
  fs::rename(folder / "tuned.pt", folder / "pytorch_model.bin");
  EXPECT_TRUE(open(folder.path()).contains("whole"));
  fs::copy(fixture("unsigned.safetensors"), folder / "model.safetensors");
  EXPECT_FALSE(open(folder.path()).contains("whole"));
}

TEST(Torch, SaysWhatElseAFileIs) {
  const TemporaryFolder folder;
  const auto error_with = [&](const std::string& contents) {
    write_file(folder / "m.bin", contents);
    return error_of([&] { open(folder / "m.bin"); });
  };
  EXPECT_THAT(error_with("<!DOCTYPE html>"), HasSubstr("not a file that torch.save wrote"));
  EXPECT_THAT(error_with("lmgg"), HasSubstr("whisper.cpp"));
  EXPECT_THAT(error_with("version https://git-lfs.github.com/spec/v1\n"),
              HasSubstr("git lfs pull"));

  // The shape (4, 5, 6) becomes (9, 5, 6).
  std::string contents = read_text_file(fixture("legacy.pt"));
  contents.at(contents.find("K\4K\5K\6") + 1) = 9;
  EXPECT_THAT(error_with(contents), AllOf(HasSubstr("\"whole\""), HasSubstr("past its storage")));
}

}  // namespace
}  // namespace warploom::test
