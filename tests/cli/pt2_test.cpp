#include "cli/program.h"
#include "warploom/checkpoint.h"

namespace warploom {
namespace {

using testing::AllOf;
using testing::HasSubstr;

std::string pt2_fixture(const std::string& name) {
  return test::source_path("tests/fixtures/pt2/" + name);
}

using Pt2 = test::ProgramTest;

TEST_F(Pt2, RunWritesEachOutput) {
  const Weights sample = Checkpoint(pt2_fixture("encoder.safetensors")).weights() / 0;
  succeed({"run", pt2_fixture("encoder.pt2"), "--device=cpu", "--output-dir", out, "--input",
           input("ids", sample.array("ids")), "--input", input("mask", sample.array("mask"))});
  for (const std::string name : {"logits", "pooled"}) {
    const Array result = read_npy(std::filesystem::path(out) / (name + ".npy"));
    EXPECT_LT(test::relative_error(result, sample.array(name)), 1e-4);
  }
}

TEST_F(Pt2, InspectAndBenchNeedNoInputs) {
  EXPECT_THAT(succeed({"inspect", pt2_fixture("encoder.pt2")}),
              AllOf(HasSubstr("ids"), HasSubstr("logits"), HasSubstr("layer_norm")));
  EXPECT_THAT(succeed({"bench", pt2_fixture("encoder.pt2"), "--device=cpu"}), HasSubstr("matmul"));
}

TEST_F(Pt2, LackingOpsAreNamedBeforeInputsAreAskedFor) {
  EXPECT_THAT(refuse({"run", pt2_fixture("lacking.pt2"), "--output-dir", out}),
              AllOf(HasSubstr("mine.shuffle"), HasSubstr("special_airy_ai")));
}

}  // namespace
}  // namespace warploom
