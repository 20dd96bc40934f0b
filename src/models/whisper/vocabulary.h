#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "models/whisper/config.h"
#include "warploom/tokenizer.h"
#include "warploom/whisper.h"

namespace warploom::whisper {

struct Language {
  std::string code;
  TokenId token = 0;
};

/// What the token ids mean. Text comes first, then `end`, other control tokens, and timestamps.
struct Vocabulary {
  TokenId size = 0;
  TokenId end = 0;
  TokenId start = 0;
  TokenId no_timestamps = 0;
  TokenId timestamps = 0;              ///< How many there are, one for each encoder position.
  TokenId max_initial_timestamp = 50;  ///< The first segment starts within a second.
  std::optional<TokenId> previous, no_speech, transcribe, translate;

  std::vector<Language> languages;  ///< Empty if the model knows only English.

  /// A fine-tune may name these. A task from `forced_decoder_ids` goes with that list's language.
  std::string default_language;
  WhisperTask default_task = WhisperTask::transcribe;
  bool task_is_forced = false;

  /// False for a model that has the token, and ignores it.
  bool translates = true;

  std::vector<TokenId> suppressed;
  std::vector<TokenId> suppressed_at_start;

  TokenId first_timestamp() const { return no_timestamps + 1; }
  bool is_timestamp(TokenId token) const { return token > no_timestamps; }

  /// Without timestamps and other control tokens.
  std::vector<TokenId> text_tokens(std::span<const TokenId> tokens) const;

  /// The code for a code or an English name. Throws if the model does not know the language.
  std::string language_code(std::string_view name) const;

  std::size_t language_index(std::string_view code) const;

  /// Throws if speech in `language` would stay in it, though English is asked for.
  void check_task(std::string_view language, WhisperTask task) const;

  /// The tokens from `start` on that set the language and the task.
  std::vector<TokenId> task_prompt(std::string_view language, WhisperTask task,
                                   bool with_timestamps) const;
};

/// Special tokens are looked up by name, as their ids differ between releases. The suppression
/// lists come from `generation` or, failing that, from `model`.
Vocabulary read_vocabulary(const Tokenizer& tokenizer, const Config& model,
                           const Config& generation);

}  // namespace warploom::whisper
