// From an image file to masks, against the processors of transformers.

#include <cmath>
#include <future>

#include "support/sam3.h"
#include "support/speech.h"
#include "warploom/sam3.h"
#include "warploom/tokenizer.h"

namespace warploom::test {
namespace {

using testing::HasSubstr;
using Objects = std::vector<SegmentedObject>;

const Box ball{47, 8, 85, 40}, block{9, 30, 37, 62};

Config results() { return Config::read(sam3_fixture() / "expected/results.json"); }
Config recorded(const std::string& name) { return results().object("photo").object(name); }

void expect_as_recorded(std::span<const SegmentedObject> objects, const std::string& name) {
  SCOPED_TRACE(name);
  const std::vector<Config> expected = recorded(name).objects("objects");
  ASSERT_EQ(objects.size(), expected.size());
  for (std::size_t i = 0; i < objects.size(); ++i) {
    const auto& [label, score, box, mask] = objects[i];
    EXPECT_NEAR(score, expected[i].number("score"), 1e-4) << i;
    EXPECT_THAT((std::vector{box.x0, box.y0, box.x1, box.y1}),
                testing::Pointwise(testing::DoubleNear(0.01), expected[i].numbers("box")));
    EXPECT_GE(coco_iou(mask.coco_counts(), expected[i].string("counts")), 0.99) << i;
  }
}

std::string json_of(const Objects& objects) { return format_segmentation("", 0, 0, objects); }

class Sam3Pipeline : public testing::TestWithParam<std::string> {
 protected:
  Objects detect(const std::string& name, const ConceptPrompt& prompt) const {
    return sam.detect(image, {prompt}, {.threshold = recorded(name).number("threshold")});
  }

