// The library's side of ONNX import. The answers are checked through the program, in tests/cli.

#include "warploom/onnx.h"

#include "base/files.h"
#include "base/mapped_file.h"
#include "ir/rewrite.h"
#include "support/support.h"
#include "warploom/npy.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;
using test::error_of;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

fs::path fixture(const std::string& name) {
  return test::source_path("tests/fixtures/onnx/" + name);
}

NamedArrays inputs_of(const std::string& name) {
  NamedArrays inputs;
  for (const auto& file : fs::directory_iterator(fixture(name) / "inputs")) {
    inputs.emplace(file.path().stem(), read_npy(file.path()));
  }
  return inputs;
}

OnnxGraph import_fixture(const std::string& name) {
  return OnnxModel(fixture(name) / "model.onnx").specialise(inputs_of(name));
}

std::map<std::string_view, int> count_ops(const Graph& graph) {
  std::map<std::string_view, int> counts;
  for (const Tensor& x : ir::topological_order(ir::roots_of(graph))) ++counts[x.node().op->name()];
  return counts;
}

TEST(Onnx, RecognisesAnEncodersParts) {
  auto ops = count_ops(import_fixture("encoder").graph);
  for (const char* op : {"attention", "layer_norm", "gelu"}) EXPECT_EQ(ops[op], 1) << op;
  for (const char* op : {"softmax", "matmul", "erf", "reduce"}) EXPECT_EQ(ops[op], 0) << op;
}

TEST(Onnx, RecognisesADecodersPartsAndTakesAnEmptyCache) {
  const OnnxGraph imported = import_fixture("decoder");
  auto ops = count_ops(imported.graph);
  for (const char* op : {"attention", "rms_norm", "gelu_tanh", "silu"}) EXPECT_EQ(ops[op], 1) << op;
  for (const char* op : {"softmax", "tanh", "sigmoid", "reduce"}) EXPECT_EQ(ops[op], 0) << op;
  EXPECT_THAT(imported.fixed_inputs, ElementsAre(testing::Key("past")));
}

TEST(Onnx, FoldsBatchNormIntoTheConvolution) {
  const Graph graph = import_fixture("convnet").graph;
  int folded = 0;
  for (const Tensor& x : ir::topological_order(ir::roots_of(graph))) {
    if (x.node().op->name() == "conv" && ir::input_of(x, 1).node().op->name() == "mul") ++folded;
  }
  EXPECT_EQ(folded, 2);
}

TEST(Onnx, InputsThatDecideABranchOrAShapeAreBuiltIn) {
  const OnnxModel model(fixture("settings/model.onnx"));
  NamedArrays inputs = inputs_of("settings");
  inputs["rate"] = Array({}, std::vector{16000});
  inputs["shape"] = Array({2}, std::vector{1, 6});
  const OnnxGraph imported = model.specialise(inputs);
  EXPECT_THAT(imported.fixed_inputs, ElementsAre(testing::Key("rate"), testing::Key("shape")));
  EXPECT_EQ(imported.empty_outputs.at("none").shape(), Shape{0});

  const Executable executable(imported.graph, Device("cpu"));
  const Array y = executable({{"x", inputs.at("x")}}).at("../y");
  EXPECT_EQ(test::relative_error(y, Array({1, 6}, std::vector<float>{2, 4, 6, 8, 10, 12})), 0);
  EXPECT_THAT(error_of([&] { executable(inputs); }), HasSubstr("rate"));

  inputs["shape"] = Array({2}, std::vector{4, 4});
  EXPECT_THAT(error_of([&] { model.specialise(inputs); }),
              HasSubstr("Reshape '../y': f32[6] does not fill [4, 4]"));
}

TEST(Onnx, OneErrorListsAllThatIsLacking) {
  EXPECT_THAT(error_of([] { OnnxModel(fixture("lacking/model.onnx")).specialise({}); }),
              HasSubstr("the ops Det, com.example.Twist; the attribute Relu.sharpness; the type "
                        "uint16"));
}

TEST(Onnx, DamagedFilesAreRefused) {
  const test::TemporaryFolder folder;
  const std::string path = folder / "model.onnx";
  const MappedFile whole(fixture("encoder/model.onnx"));
  for (const std::string_view contents :
       {std::string_view(), std::string_view("<html>"), whole.text().substr(0, 5000)}) {
    write_file(path, contents);
    EXPECT_THAT(error_of([&] { const OnnxModel model(path); }),
                AllOf(HasSubstr(path), HasSubstr("not an ONNX file")));
  }
  write_file(path, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90\n");
  EXPECT_THAT(error_of([&] { const OnnxModel model(path); }), HasSubstr("git lfs pull"));
}

class OnnxExternalData : public testing::Test {
 protected:
  OnnxExternalData() {
    create_folder(folder / "model");
    create_folder(folder / "blobs");
    fs::copy(fixture("convnet/in.data"), folder / "blobs/data");
  }

  /// The fixture, with its data at another location of the same length.
  void write_model(const fs::path& path, const std::string& location = "in.data") const {
    std::string bytes(MappedFile(fixture("convnet/model.onnx")).text());
    for (std::size_t at = 0; (at = bytes.find("in.data", at)) != bytes.npos; ++at) {
      bytes.replace(at, location.size(), location);
    }
    write_file(path, bytes);
  }

  std::string error() const {
    return error_of([&] { const OnnxModel opened(model); });
  }

  const test::TemporaryFolder folder;
  const fs::path model = folder / "model/model.onnx", data = folder / "model/in.data";
};

TEST_F(OnnxExternalData, MustBeWhole) {
  write_model(model);
  EXPECT_THAT(error(), HasSubstr("in.data"));
  write_file(data, "short");
  EXPECT_THAT(error(), HasSubstr("which has only 5"));
}

TEST_F(OnnxExternalData, CannotLeaveTheFolder) {
  fs::copy(folder / "blobs/data", folder / "data");
  write_model(model, "../data");
  EXPECT_THAT(error(), HasSubstr("outside the model's folder"));
  write_model(model);
  fs::create_symlink("../blobs/data", data);
  EXPECT_THAT(error(), HasSubstr("a link to outside the model's folder"));
}

TEST_F(OnnxExternalData, FollowsTheLinksOfAHubCache) {
  write_model(folder / "blobs/model");
  fs::create_symlink("../blobs/model", model);
  fs::create_symlink("../blobs/data", data);
  EXPECT_EQ(error(), "no error");
}

}  // namespace
}  // namespace warploom
