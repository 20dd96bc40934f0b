#include "models/decoder/workloads.h"

#include <algorithm>
#include <chrono>
#include <future>

#include "base/fail.h"
#include "generate/completion.h"
#include "generate/engine.h"
#include "models/decoder/token_loop.h"

namespace warploom {
namespace decoder {
namespace {

using Clock = std::chrono::steady_clock;
using generate::Completion;
using Tokens = std::vector<TokenId>;

/// What follows a prompt that the cache has, in "repeated_prompt".
constexpr std::int64_t question_tokens = 32;

/// Made-up weights copy nothing, so this has them say a given reply.
class Dictation final : public generate::LogitRule {
 public:
  explicit Dictation(Tokens reply) : reply_(std::move(reply)) {}

  void apply(const generate::History& history, generate::LogitEdits& edits) override {
    edits.shift(reply_[history.reply().size()], 1e9);
  }

 private:
  Tokens reply_;
};

/// Notes when each of its tokens comes.
struct TimedChat {
  TimedChat(const Tokens& prompt, std::int64_t tokens) : job(prompt, tokens) {
    times.reserve(tokens + 1);
  }

  void run(generate::Engine& engine) {
    generate::Engine::Client client(engine);
    times.push_back(Clock::now());
    client.submit(job);
    for (bool is_finished = false; !is_finished;) {
      client.wait(false, std::chrono::seconds(1));
      is_finished = client.is_finished(job);
      const auto lock = client.lock();
      times.resize(1 + job.published.size(), Clock::now());
    }
  }

  Completion job;
  std::vector<Clock::time_point> times;  ///< The first is its start.
};

/// The pipeline's stages, on made-up tokens and so without a tokenizer.
class Rehearsal {
 public:
  Rehearsal(const DecoderNetwork& network, const Device& device, Precision precision,
            const DecoderWorkloadSizes& sizes)
      : sizes_(sizes), network_(network), device_(device), precision_(precision) {
    if (sizes.prompt_tokens < 1 || sizes.new_tokens < 1 || sizes.cached_tokens < 0) {
      reject("a benchmark needs at least one prompt token and one new token");
    }
  }

  generate::DeviceRunner& runner() { return model_->runner(); }

  void prompt(bool is_repeat) {
    Tokens text = made_up_text(sizes_.prompt_tokens, 0);
    if (is_repeat)
      std::ranges::copy(made_up_text(question_tokens, ++texts_), std::back_inserter(text));
    step_by_hand();
    start(text, 1, is_repeat);
    while (!job_->is_over()) advance();
  }

  void restart_if_done() {
    if (job_ && !job_->is_over()) return;
    step_by_hand();
    start(made_up_text(sizes_.cached_tokens + 1, 0), sizes_.new_tokens + 1, true);
    next_token();
  }

  void next_token() {
    for (const std::int64_t size = job_->sequence.size(); job_->sequence.size() == size;) advance();
  }

  /// Each on a thread of its own, with a prompt that no cache holds.
  void chats(int count, const generate::Sampling& sampling) {
    use_engine(false);
    chats_.clear();
    for (int i = 0; i < count; ++i) {
      chats_.emplace_back(made_up_text(sizes_.prompt_tokens, ++texts_), sizes_.new_tokens)
          .job.sampling = sampling;
      chats_.back().job.sampling.seed = i;
      // Remembered pages would make the pool grow for many rounds, and each growth plans anew.
      chats_.back().job.sequence.shares_prefix = false;
    }
    std::vector<std::future<void>> threads;
    for (TimedChat& chat : chats_)
      threads.push_back(std::async(std::launch::async, &TimedChat::run, &chat, std::ref(*engine_)));
    for (std::future<void>& thread : threads) thread.get();
  }

  /// A reply that copies its prompt, whose cache it finds, and jumps elsewhere at some tokens.
  void recite(bool speculates, bool (*jumps)(std::int64_t token)) {
    use_engine(speculates);
    const Tokens prompt = made_up_text(sizes_.prompt_tokens, 0);
    Tokens reply(sizes_.new_tokens);
    for (std::int64_t i = 0, place = 0; i < sizes_.new_tokens; place += jumps(++i) ? 38 : 1)
      reply[i] = prompt[place % sizes_.prompt_tokens];
    TimedChat chat(prompt, sizes_.new_tokens);
    chat.job.rules = {std::make_shared<Dictation>(std::move(reply))};
    chat.run(*engine_);
  }

  Latencies latencies() const {
    Latencies found;
    for (const TimedChat& chat : chats_) {
      for (std::size_t i = 1; i < chat.times.size(); ++i) {
        const std::chrono::duration<double, std::milli> wait = chat.times[i] - chat.times[i - 1];
        (i == 1 ? found.to_first_token : found.between_tokens).push_back(wait.count());
      }
    }
    return found;
  }

