// The five graphs against transformers, and the ways in which checkpoints are stored.

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "models/whisper/network.h"
#include "support/rows.h"
#include "support/safetensors.h"
#include "support/speech.h"
#include "warploom/executable.h"
#include "warploom/whisper.h"

namespace warploom {
namespace {

using test::cut;
using test::error_of;
using test::ints;
using test::relative_error;
using test::whisper_expected;
using test::whisper_fixture;
using testing::AllOf;
using testing::HasSubstr;

using Arrays = std::map<std::string, Array>;
using Ints = std::vector<std::int32_t>;

using test::tolerance;
constexpr std::int64_t whisper_batch = 3;
constexpr std::int64_t whisper_tokens = 7;

Array ids_at(const Ints& starts, std::int64_t count) {
  return cut<std::int32_t>(whisper_expected("input_ids").to(DType::i32), starts, count);
}

Array logits_at(const Ints& starts, std::int64_t count) {
  return cut<float>(whisper_expected("logits"), starts, count);
}

Arrays whisper_arrays(const std::string& fixture) {
  const Weights weights = Checkpoint(whisper_fixture(fixture)).weights();
  Arrays arrays;
  for (const std::string& name : weights.names()) arrays[name] = weights.array(name);
  return arrays;
}

WhisperConfig whisper_config(const std::string& fixture) {
  return WhisperConfig(Checkpoint(whisper_fixture(fixture)).config());
}

class WhisperGraphs : public testing::TestWithParam<std::string> {
 protected:
  NamedArrays run(const Graph& graph, const NamedArrays& inputs, std::string_view profile) const {
    CompileOptions options = CompileOptions::profile(profile, precision);
    options.verify_passes = true;
    return Executable(graph, device, options)(inputs);
  }

  double encoder_error(const WhisperNetwork& model, const std::string& fixture) const {
    const NamedArrays results =
        run(model.encoder(whisper_batch, model.config().mel_frames()),
            {{"input_features", whisper_expected("input_features", fixture)}}, "encoder");
    return relative_error(results.at("last_hidden_state"),
                          whisper_expected("last_hidden_state", fixture));
  }

  double decoder_error(const WhisperNetwork& model, const std::string& fixture) const {
    const NamedArrays inputs = {
        {"input_ids", whisper_expected("input_ids", fixture).to(DType::i32)},
        {"encoder_hidden_states", whisper_expected("last_hidden_state", fixture)}};
    const Graph graph =
        model.decoder(whisper_batch, whisper_tokens, model.config().encoder.positions);
    return relative_error(run(graph, inputs, "prefill").at("logits"),
                          whisper_expected("logits", fixture));
  }

  void expect_parity(const WhisperNetwork& model,
                     const std::string& fixture = "multilingual") const {
    EXPECT_LT(encoder_error(model, fixture), tolerance);
    EXPECT_LT(decoder_error(model, fixture), tolerance);
  }

  /// Runs on `ports`, which gets the new states. Returns the logits.
  Array advance(const Graph& graph, const Array& ids, const Ints& positions, const Ints& lengths) {
    ports["input_ids"] = ids;
    ports["positions"] = ints(positions);
    ports["cache_lengths"] = ints(lengths);
    NamedArrays results = run(graph, ports, ids.shape()[1] == 1 ? "decode" : "prefill");
    Array logits = results.extract("logits").mapped();
    for (const auto& [name, state] : results) ports[name] = state;
    return logits;
  }

  /// Fills the cross caches, with the rows in scattered slots.
  void hear() {
    caches.dtype = operand_type(device, {.precision = precision});
    const Array cross_slots = ints({3, 0, 2});
    ports = run(network.cross_kv(whisper_batch, caches),
                {{"encoder_hidden_states", whisper_expected("last_hidden_state")},
                 {"cross_slots", cross_slots}},
                "encoder");
    ports["cross_slots"] = cross_slots;
    ports["slots"] = ints({4, 1, 0});
  }

