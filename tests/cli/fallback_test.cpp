// The flags of the host fallback, and the recurrent models in the program.

#include "cli/program.h"

namespace warploom::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class FallbackCli : public ProgramTest {
 protected:
  const std::string model = source_path("tests/fixtures/recurrent/qwen3_5");
};

TEST_F(FallbackCli, InspectShowsWhatFellBackAndStrictRefusesIt) {
  const auto inspect = [&](const std::string& name, const std::string& flag) {
    return warploom({"inspect", model, "--graph=step", "--on-host", name, flag});
  };
  const Outcome shown = inspect("gated_delta_rule", "--device=cpu");
  EXPECT_THAT(shown.out, HasSubstr("gated_delta_rule 1x1x4x8 [host fallback: matrix scan]"));
  EXPECT_THAT(shown.err, HasSubstr("running 2 of"));

  const Outcome refused = inspect("attention", "--strict");
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.err, AllOf(HasSubstr("strict"), HasSubstr("attention")));
  EXPECT_THAT(inspect("atention", "--device=cpu").err, HasSubstr("no step is or has atention"));
}

TEST_F(FallbackCli, RecurrentModelsAreTimedFromTheirConfigs) {
  for (const auto& [fixture, op] :
       {std::pair("mamba2", "mamba2_scan"), std::pair("qwen3_5", "gated_delta_rule")}) {
    EXPECT_THAT(succeed({"bench", source_path("tests/fixtures/recurrent") / fixture / "config.json",
                         "--random-weights", "--quantize=q8_0", "--device=cpu", "--strict",
                         "--runs=1", "--cached-tokens=9"}),
                HasSubstr(op));
  }
}

}  // namespace
}  // namespace warploom::test
