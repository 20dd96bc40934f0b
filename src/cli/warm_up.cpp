#include "cli/warm_up.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>

#include "base/parallel.h"

namespace warploom::cli {
namespace {

/// Prompts that started alike would share their work.
std::vector<TokenId> prompt_of(const TextGenerator& generator, int number, int length) {
  return std::vector<TokenId>(length, number % generator.tokenizer().size());
}

GenerateOptions options_of(int number, int tokens) {
  return {.max_tokens = tokens, .temperature = number % 2, .min_tokens = tokens};
}

/// Chats that go on for as long as it lives.
class Crowd {
 public:
  explicit Crowd(const TextGenerator& generator) : generator_(generator) {}
  Crowd(const Crowd&) = delete;
  Crowd& operator=(const Crowd&) = delete;
  ~Crowd() { is_over_ = true; }

  /// Returns when they have had a few steps together, and says whether there may be room for more.
  bool grow_to(int count) {
    while (std::ssize(chats_) < count) start();
    const auto have_come = [&] {
      const GeneratorLoad load = generator_.load();
      return load.running + load.waiting >= count;
    };
    if (!await(have_come)) return false;
    const int until = steps_ + steps_together;
    return await([&] { return steps_ >= until; }) && generator_.load().waiting == 0;
  }

 private:
  static constexpr int steps_together = 5, most_tokens = 1024;

  void start() {
    const auto number = static_cast<int>(chats_.size());
    GenerateOptions options = options_of(number, most_tokens);
    options.frequency_penalty = 2;  // Repeats would be guessed at, in steps of other sizes.
    options.cancelled = [this] { return is_over_.load(); };
    if (number == 0) options.on_token = [this](TokenId, const TokenLogprobs&) { ++steps_; };
    chats_.push_back(std::async(on_any_thread, [this, number, options] {
      generator_.generate(prompt_of(generator_, number, 2), options);
    }));
  }

  /// False if the first chat ends before `is_met`.
  bool await(const std::function<bool()>& is_met) {
    constexpr std::chrono::milliseconds poll{1};
    while (!is_met()) {
      if (chats_.front().wait_for(poll) == std::future_status::timeout) continue;
      is_over_ = true;
      chats_.front().get();
      return false;
    }
    return true;
  }

  const TextGenerator& generator_;
  std::atomic<bool> is_over_ = false;
  std::atomic<int> steps_ = 0;
  std::vector<std::future<void>> chats_;
};

/// A GPU has a program for each size of step. The CPU has one for single tokens and one for the
/// rest.
void warm_up_text(const TextGenerator& generator, bool is_gpu, int chats,
                  const Reporter& reporter) {
  constexpr int usual_chats = 256, longest_step = 2048;
  const auto reply = [&](int number, int prompt, int tokens) {
    generator.generate(prompt_of(generator, number, prompt), options_of(number, tokens));
  };
  for (const int number : {0, 1}) reply(number, 1, 2);
  const int longest = is_gpu ? longest_step : 4;
  try {
    for (int length = 4, number = 2; length <= longest; length *= 2) {
      reporter.progress({"warming up", static_cast<double>(length), longest_step, "tokens"});
      reply(number++, length, 2);
      if (length >= 128 && length < longest) reply(number++, length / 2 * 3, 2);
    }
  } catch (const ContextFull&) {  // NOLINT(bugprone-empty-catch): no step will be longer.
  }
  if (!is_gpu) return;
  // Sizes of batch are a third apart or more, so these steps meet each, with and without a prompt.
  const int most = chats > 0 ? chats : usual_chats;
  Crowd crowd(generator);
  for (int count = 1; count < most;) {
    count = std::min(count + (count + 3) / 4, most);
    reporter.progress(
        {"warming up", static_cast<double>(count), static_cast<double>(most), "chats"});
    if (!crowd.grow_to(count)) break;
  }
}

}  // namespace

void warm_up(const server::Model& model, const Device& device, int chats,
             const Reporter& reporter) {
  constexpr int side = 64;
  const std::vector<std::string> texts{"A loom"};
  if (model.text_generator) {
    const DeviceInfo& info = device.info();
    warm_up_text(*model.text_generator, info.name != "cpu" && !info.emulated, chats, reporter);
  }
  if (model.transcriber) {
    constexpr int rate = Transcriber::sample_rate;
    AudioReader silence(std::vector<float>(rate), rate, rate);
    model.transcriber->transcribe(silence, {.temperatures = {0}, .voice = std::nullopt});
  }
  if (model.image_generator) {
    model.image_generator->imagine(
        texts[0], {.width = side, .height = side, .steps = 1, .variant = "distilled"});
  }
  if (model.segmenter) {
    model.segmenter->select(model.segmenter->encode(Image(side, side)), {.points = {{1, 1}}}, {});
  }
  if (model.embedder) model.embedder->embed(texts);
  if (model.reranker) model.reranker->rerank(texts[0], texts);
}

}  // namespace warploom::cli