  Array prefill(std::int64_t count, const WhisperInputs& inputs = {}) {
    const Ints zeros(whisper_batch);
    return advance(network.prefill(whisper_batch, count, caches, inputs), ids_at(zeros, count),
                   zeros, zeros);
  }

  Array step(const Ints& positions, const WhisperInputs& inputs = {}) {
    return advance(network.step(whisper_batch, caches, inputs), ids_at(positions, 1), positions,
                   positions);
  }

  Device device{GetParam()};
  Precision precision = Precision::f32;
  WhisperNetwork network{whisper_config("multilingual"), Weights(whisper_arrays("multilingual"))};
  WhisperCaches caches{.slots = 5, .capacity = 11, .cross_slots = 4, .frames = 50};
  NamedArrays ports;
};
INSTANTIATE_TEST_SUITE_P(On, WhisperGraphs, testing::ValuesIn(test::usable_devices()),
                         test::device_label);

TEST_P(WhisperGraphs, MatchTransformers) { expect_parity(network); }

TEST_P(WhisperGraphs, MatchTransformersWithAnUntiedHeadAndOddSizes) {
  expect_parity({whisper_config("untied"), Weights(whisper_arrays("untied"))}, "untied");
}

TEST_P(WhisperGraphs, HalfPrecisionStaysWithinTwiceTheReferencesError) {
  const Config recorded = Config::read(whisper_fixture() / "expected/results.json");
  for (const std::string name : {"f16", "bf16"}) {
    SCOPED_TRACE(name);
    precision = parse_precision(name);
    const double limit = 2 * recorded.number(name + "_decoder_error");
    EXPECT_LT(encoder_error(network, "multilingual"), 2 * recorded.number(name + "_encoder_error"));
    EXPECT_LT(decoder_error(network, "multilingual"), limit);
    hear();
    EXPECT_LT(relative_error(prefill(6), logits_at({0, 0, 0}, 6)), limit);
    EXPECT_LT(relative_error(step({6, 6, 6}), logits_at({6, 6, 6}, 1)), limit);
  }
}

TEST_P(WhisperGraphs, EncoderTakesAShortOddWindow) {
  constexpr std::int64_t frames = 37;
  const std::int64_t bins = network.config().mel_bins;
  const Array rows = whisper_expected("input_features").reshaped({whisper_batch * bins, 100});
  const Array features =
      cut<float>(rows, Ints(whisper_batch * bins), frames).reshaped({whisper_batch, bins, frames});
  const NamedArrays results =
      run(network.encoder(whisper_batch, frames), {{"input_features", features}}, "encoder");
  EXPECT_LT(relative_error(results.at("last_hidden_state"), whisper_expected("short_hidden_state")),
            tolerance);
}

TEST_P(WhisperGraphs, ChainedGraphsEqualTheDecoder) {
  hear();
  EXPECT_LT(relative_error(prefill(3), logits_at({0, 0, 0}, 3)), tolerance);
  const Ints next = {3, 3, 3};
  const Array more =
      advance(network.prefill(whisper_batch, 2, caches), ids_at(next, 2), next, next);
  EXPECT_LT(relative_error(more, logits_at(next, 2)), tolerance);
  for (const std::int32_t p : {5, 6}) {
    EXPECT_LT(relative_error(step({p, p, p}), logits_at({p, p, p}, 1)), tolerance);
  }
}

TEST_P(WhisperGraphs, PrefillCanFillTheCrossCachesItself) {
  ports = {{"encoder_hidden_states", whisper_expected("last_hidden_state")},
           {"cross_slots", ints({1, 3, 0})},
           {"slots", ints({0, 2, 3})}};
  EXPECT_LT(relative_error(prefill(6, {.encoder_hidden_states = true}), logits_at({0, 0, 0}, 6)),
            tolerance);
  ports.erase("encoder_hidden_states");
  EXPECT_LT(relative_error(step({6, 6, 6}), logits_at({6, 6, 6}, 1)), tolerance);
}

TEST_P(WhisperGraphs, PrefillGivesOnlyTheLogitsAskedFor) {
  hear();
  ports["logit_indices"] = ints({4, 5, 0, 1, 2, 3}).reshaped({whisper_batch, 2});
  EXPECT_LT(relative_error(prefill(7, {.logit_indices = 2}), logits_at({4, 0, 2}, 2)), tolerance);
}

TEST_P(WhisperGraphs, EachRowHasItsOwnPosition) {
  hear();
  prefill(6);
  EXPECT_LT(relative_error(step({6, 0, 3}), logits_at({6, 0, 3}, 1)), tolerance);
}

TEST_P(WhisperGraphs, KeyMaskHidesCachedTokens) {
  hear();
  prefill(6);
  // Each row goes back to an earlier position, and appends behind the tokens that it hides.
  const Ints positions = {2, 5, 3};
  Ints mask(whisper_batch * caches.capacity, 1);
  for (std::int64_t row = 0; row < whisper_batch; ++row) {
    std::fill_n(mask.begin() + row * caches.capacity + positions[row], 6 - positions[row], 0);
  }
  ports["key_mask"] = ints(mask).reshaped({whisper_batch, caches.capacity}).to(DType::boolean);
  const Graph graph = network.step(whisper_batch, caches, {.key_mask = true});
  const Array logits = advance(graph, ids_at(positions, 1), positions, {6, 6, 6});
  EXPECT_LT(relative_error(logits, logits_at(positions, 1)), tolerance);
}

TEST_P(WhisperGraphs, KeySlotsLetARowContinueInAnotherSlot) {
  hear();
  prefill(5);
  const Ints old_slots = {4, 1, 0};
  const Ints new_slots = {2, 4, 3};
  Ints table;
  for (std::int64_t row = 0; row < whisper_batch; ++row) {
    table.insert(table.end(), 5, old_slots[row]);
    table.insert(table.end(), caches.capacity - 5, new_slots[row]);
  }
  ports["slots"] = ints(new_slots);
  ports["key_slots"] = ints(table).reshaped({whisper_batch, caches.capacity});
  for (const std::int32_t p : {5, 6}) {
    EXPECT_LT(relative_error(step({p, p, p}, {.key_slots = true}), logits_at({p, p, p}, 1)),
              tolerance);
  }
}

TEST_P(WhisperGraphs, AFullCacheIsAnError) {
  hear();
  const auto overflow = [&] {
    advance(network.step(whisper_batch, caches), ids_at({0, 0, 0}, 1), {0, 0, 0}, {0, 11, 0});
  };
  EXPECT_THAT(error_of(overflow), HasSubstr("range"));
}

TEST_P(WhisperGraphs, AnyNamePrefixWillDo) {
  for (const std::string prefix : {"", "base_model.model.model."}) {
    Arrays renamed;
    for (const auto& [name, array] : whisper_arrays("untied")) {
      renamed[name.starts_with("model.") ? prefix + name.substr(6) : "base_model." + name] = array;
    }
    expect_parity({whisper_config("untied"), Weights(renamed)}, "untied");
  }
}

TEST_P(WhisperGraphs, EitherOfTheTiedWeightsWillDo) {
  Arrays arrays = whisper_arrays("multilingual");
  arrays["proj_out.weight"] = arrays.at("model.decoder.embed_tokens.weight");
  EXPECT_LT(decoder_error({network.config(), Weights(arrays)}, "multilingual"), tolerance);
  arrays.erase("model.decoder.embed_tokens.weight");
  EXPECT_LT(decoder_error({network.config(), Weights(arrays)}, "multilingual"), tolerance);
}

// The fixture's values are exact in all three types.
TEST_P(WhisperGraphs, EveryStorageTypeGivesTheSameResults) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    Arrays arrays = whisper_arrays("multilingual");
    for (auto& [name, array] : arrays) array = array.to(dtype);
    expect_parity({network.config(), Weights(arrays)});
  }
}

