#pragma once

// Which tokens a JSON schema, a regular expression or a grammar allows next. XGrammar does the
// work.

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "warploom/tokenizer.h"

namespace warploom::text {

enum class GrammarKind { json_schema, regex, gbnf, structural_tag };

struct GrammarSource {
  GrammarKind kind;
  std::string text;
};

/// How a structural tag matches `text` with the special tokens that it spells, and no other tokens
/// in their place. The other kinds of grammar allow no special token.
std::string in_grammar(const Tokenizer& tokenizer, std::string_view text);

/// One text's way through a grammar, for one thread at a time.
class GrammarMatcher {
 public:
  GrammarMatcher(GrammarMatcher&&) noexcept;
  GrammarMatcher& operator=(GrammarMatcher&&) noexcept;
  ~GrammarMatcher();

  /// False, with nothing changed, if the token may not come next, or would end the text.
  bool take(TokenId token);
  void take_back(std::size_t count);

  /// A bit for each token that may come next, the lowest first. An end token may once the text is
  /// whole.
  std::span<const std::uint32_t> allowed();

 private:
  friend class GrammarCompiler;

  struct State;
  explicit GrammarMatcher(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

/// For one vocabulary. It remembers recent grammars. Thread-safe.
class GrammarCompiler {
 public:
  /// `vocabulary` is the model's, which may have more tokens than the tokenizer.
  GrammarCompiler(const Tokenizer& tokenizer, std::int64_t vocabulary,
                  const std::vector<TokenId>& end_tokens);
  GrammarCompiler(const GrammarCompiler&) = delete;
  GrammarCompiler& operator=(const GrammarCompiler&) = delete;
  ~GrammarCompiler();

  /// Throws if `source` is malformed, or has a part that would not be enforced.
  GrammarMatcher matcher_for(const GrammarSource& source);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace warploom::text
