#include "models/decoder/workloads.h"

#include <algorithm>
#include <future>

#include "base/fail.h"
#include "models/decoder/batcher.h"

namespace warploom {
namespace decoder {
namespace {

/// The context is the usual one, unless that is too short, since its size may affect the speed.
std::int64_t context_for(const DecoderConfig& config, const DecoderWorkloadSizes& sizes) {
  if (sizes.prompt_tokens < 1 || sizes.new_tokens < 1 || sizes.cached_tokens < 0) {
    reject("a benchmark needs at least one prompt token and one new token");
  }
  const std::int64_t tokens =
      std::max(sizes.prompt_tokens + (sizes.batch > 1 ? sizes.new_tokens : 0),
               sizes.cached_tokens + sizes.new_tokens);
  return std::max(usual_context(config, tokens), tokens + 1);
}

std::vector<TokenId> made_up_text(std::int64_t length, std::int64_t vocabulary,
                                  std::int64_t first) {
  constexpr std::int64_t stride = 7919;  // A prime, so that the tokens cover the vocabulary.
  std::vector<TokenId> text(length);
  for (TokenId& token : text) token = static_cast<TokenId>(++first * stride % vocabulary);
  return text;
}

/// The pipeline's stages, on made-up tokens and so without a tokenizer.
class Rehearsal {
 public:
  Rehearsal(const DecoderNetwork& network, const Device& device, Precision precision,
            const DecoderWorkloadSizes& sizes)
      : sizes_(sizes),
        engine_(network, device, precision),
        session_(engine_, {1, context_for(network.config(), sizes)}),
        batcher_(engine_, sizes.batch),
        sampler_({}, network.config().vocabulary, 0),
        text_(made_up_text(std::max(sizes.prompt_tokens, sizes.cached_tokens),
                           network.config().vocabulary, 0)) {}

  Session& session() { return session_; }

  void prompt() {
    session_.truncate(0, 0);
    feed(std::span(text_).first(sizes_.prompt_tokens));
    choose();
    steps_left_ = 0;
  }

  void restart_if_done() {
    if (steps_left_ > 0) return;
    session_.truncate(0, sizes_.cached_tokens);
    feed(std::span(text_).first(sizes_.cached_tokens).subspan(session_.tokens(0).size()));
    steps_left_ = sizes_.new_tokens;
  }

  void next_token() {
    feed({&next_, 1});
    choose();
    --steps_left_;
  }

  /// Each on a thread of its own, with a prompt that no cache holds.
  void chats(int count, const Sampling& sampling) {
    std::vector<std::future<void>> threads;
    threads.reserve(count);
    for (int i = 0; i < count; ++i) {
      threads.push_back(std::async(std::launch::async, &Rehearsal::chat, this, ++chats_, sampling));
    }
    for (std::future<void>& thread : threads) thread.get();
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
  void feed(std::span<const TokenId> tokens) {
    while (!tokens.empty()) tokens = tokens.subspan(session_.feed_some(0, tokens));
  }

  void choose() {
    session_.fetch_logits(sampler_.looks_only_at(Shortlist::blocks));
    next_ = session_.choose(0, sampler_);
  }

  void chat(int number, const Sampling& sampling) {
    const auto prompt = made_up_text(sizes_.prompt_tokens, batcher_.vocabulary(), number);
    Sampler sampler(sampling, batcher_.vocabulary(), number);
    Batcher::Call call(batcher_);
    call.join(prompt, session_.size().context, {});
    std::span<const TokenId> unseen = std::span(prompt).subspan(call.length());
    while (!unseen.empty()) unseen = unseen.subspan(call.feed_some(unseen, sampler));
    for (std::int64_t made = 1; made < sizes_.new_tokens; ++made) {
      const TokenId token = call.chosen();
      call.feed_some({&token, 1}, sampler);
    }
  }

  DecoderWorkloadSizes sizes_;
  Engine engine_;
  Session session_;
  Batcher batcher_;
  Sampler sampler_;
  std::vector<TokenId> text_;
  TokenId next_ = 0;
  std::int64_t steps_left_ = 0;
  int chats_ = 0;
};

}  // namespace
}  // namespace decoder

std::vector<Workload> decoder_workloads(const DecoderNetwork& network, const Device& device,
                                        Precision precision, const DecoderWorkloadSizes& sizes) {
  const auto stages = std::make_shared<decoder::Rehearsal>(network, device, precision, sizes);
  const auto profile = [stages](int runs) { return stages->session().profile(runs); };
  std::vector<Workload> workloads{{.name = "prompt",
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
  if (sizes.batch == 1) return workloads;
  const auto add_chats = [&](const char* name, int count, double temperature) {
    workloads.push_back({.name = name,
                         .run = [=] { stages->chats(count, {.temperature = temperature}); },
                         .tokens = count * sizes.new_tokens});
  };
  add_chats("one_chat", 1, 0);
  add_chats("chats", sizes.batch, 0);
  add_chats("sampled_chats", sizes.batch, 1);
  return workloads;
}

}  // namespace warploom
