// SAM 3 through the program: segment, and the named graphs.

#include <nlohmann/json.hpp>

#include "cli/program.h"
#include "support/sam3.h"
#include "warploom/image.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::AllOf;
using testing::HasSubstr;

class Segment : public ProgramTest {
 protected:
  Arguments segment(Arguments arguments) const {
    arguments.insert(arguments.begin(), {"segment", "--model", model, "--precision", "f32"});
    return arguments;
  }

  void expect_as_recorded(const std::string& name, Arguments arguments) const {
    const json recorded = json::parse(read_text_file(expected / "results.json"))["photo"][name];
    arguments.insert(arguments.begin(), {photo, "--format", "json"});
    if (recorded.contains("threshold"))
      arguments.push_back("--threshold=" + recorded["threshold"].dump());
    const json objects = json::parse(succeed(segment(arguments)))["objects"];
    ASSERT_EQ(objects.size(), recorded["objects"].size()) << name;
    for (std::size_t i = 0; i < objects.size(); ++i) {
      EXPECT_EQ(objects[i]["mask"]["size"], json({70, 97}));
      EXPECT_GE(coco_iou(objects[i]["mask"]["counts"].get<std::string>(),
                         recorded["objects"][i]["counts"].get<std::string>()),
                0.99)
          << name;
    }
  }

  void expect_graph(const std::string& graph, const std::string& name) const {
    succeed({"run", model, "--graph", graph, "--precision", "f32", "--output-dir", results,
             "--input-dir", expected / name / "inputs", "--input",
             "pixel_values=" + (expected / "pixel_values.npy").string()});
    for (const auto& entry : fs::directory_iterator(expected / name / "outputs")) {
      const Array result = read_npy(results / entry.path().filename());
      EXPECT_LT(relative_error(sam3_thinned(entry.path().stem(), result), read_npy(entry.path())),
                1e-4)
          << entry.path();
    }
  }

  std::string model = sam3_fixture();
  const std::string photo = sam3_fixture("photo.jpg");
  const fs::path expected = sam3_fixture() / "expected";
  const fs::path results = folder / "测试 é";
};

TEST_F(Segment, EachFlagGivesTheMasksOfTransformers) {
  expect_as_recorded("shoe", {"--text", "shoe"});
  expect_as_recorded("examples", {"--example", "47,8,85,40", "--negative-example", "9,30,37,62"});
  expect_as_recorded("box", {"--box", "47", "8", "85", "40"});
  expect_as_recorded("points and box", {"--point", "66,24", "--negative-point", "20,45", "--box",
                                        "47,8,85,40", "--multimask"});
  expect_as_recorded("mask", {"--mask", sam3_fixture("rough.png"), "--multimask"});
}

TEST_F(Segment, WritesEveryOutputAndCarriesOnPastABadFile) {
  create_folder(folder / "in");
  write_file(folder / "in/a.jpg", "not an image");
  write_file(folder / "in/notes.txt", "nor this");
  fs::copy_file(photo, folder / "in/b.JPG");
  const Outcome outcome =
      warploom(segment({folder / "in", "--text", "shoe", "--text", "person", "--threshold", "0",
                        "--max-objects", "2", "--output-dir", results}));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("a.jpg"), HasSubstr("1 of 2 images failed")));
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("b.JPG: 4 objects"), HasSubstr("3  person  score")));

  const json last = json::parse(read_text_file(results / "b.json"))["objects"].at(3);
  EXPECT_EQ(last["label"], "person");
  const Image mask = read_image(results / "b.mask-003.png");
  const Image piece = read_image(results / "b.cutout-003.png", {.keep_alpha = true});
  EXPECT_EQ(std::ranges::count(mask.pixels(), 255), 3 * last["area"].get<int>());
  EXPECT_EQ(piece.channels(), 4);
  EXPECT_EQ(read_image(results / "b.overlay.png").array().shape(), (Shape{70, 97, 3}));
}

TEST_F(Segment, AnotherRunLeavesOnlyItsOwnResultsAndTheFilesOfOthers) {
  const auto run = [&](const char* limit) {
    return segment({results, "--text=shoe", "--threshold=0", limit, "--output-dir", results});
  };
  create_folder(results);
  fs::copy_file(photo, results / "b.jpg");
  write_file(results / "b.json", R"({"shapes": []})");
  EXPECT_THAT(refuse(run("--max-objects=3")), HasSubstr("b.json exists"));
  fs::remove(results / "b.json");
  succeed(run("--max-objects=3"));
  for (const char* name : {"b.mask-001.png.bak", "b.mask-009.png"}) write_file(results / name, "x");
  succeed(run("--max-objects=1"));
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(results))
    names.push_back(entry.path().filename());
  EXPECT_THAT(names, testing::UnorderedElementsAre("b.jpg", "b.json", "b.overlay.png",
                                                   "b.mask-000.png", "b.cutout-000.png",
                                                   "b.mask-001.png.bak", "b.mask-009.png"));
}

