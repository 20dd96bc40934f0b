#include "models/whisper/kind.h"

#include "base/fail.h"
#include "models/registry/graph_inputs.h"
#include "models/whisper/workloads.h"
#include "warploom/whisper.h"
#include "warploom/whisper_names.h"

namespace warploom::whisper {
namespace {

using namespace registry;

WhisperNetwork network_of(const Model& model) {
  return {WhisperConfig(model.config), model.weights};
}

const Shape& encoded_shape(const NamedArrays& inputs) {
  return shape_of(inputs, "encoder_hidden_states", {"batch", "frames", "width"});
}

/// Caches that are given keep their sizes.
void size_cross_caches(WhisperCaches& caches, NamedArrays& inputs, std::int64_t batch) {
  caches.cross_slots = complete_slots(inputs, "cross_slots", batch);
  if (inputs.contains("cross.0.key")) {
    const Shape& shape = shape_of(inputs, "cross.0.key", {"slots", "heads", "frames", "features"});
    caches.cross_slots = shape[0];
    caches.frames = shape[2];
  } else if (inputs.contains("encoder_hidden_states")) {
    caches.frames = encoded_shape(inputs)[1];
  } else {
    reject(
        "the graph needs the audio: give --input encoder_hidden_states=FILE.npy, or the output "
        "of cross_kv with --input-dir");
  }
}

void size_self_caches(WhisperCaches& caches, NamedArrays& inputs, std::int64_t batch) {
  caches.slots = complete_slots(inputs, "slots", batch);
  if (inputs.contains("self.0.key")) {
    const Shape& shape = shape_of(inputs, "self.0.key", {"slots", "heads", "capacity", "features"});
    caches.slots = shape[0];
    caches.capacity = shape[2];
  } else if (inputs.contains("key_mask")) {
    caches.capacity = shape_of(inputs, "key_mask", {"batch", "capacity"})[1];
  }
}

Graph build_encoder(const Model& model, NamedArrays& inputs, DType /*state_type*/) {
  const Shape& shape = shape_of(inputs, "input_features", {"batch", "mel bins", "frames"});
  return network_of(model).encoder(shape[0], shape[2]);
}

Graph build_decoder(const Model& model, NamedArrays& inputs, DType /*state_type*/) {
  const Shape& ids = ids_shape(inputs);
  return network_of(model).decoder(ids[0], ids[1], encoded_shape(inputs)[1]);
}

Graph build_cross_kv(const Model& model, NamedArrays& inputs, DType state_type) {
  const std::int64_t batch = encoded_shape(inputs)[0];
  WhisperCaches caches{.dtype = state_type};
  size_cross_caches(caches, inputs, batch);
  return network_of(model).cross_kv(batch, caches);
}

Graph build_prefill(const Model& model, NamedArrays& inputs, DType state_type) {
  const WhisperNetwork network = network_of(model);
  const Shape& ids = ids_shape(inputs);
  inputs.try_emplace("cache_lengths", DType::i32, Shape{ids[0]});
  inputs.try_emplace("positions", inputs.at("cache_lengths"));
  WhisperCaches caches{.dtype = state_type, .capacity = network.config().decoder.positions};
  size_cross_caches(caches, inputs, ids[0]);
  size_self_caches(caches, inputs, ids[0]);

  WhisperInputs optional{.encoder_hidden_states = inputs.contains("encoder_hidden_states"),
                         .key_mask = inputs.contains("key_mask"),
                         .key_slots = inputs.contains("key_slots")};
  if (inputs.contains("logit_indices")) {
    optional.logit_indices = shape_of(inputs, "logit_indices", {"batch", "count"})[1];
  }
  return network.prefill(ids[0], ids[1], caches, optional);
}

Graph build_step(const Model& model, NamedArrays& inputs, DType state_type) {
  check_step_inputs(inputs);
  return build_prefill(model, inputs, state_type);
}

NamedArrays example_features(const Config& config) {
  const WhisperConfig c(config);
  return {{"input_features", Array(DType::f32, {1, c.mel_bins, c.mel_frames()})}};
}

NamedArrays example_encoded(const Config& config) {
  const WhisperConfig c(config);
  return {{"encoder_hidden_states", Array(DType::f32, {1, c.encoder.positions, c.width})},
          {"input_ids", Array(DType::i32, {1, 4})}};
}

template <std::int64_t tokens>
NamedArrays example_cached(const Config& config) {
  const WhisperConfig c(config);
  const Shape cross = {1, c.decoder.heads, c.encoder.positions, c.width / c.decoder.heads};
  return {{"cross.0.key", Array(DType::f32, cross)},
          {"cache_lengths", Array(DType::i32, {1})},
          {"input_ids", Array(DType::i32, {1, tokens})}};
}

class LiveStream final : public Transcriber::Stream {
 public:
  explicit LiveStream(LiveTranscriber live) : live_(std::move(live)) {}

  void push(std::span<const float> samples) override { live_.push(samples); }
  Transcript finish() override { return live_.finish(); }

 private:
  LiveTranscriber live_;
};

class Pipeline final : public Transcriber {
 public:
  Pipeline(const Checkpoint& checkpoint, const Device& device, const ModelOptions& options)
      : whisper_(checkpoint, device, {options.precision, options.batch}) {}

  Transcript transcribe(AudioReader& audio, const TranscribeOptions& options) const override {
    return whisper_.transcribe(audio, options);
  }
  std::unique_ptr<Stream> open_stream(TranscribeOptions options, LiveOptions live) const override {
    return std::make_unique<LiveStream>(
        LiveTranscriber(whisper_, std::move(options), std::move(live)));
  }
  std::vector<std::string> languages() const override { return whisper_.languages(); }

 private:
  Whisper whisper_;
};

}  // namespace

registry::ModelKind kind() {
  return {
      .model_types = {"whisper"},
      .tasks = {.transcribe = open_as<Transcriber, Pipeline>},
      .default_models = {{Task::transcribe, Whisper::default_model}},
      .expand_name = whisper_model_id,
      .graphs = {{"encoder", "encoder", build_encoder, example_features},
                 {"decoder", "prefill", build_decoder, example_encoded},
                 {"cross_kv", "encoder", build_cross_kv, example_encoded},
                 {"prefill", "prefill", build_prefill, example_cached<4>},
                 {"step", "decode", build_step, example_cached<1>}},
      .weight_shapes =
          [](const Config& config) { return WhisperNetwork::weight_shapes(WhisperConfig(config)); },
      .workloads =
          [](const Model& model, const Device& device, Precision precision,
             const WorkloadSizes& sizes) {
            return whisper_workloads(network_of(model), device, precision, sizes.batch,
                                     sizes.beam_size);
          },
      .bench_flags = {"--batch", "--beam-size"},
  };
}

}  // namespace warploom::whisper
