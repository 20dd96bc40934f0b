#include "cli/warm_up.h"

#include "base/parallel.h"

namespace warploom::cli {
namespace {

/// A GPU has a program for each size of step. The CPU has one for single tokens and one for the
/// rest.
void warm_up_text(const TextGenerator& generator, bool is_gpu, int chats,
                  const Reporter& reporter) {
  constexpr int usual_chats = 256, longest_step = 2048;
  const auto reply = [&](int number, int prompt, int tokens) {
    // Prompts that started alike would share their work.
    const TokenId token = number % generator.tokenizer().size();
    GenerateOptions options{.max_tokens = tokens, .temperature = number % 2, .min_tokens = tokens};
    generator.generate(std::vector<TokenId>(prompt, token), options);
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
  // Replies that end one by one pass through each size of batch.
  const int count = !is_gpu ? 0 : chats > 0 ? chats : usual_chats;
  for_each_in_parallel(count, count, [&](std::size_t i) {
    reply(static_cast<int>(i), 1, 16 + static_cast<int>(i) / 2);
  });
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
