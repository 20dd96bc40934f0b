#include <algorithm>

#include "base/fail.h"
#include "models/decoder/sampler.h"
#include "models/decoder/session.h"

namespace warploom {
namespace decoder {
namespace {

/// The context is the usual one, unless that is too short, since its size may affect the speed.
std::int64_t context_for(const DecoderConfig& config, const DecoderWorkloadSizes& sizes) {
  if (sizes.prompt_tokens < 1 || sizes.new_tokens < 1 || sizes.cached_tokens < 0) {
    reject("a benchmark needs at least one prompt token and one new token");
  }
  const std::int64_t tokens = std::max(sizes.prompt_tokens, sizes.cached_tokens + sizes.new_tokens);
  return std::max(usual_context(config, tokens), tokens);
}

/// The pipeline's stages, on made-up tokens and so without a tokenizer.
class Rehearsal {
 public:
  Rehearsal(const DecoderNetwork& network, const Device& device, Precision precision,
            const DecoderWorkloadSizes& sizes)
      : sizes_(sizes),
        engine_(network, device, precision),
        session_(engine_, context_for(network.config(), sizes)),
        sampler_({}, network.config().vocabulary, 0),
        text_(std::max(sizes.prompt_tokens, sizes.cached_tokens)) {
    constexpr std::int64_t stride = 7919;  // A prime, so that the tokens cover the vocabulary.
    for (std::int64_t i = 0; i < std::ssize(text_); ++i) {
      text_[i] = static_cast<TokenId>((i + 1) * stride % network.config().vocabulary);
    }
  }

  Session& session() { return session_; }

  void prompt() {
    session_.truncate(0);
    session_.feed(std::span(text_).first(sizes_.prompt_tokens));
    next_ = sampler_.choose(session_.logits());
    steps_left_ = 0;
  }

  void restart_if_done() {
    if (steps_left_ > 0) return;
    session_.truncate(sizes_.cached_tokens);
    session_.feed(std::span(text_).first(sizes_.cached_tokens).subspan(session_.tokens().size()));
    steps_left_ = sizes_.new_tokens;
  }

  void next_token() {
    session_.feed({&next_, 1});
    next_ = sampler_.choose(session_.logits());
    --steps_left_;
  }

  /// What the matmuls of a step move is their weights, in the form that the device keeps them.
  double weight_bytes() {
    double bytes = 0;
    for (const KernelProfile& kernel : session_.profile(1)) {
      if (kernel.description.find("matmul") != std::string::npos) bytes += kernel.bytes;
    }
    return bytes;
  }

 private:
  DecoderWorkloadSizes sizes_;
  Engine engine_;
  Session session_;
  Sampler sampler_;
  std::vector<TokenId> text_;
  TokenId next_ = 0;
  std::int64_t steps_left_ = 0;
};

}  // namespace
}  // namespace decoder

std::vector<Workload> decoder_workloads(const DecoderNetwork& network, const Device& device,
                                        Precision precision, const DecoderWorkloadSizes& sizes) {
  const auto stages = std::make_shared<decoder::Rehearsal>(network, device, precision, sizes);
  const auto profile = [stages](int runs) { return stages->session().profile(runs); };
  return {{.name = "prompt",
           .run = [stages] { stages->prompt(); },
           .profile = profile,
           .tokens = sizes.prompt_tokens},
          {.name = "token",
           .run = [stages] { stages->next_token(); },
           .profile = profile,
           .prepare = [stages] { stages->restart_if_done(); },
           .calls_per_round = static_cast<int>(sizes.new_tokens),
           .tokens = 1,
           .weight_bytes = [stages] { return stages->weight_bytes(); }}};
}

}  // namespace warploom
