#include "server/text_fields.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/parse.h"

namespace warploom::server {
namespace {

constexpr std::int64_t most_tokens = 1 << 24;
constexpr std::size_t most_stops = 64, longest_stop = 1024, most_stop_tokens = 1024;

/// Those of OpenAI, vLLM and llama.cpp, by their neutral values.
void forbid_other_sampling(const Request& request) {
  request.forbid_all({"mirostat", "top_a", "dry_multiplier", "xtc_probability", "dynatemp_range",
                      "no_repeat_ngram_size"},
                     0);
  request.forbid_all({"best_of", "typical_p", "tfs_z", "num_beams"}, 1);
  if (request.number("top_n_sigma", -1, 100).value_or(0) > 0) request.forbid("top_n_sigma");
  if (request.number("repeat_penalty", 0.01, 100).value_or(1) != 1)
    request.forbid("repeat_last_n", -1);
  request.forbid_all({"ignore_eos", "use_beam_search", "include_stop_str_in_output"}, false);
  request.forbid("skip_special_tokens", true);
  request.forbid_all({"prompt_logprobs", "bad_words", "allowed_token_ids", "samplers",
                      "truncate_prompt_tokens", "grammar", "json_schema", "structured_outputs",
                      "guided_json", "guided_regex", "guided_choice", "guided_grammar"});
}

std::vector<std::string> read_stops(const Request& request, const std::string& name) {
  std::vector<std::string> stops = request.texts(name);
  std::erase(stops, "");  // As a form with an empty box sends it.
  const auto is_long = [](const std::string& stop) { return stop.size() > longest_stop; };
  if (stops.size() > most_stops || std::ranges::any_of(stops, is_long)) {
    refuse(name, fmt::format("may have {} strings of up to {} bytes", most_stops, longest_stop));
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

std::map<TokenId, double> read_bias(const Request& request) {
  const std::string name = "logit_bias";
  const Json* given = request.find(name);
  std::map<TokenId, double> bias;
  if (given == nullptr || given->empty()) return bias;
  for (const auto& item : given->items()) {
    const std::optional<std::int64_t> token =
        given->is_object() ? parse_count(item.key()) : std::nullopt;
    const Json& amount = item.value();
    if (!token || !std::in_range<TokenId>(*token) || !amount.is_number() || amount < -100 ||
        amount > 100)
      refuse(name, "must map token ids to numbers from -100 to 100");
    bias[static_cast<TokenId>(*token)] = amount;
  }
  return bias;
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

GenerateOptions read_generate_options(const Request& request) {
  forbid_other_sampling(request);
  const char* length = name_among(
      request, {"max_completion_tokens", "max_output_tokens", "max_tokens", "n_predict"});
  const char* penalty = name_among(request, {"repetition_penalty", "repeat_penalty"});
  return {.max_tokens = request.integer(length, -1, most_tokens),
          .temperature = request.number("temperature", 0, 100),
          .top_k = request.integer("top_k", -1, most_tokens),
          .top_p = request.number("top_p", 0, 1),
          .repetition_penalty = request.number(penalty, 0.01, 100),
          .seed = request.seed(),
          .stop = read_stops(request, name_among(request, {"stop", "stop_sequences"})),
          .min_p = request.number("min_p", 0, 1),
          .min_tokens = request.integer("min_tokens", 0, most_tokens),
          .stop_token_ids = read_stop_tokens(request),
          .presence_penalty = request.number("presence_penalty", -2, 2).value_or(0),
          .frequency_penalty = request.number("frequency_penalty", -2, 2).value_or(0),
          .logit_bias = read_bias(request)};
}

}  // namespace warploom::server
