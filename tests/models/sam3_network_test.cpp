// The named graphs against transformers, and the ways in which checkpoints are stored.

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "models/sam3/network.h"
#include "support/sam3.h"
#include "support/speech.h"
#include "warploom/checkpoint.h"
#include "warploom/executable.h"
#include "warploom/gguf.h"
#include "warploom/npy.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;
using Arrays = std::map<std::string, Array>;

using test::tolerance;

sam3::Network sam3_network(const Checkpoint& checkpoint) {
  return {sam3::ModelConfig(checkpoint.config()), checkpoint.weights()};
}

NamedArrays read_folder(const fs::path& folder) {
  NamedArrays arrays;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const Array array = read_npy(entry.path());
    arrays[entry.path().stem()] = is_float(array.dtype()) ? array : array.to(DType::i32);
  }
  return arrays;
}

/// The published fixture with `from` replaced by `to` in every name, or dropped if `to` is "-".
sam3::Network renamed(const std::string& from, const std::string& to) {
  const Checkpoint checkpoint(sam3_fixture());
  Arrays arrays;
  for (const std::string& name : checkpoint.weights().names()) {
    const std::size_t at = name.find(from);
    if (at != name.npos && to == "-") continue;
    arrays[at == name.npos ? name : std::string(name).replace(at, from.size(), to)] =
        checkpoint.weights().array(name);
  }
  return {sam3::ModelConfig(checkpoint.config()), Weights(arrays)};
}

class Sam3Graphs : public testing::TestWithParam<std::string> {
 protected:
  void use(const std::string& name) {
    network = sam3_network(Checkpoint(sam3_fixture(name)));
    expected = sam3_fixture(name) / "expected";
    pixels = read_npy(expected / "pixel_values.npy");
  }
  void SetUp() override { use("published"); }

  NamedArrays run(const Graph& graph, const NamedArrays& inputs,
                  std::string_view profile = "encoder") const {
    CompileOptions options = CompileOptions::profile(profile, precision);
    options.verify_passes = true;
    return Executable(graph, device, options)(inputs);
  }

  double hidden_error(const NamedArrays& results) const {
    return relative_error(results.at("last_hidden_state"),
                          read_npy(expected / "last_hidden_state.npy"));
  }

  double trunk_error() const {
    return hidden_error(run(network->trunk(pixels.shape()), {{"pixel_values", pixels}}));
  }

  NamedArrays run_case(const std::string& name, const Graph& graph) const {
    NamedArrays inputs = read_folder(expected / name / "inputs");
    inputs["pixel_values"] = pixels;
    return run(graph, inputs);
  }

  std::map<std::string, double> errors(const std::string& name, const Graph& graph) const {
    const NamedArrays outputs = read_folder(expected / name / "outputs");
    std::map<std::string, double> errors;
    for (const auto& [port, result] : run_case(name, graph)) {
      errors[port] = relative_error(sam3_thinned(port, result), outputs.at(port));
    }
    EXPECT_EQ(errors.size(), outputs.size());
    return errors;
  }

  void expect_parity(const std::string& name, const Graph& graph) const {
    for (const auto& [port, error] : errors(name, graph))
      EXPECT_LT(error, tolerance) << name << ": " << port;
  }

  Graph detector(std::int64_t boxes = 0) const {
    return network->detector(pixels.shape(), 9, boxes);
  }

  Graph interactive(const sam3::InteractiveInputs& inputs, bool multimask = true) const {
    return network->interactive(pixels.shape(), inputs, multimask);
  }

  Array masks_of(const Checkpoint& checkpoint) {
    network = sam3_network(checkpoint);
    return run_case("examples", detector(3)).at("pred_masks");
  }

  Device device{GetParam(), {.cache = {.limit_bytes = 0}}};
  Precision precision = Precision::f32;
  std::optional<sam3::Network> network;
  fs::path expected;
  Array pixels;
};
INSTANTIATE_TEST_SUITE_P(On, Sam3Graphs, testing::ValuesIn(usable_devices()), device_label);

TEST_P(Sam3Graphs, TheTrunkMatchesWhetherOrNotTheWindowDividesTheGrid) {
  EXPECT_LT(trunk_error(), tolerance);
  use("plain");
  EXPECT_LT(trunk_error(), tolerance);
}

