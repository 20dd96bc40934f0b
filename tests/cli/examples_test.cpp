// The programs under examples/, which lie beside the test programs.

#include <fmt/core.h>

#include <cstdio>
#include <memory>
#include <sstream>

#include "cli/program.h"
#include "support/sam3.h"
#include "support/speech.h"
#include "warploom/config.h"

namespace warploom::test {
namespace {

std::string output_of(const std::string& command) {
  // NOLINTNEXTLINE(bugprone-command-processor)
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen(command.c_str(), "r"), pclose);
  std::string text(1 << 12, '\0');
  text.resize(pipe ? std::fread(text.data(), 1, text.size(), pipe.get()) : 0);
  return text;
}

void expect_top_five(const std::string& model, const std::string& name) {
  const auto program = program_path().replace_filename("classify_image");
  std::istringstream lines(output_of(fmt::format("'{}' '{}' '{}' cpu", program.string(),
                                                 sam3_fixture("photo.jpg").string(), model)));
  for (const Config& expected :
       Config::read(source_path("tests/fixtures/vit/expected.json")).objects(name)) {
    double probability = 0;
    std::string label;
    std::getline(lines >> probability >> std::ws, label);
    EXPECT_EQ(label, expected.string("label"));
    EXPECT_NEAR(probability, expected.number("probability"), 1e-5);
  }
}

TEST(ClassifyImage, GivesTheTopFiveOfTransformers) {
  expect_top_five(source_path("tests/fixtures/vit"), "tiny");
}

TEST(ClassifyImage, DoesSoOnRealWeights) {
  const char* model = "google/vit-base-patch16-224";
  if (const auto reason = hub_model_unavailable(model)) GTEST_SKIP() << *reason;
  expect_top_five(model, "real");
}

}  // namespace
}  // namespace warploom::test
