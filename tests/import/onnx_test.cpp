// The library's side of ONNX import. The answers are checked through the program, in tests/cli.

#include "warploom/onnx.h"

#include <fmt/core.h>

#include <cmath>

#include "base/files.h"
#include "base/mapped_file.h"
#include "ir/rewrite.h"
#include "support/file_bytes.h"
#include "support/support.h"
#include "warploom/npy.h"
#include "warploom/onnx_runner.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;
using namespace test::proto;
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
  EXPECT_THAT(imported.fixed_inputs, testing::IsEmpty());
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

  const Executable executable(imported.graph, Device("cpu"));
  const Array y = executable({{"x", inputs.at("x")}}).at("../y");
  EXPECT_EQ(test::relative_error(y, Array({1, 6}, std::vector<float>{2, 4, 6, 8, 10, 12})), 0);
  EXPECT_EQ(executable({{"x", inputs.at("x")}}).at("none").shape(), Shape{0});
  EXPECT_THAT(error_of([&] { executable(inputs); }), HasSubstr("rate"));

  inputs["shape"] = Array({2}, std::vector{4, 4});
  EXPECT_THAT(error_of([&] { model.specialise(inputs); }),
              HasSubstr("Reshape '../y': f32[6] does not fill [4, 4]"));
}

TEST(Onnx, AnInputThatTheModelLacksIsRefused) {
  const OnnxRunner runner(OnnxModel(fixture("settings/model.onnx")), Device("cpu"));
  NamedArrays inputs = inputs_of("settings");
  EXPECT_TRUE(runner(inputs).contains("../y"));
  inputs["rates"] = inputs.at("rate");
  EXPECT_THAT(error_of([&] { runner(inputs); }),
              HasSubstr("has no input 'rates'; its inputs are: x, "));
}

TEST(Onnx, OneErrorListsAllThatIsLacking) {
  EXPECT_THAT(error_of([] { OnnxModel(fixture("lacking/model.onnx")).specialise({}); }),
              HasSubstr("the ops RegexFullMatch, com.example.Twist; the attribute Relu.sharpness; "
                        "the type string"));
}