  /// What the matmuls of a step move is their weights, in the form that the device keeps them.
  double weight_bytes() {
    double bytes = 0;
    for (const KernelProfile& kernel : runner().profile(1)) {
      if (kernel.description.find("matmul") != std::string::npos) bytes += kernel.bytes;
    }
    return bytes;
  }

 private:
  Tokens made_up_text(std::int64_t length, std::int64_t first) const {
    constexpr std::int64_t stride = 7919;  // A prime, so that the tokens cover the vocabulary.
    Tokens text(length);
    for (TokenId& token : text)
      token = static_cast<TokenId>(++first * stride % network_.config().vocabulary);
    return text;
  }

  /// With an empty cache. The last model lives until this one has its weights.
  void reopen(bool speculates) {
    engine_.reset();
    scheduler_.reset();
    job_.reset();
    const std::int64_t tokens =
        std::max(sizes_.prompt_tokens + question_tokens, sizes_.cached_tokens + 2) +
        sizes_.new_tokens;
    auto model = open_language_model(
        network_, device_,
        {.precision = precision_,
         .context = std::max(tokens, longest_context(network_.config())),
         .batch = sizes_.batch > 1 ? sizes_.batch : 0,
         .token_loop = {.quantize_cache = sizes_.quantize_cache, .speculate = speculates}});
    model->runner().grow(0, 0, true);
    model_ = std::move(model);
    speculates_ = speculates;
  }

  void use_engine(bool speculates) {
    if (engine_ && speculates == speculates_) return;
    reopen(speculates);
    engine_.emplace(*model_);
  }

  void step_by_hand() {
    if (scheduler_) return;
    reopen(false);
    scheduler_.emplace(*model_);
  }

  void start(const Tokens& text, std::int64_t tokens, bool shares_prefix) {
    if (job_) scheduler_->remove(*job_);
    job_.emplace(text, tokens).sequence.shares_prefix = shares_prefix;
    scheduler_->add(*job_);
  }

  void advance() {
    scheduler_->advance();
    if (job_->error) std::rethrow_exception(job_->error);
    if (job_->is_out_of_room)
      fail(ErrorKind::out_of_memory, "the cache has no room for so many tokens");
  }

  DecoderWorkloadSizes sizes_;
  DecoderNetwork network_;
  Device device_;
  Precision precision_;

  std::unique_ptr<generate::LanguageModel> model_;
  bool speculates_ = false;
  std::optional<Completion> job_;
  std::list<TimedChat> chats_;
  std::int64_t texts_ = 0;

  // One of these two at a time.
  std::optional<generate::Scheduler> scheduler_;
  std::optional<generate::Engine> engine_;
};

}  // namespace
}  // namespace decoder

std::vector<Workload> decoder_workloads(const DecoderNetwork& network, const Device& device,
                                        Precision precision, const DecoderWorkloadSizes& sizes) {
  const auto stages = std::make_shared<decoder::Rehearsal>(network, device, precision, sizes);
  const auto profile = [stages](int runs) { return stages->runner().profile(runs); };
  std::vector<Workload> workloads{{.name = "prompt",
                                   .run = [stages] { stages->prompt(false); },
                                   .profile = profile,
                                   .tokens = sizes.prompt_tokens},
                                  {.name = "token",
                                   .run = [stages] { stages->next_token(); },
                                   .profile = profile,
                                   .prepare = [stages] { stages->restart_if_done(); },
                                   .calls_per_round = static_cast<int>(sizes.new_tokens),
                                   .tokens = 1,
                                   .weight_bytes = [stages] { return stages->weight_bytes(); }}};
  if (sizes.reuse) {
    workloads.push_back({.name = "repeated_prompt", .run = [stages] { stages->prompt(true); }});
    const auto add_recital = [&](const char* name, bool speculates, bool (*jumps)(std::int64_t)) {
      workloads.push_back({.name = name,
                           .run = [=] { stages->recite(speculates, jumps); },
                           .tokens = sizes.new_tokens});
    };
    const auto seldom = [](std::int64_t token) { return token % 24 == 0; };
    // Two guesses in five are right, with no pattern to learn.
    const auto often = [](std::int64_t token) {
      return token * token % 1009 * token % 1009 % 5 < 3;
    };
    add_recital("copy_unaided", false, seldom);
    add_recital("copy", true, seldom);
    add_recital("misleading_copy", true, often);
  }
  if (sizes.batch == 1) return workloads;
  const auto add_chats = [&](const char* name, int count, const generate::Sampling& sampling) {
    workloads.push_back({.name = name,
                         .run = [=] { stages->chats(count, sampling); },
                         .tokens = count * sizes.new_tokens,
                         .latencies = [stages] { return stages->latencies(); }});
  };
  add_chats("one_chat", 1, {});
  add_chats("chats", sizes.batch, {});
  add_chats("sampled_chats", sizes.batch, {.temperature = 1, .top_p = 0.9});
  return workloads;
}

}  // namespace warploom
