// ONNX files through the program: ONNX's own test cases, and then what goes wrong for users.

#include <cmath>
#include <nlohmann/json.hpp>

#include "cli/program.h"
#include "import/onnx/reader.h"
#include "ir/element.h"
#include "warploom/onnx_runner.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;
using test::Arguments;
using testing::AllOf;
using testing::HasSubstr;

/// The rule of ONNX's own runner: within 1e-3 of each element, and NaN where it has NaN.
testing::AssertionResult is_close(const Array& actual, const Array& expected) {
  const bool is_brain = expected.dtype() == DType::bf16;  // A .npy file holds it as f32.
  if (actual.type() != TensorType{is_brain ? DType::f32 : expected.dtype(), expected.shape()}) {
    return testing::AssertionFailure()
           << to_string(actual.type()) << " is not " << to_string(expected.type());
  }
  for (std::int64_t i = 0; i < actual.size(); ++i) {
    const ir::Number got = ir::read_element(actual.dtype(), actual.bytes().data(), i);
    const ir::Number wanted = ir::read_element(expected.dtype(), expected.bytes().data(), i);
    const bool is_near =
        is_float(expected.dtype()) &&
        std::abs(got - wanted) <= 1e-7 + (is_brain ? 0x1p-6 : 1e-3) * std::abs(wanted);
    if (got != wanted && !(is_near && std::isfinite(wanted)) &&
        !(std::isnan(got) && std::isnan(wanted))) {
      return testing::AssertionFailure() << "element " << i << " is " << got << ", not " << wanted;
    }
  }
  return testing::AssertionSuccess();
}

std::string fixture(const std::string& name) {
  return test::source_path("tests/fixtures/onnx/" + name);
}

class Onnx : public test::ProgramTest {
 protected:
  /// These cases label their bfloat16 tensors as uint16: the type, field 2, is 4 instead of 16.
  Array read_tensor(const fs::path& path, DType dtype) const {
    if (dtype != DType::bf16) return onnx::read_tensor(path);
    std::string bytes = read_text_file(path);
    write_file(folder / "relabelled.pb", bytes.replace(bytes.find("\x10\x04"), 2, "\x10\x10"));
    return onnx::read_tensor(folder / "relabelled.pb");
  }

  /// False if the case is refused by name. Anything else but the right answer fails the test.
  bool passes(const fs::path& test_case) const {
    SCOPED_TRACE(test_case.string());
    const std::string file = test_case / "model.onnx";
    const OnnxModel opened(file);
    const auto tensor = [&](const std::string& kind, std::size_t index) {
      return read_tensor(
          test_case / "test_data_set_0" / (kind + "_" + std::to_string(index) + ".pb"),
          (kind == "input" ? opened.inputs() : opened.outputs())[index].dtype);
    };
    Arguments arguments{"run", file, "--device=cpu", "--threads=1", "--output-dir", out};
    const bool is_lacking = opened.summary().find("not supported") != std::string::npos;
    for (std::size_t i = 0; i < opened.inputs().size() && !is_lacking; ++i) {
      const fs::path path = folder / (std::to_string(i) + ".npy");
      write_npy(path, tensor("input", i));
      arguments.push_back("--input=" + opened.inputs()[i].name + "=" + path.string());
    }
    fs::remove_all(out);
    if (const test::Outcome outcome = warploom(arguments); outcome.status != 0) {
      EXPECT_EQ(outcome.status, 1);
      // Four cases give 'like' another shape than their model declares.
      EXPECT_THAT(outcome.err,
                  testing::AnyOf(HasSubstr("not supported"), HasSubstr("'like' must be")));
      return false;
    }
    for (std::size_t i = 0; i < opened.outputs().size(); ++i) {
      const Array result = read_npy(fs::path(out) / (opened.outputs()[i].name + ".npy"));
      EXPECT_TRUE(is_close(result, tensor("output", i)));
    }
    return true;
  }

  int count_passes(const std::string& suite) const {
    int passed = 0, refused = 0;
    for (const auto& entry : fs::directory_iterator(installed / suite)) {
      // These hold one draw from NumPy's generator, which no other can repeat. They have their own
      // test.
      if (entry.path().filename().string().starts_with("test_bernoulli")) continue;
      ++(passes(entry.path()) ? passed : refused);
    }
    std::cout << suite << ": " << passed << " pass, " << refused << " are refused\n";
    return passed;
  }

  const fs::path installed = "/usr/share/libonnx-testdata/data";
};

TEST_F(Onnx, NodeCasesPassOrAreRefusedByName) {
  if (!fs::exists(installed)) GTEST_SKIP() << "libonnx-testdata is not installed";
  EXPECT_GE(count_passes("node"), 878);
}

constexpr std::int64_t bernoulli_runs = 2000;