TEST_P(WhisperGraphs, ShardsOfMixedTypesGiveTheSameResults) {
  const test::TemporaryFolder folder;
  const std::vector<DType> types = {DType::f32, DType::f16, DType::bf16};
  std::map<std::string, Arrays> shards;
  nlohmann::json index;
  for (const auto& [name, array] : whisper_arrays("multilingual")) {
    const std::size_t shard = index["weight_map"].size() % types.size();
    const std::string file = fmt::format("model-0000{}-of-00003.safetensors", shard + 1);
    shards[file][name] = array.to(types[shard]);
    index["weight_map"][name] = file;
  }
  for (const auto& [file, arrays] : shards) test::write_safetensors(folder / file, arrays);
  write_file(folder / "model.safetensors.index.json", index.dump());
  expect_parity({network.config(), Checkpoint(folder.path()).weights()});
}

TEST(WhisperCheckpoint, TheManifestIsWhatTransformersSaves) {
  for (const char* fixture : {"multilingual", "untied"}) {
    std::map<std::string, Shape> saved;
    for (const auto& [name, array] : whisper_arrays(fixture)) saved[name] = array.shape();
    EXPECT_EQ(WhisperNetwork::weight_shapes(whisper_config(fixture)), saved);
  }
}

TEST(WhisperCheckpoint, MismatchedWeightsAreNamed) {
  const auto load = [](const WhisperConfig& config, const Arrays& arrays) {
    return error_of([&] { const WhisperNetwork network(config, Weights(arrays)); });
  };
  const Arrays arrays = whisper_arrays("multilingual");
  const WhisperConfig config = whisper_config("multilingual");
  EXPECT_THAT(load(config, {{"wte.weight", Array(DType::f32, {2, 2})}}),
              HasSubstr("not the weights of a Whisper"));

  WhisperConfig changed = config;
  changed.mel_bins = 128;
  EXPECT_THAT(load(changed, arrays), AllOf(HasSubstr("model.encoder.conv1.weight"),
                                           HasSubstr("[32, 10, 3]"), HasSubstr("[32, 128, 3]")));
  changed = config;
  changed.decoder.layers = 1;
  EXPECT_THAT(load(changed, arrays), HasSubstr("more than the 1 layers"));
  changed = config;
  changed.tied_embeddings = false;
  EXPECT_THAT(load(changed, arrays), HasSubstr("proj_out.weight"));

  Arrays incomplete = arrays;
  incomplete.erase("model.decoder.layers.1.fc2.bias");
  EXPECT_THAT(load(config, incomplete), HasSubstr("model.decoder.layers.1.fc2.bias"));
}