TEST_P(Sam3Graphs, TheBlocksRunAloneUnderEveryProfile) {
  const Array tokens = read_npy(expected / "hidden_states.npy");
  for (const char* profile : {"encoder", "prefill", "decode", "diffusion"}) {
    EXPECT_LT(
        hidden_error(run(network->blocks(tokens.shape()), {{"hidden_states", tokens}}, profile)),
        tolerance)
        << profile;
  }
}

TEST_P(Sam3Graphs, TheDetectorMatchesOnPhrases) { expect_parity("text", detector()); }

TEST_P(Sam3Graphs, TheDetectorMatchesOnExampleBoxes) { expect_parity("examples", detector(3)); }

TEST_P(Sam3Graphs, APlainModelOfOtherSizesMatches) {
  use("plain");
  expect_parity("examples", detector(3));
  EXPECT_THAT(error_of([&] { interactive({.boxes = true}); }), HasSubstr("only SAM 3's detector"));
}

TEST_P(Sam3Graphs, TheInteractiveHeadMatchesOnEachKindOfPrompt) {
  expect_parity("points", interactive({.objects = 3, .points = 4}));
  expect_parity("boxes", interactive({.objects = 3, .boxes = true}));
  expect_parity("masks", interactive({.masks = true}));
  expect_parity("all", interactive({.objects = 3, .points = 4, .boxes = true, .masks = true}));
}

TEST_P(Sam3Graphs, ASoleMaskGivesWayWhereItIsUnstable) {
  expect_parity("single", interactive({.objects = 6, .boxes = true}, false));
}

TEST_P(Sam3Graphs, HalfPrecisionStaysWithinTwiceTheReferencesError) {
  const Config recorded = Config::read(expected / "results.json").object("errors");
  for (const std::string name : {"f16", "bf16"}) {
    precision = parse_precision(name);
    std::map<std::string, double> ours = errors("text", detector());
    ours["last_hidden_state"] = trunk_error();
    for (const std::string& port : recorded.object(name).keys()) {
      EXPECT_LT(ours.at(port), 2 * recorded.object(name).number(port)) << name << ": " << port;
    }
  }
}

TEST_P(Sam3Graphs, WeightsAreFoundUnderThePrefixesOfOtherWriters) {
  network = renamed("text_model.", "");
  expect_parity("text", detector());
  network = renamed("tracker_model.", "tracker_model.tracker_model.");
  expect_parity("masks", interactive({.masks = true}));
}

TEST_P(Sam3Graphs, WeightsMayLackTheirLeadingAxesOfSizeOne) {
  const Checkpoint checkpoint(sam3_fixture());
  std::map<std::string, Array> arrays;
  for (const std::string& name : checkpoint.weights().names()) {
    Shape shape = checkpoint.weights().type(name).shape;
    while (shape.size() > 1 && shape[0] == 1) shape.erase(shape.begin());
    arrays[name] = checkpoint.weights().array(name).reshaped(shape);
  }
  ASSERT_EQ(arrays.at("detector_model.detr_decoder.presence_token.weight").shape().size(), 1);
  network = sam3::Network(sam3::ModelConfig(checkpoint.config()), Weights(arrays));
  expect_parity("text", detector());
  expect_parity("masks", interactive({.masks = true}));
}

// The frozen file is never written again: every release must read it.
TEST_P(Sam3Graphs, GgufMixesPackedAndDenseLinears) {
  const TemporaryFolder folder;
  const Checkpoint source(sam3_fixture());
  save_gguf(source, folder / "new.gguf");
  const auto hidden_of = [&](const Checkpoint& checkpoint) {
    return run(sam3_network(checkpoint).trunk(pixels.shape()), {{"pixel_values", pixels}})
        .at("last_hidden_state");
  };
  const Checkpoint written(folder / "new.gguf");
  const Weights mlp = written.weights() / "detector_model.vision_encoder.backbone.layers.0.mlp";
  EXPECT_EQ(mlp.type("fc1.weight").dtype, DType::f16);
  EXPECT_EQ(mlp.type("fc2.weight").dtype, DType::q8_0);
  EXPECT_LT(relative_error(hidden_of(written), hidden_of(source.quantised(DType::q8_0))),
            tolerance);

  const Array masks = masks_of(written);
  EXPECT_THAT(relative_error(masks, masks_of(source)), AllOf(testing::Gt(1e-4), testing::Lt(0.1)));
  const Checkpoint frozen(source_path("tests/fixtures/gguf/version1/sam3-q8_0.gguf"));
  EXPECT_LT(relative_error(masks_of(frozen), masks), tolerance);
}

