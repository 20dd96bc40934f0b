#include "models/bert/kind.h"

#include "base/fail.h"
#include "models/bert/gguf.h"
#include "models/bert/network.h"
#include "models/embedding/pipelines.h"
#include "models/registry/graph_inputs.h"

namespace warploom::bert {
namespace {

using namespace registry;

Network network_of(const Model& model) { return {ModelConfig(model.config), model.weights}; }

Network open_network(const Checkpoint& checkpoint) {
  const ModelConfig config(read_config(checkpoint));
  return {config, read_weights(checkpoint)};
}

std::shared_ptr<Embedder> open_for_embedding(const Checkpoint& checkpoint, const Device& device,
                                             const ModelOptions& options) {
  return embedding::make_embedder(checkpoint, open_network(checkpoint).encoder(),
                                  embedding::Pooling::mean, device, options);
}

std::shared_ptr<Reranker> open_for_reranking(const Checkpoint& checkpoint, const Device& device,
                                             const ModelOptions& options) {
  const Network network = open_network(checkpoint);
  return embedding::make_reranker(checkpoint, network.encoder(),
                                  std::bind_front(&Network::classify, &network), device, options);
}

Task task_of(const Checkpoint& checkpoint) {
  const bool reranks =
      ModelConfig(read_config(checkpoint)).classifies && !embedding::has_pooling(checkpoint);
  return reranks ? Task::rerank : Task::embed;
}

Graph build_hidden_states(const Model& model, NamedArrays& inputs, DType /*state_type*/) {
  const Shape ids = ids_shape(inputs);
  inputs.try_emplace("token_type_ids", DType::i32, ids);
  inputs.try_emplace("attention_mask", ids, std::vector<std::int32_t>(element_count(ids), 1));
  return network_of(model).hidden_states(ids[0], ids[1]);
}

NamedArrays example(const Config& /*config*/) {
  return {{"input_ids", Array(DType::i32, {1, 16})}};
}

std::vector<Workload> workloads(const Model& model, const Device& device, Precision precision,
                                const WorkloadSizes& sizes) {
  const embedding::TextEncoder encoder = network_of(model).encoder();
  if (sizes.prompt_tokens > encoder.positions)
    reject("the model reads at most {} tokens", encoder.positions);
  const auto first = [](const PackedTexts& texts, const Tensor& x, const Tensor& /*skipped*/) {
    return texts.at(x, 0);
  };
  return {embedding::TextBatcher(encoder, first, device, {precision})
              .workload(sizes.batch, sizes.prompt_tokens)};
}

}  // namespace

registry::ModelKind kind() {
  return {
      .model_types = ModelConfig::model_types(),
      .recognises = is_llama_cpp_file,
      .read =
          [](const Checkpoint& checkpoint, bool /*with_weights*/) {
            return Model{read_config(checkpoint), read_weights(checkpoint)};
          },
      .lists_as_stored = true,
      .tasks = {.embed = open_for_embedding, .rerank = open_for_reranking},
      .task_of = task_of,
      .default_models = {{Task::embed, "sentence-transformers/all-MiniLM-L6-v2"},
                         {Task::rerank, "cross-encoder/ms-marco-MiniLM-L6-v2"}},
      .graphs = {{"hidden_states", "encoder", build_hidden_states, example}},
      .weight_shapes =
          [](const Config& config) { return Network::weight_shapes(ModelConfig(config)); },
      .workloads = workloads,
      .bench_flags = {"--batch", "--prompt-tokens"},
  };
}

}  // namespace warploom::bert