/// How often each output of a Bernoulli case is 1. All others must be 0.
std::vector<double> shares_of_ones(const OnnxRunner& runner, const Array& x, bool has_seed) {
  std::vector<double> counts(x.size());
  for (std::int64_t run = 0; run < bernoulli_runs; ++run) {
    NamedArrays inputs{{"x", x}};
    if (!has_seed) inputs[std::string(random_key_input)] = Array(Shape(), std::vector{run});
    const Array y = runner(inputs).at("y"), wide = y.to(DType::f64);
    EXPECT_EQ(y.type(), (TensorType{runner.model().outputs()[0].dtype, x.shape()}));
    for (std::int64_t i = 0; i < x.size(); ++i) {
      EXPECT_THAT(wide.values<double>()[i], testing::AnyOf(0, 1));
      counts[i] += wide.values<double>()[i];
    }
  }
  for (double& count : counts) count /= bernoulli_runs;
  return counts;
}

// ONNX defines only the distribution. The expanded cases spell out `uniform > x`, so there a 1 has
// the probability 1 - x. With a seed, every run makes the same draw.
TEST_F(Onnx, BernoulliCasesHaveTheirDistribution) {
  if (!fs::exists(installed)) GTEST_SKIP() << "libonnx-testdata is not installed";
  for (const std::string name :
       {"", "_double", "_seed", "_expanded", "_double_expanded", "_seed_expanded"}) {
    const fs::path test_case = installed / "node" / ("test_bernoulli" + name);
    SCOPED_TRACE(test_case.string());
    const OnnxRunner runner(OnnxModel((test_case / "model.onnx").string()), Device("cpu"));
    const Array x = onnx::read_tensor(test_case / "test_data_set_0/input_0.pb").to(DType::f64);
    const bool has_seed = name.starts_with("_seed");
    const std::vector<double> shares = shares_of_ones(runner, x, has_seed);
    for (std::int64_t i = 0; i < x.size(); ++i) {
      const double p =
          name.ends_with("expanded") ? 1 - x.values<double>()[i] : x.values<double>()[i];
      if (has_seed) {
        EXPECT_THAT(shares[i], testing::AnyOf(0, 1));
      } else {
        EXPECT_NEAR(shares[i], p, 4 * std::sqrt(p * (1 - p) / bernoulli_runs));
      }
    }
  }
}

TEST_F(Onnx, ExportsOfOldOpsetsPassOrAreRefusedByName) {
  if (!fs::exists(installed)) GTEST_SKIP() << "libonnx-testdata is not installed";
  EXPECT_GE(count_passes("pytorch-converted") + count_passes("pytorch-operator"), 100);
}

TEST_F(Onnx, FixturesMatchOnnxRuntime) {
  for (const auto& entry : fs::directory_iterator(fixture(""))) {
    if (!fs::exists(entry.path() / "expected")) continue;
    SCOPED_TRACE(entry.path().string());
    succeed({"run", entry.path() / "model.onnx", "--input-dir", entry.path() / "inputs",
             "--precision=f32", "--output-dir", out});
    for (const auto& file : fs::directory_iterator(entry.path() / "expected")) {
      const Array actual = read_npy(out / file.path().filename()), expected = read_npy(file.path());
      ASSERT_EQ(actual.type(), expected.type()) << file.path();
      if (expected.size() == 0) continue;
      EXPECT_LT(test::relative_error(actual, expected), 1e-5) << file.path();
    }
  }
}

TEST_F(Onnx, TheModelMayFollowTheInputs) {
  const std::string inputs = fixture("encoder/inputs");
  succeed({"run", "--input", "ids=" + inputs + "/ids.npy", "mask=" + inputs + "/mask.npy",
           fixture("encoder/model.onnx"), "--output-dir", out});
  EXPECT_FALSE(fs::is_empty(out));
}

TEST_F(Onnx, BenchTakesInputsAsRunDoes) {
  const std::string inputs = fixture("encoder/inputs");
  const test::Outcome outcome =
      warploom({"bench", "--runs=1", "--input", "ids=" + inputs + "/ids.npy",
                "mask=" + inputs + "/mask.npy", fixture("encoder/model.onnx")});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, testing::Not(HasSubstr("made up")));
}

TEST_F(Onnx, NamesInAFileChooseNoFolderAndAreNoMarkup) {
  const auto field = [](int number, const std::string& bytes) {
    return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
  };
  const auto port = [&](const std::string& name) {  // Of floats.
    return field(1, name) + field(2, field(1, "\x08\x01"));
  };
  const auto model_with = [&](const Arguments& outputs) {
    std::string graph = field(11, port("<x>"));
    for (const std::string& name : outputs) {
      graph += field(1, field(1, "<x>") + field(2, name) + field(4, "Neg")) + field(12, port(name));
    }
    write_file(folder / "model.onnx", "\x08\x07" + field(7, graph) + field(8, "\x10\x0D"));
    return (folder / "model.onnx").string();
  };
  const std::string x = input("<x>", Array(DType::f32, {2}));
  succeed({"run", model_with({"../y", "/z"}), "--input", x, "--output-dir", out});
  EXPECT_TRUE(fs::exists(out + "/.._y.npy") && fs::exists(out + "/_z.npy"));
  EXPECT_THAT(refuse({"run", model_with({"a/b", "a_b"}), "--input", x, "--output-dir", out}),
              HasSubstr("would both be written"));
  EXPECT_THAT(succeed({"inspect", model_with({"y"}), "--input", x, "--stage=hir", "--format=svg"}),
              AllOf(HasSubstr("&lt;x&gt;"), testing::Not(HasSubstr("<x>"))));
}

