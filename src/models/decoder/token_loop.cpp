#include "models/decoder/token_loop.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "generate/speculation.h"

namespace warploom::decoder {
namespace {

constexpr int batch_on_host = 32, batch_on_accelerator = 256, largest_batch = 1024;

/// Past this length, a scaling would make a token's keys depend on how the text was cut into runs.
const DecoderConfig::Rope* unsteady_rope(const DecoderConfig& config, std::int64_t length) {
  for (const auto& [slot, rope] : config.ropes) {
    if (rope.steady_length != 0 && length > rope.steady_length) return &rope;
  }
  return nullptr;
}

void check_context(const DecoderConfig& config, std::int64_t context) {
  if (context < 1 || context > 1 << 24) {
    reject("the context must be from 1 to {} tokens, not {}", 1 << 24, context);
  }
  if (config.has_position_table && context > config.positions) {
    reject("the model has learned {} positions, so its context cannot be {}", config.positions,
           context);
  }
  if (const auto* rope = unsteady_rope(config, context)) {
    fail(ErrorKind::unsupported,
         "the RoPE scaling '{}' changes its frequencies past {} tokens, which a cache cannot "
         "follow exactly; use a context of at most that, not {}",
         rope->scaling, rope->steady_length, context);
  }
}

double cached_features(const DecoderNetwork& network) {
  const DecoderConfig& c = network.config();
  return static_cast<double>(std::max<std::int64_t>(
      std::ssize(c.layers) * c.kv_heads * (c.head_width + c.latent_width / 2), 1));
}

std::int64_t routed_weights(const DecoderConfig& c) {
  return std::ssize(c.layers) * c.width * 3 * c.experts.chosen * c.experts.hidden;
}

/// Roughly, all that one token is multiplied by.
std::int64_t active_weights(const DecoderConfig& c) {
  const std::int64_t mlp = c.experts.count > 0 ? 0 : 3 * c.mlp_width;
  const std::int64_t of_layer = c.width * (mlp + 2 * (c.heads + c.kv_heads) * c.head_width);
  return std::ssize(c.layers) * of_layer + routed_weights(c) + c.width * c.vocabulary;
}

generate::RoutedWeights routing_of(const DecoderConfig& c) {
  if (c.experts.count == 0) return {};
  return {static_cast<double>(routed_weights(c)) / static_cast<double>(active_weights(c)),
          static_cast<double>(c.experts.chosen) / static_cast<double>(c.experts.count)};
}

/// What a step costs, in bytes of weights. On a GPU each layer's launches cost as much as some.
double step_cost(const DecoderNetwork& network, bool is_accelerated) {
  constexpr double launches_of_layer = 60e6;
  const DecoderConfig& c = network.config();
  const StorageBlock block = block_of(network.matrix_type());
  const auto weights = static_cast<double>(active_weights(c));
  return weights * static_cast<double>(block.bytes) / static_cast<double>(block.elements) +
         (is_accelerated ? launches_of_layer * static_cast<double>(c.layers.size()) : 0);
}

}  // namespace

std::int64_t longest_context(const DecoderConfig& config) {
  std::int64_t context = std::min<std::int64_t>(config.positions, 1 << 24);
  while (const auto* rope = unsteady_rope(config, context)) context = rope->steady_length;
  return context;
}

std::unique_ptr<generate::LanguageModel> open_language_model(const DecoderNetwork& network,
                                                             const Device& device,
                                                             const DecoderOptions& options,
                                                             const DecoderNetwork* draft) {
  if (options.batch < 0 || options.batch > largest_batch) {
    reject("the batch must be from 0 to {} calls, not {}", largest_batch, options.batch);
  }
  const TokenLoopOptions& loop = options.token_loop;
  const bool is_accelerated = device.info().name != "cpu";
  const int batch = options.batch > 0 ? options.batch
                    : is_accelerated  ? batch_on_accelerator
                                      : batch_on_host;
  const std::int64_t context =
      options.context != 0 ? options.context : longest_context(network.config());
  check_context(network.config(), context);
  // The two models share the memory so that it holds equally many tokens of each.
  const double features =
      cached_features(network) + (draft != nullptr ? cached_features(*draft) : 0);
  const auto open = [&](const DecoderNetwork& each, std::int64_t tokens) {
    const double memory =
        std::ceil(static_cast<double>(loop.cache_memory) * cached_features(each) / features);
    return std::make_unique<generate::LanguageModel>(
        each.for_token_loop(device, options.precision, tokens, loop.quantize_cache), device, batch,
        static_cast<std::size_t>(std::min(memory, 0x1p62)));
  };

  // Recurrent states cannot be taken back to before a wrong guess.
  const bool is_recurrent = network.config().has_recurrent_layers() ||
                            (draft != nullptr && draft->config().has_recurrent_layers());
  if (draft != nullptr && is_recurrent) {
    fail(ErrorKind::unsupported,
         "a model with recurrent layers can neither be a draft model nor have one");
  }
  if (draft != nullptr && (options.reproducible || !loop.speculate)) {
    reject("a draft model is only for speculation, which is off{}",
           options.reproducible ? " when results must be reproducible" : "");
  }
  std::unique_ptr<generate::LanguageModel> drafter;
  if (draft != nullptr) {
    drafter = open(*draft, std::min(context, longest_context(draft->config())));
    // This loads its weights, so that the main model is fitted to the memory that they leave.
    if (is_accelerated) drafter->runner().grow(0, 0, true);
  }
  std::unique_ptr<generate::LanguageModel> model = open(network, context);
  if (is_recurrent || options.reproducible || !loop.speculate) return model;
  const generate::GuessCosts costs(model->runner().sizes(), is_quantised(network.matrix_type()),
                                   routing_of(network.config()));
  model->speculate_with(draft == nullptr
                            ? generate::ngram_speculator(costs)
                            : generate::draft_speculator(std::move(drafter),
                                                         network.config().vocabulary, costs,
                                                         step_cost(*draft, is_accelerated) /
                                                             step_cost(network, is_accelerated)));
  return model;
}

}  // namespace warploom::decoder