  Device device{GetParam(), {.strict = true}};
  Sam3 sam{Checkpoint(sam3_fixture()), device, {Precision::f32}};
  Image photo = read_image(sam3_fixture("photo.jpg"));
  Sam3::EncodedImage image = sam.encode(photo);
};
INSTANTIATE_TEST_SUITE_P(On, Sam3Pipeline, testing::ValuesIn(usable_devices()), device_label);

TEST_P(Sam3Pipeline, KeepsTheObjectsThatTransformersKeeps) {
  const Objects shoes = detect("shoe", {"Shoe"});
  ASSERT_GE(shoes.size(), 20);
  EXPECT_EQ(shoes[0].label, "Shoe");
  expect_as_recorded(shoes, "shoe");
  expect_as_recorded(detect("the red person", {"the red person"}), "the red person");
  EXPECT_TRUE(sam.detect(image, {{"shoe"}}, {.threshold = 1}).empty());
}

TEST_P(Sam3Pipeline, MetasFileGivesTheSameObjects) {
  const TemporaryFolder folder;
  std::filesystem::copy(source_path("tests/fixtures/torch/sam3.pt"), folder.path());
  // Without a config, it is expected to have the real sizes.
  EXPECT_THAT(error_of([&] { Sam3(Checkpoint(folder / "sam3.pt"), device); }),
              HasSubstr("[1024, 3, 14, 14]"));
  for (const char* name : {"config.json", "tokenizer.json"}) {
    std::filesystem::copy(sam3_fixture() / name, folder.path());
  }
  const Sam3 meta(Checkpoint(folder / "sam3.pt"), device, {Precision::f32});
  const Sam3::EncodedImage encoded = meta.encode(photo);
  const std::vector<ConceptPrompt> prompts{{"shoe", {{ball}, {block, false}}}};
  const Objects expected = sam.detect(image, prompts, {.threshold = 0});
  ASSERT_FALSE(expected.empty());
  EXPECT_EQ(json_of(meta.detect(encoded, prompts, {.threshold = 0})), json_of(expected));
  EXPECT_EQ(meta.select(encoded, {.box = ball}).size(), 1);
}

TEST_P(Sam3Pipeline, TakesExamplesWithAndWithoutAPhrase) {
  const std::vector<ExampleBox> examples = {{ball}, {block, false}};
  expect_as_recorded(detect("shoe with examples", {"shoe", examples}), "shoe with examples");
  expect_as_recorded(detect("examples", {"", examples}), "examples");
}

TEST_P(Sam3Pipeline, APromptGivesInABatchWhatItGivesAlone) {
  const std::vector<ExampleBox> examples = {{ball}, {block, false}};
  const std::vector<std::string> names = {"the red person", "shoe with examples", "shoe"};
  const std::vector<ConceptPrompt> three = {{"the red person"}, {"shoe", examples}, {"shoe"}};
  std::vector<ConceptPrompt> nine(9);  // More than run at once.
  for (int i = 0; i < 9; ++i) nine[i] = three[i % 3];
  const std::size_t each = recorded("shoe").objects("objects").size();
  const Objects objects =
      sam.detect(image, nine, {.threshold = 0, .max_objects = static_cast<int>(each)});
  ASSERT_EQ(objects.size(), 9 * each);
  for (int i = 0; i < 9; ++i)
    expect_as_recorded(std::span(objects).subspan(i * each, each), names[i % 3]);
}

TEST_P(Sam3Pipeline, SelectsAsTransformersDoes) {
  const std::vector<Click> points = {{66, 24}, {20, 45, false}};
  const SelectOptions three{.multimask = true};
  expect_as_recorded(sam.select(image, {.points = points}, three), "points");
  expect_as_recorded(sam.select(image, {.box = ball}), "box");
  expect_as_recorded(sam.select(image, {points, ball}, three), "points and box");
  expect_as_recorded(sam.select(image, {.mask = read_image(sam3_fixture("rough.png"))}, three),
                     "mask");
}

TEST_P(Sam3Pipeline, TheTransparentPartOfAMaskIsNotTheObject) {
  const Image rough = read_image(sam3_fixture("rough.png"));
  Image clear(rough.width(), rough.height(), 2);
  for (std::size_t i = 0; i < clear.pixels().size(); ++i) {
    clear.mutable_pixels()[i] = i % 2 == 0 ? 255 : rough.pixels()[i / 2 * 3];
  }
  expect_as_recorded(sam.select(image, {.mask = clear}, {.multimask = true}), "mask");
}

TEST_P(Sam3Pipeline, ImagesOfManySizesDoNotDisturbEachOther) {
  for (const auto& [width, height] :
       {std::pair(1, 1), {257, 9}, {3, 300}, {520, 256}, {260, 270}}) {
    const Sam3::EncodedImage other =
        sam.encode(resize(photo, width, height, ResizeFilter::bilinear));
    const Objects objects = sam.detect(other, {{"shoe"}}, {.threshold = 0, .max_objects = 2});
    ASSERT_EQ(objects.size(), 2);
    EXPECT_EQ(std::ssize(decode_coco(objects[0].mask.coco_counts())), width * height);
  }
  expect_as_recorded(detect("shoe", {"shoe"}), "shoe");
  image = sam.encode(photo);  // Into the buffers that the last of the others left.
  expect_as_recorded(detect("shoe", {"shoe"}), "shoe");
}

TEST_P(Sam3Pipeline, ThreadsShareAModelAndAnImage) {
  const auto work = [&] {
    const Objects shared = detect("shoe", {"shoe"}),
                  own = sam.select(sam.encode(photo), {.box = ball});
    return json_of(shared) + json_of(own);
  };
  std::vector<std::future<std::string>> threads(3);
  for (auto& thread : threads) thread = std::async(std::launch::async, work);
  const std::string expected = work();
  for (auto& thread : threads) EXPECT_EQ(thread.get(), expected);
}

TEST_P(Sam3Pipeline, BadPromptsAreRefused) {
  const auto detecting = [&](const ConceptPrompt& prompt, const DetectOptions& options = {}) {
    return error_of([&] { sam.detect(image, {prompt}, options); });
  };
  const auto selecting = [&](const ObjectPrompt& prompt) {
    return error_of([&] { sam.select(image, prompt); });
  };
  EXPECT_THAT(detecting({" "}), HasSubstr("a phrase or an example"));
  EXPECT_THAT(detecting({std::string(31, '7')}), HasSubstr("33 tokens, and the model takes 32"));
  EXPECT_EQ(detecting({std::string(30, '7')}, {.threshold = 1}), "no error");
  EXPECT_THAT(detecting({"shoe"}, {.threshold = NAN}), HasSubstr("from 0 to 1"));
  EXPECT_THAT(detecting({"shoe", {{{5, 5, 98, 20}}}}), HasSubstr("inside the 97x70 image"));
  EXPECT_THAT(selecting({}), HasSubstr("a point, a box or a mask"));
  EXPECT_THAT(selecting({.points = {{10, 71}}}), HasSubstr("outside the 97x70 image"));
  EXPECT_THAT(selecting({.box = Box{20, 5, 10, 30}}), HasSubstr("x0 < x1"));

  const Sam3 plain(Checkpoint(sam3_fixture("plain")), device);
  EXPECT_TRUE(sam.can_select());
  EXPECT_FALSE(plain.can_select());
  EXPECT_THAT(error_of([&] { plain.select(image, {.box = ball}); }),
              HasSubstr("only SAM 3's detector"));
  EXPECT_THAT(error_of([&] { plain.detect(image, {{"shoe"}}); }), HasSubstr("another model"));
}

TEST(Sam3Tokenizer, GivesTheIdsOfClip) {
  const Tokenizer tokenizer{Checkpoint(sam3_fixture())};
  for (const Config& example : results().objects("tokens")) {
    const auto ids =
        tokenizer.encode(example.string("text"), {.match_special = true, .add_special = true});
    EXPECT_THAT(ids, testing::ElementsAreArray(example.integers("ids"))) << example.string("text");
    EXPECT_EQ(tokenizer.decode(ids, {.skip_special = true}), example.string("decoded"));
  }
}

}  // namespace
}  // namespace warploom::test
