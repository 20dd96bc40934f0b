#include <algorithm>

#include "base/fail.h"
#include "cli/models.h"
#include "models/decoder/workloads.h"

namespace warploom::cli {
namespace {

DecoderNetwork network_of(const Model& model) {
  return {DecoderConfig(model.config), model.weights};
}

DecoderInputs optional_inputs(const NamedArrays& inputs) {
  DecoderInputs optional{.attention_mask = inputs.contains("attention_mask"),
                         .token_counts = inputs.contains("token_counts")};
  if (inputs.contains("logit_indices")) {
    optional.logit_indices = shape_of(inputs, "logit_indices", {"batch", "count"})[1];
  }
  if (inputs.contains("rope_cos")) {
    optional.rope_rows = shape_of(inputs, "rope_cos", {"positions", "pairs"})[0];
  }
  return optional;
}

Graph build_logits(const Model& model, NamedArrays& inputs, DType /*state_type*/) {
  const Shape& ids = ids_shape(inputs);
  return network_of(model).logits(ids[0], ids[1], optional_inputs(inputs));
}

/// A cache that is given keeps its sizes. A new one leaves room for some steps, but is written to
/// files, and so is no larger.
Graph build_prefill(const Model& model, NamedArrays& inputs, DType state_type) {
  constexpr std::int64_t spare_tokens = 256;
  const Shape& ids = ids_shape(inputs);
  inputs.try_emplace("cache_lengths", DType::i32, Shape{ids[0]});
  inputs.try_emplace("positions", inputs.at("cache_lengths"));
  DecoderCaches caches{state_type, complete_slots(inputs, "slots", ids[0]), ids[1] + spare_tokens};
  if (inputs.contains("attention_mask")) {
    caches.capacity = shape_of(inputs, "attention_mask", {"batch", "capacity"})[1];
  }
  for (const auto& [name, array] : inputs) {
    if (!name.starts_with("cache.")) continue;
    const Shape& shape = shape_of(inputs, name, {"slots", "heads", "capacity", "features"});
    caches.slots = shape[0];
    if (name.ends_with(".key")) caches.capacity = shape[2];
  }
  return network_of(model).prefill(ids[0], ids[1], caches, optional_inputs(inputs));
}

Graph build_step(const Model& model, NamedArrays& inputs, DType state_type) {
  check_step_inputs(inputs);
  return build_prefill(model, inputs, state_type);
}

template <std::int64_t tokens>
NamedArrays example(const Config& /*config*/) {
  return {{"cache_lengths", Array(DType::i32, {1})}, {"input_ids", Array(DType::i32, {1, tokens})}};
}

std::vector<Workload> workloads(const Model& model, const Device& device, Precision precision,
                                const BenchArguments& arguments) {
  return decoder_workloads(
      network_of(model), device, precision,
      {arguments.prompt_tokens, arguments.new_tokens, arguments.cached_tokens, arguments.batch});
}

}  // namespace

ModelKind decoder_kind() {
  return {
      .model_types = DecoderConfig::model_types(),
      .graphs = {{"logits", "prefill", build_logits, example<128>},
                 {"prefill", "prefill", build_prefill, example<128>},
                 {"step", "decode", build_step, example<1>}},
      .weight_shapes = [](const Config& config) { return DecoderConfig(config).weight_shapes(); },
      .workloads = workloads,
      .bench_flags = {"--batch", "--prompt-tokens", "--new-tokens", "--cached-tokens"},
      .half_type = [](const Model& model) { return network_of(model).half_type(); },
  };
}

}  // namespace warploom::cli
