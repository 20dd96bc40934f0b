// /v1/chat/completions and /v1/completions.

#include <fmt/format.h>

#include "server/chat_fields.h"
#include "server/logprobs.h"
#include "server/text_fields.h"

namespace warploom::server {
namespace {

constexpr std::int64_t most_choices = 128, most_alternatives = 20;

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

Json call_of(const ToolCall& call) {
  return {{"id", call.id},
          {"type", "function"},
          {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
}

/// With the fields that only these two routes have.
GenerateOptions read_completion_options(const Request& request) {
  GenerateOptions options = read_generate_options(request);
  const Field format(request, "response_format");
  options.json_schema = schema_of(format["type"], format["json_schema"]["schema"]);
  // As llama.cpp's clients give it.
  if (format["type"] == "json_object" && format["schema"])
    options.json_schema = format["schema"].object_text();
  return options;
}

/// Makes the choices of a request in turn, and writes them in the form of either route.
class Completion {
 public:
  Completion(Service& service, const Request& request, const Model& model, bool is_chat,
             std::vector<Prompt> prompts, GenerateOptions options)
      : service_(service),
        request_(request),
        model_(model),
        is_chat_(is_chat),
        prompts_(std::move(prompts)),
        options_(std::move(options)),
        repeats_(request.integer("n", 1, most_choices).value_or(1)) {
    if (count() > most_choices)
      refuse("n", fmt::format("may give at most {} choices in all", most_choices));
  }

  Answer answer() {
    if (!request_.flag("stream")) return {whole()};
    return {.events = [self = *this](const Emit& emit) mutable { self.stream(emit); }};
  }

 private:
  std::int64_t count() const { return std::ssize(prompts_) * repeats_; }
  const Prompt& prompt_of(std::int64_t index) const { return prompts_[index / repeats_]; }

  Generation generate(std::int64_t index, GenerateOptions options, LogprobList& logprobs) {
    options.seed += index % repeats_;
    if (options.logprobs) options.on_token = std::bind_front(&LogprobList::add, &logprobs);
    Generation result = service_.generate(request_, std::move(options), prompt_of(index).run);
    if (index % repeats_ == 0) {
      prompt_tokens_ += result.prompt_tokens.size();
      cached_tokens_ += result.reused_tokens;
    }
    new_tokens_ += result.tokens.size();
    return result;
  }

  static Json reason_of(const Generation& result) {
    if (result.finish == FinishReason::tool_calls) return "tool_calls";
    const bool stopped =
        result.finish == FinishReason::end_token || result.finish == FinishReason::stop_string;
    return stopped ? "stop" : "length";
  }

  static Json choice(std::int64_t index, const char* key, const Json& value, LogprobList& logprobs,
                     const Json& reason) {
    return {
        {"index", index}, {key, value}, {"logprobs", logprobs.take()}, {"finish_reason", reason}};
  }

  std::string envelope(const Json& choices, bool is_chunk, bool has_usage) const {
    const char* chat_object = is_chunk ? "chat.completion.chunk" : "chat.completion";
    Json body{{"id", id_},
              {"object", is_chat_ ? chat_object : "text_completion"},
              {"created", created_},
              {"model", model_.name},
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
      LogprobList logprobs(model_.text_generator->tokenizer(), is_chat_);
      const Generation result = generate(index, options_, logprobs);
      Json message{{"role", "assistant"}, {"content", result.text}};
      if (!result.reasoning.empty()) message["reasoning_content"] = result.reasoning;
      for (const ToolCall& call : result.tool_calls) message["tool_calls"].push_back(call_of(call));
      if (!result.tool_calls.empty() && result.text.empty()) message["content"] = nullptr;
      choices.push_back(choice(index, is_chat_ ? "message" : "text",
                               is_chat_ ? message : Json(prompt_of(index).echo + result.text),
                               logprobs, reason_of(result)));
    }
    return envelope(choices, false, true);
  }

  void stream_choice(std::int64_t index, const Emit& emit) {
    LogprobList logprobs(model_.text_generator->tokenizer(), is_chat_);
    bool is_first = true;
    const auto send = [&](Json delta, const Json& reason = {}) {
      const std::string echo = is_first ? prompt_of(index).echo : "";
      if (std::exchange(is_first, false)) delta["role"] = "assistant";
      const Json part =
          is_chat_ ? choice(index, "delta", delta, logprobs, reason)
                   : choice(index, "text", echo + delta.value("content", ""), logprobs, reason);
      emit({envelope(Json::array({part}), true, false)});
    };
    GenerateOptions options = options_;
    options.on_text = [&](std::string_view piece) { send({{"content", piece}}); };
    if (is_chat_)
      options.on_reasoning = [&](std::string_view piece) { send({{"reasoning_content", piece}}); };
    options.on_tool_call = [&, place = 0](const ToolCall& call) mutable {
      Json entry = call_of(call);
      entry["index"] = place++;
      send({{"tool_calls", Json::array({entry})}});
    };
    const Json reason = reason_of(generate(index, std::move(options), logprobs));
    send(is_first ? Json{{"content", ""}} : Json::object(), reason);
  }

  void stream(const Emit& emit) {
    for (std::int64_t index = 0; index < count(); ++index) stream_choice(index, emit);
    const Json* options = request_.find("stream_options");
    if (options && member(*options, "include_usage") == true)
      emit({envelope(Json::array(), true, true)});
    emit({.data = "[DONE]", .is_last = true});
  }

  Service& service_;
  const Request& request_;
  const Model& model_;
  bool is_chat_;
  std::vector<Prompt> prompts_;
  GenerateOptions options_;
  std::int64_t repeats_;
  std::string id_ = new_id(is_chat_ ? "chatcmpl-" : "cmpl-");
  std::int64_t created_ = unix_time();
  std::size_t prompt_tokens_ = 0, cached_tokens_ = 0, new_tokens_ = 0;
};

}  // namespace

Answer complete_chat(Service& service, const Request& request) {
  const Model& model = service.model_for(request, Task::generate);
  const auto run = [&model, chat = read_chat(request)](const GenerateOptions& options) {
    return chat.replier(model)(options);
  };
  GenerateOptions options = read_completion_options(request);
  const std::int64_t alternatives =
      request.integer("top_logprobs", 0, most_alternatives).value_or(0);
  if (request.flag("logprobs")) options.logprobs = alternatives;
  if (alternatives > 0 && !options.logprobs) refuse("top_logprobs", "needs 'logprobs' to be true");
  return Completion(service, request, model, true, {Prompt{run}}, std::move(options)).answer();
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
  GenerateOptions options = read_completion_options(request);
  if (Field(request, "logprobs").json() != false)
    options.logprobs = request.integer("logprobs", 0, most_alternatives);
  if (options.logprobs && request.flag("echo")) refuse("logprobs", "is not supported with 'echo'");
  options.max_tokens = options.max_tokens.value_or(usual_tokens);
  return Completion(service, request, model, false, std::move(prompts), std::move(options))
      .answer();
}

}  // namespace warploom::server
