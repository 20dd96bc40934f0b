#include "cli/speaker.h"

#include <fmt/core.h>

#include <utility>

#include "base/interrupt.h"
#include "cli/json_text.h"

namespace warploom::cli {
namespace {

std::string as_json(const Generation& result) {
  Json reply{{"text", result.text},
             {"reasoning", result.reasoning},
             {"prompt_tokens", result.prompt_tokens},
             {"tokens", result.tokens},
             {"reused_tokens", result.reused_tokens},
             {"finish_reason", to_string(result.finish)},
             {"seed", result.seed},
             {"drafted_tokens", result.drafted_tokens},
             {"accepted_tokens", result.accepted_tokens}};
  for (const auto& [logprob, likeliest] : result.logprobs) {
    Json top = Json::array();
    for (const Logprob& each : likeliest)
      top.push_back({{"token", each.token}, {"logprob", each.logprob}});
    reply["logprobs"].push_back({{"logprob", logprob}, {"top", top}});
  }
  return json_text(reply);
}

}  // namespace

Speaker::Speaker(const TextGenerator& generator, Settings settings, Console& console)
    : generator_(generator), settings_(std::move(settings)), console_(console) {
  forget();
}

void Speaker::forget() {
  messages_.clear();
  if (settings_.system) messages_.push_back({"system", *settings_.system});
  attached_.clear();
}

void Speaker::complete(std::string_view text, bool is_raw) {
  finish(is_raw || text.empty()
             ? generator_.complete(text, begin())
             : generator_.generate(generator_.encode(text, {.add_special = true}), begin()));
}

void Speaker::answer(std::string text) {
  // A model may refuse them, and must then not get them again.
  std::vector<Image> images = std::exchange(attached_, {});
  if (messages_.empty() || messages_.back().role == "system")
    images.insert(images.begin(), settings_.images.begin(), settings_.images.end());
  std::vector<ChatMessage> messages = messages_;
  messages.push_back({"user", std::move(text)});
  for (const Image& image : images) messages.back().images.push_back({image});
  const Generation reply =
      generator_.chat(messages, begin(), {.reasoning_effort = settings_.thinks ? "" : "none"});
  finish(reply);
  messages.push_back({"assistant", reply.text});
  messages_ = std::move(messages);
  ++settings_.options.seed;
}

std::string Speaker::speed() const {
  const std::chrono::duration<double> wait = first_token_ - start_,
                                      time = last_token_ - first_token_;
  if (tokens_ < 2) return fmt::format("{} token{}", tokens_, tokens_ == 1 ? "" : "s");
  return fmt::format("{} tokens, {:.1f} a second, the first after {:.2f} s", tokens_,
                     static_cast<double>(tokens_ - 1) / time.count(), wait.count());
}

GenerateOptions Speaker::begin() {
  start_ = Clock::now();
  tokens_ = 0;
  GenerateOptions options = settings_.options;
  options.cancelled = [] { return Interrupt::pressed().load(); };
  options.on_token = [this](TokenId /*token*/, const TokenLogprobs& /*logprobs*/) {
    last_token_ = Clock::now();
    if (tokens_++ == 0) first_token_ = last_token_;
  };
  if (settings_.writes_json) return options;
  options.on_text = [this](std::string_view text) {
    end_reasoning();
    console_.result(text);
  };
  options.on_reasoning = [this](std::string_view text) {
    is_reasoning_ = console_.shows_status();
    if (is_reasoning_) console_.aside(text);
  };
  return options;
}

void Speaker::end_reasoning() {
  if (std::exchange(is_reasoning_, false)) console_.aside("\n\n");
}

void Speaker::finish(const Generation& result) {
  end_reasoning();
  console_.result(settings_.writes_json ? as_json(result) : "\n");
  if (result.finish == FinishReason::context_full) {
    console_.warn(
        fmt::format("the reply was cut short, since the context is full at {} tokens; the model, "
                    "--context and the cache's memory limit it",
                    result.prompt_tokens.size() + result.tokens.size()));
  } else if (result.finish == FinishReason::max_tokens && !settings_.options.max_tokens) {
    console_.warn(fmt::format(
        "the reply was cut short at the model's default of {} tokens; --max-tokens -1 lifts that",
        result.tokens.size()));
  } else if (result.finish == FinishReason::max_tokens && result.text.empty() &&
             !result.reasoning.empty()) {
    console_.warn(
        "the model was still reasoning at --max-tokens; raise that, or give --no-thinking");
  }
}

}  // namespace warploom::cli
