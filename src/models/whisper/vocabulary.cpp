#include "models/whisper/vocabulary.h"

#include <algorithm>

#include "base/fail.h"
#include "models/whisper/languages.h"

namespace warploom::whisper {
namespace {

// The English-only models keep GPT-2's vocabulary, which ends here. Their tokenizers list the
// language tokens too, although the models never saw them.
constexpr TokenId gpt2_end_of_text = 50256;

/// The control tokens of the form <|xx|> or <|xxx|>.
std::vector<Language> find_languages(const Tokenizer& tokenizer, const Vocabulary& v) {
  std::vector<Language> languages;
  for (TokenId token = v.start + 1; token < v.no_timestamps; ++token) {
    const std::string_view name = tokenizer.token(token);
    if (name.starts_with("<|") && name.ends_with("|>") && (name.size() == 6 || name.size() == 7)) {
      languages.push_back({normalise_language(name), token});
    }
  }
  return languages;
}

/// Ids outside the vocabulary are left out, as they can never be chosen.
std::optional<std::vector<TokenId>> read_tokens(const Config& model, const Config& generation,
                                                std::string_view key, TokenId size) {
  const Config& source = generation.contains(key) ? generation : model;
  if (!source.contains(key)) return std::nullopt;
  std::vector<TokenId> tokens;
  for (const std::int64_t id : source.integers(key)) {
    if (id >= 0 && id < size) tokens.push_back(static_cast<TokenId>(id));
  }
  return tokens;
}

/// The token that `forced_decoder_ids` puts at a position, or -1.
std::int64_t forced_token(const Config& source, int position) {
  if (!source.contains("forced_decoder_ids")) return -1;
  for (const std::vector<std::int64_t>& pair : source.integer_lists("forced_decoder_ids")) {
    if (pair.size() == 2 && pair[0] == position) return pair[1];
  }
  return -1;
}

/// As in transformers, `language` and `task` replace the older list.
void read_defaults(Vocabulary& v, const Config& model, const Config& generation) {
  v.default_language = generation.string("language", "");
  const std::string task = generation.string("task", "");
  if (!task.empty() && task != "transcribe" && task != "translate") {
    fail(ErrorKind::bad_data, "{}: 'task' is '{}', and must be transcribe or translate",
         generation.origin(), task);
  }
  if (task == "translate") v.default_task = WhisperTask::translate;
  if (!task.empty() || !v.default_language.empty()) return;

  const bool is_inherited = !generation.contains("forced_decoder_ids");
  const Config& source = is_inherited ? model : generation;
  v.task_is_forced = forced_token(source, 2) == v.translate;
  if (v.task_is_forced) v.default_task = WhisperTask::translate;
  const auto language = std::ranges::find(v.languages, forced_token(source, 1), &Language::token);
  // OpenAI's own config.json forces English, and every copy of it does, whatever the model is for.
  if (language != v.languages.end() && !(is_inherited && language->code == "en")) {
    v.default_language = language->code;
  }
}

void check_layout(const Tokenizer& tokenizer, const Vocabulary& v) {
  if (v.end >= v.start || v.start >= v.no_timestamps || v.no_timestamps >= v.size) {
    fail(ErrorKind::bad_data,
         "the tokenizer does not fit this model of {} tokens: {}, {} and {} must come in that "
         "order, and have the ids {}, {} and {}",
         v.size, tokenizer.token(v.end), tokenizer.token(v.start), tokenizer.token(v.no_timestamps),
         v.end, v.start, v.no_timestamps);
  }
}

}  // namespace

Vocabulary read_vocabulary(const Tokenizer& tokenizer, const Config& model,
                           const Config& generation) {
  const WhisperConfig config(model);
  Vocabulary v;
  v.size = static_cast<TokenId>(config.vocabulary);
  v.end = tokenizer.id("<|endoftext|>");
  v.start = tokenizer.id("<|startoftranscript|>");
  v.no_timestamps = tokenizer.id("<|notimestamps|>");
  check_layout(tokenizer, v);

  v.timestamps =
      std::min(v.size - v.first_timestamp(), static_cast<TokenId>(config.encoder.positions) + 1);
  const std::int64_t initial =
      generation.integer("max_initial_timestamp_index", v.max_initial_timestamp);
  if (initial < 0) {
    fail(ErrorKind::bad_data, "{}: 'max_initial_timestamp_index' is negative", generation.origin());
  }
  v.max_initial_timestamp = static_cast<TokenId>(std::min<std::int64_t>(initial, v.timestamps));

  const auto control = [&](std::string_view name) {
    const std::optional<TokenId> token = tokenizer.find(name);
    return token && *token < v.size ? token : std::nullopt;
  };
  v.previous = control("<|startofprev|>");
  v.no_speech = control("<|nospeech|>") ? control("<|nospeech|>") : control("<|nocaptions|>");
  if (generation.boolean("is_multilingual", v.end != gpt2_end_of_text)) {
    v.languages = find_languages(tokenizer, v);
    v.transcribe = control("<|transcribe|>");
    v.translate = control("<|translate|>");
    read_defaults(v, model, generation);
    // The turbo and distilled models cut the decoder down, and trained it again to transcribe only.
    v.translates = 4 * config.decoder.layers > config.encoder.layers ||
                   v.default_task == WhisperTask::translate;
  }

  std::vector<TokenId> blank = tokenizer.encode(" ");
  blank.push_back(v.end);
  v.suppressed_at_start =
      read_tokens(model, generation, "begin_suppress_tokens", v.size).value_or(blank);
  v.suppressed =
      read_tokens(model, generation, "suppress_tokens", v.size).value_or(std::vector<TokenId>());
  return v;
}

std::vector<TokenId> Vocabulary::text_tokens(std::span<const TokenId> tokens) const {
  std::vector<TokenId> text(tokens.begin(), tokens.end());
  std::erase_if(text, [&](TokenId token) { return token >= end; });
  return text;
}

std::string Vocabulary::language_code(std::string_view name) const {
  std::string code = normalise_language(name);
  if (languages.empty()) {
    if (code == "en") return code;
    reject("this model knows only English; for '{}', use a multilingual one such as {}", name,
           Whisper::default_model);
  }
  std::string known;
  for (const Language& language : languages) {
    if (language.code == code) return code;
    known += " " + language.code;
  }
  reject("this model does not know the language '{}'; it knows{}", name, known);
}

std::size_t Vocabulary::language_index(std::string_view code) const {
  return std::ranges::find(languages, code, &Language::code) - languages.begin();
}

void Vocabulary::check_task(std::string_view language, WhisperTask task) const {
  if (task != WhisperTask::translate || translates || language.empty() || language == "en") return;
  reject(
      "this model cannot translate from '{}': turbo and distilled models were trained only to "
      "transcribe; use one such as openai/whisper-large-v3 or {}",
      language, Whisper::default_model);
}

std::vector<TokenId> Vocabulary::task_prompt(std::string_view language, WhisperTask task,
                                             bool with_timestamps) const {
  if (task == WhisperTask::translate && !translate) {
    reject("this model cannot translate; use a multilingual one such as {}",
           Whisper::default_model);
  }
  if (with_timestamps && timestamps == 0) {
    reject("this model has no timestamp tokens; turn timestamps off");
  }
  std::vector<TokenId> prompt = {start};
  const auto known = std::ranges::find(languages, language, &Language::code);
  if (known != languages.end()) prompt.push_back(known->token);
  if (const auto token = task == WhisperTask::translate ? translate : transcribe) {
    prompt.push_back(*token);
  }
  if (!with_timestamps) prompt.push_back(no_timestamps);
  return prompt;
}

}  // namespace warploom::whisper