TEST(Onnx, DamagedFilesAreRefused) {
  const test::TemporaryFolder folder;
  const std::string path = folder / "model.onnx";
  for (const std::string_view contents : {"", "<html>"}) {
    write_file(path, contents);
    EXPECT_THAT(error_of([&] { const OnnxModel model(path); }),
                AllOf(HasSubstr(path), HasSubstr("not an ONNX file")));
  }
  write_file(path, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90\n");
  EXPECT_THAT(error_of([&] { const OnnxModel model(path); }),
              AllOf(HasSubstr("has 90 bytes"), HasSubstr("git lfs pull")));
}

TEST(Onnx, SaysHowMuchOfAFileIsMissing) {
  const test::TemporaryFolder folder;
  const MappedFile file(fixture("encoder/model.onnx"));
  const std::string_view whole = file.text();
  const auto error_at = [&](std::size_t size) {
    write_file(folder / "model.onnx", whole.substr(0, size));
    return error_of([&] { const OnnxModel model(folder / "model.onnx"); });
  };
  EXPECT_THAT(error_at(whole.size() / 2),
              HasSubstr(fmt::format("incomplete: it has {} bytes", whole.size() / 2)));
  EXPECT_THAT(error_at(whole.size() - 1), HasSubstr(fmt::format("at least {};", whole.size())));
}

/// Models of a few nodes, with no inputs.
class OnnxNodes : public testing::Test {
 protected:
  OnnxModel open(const std::string& graph, int opset = 18) const {
    write_file(folder / "model.onnx", model(graph, opset));
    return OnnxModel(folder / "model.onnx");
  }

  Array result_of(const std::string& graph) const {
    return Executable(open(graph).specialise({}).graph, Device("cpu"))({}).at("y");
  }

  static std::vector<float> values_of(const Array& y) {
    return {y.values<float>().begin(), y.values<float>().end()};
  }

  std::string error_in(const std::string& graph) const {
    return error_of([&] { open(graph).specialise({}); });
  }

  const test::TemporaryFolder folder;
  const std::string row = floats("x", {1, 1, 4}, {1, 2, 3, 4}) + floats("w", {1, 1, 2}, {1, 1});
};

TEST_F(OnnxNodes, DoublesAreComputedAsDoubles) {
  const std::string large = tensor("large", 11, {1}, part(9, test::bytes_of(1e12 + 0.25)));
  const std::string widen = node("Cast", {"x"}, "wide", attribute("to", {11}));
  const Array y = result_of(row + large + widen + node("Add", {"wide", "large"}, "y"));
  EXPECT_THAT(std::vector(y.values<double>().begin(), y.values<double>().end()),
              ElementsAre(1e12 + 1.25, 1e12 + 2.25, 1e12 + 3.25, 1e12 + 4.25));
  EXPECT_NEAR(result_of(row + widen + node("Atan", {"wide"}, "y")).values<double>()[0],
              std::atan(1.0), 1e-15);
}

TEST_F(OnnxNodes, DoublesAreNotRoundedOnImport) {
  const auto number = [](const char* name, double value) {
    return tensor(name, 11, {1}, part(9, test::bytes_of(value)));
  };
  EXPECT_EQ(result_of(row + number("tiny", 1e-60) + node("NonZero", {"tiny"}, "y")).shape(),
            (Shape{1, 1}));
  const std::string gelu = number("root", 1.41421) + number("one", 1) + number("half", 0.5) +
                           node("Cast", {"x"}, "wide", attribute("to", {11})) +
                           node("Div", {"wide", "root"}, "a") + node("Erf", {"a"}, "b") +
                           node("Add", {"b", "one"}, "c") + node("Mul", {"wide", "c"}, "d") +
                           node("Mul", {"d", "half"}, "y");
  EXPECT_NEAR(result_of(row + gelu).values<double>()[0], (std::erf(1 / 1.41421) + 1) / 2, 1e-15);
}

TEST_F(OnnxNodes, NodesMayComeInAnyOrderButNotInACycle) {
  const std::string last = node("Add", {"a", "b"}, "y") + node("Neg", {"a"}, "b");
  EXPECT_THAT(values_of(result_of(row + node("Mul", {"a", "x"}, "y") + node("Neg", {"x"}, "a"))),
              ElementsAre(-1, -4, -9, -16));
  EXPECT_THAT(error_in(row + last + node("Neg", {"b"}, "a")), HasSubstr("cycle"));
}

// As NFNet standardises its filters. The stored statistics must not be used, nor folded.
TEST_F(OnnxNodes, BatchNormalizationInTrainingModeUsesTheBatch) {
  const Array y = result_of(row + floats("one", {1}, {1}) + floats("zero", {1}, {0}) +
                            node("Conv", {"x", "w"}, "sums") +
                            node("BatchNormalization", {"sums", "one", "zero", "zero", "one"}, "y",
                                 attribute("training_mode", {1})));
  const float edge = std::sqrt(1.5F);
  EXPECT_LT(test::relative_error(y, Array({1, 1, 3}, std::vector{-edge, 0.F, edge})), 1e-5);
}

// PyTorch works out the size of an interpolation so. In f64 the product is a little under 7.
TEST_F(OnnxNodes, ShapesAreWorkedOutInTheModelsOwnPrecision) {
  const Array y = result_of(floats("size", {1}, {10}) + floats("scale", {1}, {0.7F}) +
                            node("Mul", {"size", "scale"}, "a") + node("Floor", {"a"}, "b") +
                            node("Cast", {"b"}, "shape", attribute("to", {7})) +
                            node("ConstantOfShape", {"shape"}, "y"));
  EXPECT_EQ(y.shape(), Shape{7});
}

TEST_F(OnnxNodes, AutomaticPaddingReplacesThePads) {
  const Array y = result_of(
      row + node("Conv", {"x", "w"}, "y", word("auto_pad", "VALID") + attribute("pads", {1, 1})));
  EXPECT_THAT(values_of(y), ElementsAre(3, 5, 7));
}

TEST_F(OnnxNodes, TheLargestIntegerEndsASliceBackwardsToo) {
  const Array y = result_of(floats("x", {3}, {1, 2, 3}) + integers("back", {-1}) +
                            integers("end", {INT64_MAX}) +
                            node("Slice", {"x", "back", "end", "", "back"}, "y"));
  EXPECT_THAT(values_of(y), ElementsAre(3, 2, 1));
}

TEST_F(OnnxNodes, ARecurrentRowOfNoLengthEndsInZeros) {
  const std::string second_output = part(2, "y");
  const Array y = result_of(floats("x", {1, 2, 1}, {1, 1}) + floats("w", {1, 1, 1}, {1}) +
                            integers("lengths", {0, 1}) +
                            node("RNN", {"x", "w", "w", "", "lengths", "x"}, "all", second_output));
  EXPECT_THAT(values_of(y), ElementsAre(0, testing::FloatNear(std::tanh(2.F), 1e-5F)));
}

TEST_F(OnnxNodes, AnEmptyListJoinsATensorOfAnyRankEvenInFront) {
  const std::string join = node("Concat", {"none", "x"}, "y", attribute("axis", {2}));
  EXPECT_EQ(result_of(row + floats("none", {0}, {}) + join).shape(), (Shape{1, 1, 4}));
}

TEST_F(OnnxNodes, SettingsThatContradictTheTensorsAreRefused) {
  EXPECT_THAT(error_in(row + node("Conv", {"x", "w"}, "y", attribute("kernel_shape", {3}))),
              HasSubstr("kernel_shape is not the weight's [2]"));
  EXPECT_THAT(error_in(row + node("Split", {"x"}, "y", attribute("num_outputs", {2}))),
              HasSubstr("num_outputs"));
  EXPECT_THAT(error_in(row + node("RNN", {"x", "w", "w"}, "y", attribute("hidden_size", {3}))),
              HasSubstr("hidden_size"));
  EXPECT_THAT(
      error_in(row + integers("sizes", {1, 1, 2, 2}) + node("Resize", {"x", "", "", "sizes"}, "y")),
      HasSubstr("for each of 3 axes"));
  EXPECT_THAT(error_in(floats("x", {1, 4}, {1, 2, 3, 4}) + floats("window", {2}, {1, 1}) +
                       integers("n", {3}) + node("STFT", {"x", "n", "window", "n"}, "y")),
              HasSubstr("length of a frame"));
}

/// A graph as the attribute "body".
std::string body(const std::vector<std::string>& inputs, const std::string& nodes,
                 const std::vector<std::string>& outputs) {
  std::string graph = nodes;
  for (const std::string& name : inputs) graph += part(11, part(1, name));
  for (const std::string& name : outputs) graph += part(12, part(1, name));
  return part(5, part(1, "body") + part(6, graph));
}

TEST_F(OnnxNodes, LoopsAreWrittenOutWithinLimits) {
  const std::string doubling = body({"i", "go", "a"}, node("Add", {"a", "a"}, "b"), {"go", "b"});
  EXPECT_THAT(
      values_of(result_of(row + integers("n", {3}) + node("Loop", {"n", "", "w"}, "y", doubling))),
      ElementsAre(8, 8));
  EXPECT_THAT(error_in(row + node("Loop", {"", "", "x"}, "y", doubling)),
              HasSubstr("a loop of more than 4096 steps"));
  EXPECT_THAT(error_in(row + node("Loop", {"", "", "x", "w"}, "y", doubling)),
              HasSubstr("too few outputs"));
}

TEST_F(OnnxNodes, ASequenceIsNoTensor) {
  const std::string items = row + node("SequenceConstruct", {"x", "w"}, "s");
  EXPECT_THAT(error_in(items + node("Neg", {"s"}, "y")), HasSubstr("'s' is not a tensor"));
  EXPECT_THAT(error_in(items + node("Identity", {"s"}, "y")),
              HasSubstr("a sequence or an optional"));
  EXPECT_THAT(error_in(items + integers("i", {2}) + node("SequenceAt", {"s", "i"}, "y")),
              HasSubstr("no position 2 among 2 items"));
}

TEST_F(OnnxNodes, AFunctionCannotCallItself) {
  const std::string call = part(4, "Again") + part(1, "x") + part(2, "y");
  const std::string function = part(1, "Again") + part(4, "x") + part(5, "y") + part(7, call);
  write_file(folder / "model.onnx", model(row + part(1, call)) + part(25, function));
  EXPECT_THAT(error_of([&] { const OnnxModel model(folder / "model.onnx"); }),
              HasSubstr("Again calls itself"));
}

TEST_F(OnnxNodes, AWeightIsNotAnInputAndAnOpNeedsItsOpset) {
  const std::string graph = row + node("Relu", {"x"}, "y");
  EXPECT_THAT(error_of([&] { open(graph).specialise({{"x", Array(DType::f32, {1, 1, 4})}}); }),
              HasSubstr("'x' is a weight"));
  EXPECT_THAT(error_of([&] { open(graph, 0); }), HasSubstr("which opset its Relu is of"));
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
