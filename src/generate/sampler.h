#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "generate/context_cache.h"
#include "generate/logit_rule.h"
#include "generate/sampling.h"
#include "generate/sampling_graph.h"
#include "warploom/function.h"

namespace warploom::generate {

using LogitRules = std::vector<std::shared_ptr<LogitRule>>;

/// The likeliest tokens at one place, and the model's own log-probabilities.
struct Likelihoods {
  float of_chosen = 0;
  std::span<const TokenId> tokens;
  std::span<const float> logprobs;
};

/// Chooses a token for each row of logits, on their device.
class Sampler {
 public:
  Sampler(Device device, std::int64_t vocabulary);

  /// Rows that are not then added are chosen greedily.
  void start(std::int64_t rows);
  void add(std::int32_t row, const Sampling& sampling, const LogitRules& rules,
           const History& history);

  /// The context, ready to be run. See DeviceRunner for the buffers.
  Context& prepare(const Buffer& logits, const Buffer& chosen);

  /// Waits for that run.
  void fetch();

  /// Throws if the row has no token. `position` is for the message.
  TokenId token(std::int32_t row, std::int64_t position) const;
  /// Only for a row that asked for them.
  Likelihoods likelihoods(std::int32_t row) const;

  void reset() { contexts_.clear(); }

 private:
  void set_edits(Context& context, std::int64_t count);

  Device device_;
  std::int64_t vocabulary_;
  std::map<SamplingForm, Function> functions_;
  ContextCache<std::tuple<SamplingForm, std::int64_t, std::int64_t>> contexts_{12};

  std::int64_t rows_ = 0;
  SamplingForm form_;
  LogitEdits edits_;
  Context* context_ = nullptr;
  std::vector<float> settings_, changes_, logprobs_;
  std::vector<std::int32_t> places_, tokens_, likeliest_;
};

}  // namespace warploom::generate