TEST_F(Onnx, InspectShowsPortsOpsAndWhatIsLacking) {
  EXPECT_THAT(succeed({"inspect", fixture("encoder/model.onnx")}),
              AllOf(HasSubstr("opset 11"), HasSubstr("ids  i64[batch, tokens]"),
                    HasSubstr("Softmax"), testing::Not(HasSubstr("not supported"))));
  EXPECT_THAT(succeed({"inspect", fixture("lacking/model.onnx")}), HasSubstr("not supported: "));
  EXPECT_THAT(succeed({"inspect", fixture("convnet/model.onnx"), "--stage", "hir"}),
              HasSubstr("conv"));
}

TEST_F(Onnx, FlagsApplyOrAreRefused) {
  const std::string model = fixture("convnet/model.onnx");
  EXPECT_EQ(succeed({"inspect", model, "--fusion=none"}),
            succeed({"inspect", model, "--fusion=none", "--stage=fused"}));
  EXPECT_THAT(refuse({"inspect", model, "--random-weights"}), HasSubstr("does not apply"));
  EXPECT_THAT(refuse({"bench", model, "--beam-size=2"}), HasSubstr("--beam-size does not apply"));
  EXPECT_THAT(refuse({"bench", model, "--batch=2", "--input-dir=" + fixture("convnet/inputs")}),
              HasSubstr("--batch does not apply"));
}

TEST_F(Onnx, BenchTimesGivenOrMadeUpInputs) {
  for (const std::string& inputs :
       {"--input-dir=" + fixture("convnet/inputs"), std::string("--batch=3")}) {
    const auto report = nlohmann::json::parse(
        succeed({"bench", fixture("convnet/model.onnx"), inputs, "--format=json", "--runs=1"}));
    EXPECT_GT(report.at("stages").at("run").at("median_ms").get<double>(), 0);
  }
}

TEST_F(Onnx, BenchTakesShapesAndQuantises) {
  const std::string model = fixture("encoder/model.onnx");
  const test::Outcome outcome = warploom({"bench", model, "--shape=ids=2x9", "--shape=mask=2x9",
                                          "--quantize=q8_0", "--runs=1", "--device=cpu"});
  EXPECT_THAT(outcome.err, HasSubstr("made up 'ids' as i64[2, 9]"));
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("[quantised matmul]"), HasSubstr(" for /")));
  EXPECT_THAT(refuse({"bench", model, "--shape=ids=2x"}),
              HasSubstr("is not like NAME=1x3x224x224"));
  EXPECT_THAT(refuse({"bench", model, "--shape=idz=2x9"}), HasSubstr("no input 'idz'"));
}

TEST_F(Onnx, RunShowsInnerValuesAndTheFirstNan) {
  const std::string x = input("x", Array({3}, std::vector<std::int64_t>{1, 6, 3}));
  succeed({"run", "--input", x, "--output-dir", out, "--dump", "odd", "largest",
           fixture("flow/model.onnx")});
  EXPECT_EQ(read_npy(fs::path(out) / "largest.npy").values<std::int64_t>()[0], 6);

  Array image = read_npy(fixture("convnet/inputs/image.npy"));
  const auto checked = [&] {
    return Arguments{"run",           fixture("convnet/model.onnx"),
                     "--input",       input("image", image),
                     "--output-dir",  out,
                     "--check-finite"};
  };
  succeed(checked());
  std::ranges::fill(image.mutable_values<float>(), INFINITY);
  EXPECT_THAT(refuse(checked()), HasSubstr("the first NaN is in conv"));
}

TEST_F(Onnx, WrongInputsAreNamed) {
  const std::string model = fixture("encoder/model.onnx"), inputs = fixture("encoder/inputs");
  const auto with = [&](const std::string& name, const Array& array) {
    return refuse(
        {"run", model, "--input-dir", inputs, "--input", input(name, array), "--output-dir", out});
  };
  EXPECT_THAT(refuse({"run", model}), HasSubstr("needs the input 'ids', i64[batch, tokens]"));
  EXPECT_THAT(with("idz", Array(DType::i64, {2, 7})), HasSubstr("its inputs are: ids, mask"));
  EXPECT_THAT(with("ids", Array(DType::f32, {2, 7})), HasSubstr("must be i64[batch, tokens]"));
  EXPECT_THAT(with("ids", Array(DType::i64, {7})), HasSubstr("must be i64[batch, tokens]"));
  EXPECT_THAT(with("ids", Array({3, 7}, std::vector<std::int64_t>(21, 999))),
              HasSubstr("out of range"));
  EXPECT_THAT(refuse({"run", model, "--graph", "encoder"}), HasSubstr("leave out --graph"));
  EXPECT_THAT(refuse({"run", folder / "absent.onnx"}), HasSubstr("does not exist"));
}

}  // namespace
}  // namespace warploom