TEST_F(Segment, ImagesMayFollowThePhrases) {
  create_folder(folder / "in");
  const std::string other = folder / "in/other.jpg";
  fs::copy_file(photo, other);
  const auto list = [&](Arguments words) {
    words.insert(words.end(), {"--threshold=0", "--max-objects=1"});
    return succeed(segment(words));
  };
  const std::string usual = list({photo, other, "--text", "shoe", "person"});
  EXPECT_THAT(usual, AllOf(HasSubstr("other.jpg: 2 objects"), HasSubstr("person")));
  EXPECT_EQ(list({"--text", "shoe", "person", photo, other}), usual);
  EXPECT_EQ(list({"--text", "shoe", photo, folder / "in", "--text", "person"}), usual);
  EXPECT_EQ(list({photo, "--text", "shoe", "person", other}), usual);
  EXPECT_THAT(succeed(segment({"--threshold=1", "--text", "shoe", photo, other})),
              testing::StartsWith(photo + ": 0 objects\n" + other));
  EXPECT_THAT(refuse(segment({"--text", "shoe", "person"}), 2), HasSubstr("INPUT is required"));
}

TEST_F(Segment, NamesAndPhrasesStayText) {
  const std::string phrase = "\"a\"\n../b", image = folder / "{0}%s\"\n\xFF.jpg";
  fs::copy_file(photo, image);
  const std::string list = succeed(segment(
      {image, "--text", phrase, "--threshold=0", "--max-objects=1", "--output-dir", results}));
  EXPECT_EQ(std::ranges::count(list, '\n'), 2);
  const json saved = json::parse(read_text_file(results / "{0}%s\"\n\xFF.json"));
  EXPECT_EQ(saved["objects"][0]["label"], phrase);
  EXPECT_EQ(std::distance(fs::directory_iterator(results), {}), 4);
}

TEST_F(Segment, RefusesWhatItCannotHonour) {
  EXPECT_THAT(refuse(segment({photo}), 2), HasSubstr("--text"));
  EXPECT_THAT(refuse(segment({photo, "--text", "shoe", "--box", "1,2,3,4"}), 2),
              HasSubstr("use --example"));
  EXPECT_THAT(refuse(segment({photo, "--box", "1,2,3"}), 2), HasSubstr("box"));
  EXPECT_THAT(refuse(segment({photo, "--point", "1,2", "--threshold", "0.5"}), 2),
              HasSubstr("only to --text"));
  EXPECT_THAT(refuse(segment({photo, "--point", "98,2"})), HasSubstr("outside the 97x70 image"));
  EXPECT_THAT(refuse(segment({photo, "photo.png", "--text", "shoe", "--output-dir", results})),
              HasSubstr("both be written"));
  model = sam3_fixture("plain");
  EXPECT_THAT(refuse(segment({photo, "--point", "1,2"})), HasSubstr("only SAM 3's detector"));
}

TEST_F(Segment, AGgufFileHoldsAllThatItNeeds) {
  succeed({"quantize", model, "--type", "f16", "-o", folder / "sam3.gguf"});
  model = folder / "sam3.gguf";
  expect_as_recorded("shoe", {"--text", "shoe"});
  expect_as_recorded("box", {"--box", "47,8,85,40"});
}

TEST_F(Segment, NamedGraphsMatchTransformers) {
  for (const char* graph : {"trunk", "blocks"}) {
    succeed({"run", model, "--graph", graph, "--precision", "f32", "--input-dir", expected,
             "--output-dir", results / graph});
    EXPECT_LT(relative_error(read_npy(results / graph / "last_hidden_state.npy"),
                             read_npy(expected / "last_hidden_state.npy")),
              1e-4);
  }
  expect_graph("detector", "examples");
  expect_graph("interactive", "all");
  expect_graph("interactive_single", "single");
}

TEST_F(Segment, BenchAndInspectNeedOnlyAConfig) {
  const std::string config = sam3_fixture() / "config.json";
  const auto stages = [&](const std::string& last) {
    return json::parse(succeed({"bench", config, "--random-weights", "--runs=1", "--format=json",
                                "--until", last}))["stages"];
  };
  EXPECT_EQ(stages("select").size(), 11);
  EXPECT_EQ(stages("trunk").size(), 1);
  EXPECT_THAT(refuse({"bench", config, "--random-weights", "--until", "tail"}),
              HasSubstr("image_to_masks"));
  for (const char* flag : {"--beam-size=2", "--size=64x64", "--new-tokens=3"}) {
    EXPECT_THAT(refuse({"bench", config, "--random-weights", flag}), HasSubstr("does not apply"));
  }
  for (const char* graph : {"trunk", "blocks", "detector", "interactive"}) {
    EXPECT_THAT(succeed({"inspect", config, "--random-weights", "--graph", graph}),
                HasSubstr("attention"));
  }
}

}  // namespace
}  // namespace warploom::test
