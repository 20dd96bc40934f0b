// SAM 2, and tracking through video with it and with SAM 3, against transformers.

#include "models/registry/registry.h"
#include "models/sam/history.h"
#include "models/sam/rewind.h"
#include "models/sam3/association.h"
#include "support/devices.h"
#include "support/speech.h"
#include "support/video.h"
#include "warploom/npy.h"
#include "warploom/video_tracking.h"

namespace warploom::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const Box first_block{29, 12, 40, 27};

Image frame_of_clip(int index) {
  return read_image(video_fixture("clip/" + std::to_string(index) + ".png"));
}

/// Those of prompts.json.
std::vector<VideoPrompt> prompts() {
  return {{0, 0, {.points = {{7, 11}}}},
          {1, 3, {.box = first_block}},
          {5, 6, {.mask = read_image(video_fixture("mask.png"))}},
          {0, 10, {.points = {{27, 10}, {5, 25, false}}}},
          {1, 13, {.points = {{24, 20}}}}};
}

std::vector<TrackedFrame> track(const std::shared_ptr<Segmenter>& model,
                                const TrackOptions& options,
                                const std::filesystem::path& clip = video_fixture("clip")) {
  VideoTracking tracking(model, VideoReader(clip), options);
  std::vector<TrackedFrame> frames;
  while (std::optional<TrackedFrame> frame = tracking.next()) frames.push_back(*frame);
  return frames;
}

std::string lines_of(const std::vector<TrackedFrame>& frames) {
  std::string lines;
  for (const TrackedFrame& frame : frames) lines += format_segmentation(frame);
  return lines;
}

class SamVideo : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    const std::string_view test = testing::UnitTest::GetInstance()->current_test_info()->name();
    if (is_software(GetParam()) && !test.starts_with("TheMemory"))
      GTEST_SKIP() << "a software driver takes minutes to compile these graphs";
  }

  std::shared_ptr<Segmenter> open(const std::string& name, Precision precision = Precision::f32) {
    return open_segmenter(Checkpoint(video_fixture(name)), device, {precision});
  }

  Device device{GetParam(), {.strict = true}};
};
INSTANTIATE_TEST_SUITE_P(On, SamVideo, testing::ValuesIn(usable_devices()), device_label);

TEST_P(SamVideo, Sam2SelectsInAnImage) {
  const auto model = open("sam2");
  const auto objects =
      model->select(model->encode(frame_of_clip(0)), {.points = {{7, 11}}}, {.multimask = true});
  const nlohmann::json expected = tracked_by_transformers("sam2 image")["objects"];
  ASSERT_EQ(objects.size(), expected.size());
  for (std::size_t i = 0; i < objects.size(); ++i) {
    EXPECT_NEAR(objects[i].score, expected[i]["score"].get<double>(), 1e-4);
    EXPECT_GE(coco_iou(objects[i].mask.coco_counts(), expected[i]["counts"].get<std::string>()),
              0.99);
  }
}

TEST_P(SamVideo, TheMemoryAgreesWithTransformers) {
  NamedArrays inputs;
  for (const std::string name : {"features", "masks", "pointers"})
    inputs[name] = read_npy(video_fixture("memory/" + name + ".npy"));
  const registry::Model model = registry::read_model(Checkpoint(video_fixture("sam2")), true);
  const Graph graph =
      registry::kind_of(model.config).graphs.back().build(model, inputs, DType::f32);
  const Executable memory(graph, device, {.precision = Precision::f32});
  EXPECT_LT(relative_error(memory(inputs).at("conditioned_features"),
                           read_npy(video_fixture("memory/conditioned_features.npy"))),
            1e-4);
}

TEST_P(SamVideo, Sam2FollowsPromptsBothWaysAndTakesCorrections) {
  const auto model = open("sam2");
  expect_tracked_as(lines_of(track(model, {.prompts = prompts()})), "sam2");

  const TemporaryFolder shorter;
  for (int i = 0; i < 5; ++i) write_image(shorter / (std::to_string(i) + ".png"), frame_of_clip(i));
  expect_tracked_as(
      lines_of(track(model, {.prompts = {prompts()[0], prompts()[1]}}, shorter.path())),
      "sam2 short");
}

TEST_P(SamVideo, Sam3FollowsPromptsAndPhrases) {
  const auto model = open("sam3");
  expect_tracked_as(lines_of(track(model, {.prompts = prompts()})), "sam3");
  const std::vector<std::string> phrases{"shoe", "the red person"};
  expect_tracked_as(lines_of(track(model, {.phrases = phrases})), "phrases");

  const auto tracker = model->tracker({.phrases = phrases});
  std::string lines;
  VideoReader clip(video_fixture("clip"));
  for (int i = 0; const std::optional<VideoFrame> frame = clip.read(); ++i) {
    lines += format_segmentation(
        {i, 0, frame->image, tracker->push(model->encode(frame->image)).value()});
  }
  expect_tracked_as(lines, "phrases live");
}

// In the device's own precision. There are more of them than run at once.
TEST_P(SamVideo, ObjectsInABatchDoNotAffectEachOther) {
  const auto model = open("sam2", Precision::automatic);
  const auto tracker = model->tracker({});
  tracker->push(model->encode(frame_of_clip(0)));
  for (int id = 0; id < 18; ++id) tracker->prompt(id, {.points = {{7.0 + 20 * (id % 2), 11}}});
  std::size_t compared = 0;
  for (int i = 1; i < 5; ++i) {
    const TrackedObjects objects = tracker->push(model->encode(frame_of_clip(i))).value();
    for (const TrackedObject& object : objects) {
      const auto twin = std::ranges::find(objects, object.id % 2, &TrackedObject::id);
      ASSERT_NE(twin, objects.end());
      EXPECT_NEAR(object.score, twin->score, 0.02);
      ++compared;
    }
  }
  EXPECT_GE(compared, 18);
}

