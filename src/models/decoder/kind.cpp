#include "models/decoder/kind.h"

#include <algorithm>

#include "base/fail.h"
#include "models/decoder/family.h"
#include "models/decoder/gguf.h"
#include "models/decoder/gguf_export.h"
#include "models/decoder/token_loop.h"
#include "models/decoder/workloads.h"
#include "models/embedding/pipelines.h"
#include "models/registry/graph_inputs.h"
#include "warploom/decoder.h"

namespace warploom::decoder {
namespace {

using namespace registry;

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
                                const WorkloadSizes& sizes) {
  return decoder_workloads(network_of(model), device, precision,
                           {sizes.prompt_tokens, sizes.new_tokens, sizes.cached_tokens, sizes.batch,
                            sizes.reuse, sizes.quantize_cache});
}

Model read_llama_cpp_file(const Checkpoint& checkpoint, bool /*with_weights*/) {
  auto [config, weights] = open_decoder_source(checkpoint);
  return {std::move(config), std::move(weights)};
}

std::optional<formats::GgufContents> describe_for_gguf(const Checkpoint& source,
                                                       const Reporter& reporter) {
  // Refuses the architectures whose matrices the quantisation policy does not know.
  if (is_llama_cpp_file(source)) open_decoder_source(source);
  if (source.gguf() || embedding::has_pooling(source)) return std::nullopt;
  std::optional<formats::GgufContents> contents = describe_for_llama_cpp(source, reporter);
  if (!contents)
    return describe_as_named(source,
                             DecoderConfig(source.config()).family->adapt(source.weights()));
  carry_file(source, "generation_config.json", *contents);
  return contents;
}

std::shared_ptr<Embedder> open_for_embedding(const Checkpoint& checkpoint, const Device& device,
                                             const ModelOptions& options) {
  DecoderConfig config(read_decoder_config(checkpoint));
  config.tied_embeddings = true;  // No head is needed.
  const DecoderNetwork network(config, open_decoder_source(checkpoint).weights);
  return embedding::make_embedder(checkpoint,
                                  {longest_context(config), network.half_type(),
                                   std::bind_front(&DecoderNetwork::encode, &network)},
                                  embedding::Pooling::last, device, options);
}

Task task_of(const Checkpoint& checkpoint) {
  return embedding::has_pooling(checkpoint) ? Task::embed : Task::generate;
}

class Pipeline final : public TextGenerator {
 public:
  Pipeline(const Checkpoint& checkpoint, const Device& device, const ModelOptions& options)
      : decoder_(checkpoint, device,
                 {options.precision, options.context, options.reporter, options.batch,
                  options.reproducible, options.token_loop, options.mmproj}) {}

  Generation chat(std::span<const ChatMessage> messages, const GenerateOptions& options,
                  const ChatOptions& layout) const override {
    return decoder_.chat(messages, options, layout);
  }
  Generation complete(std::string_view text, const GenerateOptions& options) const override {
    return decoder_.complete(text, options);
  }
  Generation generate(std::vector<TokenId> prompt, const GenerateOptions& options) const override {
    return decoder_.generate(std::move(prompt), options);
  }
  std::vector<TokenId> encode(std::string_view text, const EncodeOptions& options) const override {
    return decoder_.encode(text, options);
  }
  std::vector<TokenId> encode_chat(std::span<const ChatMessage> messages,
                                   const ChatOptions& layout) const override {
    return decoder_.encode_chat(messages, layout);
  }
  const Tokenizer& tokenizer() const override { return decoder_.tokenizer(); }
  bool has_chat_template() const override { return decoder_.has_chat_template(); }
  GeneratorLoad load() const override { return decoder_.load(); }

 private:
  Decoder decoder_;
};

}  // namespace

registry::ModelKind kind() {
  return {
      .model_types = DecoderConfig::model_types(),
      .recognises = is_llama_cpp_file,
      .read = read_llama_cpp_file,
      .lists_as_stored = true,
      .tasks = {.generate = open_as<TextGenerator, Pipeline>, .embed = open_for_embedding},
      .task_of = task_of,
      .default_models = {{Task::generate, Decoder::default_model}},
      .graphs = {{"logits", "prefill", build_logits, example<128>},
                 {"prefill", "prefill", build_prefill, example<128>},
                 {"step", "decode", build_step, example<1>}},
      .weight_shapes =
          [](const Config& config) { return DecoderNetwork::weight_shapes(DecoderConfig(config)); },
      .workloads = workloads,
      .bench_flags = {"--batch", "--prompt-tokens", "--new-tokens", "--cached-tokens", "--reuse",
                      "--quantize-cache"},
      .half_type = [](const Model& model) { return network_of(model).half_type(); },
      .describe_for_gguf = describe_for_gguf,
  };
}

}  // namespace warploom::decoder
