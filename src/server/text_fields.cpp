#include "server/text_fields.h"

#include <fmt/core.h>

#include <algorithm>

namespace warploom::server {
namespace {

constexpr std::int64_t most_tokens = 1 << 24;
constexpr std::size_t most_stops = 16, longest_stop = 1024, most_stop_tokens = 1024;

std::string content_of(const Json& message) {
  const Json& content = member(message, "content");
  if (content.is_string()) return content.get<std::string>();
  if (content.is_null() && member(message, "role") == "assistant") return {};
  if (!content.is_array()) refuse("messages", "needs a string or a list as each 'content'");
  std::string text;
  for (const Json& part : content) {
    if (member(part, "type") != "text" || !member(part, "text").is_string()) {
      refuse("messages", "may have only parts of the type 'text'");
    }
    if (&part != &content.front()) text += '\n';
    text += part["text"].get_ref<const std::string&>();
  }
  return text;
}

/// Those of OpenAI, vLLM and llama.cpp, by their neutral values.
void forbid_other_sampling(const Request& request) {
  request.forbid_all(
      {"frequency_penalty", "presence_penalty", "top_logprobs", "mirostat", "top_a",
       "dry_multiplier", "xtc_probability", "dynatemp_range", "no_repeat_ngram_size"},
      0);
  request.forbid_all({"best_of", "typical_p", "tfs_z", "num_beams"}, 1);
  if (request.number("top_n_sigma", -1, 100).value_or(0) > 0) request.forbid("top_n_sigma");
  if (request.number("repeat_penalty", 0.01, 100).value_or(1) != 1)
    request.forbid("repeat_last_n", -1);
  request.forbid_all({"logprobs", "ignore_eos", "use_beam_search", "include_stop_str_in_output"},
                     false);
  request.forbid("skip_special_tokens", true);
  request.forbid("response_format", {{"type", "text"}});
  request.forbid_all({"logit_bias", "prompt_logprobs", "bad_words", "allowed_token_ids", "samplers",
                      "truncate_prompt_tokens", "grammar", "json_schema", "structured_outputs",
                      "guided_json", "guided_regex", "guided_choice", "guided_grammar"});
}

std::vector<std::string> read_stops(const Request& request) {
  std::vector<std::string> stops = request.texts("stop");
  std::erase(stops, "");  // As a form with an empty box sends it.
  const auto is_long = [](const std::string& stop) { return stop.size() > longest_stop; };
  if (stops.size() > most_stops || std::ranges::any_of(stops, is_long)) {
    refuse("stop", fmt::format("may have {} strings of up to {} bytes", most_stops, longest_stop));
  }
  return stops;
}

std::vector<TokenId> read_stop_tokens(const Request& request) {
  const std::string name = "stop_token_ids";
  const Json* ids = request.find(name);
  if (ids == nullptr) return {};
  if (!is_token_list(*ids) || ids->size() > most_stop_tokens) {
    refuse(name, fmt::format("must be a list of up to {} token ids", most_stop_tokens));
  }
  return ids->get<std::vector<TokenId>>();
}

/// The first of the names for one setting that the request has.
const char* name_among(const Request& request, std::initializer_list<const char*> names) {
  const auto* given = std::ranges::find_if(names, [&](auto name) { return request.find(name); });
  return given == names.end() ? *names.begin() : *given;
}

}  // namespace

const Json& member(const Json& object, const char* key) {
  static const Json null;
  return object.contains(key) ? object[key] : null;
}

bool is_token_list(const Json& value) {
  return value.is_array() && std::all_of(value.begin(), value.end(), [](const Json& id) {
           return id.is_number_unsigned() && std::in_range<TokenId>(id.get<std::uint64_t>());
         });
}

std::vector<ChatMessage> read_messages(const Request& request) {
  const Json& list = request.require("messages");
  if (!list.is_array() || list.empty()) refuse("messages", "must be a list of one or more");
  std::vector<ChatMessage> messages;
  for (const Json& message : list) {
    const Json& role = member(message, "role");
    if (role != "system" && role != "developer" && role != "user" && role != "assistant") {
      refuse("messages", "needs system, developer, user or assistant as each 'role'");
    }
    for (const char* key : {"tool_calls", "function_call", "audio", "images"}) {
      if (!member(message, key).empty()) refuse("messages", fmt::format("may not have '{}'", key));
    }
    messages.push_back(
        {role == "developer" ? "system" : role.get<std::string>(), content_of(message)});
  }
  return messages;
}

ChatOptions read_chat_options(const Request& request) {
  request.forbid_all({"tools", "functions", "audio", "web_search_options", "reasoning",
                      "chat_template", "documents"});
  for (const char* name : {"tool_choice", "function_call"}) {
    const Json* choice = request.find(name);
    if (choice != nullptr && *choice != "auto") request.forbid(name, "none");
  }
  request.forbid("modalities", Json::array({"text"}));
  request.forbid("verbosity", "medium");
  request.forbid_all({"echo", "continue_final_message", "add_special_tokens"}, false);

  ChatOptions layout{.add_generation_prompt = request.flag("add_generation_prompt", true)};
  const std::string thinking = "enable_thinking";
  if (const std::optional<std::string> effort = request.text("reasoning_effort")) {
    if (*effort != "none") {
      throw ApiError(400,
                     "'reasoning_effort' supports only 'none'; leave it out to let a model think",
                     "unsupported_parameter", "reasoning_effort");
    }
    layout.flags[thinking] = false;
  }
  if (request.find(thinking)) layout.flags[thinking] = request.flag(thinking);
  const std::string name = "chat_template_kwargs";
  if (const Json* flags = request.find(name)) {
    if (!flags->is_object()) refuse(name, "must be an object");
    for (const auto& item : flags->items()) {
      if (!item.value().is_boolean()) refuse(name, "may hold only true and false");
      layout.flags[item.key()] = item.value().get<bool>();
    }
  }
  return layout;
}

GenerateOptions read_generate_options(const Request& request) {
  forbid_other_sampling(request);
  const char* length = name_among(request, {"max_completion_tokens", "max_tokens", "n_predict"});
  const char* penalty = name_among(request, {"repetition_penalty", "repeat_penalty"});
  return {.max_tokens = request.integer(length, -1, most_tokens),
          .temperature = request.number("temperature", 0, 100),
          .top_k = request.integer("top_k", -1, most_tokens),
          .top_p = request.number("top_p", 0, 1),
          .repetition_penalty = request.number(penalty, 0.01, 100),
          .seed = request.seed(),
          .stop = read_stops(request),
          .cancelled = [&request] { return request.client_left(); },
          .min_p = request.number("min_p", 0, 1),
          .min_tokens = request.integer("min_tokens", 0, most_tokens),
          .stop_token_ids = read_stop_tokens(request)};
}

}  // namespace warploom::server