class Tracking : public testing::Test {
 protected:
  std::shared_ptr<Segmenter> model =
      open_segmenter(Checkpoint(video_fixture("sam2")), shared_device("cpu"));
};

TEST_F(Tracking, GoesOnlyInTheDirectionThatIsAsked) {
  const auto frames_with_objects = [&](TrackDirection direction) {
    std::vector<std::string> lines;
    for (const TrackedFrame& frame :
         track(model, {.prompts = {prompts()[2]}, .direction = direction}))
      lines.push_back(frame.objects.empty() ? "" : format_segmentation(frame));
    return lines;
  };
  const auto both = frames_with_objects(TrackDirection::both);
  const auto forward = frames_with_objects(TrackDirection::forward);
  const auto backward = frames_with_objects(TrackDirection::backward);
  ASSERT_EQ(both.size(), 22);
  EXPECT_NE(both[6], "");
  for (std::size_t i = 0; i < both.size(); ++i) {
    EXPECT_EQ(forward.at(i), i >= 6 ? both[i] : "") << i;
    EXPECT_EQ(backward.at(i), i <= 6 ? both[i] : "") << i;
  }
}

TEST_F(Tracking, ReadsAVideoBackwardsInStretches) {
  VideoReader clip(video_fixture("clip"));
  sam::ReversedVideo reversed(clip, 13, 4 * frame_of_clip(0).array().size());
  for (int i = 13; i >= 0; --i) {
    const TrackedFrame frame = reversed.read().value();
    EXPECT_EQ(frame.index, i);
    EXPECT_TRUE(std::ranges::equal(frame.image.pixels(), frame_of_clip(i).pixels())) << i;
  }
  EXPECT_FALSE(reversed.read());
}

TEST_F(Tracking, MistakesAreNamed) {
  const auto refusal = [&](const TrackOptions& options) {
    return error_of([&] { VideoTracking(model, VideoReader(video_fixture("clip")), options); });
  };
  EXPECT_THAT(refusal({}), HasSubstr("say what to track"));
  EXPECT_THAT(refusal({.prompts = {{0, 22, {.box = first_block}}}}), HasSubstr("has 22 frames"));
  EXPECT_THAT(refusal({.prompts = {{-1, 2, {.box = first_block}}}}), HasSubstr("id cannot be -1"));
  EXPECT_THAT(refusal({.prompts = {{0, 9, {.points = {{45, 1}}}}}}), HasSubstr("the 44x30 image"));
  EXPECT_THAT(refusal({.prompts = {{0, 0, {.box = first_block, .mask = Image(2, 2)}}}}),
              HasSubstr("cannot join points or a box"));
  EXPECT_THAT(refusal({.phrases = {"shoe"}}), HasSubstr("need facebook/sam3"));

  const auto tracker = model->tracker({});
  EXPECT_THAT(error_of([&] { tracker->prompt(0, {.box = first_block}); }),
              HasSubstr("push one first"));
  tracker->push(model->encode(frame_of_clip(0)));
  EXPECT_EQ(tracker->prompt(3, prompts()[2].prompt).size(), 1);
  EXPECT_THAT(error_of([&] { tracker->push(model->encode(Image(9, 8))); }), HasSubstr("9x8"));
  EXPECT_THAT(error_of([&] { tracker->remove(4); }), HasSubstr("no object has the id 4"));
  tracker->remove(3);
  EXPECT_THAT(tracker->push(model->encode(frame_of_clip(1))).value(), IsEmpty());

  const auto detector = open_segmenter(Checkpoint(sam3_fixture("plain")), shared_device("cpu"));
  EXPECT_THAT(error_of([&] { detector->tracker({}); }), HasSubstr("only SAM 3's detector"));
}

TEST(History, StaysBoundedHoweverManyFramesAreAnchors) {
  const sam::MemoryConfig config(Config(), 4);
  sam::History history;
  std::vector<std::int32_t> free_slots{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
  for (std::int64_t frame = 0; frame < 5000; ++frame) {
    history.forget(config, frame + 1, 64, free_slots);
    ASSERT_FALSE(free_slots.empty()) << frame;
    history.add({frame, frame % 16 == 0, free_slots.back()});
    free_slots.pop_back();
  }
  EXPECT_EQ(history.memories(config, 5000).size(), 4 + 6);
  EXPECT_LE(history.pointers(5000, 16, 5000).size(), 65);
}

TEST(Association, AnObjectThatIsNeverConfirmedLosesItsCreditAndIsHidden) {
  sam3::TrackingRules rules(Config::parse(R"({"suppress_unmatched_only_within_hotstart": false})"));
  rules.holds_back = true;
  const std::vector<sam3::Sighting> objects{{0, 1, sam3::Silhouette(std::vector{1.0F, -1.0F})}};
  sam3::Record record{.credit = 2};
  std::vector<bool> hidden;
  for (const bool is_detected : {false, false, false, true, true}) {
    const sam3::Association association(rules, std::span(objects).first(is_detected ? 1 : 0),
                                        objects);
    sam3::judge(rules, 100, association, objects, std::array{&record});
    hidden.push_back(record.is_hidden);
    EXPECT_FALSE(record.is_removed);
  }
  EXPECT_THAT(hidden, ElementsAre(false, true, true, true, false));
}

}  // namespace
}  // namespace warploom::test