TEST(Sam3Checkpoint, WeightsThatDoNotFitTheConfigAreNamed) {
  EXPECT_THAT(error_of([] { renamed("backbone", "-"); }), HasSubstr("not the weights of SAM 3"));
  EXPECT_THAT(error_of([] { renamed("box_head.layer3", "-"); }), HasSubstr("box_head.layer3"));
  EXPECT_THAT(error_of([] { renamed("tracker_neck", "-"); }), HasSubstr("tracker_neck"));
  EXPECT_EQ(error_of([] { renamed("shared_image_embedding", "-"); }), "no error");

  const auto error_with = [](const std::string& key, const nlohmann::json& value) {
    nlohmann::json config =
        nlohmann::json::parse(read_text_file(sam3_fixture("plain") / "config.json"));
    config[nlohmann::json::json_pointer(key)] = value;
    return error_of([&] {
      sam3::Network(sam3::ModelConfig(Config::parse(config.dump())),
                    Checkpoint(sam3_fixture("plain")).weights());
    });
  };
  EXPECT_THAT(error_with("/model_type", "whisper"), HasSubstr("does not describe a SAM 3 model"));
  EXPECT_THAT(error_with("/detr_decoder_config/num_queries", 6), HasSubstr("query_embed"));
  EXPECT_THAT(error_with("/detr_decoder_config/num_layers", 1),
              HasSubstr("more than the 1 layers"));
  EXPECT_THAT(error_with("/detr_encoder_config/num_attention_heads", 3),
              HasSubstr("multiple of 3"));
  EXPECT_THAT(error_with("/vision_config/scale_factors", {1, 2, 4}), HasSubstr("scale_factors"));
  EXPECT_THAT(error_with("/vision_config/backbone_config/patch_size", 0), HasSubstr("patch_size"));
  EXPECT_THAT(error_with("/vision_config/backbone_config/image_size", 16384),
              HasSubstr("more than 512 patches"));
  EXPECT_THAT(error_with("/vision_config/backbone_config/window_size", 16384),
              HasSubstr("from 1 to 512"));
}

TEST(Sam3Checkpoint, SizesThatThePositionsDoNotCoverAreRefused) {
  const sam3::Network network = sam3_network(Checkpoint(sam3_fixture()));
  EXPECT_THAT(error_of([&] { network.trunk({1, 3, 48, 48}); }), HasSubstr("[batch, 3, 42, 42]"));
  EXPECT_THAT(error_of([&] { network.blocks({1, 50, 48}); }), HasSubstr("[batch, 49, 48]"));
  EXPECT_THAT(error_of([&] { network.detector({1, 3, 42, 42}, 33, 0); }),
              HasSubstr("32 positions"));
}

TEST(Sam3Checkpoint, MetasFileHasTheTrackerToo) {
  const sam3::ModelConfig config(Checkpoint(sam3_fixture()).config());
  const auto tracker_in = [&](const fs::path& model) {
    return sam3::find_scopes(config, Checkpoint(model).weights()).tracker.value();
  };
  const auto meta = tracker_in(source_path("tests/fixtures/torch/sam3.pt"));
  const auto published = tracker_in(sam3_fixture());
  int compared = 0;
  // Meta has one table of positions for points and for the grid.
  for (const auto& [ours, theirs] :
       {std::pair(meta.body, published.body), std::pair(meta.neck, published.neck),
        std::pair(meta.grid_code, published.point_code)}) {
    for (const std::string& name : ours.names()) {
      EXPECT_EQ(relative_error(ours.array(name), theirs.array(name)), 0) << name;
      ++compared;
    }
  }
  EXPECT_GT(compared, 100);
}

TEST(Sam3Checkpoint, TheBenchmarksConfigHasTheRealTrunk) {
  const sam3::ModelConfig config(Config::read(source_path("bench/configs/sam3/config.json")));
  std::int64_t parameters = 0;
  for (const auto& [name, shape] : sam3::Network::weight_shapes(config)) {
    if (name.find(".backbone.") != name.npos) parameters += element_count(shape);
  }
  EXPECT_EQ(parameters / 1'000'000, 446);
  EXPECT_EQ(sam3::Network::weight_shapes(config),
            sam3::Network::weight_shapes(
                sam3::ModelConfig(Config::parse(R"({"model_type": "sam3_video"})"))));
}

}  // namespace
}  // namespace warploom::test