TEST(WhisperCheckpoint, BadConfigsAreNamed) {
  const auto parse = [](std::string_view json) {
    return error_of([&] { const WhisperConfig config(Config::parse(json)); });
  };
  EXPECT_THAT(parse(R"({"model_type": "bert"})"), AllOf(HasSubstr("Whisper"), HasSubstr("'bert'")));
  EXPECT_THAT(parse(R"({"model_type": "whisper", "d_model": 50})"),
              HasSubstr("heads do not divide"));
  EXPECT_THAT(parse(R"({"model_type": "whisper", "decoder_layers": 0})"),
              HasSubstr("decoder_layers"));
  EXPECT_THAT(parse(R"({"model_type": "whisper", "activation_function": "x"})"),
              HasSubstr("activation 'x'"));
}

TEST(WhisperCheckpoint, SizesBeyondThePositionTablesAreRefused) {
  const WhisperNetwork network(whisper_config("multilingual"),
                               Weights(whisper_arrays("multilingual")));
  EXPECT_THAT(error_of([&] { network.encoder(1, 101); }),
              HasSubstr("1 to 100 mel frames, not 101"));
  EXPECT_THAT(error_of([&] { network.decoder(1, 29, 50); }), HasSubstr("1 to 28 tokens, not 29"));
}

}  // namespace
}  // namespace warploom
