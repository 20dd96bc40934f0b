// /v1/chat/completions and /v1/completions.

#include <fmt/format.h>

#include <random>

#include "server/service.h"
#include "server/text_fields.h"

namespace warploom::server {
namespace {

constexpr std::int64_t most_choices = 128;

struct Prompt {
  std::function<Generation(const GenerateOptions&)> run;
  std::string echo;  ///< Comes before the generated text.
};

Prompt read_prompt(const TextGenerator& generator, const Json& value, bool echo) {
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    return {[&generator, &text](const GenerateOptions& o) { return generator.complete(text, o); },
            echo ? text : ""};
  }
  if (!is_token_list(value)) {
    refuse("prompt", "must be a string or a list of token ids, or a list of those");
  }
  auto tokens = value.get<std::vector<TokenId>>();
  // The tokenizer's own error would name its file.
  for (const TokenId id : tokens) {
    if (echo && id >= generator.tokenizer().size()) {
      refuse("prompt", fmt::format("has the unknown token id {}", id));
    }
  }
  return {[&generator, tokens](const GenerateOptions& o) { return generator.generate(tokens, o); },
          echo ? generator.tokenizer().decode(tokens) : ""};
}

/// Makes the choices of a request in turn, and writes them in the form of either route.
class Completion {
 public:
  Completion(Service& service, const Request& request, const Model& model, bool is_chat,
             std::vector<Prompt> prompts, GenerateOptions options)
      : service_(service),
        request_(request),
        model_(model.name),
        is_chat_(is_chat),
        prompts_(std::move(prompts)),
        options_(std::move(options)),
        repeats_(request.integer("n", 1, most_choices).value_or(1)) {
    if (count() > most_choices)
      refuse("n", fmt::format("may give at most {} choices in all", most_choices));
    std::random_device random;
    id_ = fmt::format("{}-{:08x}{:08x}{:08x}", is_chat ? "chatcmpl" : "cmpl", random(), random(),
                      random());
  }

  Answer answer() {
    if (!request_.flag("stream")) return {whole()};
    return {.events = [self = *this](const Emit& emit) mutable { self.stream(emit); }};
  }

 private:
  std::int64_t count() const { return std::ssize(prompts_) * repeats_; }
  const Prompt& prompt_of(std::int64_t index) const { return prompts_[index / repeats_]; }

  Generation generate(std::int64_t index, std::function<void(std::string_view)> on_text = {}) {
    GenerateOptions options = options_;
    options.seed += index % repeats_;
    options.on_text = std::move(on_text);
    Generation result = prompt_of(index).run(options);
    using enum Metrics::Work;
    service_.metrics.add_work(prompt_tokens, model_, std::ssize(result.prompt_tokens));
    service_.metrics.add_work(cached_tokens, model_, static_cast<double>(result.reused_tokens));
    service_.metrics.add_work(generated_tokens, model_, std::ssize(result.tokens));
    if (result.finish == FinishReason::cancelled) request_.throw_if_client_left();
    if (index % repeats_ == 0) {
      prompt_tokens_ += result.prompt_tokens.size();
      cached_tokens_ += result.reused_tokens;
    }
    new_tokens_ += result.tokens.size();
    return result;
  }

  static Json reason_of(const Generation& result) {
    const bool stopped =
        result.finish == FinishReason::end_token || result.finish == FinishReason::stop_string;
    return stopped ? "stop" : "length";
  }

  static Json choice(std::int64_t index, const char* key, const Json& value,
                     const Json& reason = {}) {
    return {{"index", index}, {key, value}, {"logprobs", nullptr}, {"finish_reason", reason}};
  }

  std::string envelope(const Json& choices, bool is_chunk, bool has_usage) const {
    const char* chat_object = is_chunk ? "chat.completion.chunk" : "chat.completion";
    Json body{{"id", id_},
              {"object", is_chat_ ? chat_object : "text_completion"},
              {"created", created_},
              {"model", model_},
              {"seed", static_cast<std::int64_t>(options_.seed)},
              {"choices", choices}};
    if (has_usage) {
      body["usage"] = {{"prompt_tokens", prompt_tokens_},
                       {"completion_tokens", new_tokens_},
                       {"total_tokens", prompt_tokens_ + new_tokens_},
                       {"prompt_tokens_details", {{"cached_tokens", cached_tokens_}}}};
    }
    return to_text(body);
  }

  std::string whole() {
    Json choices = Json::array();
    for (std::int64_t index = 0; index < count(); ++index) {
      const Generation result = generate(index);
      const std::string text = prompt_of(index).echo + result.text;
      const Json value = is_chat_ ? Json{{"role", "assistant"}, {"content", text}} : Json(text);
      choices.push_back(choice(index, is_chat_ ? "message" : "text", value, reason_of(result)));
    }
    return envelope(choices, false, true);
  }

  void stream_choice(std::int64_t index, const Emit& emit) {
    bool is_first = true;
    const auto send = [&](std::string_view piece, const Json& reason) {
      const std::string text = (is_first ? prompt_of(index).echo : "") + std::string(piece);
      Json delta = Json::object();
      if (is_first) delta["role"] = "assistant";
      if (is_first || !text.empty()) delta["content"] = text;
      is_first = false;
      const Json part =
          is_chat_ ? choice(index, "delta", delta, reason) : choice(index, "text", text, reason);
      emit(envelope(Json::array({part}), true, false));
    };
    send("", reason_of(generate(index, [&](std::string_view piece) { send(piece, Json()); })));
  }

  void stream(const Emit& emit) {
    for (std::int64_t index = 0; index < count(); ++index) stream_choice(index, emit);
    const Json* options = request_.find("stream_options");
    if (options && member(*options, "include_usage") == true)
      emit(envelope(Json::array(), true, true));
    emit("[DONE]");
  }

  Service& service_;
  const Request& request_;
  std::string model_;
  bool is_chat_;
  std::vector<Prompt> prompts_;
  GenerateOptions options_;
  std::int64_t repeats_;
  std::string id_;
  std::int64_t created_ = unix_time();
  std::size_t prompt_tokens_ = 0, cached_tokens_ = 0, new_tokens_ = 0;
};

}  // namespace

Answer complete_chat(Service& service, const Request& request) {
  const Model& model = service.model_for(request, Task::generate);
  const auto run = [&model, messages = read_messages(request),
                    layout = read_chat_options(request)](const GenerateOptions& options) {
    return model.text_generator->chat(messages, options, layout);
  };
  return Completion(service, request, model, true, {Prompt{run}}, read_generate_options(request))
      .answer();
}

Answer complete_text(Service& service, const Request& request) {
  constexpr std::int64_t usual_tokens = 16;  // As OpenAI has it.
  const Model& model = service.model_for(request, Task::generate);
  request.forbid("suffix", "");
  request.forbid("add_special_tokens", true);
  std::vector<Prompt> prompts;
  const auto add = [&](const Json& prompt) {
    prompts.push_back(read_prompt(*model.text_generator, prompt, request.flag("echo")));
  };
  const Json& given = request.require("prompt");
  if (given.is_array() && !given.empty() && !given.front().is_number()) {
    if (std::ssize(given) > most_choices)
      refuse("prompt", fmt::format("may list at most {}", most_choices));
    std::for_each(given.begin(), given.end(), add);
  } else {
    add(given);
  }
  GenerateOptions options = read_generate_options(request);
  options.max_tokens = options.max_tokens.value_or(usual_tokens);
  return Completion(service, request, model, false, std::move(prompts), std::move(options))
      .answer();
}

}  // namespace warploom::server
