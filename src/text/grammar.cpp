#include "text/grammar.h"

#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/parse.h"
#include "base/utf8.h"
#include "text/json_schema.h"
#include "text/tool_format.h"

namespace {

/// While a grammar is compiled on this thread, the first thing that XGrammar said it would ignore.
thread_local std::string* ignored_part = nullptr;

}  // namespace

// XGrammar leaves these two to its user.
// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage)
namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/,
                               const std::string& message) {
  throw warploom::Error(warploom::ErrorKind::invalid_argument,
                        std::string(warploom::trim(message)));
}

void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/,
                    const std::string& message) {
  if (ignored_part != nullptr && ignored_part->empty()) *ignored_part = message;
}

}  // namespace xgrammar
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)

namespace warploom::text {
namespace {

constexpr std::int64_t most_remembered_bytes = 64 << 20;
constexpr std::size_t longest_source = 1 << 20;

/// Comes before the spelling of a special token. No other token that has it is ever allowed.
constexpr char special_mark = 1;

/// XGrammar knows Gemma's quotation mark by its bare spelling.
std::string marked(std::string_view special) {
  return (special == gemma_quote ? "" : std::string(1, special_mark)) + std::string(special);
}

/// What each token adds to a text that has begun. XGrammar never allows one that adds nothing.
std::vector<std::string> bytes_of_tokens(const Tokenizer& tokenizer, std::int64_t vocabulary) {
  std::vector<TokenId> ids = tokenizer.encode("a");
  const std::size_t opening = tokenizer.decode_bytes(ids).size();
  ids.emplace_back();
  std::vector<std::string> all(std::min<std::int64_t>(tokenizer.size(), vocabulary));
  for (TokenId id = 0; id < std::ssize(all); ++id) {
    ids.back() = id;
    try {
      const std::string bytes = tokenizer.decode_bytes(ids, {.skip_special = true});
      if (tokenizer.is_special(id)) {
        all[id] = marked(tokenizer.token(id));
      } else if (bytes.find(special_mark) == std::string::npos) {
        all[id] = bytes.substr(std::min(opening, bytes.size()));
      }
    } catch (const Error&) {
      all[id].clear();  // A vocabulary may have gaps.
    }
  }
  return all;
}

xgrammar::Grammar parse(GrammarKind kind, const std::string& source) {
  if (kind == GrammarKind::regex) return xgrammar::Grammar::FromRegex(source);
  if (kind == GrammarKind::gbnf) return xgrammar::Grammar::FromEBNF(source);
  if (kind == GrammarKind::structural_tag) {
    auto made = xgrammar::Grammar::FromStructuralTag(source);
    if (auto* grammar = std::get_if<xgrammar::Grammar>(&made)) return *grammar;
    std::visit([](const auto& error) { reject("{}", error.what()); }, std::get<1>(made));
  }
  // With free white space, small models may write nothing else.
  return xgrammar::Grammar::FromJSONSchema(enforceable_schema(source), /*any_whitespace=*/false);
}

}  // namespace

std::string in_grammar(const Tokenizer& tokenizer, std::string_view text) {
  std::string result;
  for (const TokenId token : tokenizer.encode(text, {.match_special = true})) {
    const std::string_view spelling = tokenizer.token(token);
    const std::size_t at = text.find(spelling);
    if (!tokenizer.is_special(token) || at == std::string_view::npos) continue;
    result.append(text.substr(0, at)).append(marked(spelling));
    text.remove_prefix(at + spelling.size());
  }
  return result.append(text);
}

struct GrammarMatcher::State {
  xgrammar::GrammarMatcher matcher;
  std::vector<std::uint32_t> bits;
  std::shared_ptr<const std::vector<TokenId>> banned;
};

GrammarMatcher::GrammarMatcher(std::unique_ptr<State> state) : state_(std::move(state)) {}
GrammarMatcher::GrammarMatcher(GrammarMatcher&&) noexcept = default;
GrammarMatcher& GrammarMatcher::operator=(GrammarMatcher&&) noexcept = default;
GrammarMatcher::~GrammarMatcher() = default;

bool GrammarMatcher::take(TokenId token) {
  xgrammar::GrammarMatcher& matcher = state_->matcher;
  return std::ranges::count(matcher.GetStopTokenIds(), token) == 0 && matcher.AcceptToken(token);
}

void GrammarMatcher::take_back(std::size_t count) {
  if (count > 0) state_->matcher.Rollback(static_cast<int>(count));
}

std::span<const std::uint32_t> GrammarMatcher::allowed() {
  std::int64_t words = std::ssize(state_->bits);
  DLTensor mask{.data = state_->bits.data(),
                .device = {kDLCPU, 0},
                .ndim = 1,
                .dtype = xgrammar::GetBitmaskDLType(),
                .shape = &words};
  state_->matcher.FillNextTokenBitmask(&mask);
  if (state_->banned) {
    for (const TokenId token : *state_->banned) state_->bits[token / 32] &= ~(1U << token % 32);
  }
  return state_->bits;
}

struct GrammarCompiler::State {
  xgrammar::GrammarCompiler compiler;
  int vocabulary;
  /// What each kind of grammar bans. JSON on one line has no control characters, but XGrammar lets
  /// them into some strings.
  std::shared_ptr<const std::vector<TokenId>> specials, with_controls;
};

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer, std::int64_t vocabulary,
                                 const std::vector<TokenId>& end_tokens) {
  std::vector<TokenId> ends = end_tokens;
  std::erase_if(ends, [&](TokenId token) { return token < 0 || token >= vocabulary; });
  if (ends.empty()) reject("this model has no end token, so a constrained reply could never end");
  const auto size = static_cast<int>(vocabulary);
  std::vector<std::string> bytes = bytes_of_tokens(tokenizer, vocabulary);
  const auto specials = std::make_shared<std::vector<TokenId>>();
  const auto with_controls = std::make_shared<std::vector<TokenId>>();
  for (TokenId id = 0; id < std::ssize(bytes); ++id) {
    if (std::ranges::count(ends, id) != 0) bytes[id].clear();
    if (bytes[id].empty()) continue;
    const bool is_special = tokenizer.is_special(id);
    if (is_special) specials->push_back(id);
    if (is_special || std::ranges::any_of(bytes[id], [](unsigned char c) { return c < ' '; }))
      with_controls->push_back(id);
  }
  const xgrammar::TokenizerInfo tokens(bytes, xgrammar::VocabType::RAW, size, ends);
  // A reply visits few of a grammar's states, so their masks are made as it gets there.
  state_ = std::make_unique<State>(
      State{xgrammar::GrammarCompiler(tokens, /*max_threads=*/1, /*cache_enabled=*/true,
                                      most_remembered_bytes,
                                      /*enable_dynamic_compilation=*/true),
            size, specials, with_controls});
}

GrammarCompiler::~GrammarCompiler() = default;

GrammarMatcher GrammarCompiler::matcher_for(const GrammarSource& source) {
  const auto& [kind, text] = source;
  constexpr std::array names{"JSON schema", "regular expression", "grammar", "format of the reply"};
  const char* name = names.at(static_cast<std::size_t>(kind));
  if (kind != GrammarKind::structural_tag && text.size() > longest_source)
    reject("the {} has more than {} bytes", name, longest_source);
  if (!is_utf8(text)) reject("the {} is not valid UTF-8", name);
  std::string ignored;
  const std::unique_ptr<std::string, void (*)(std::string*)> listening(
      ignored_part = &ignored, [](std::string*) { ignored_part = nullptr; });
  try {
    const xgrammar::CompiledGrammar grammar = state_->compiler.CompileGrammar(parse(kind, text));
    if (!ignored.empty()) {
      state_->compiler.ClearCache();  // From there it would come again, without a word.
      reject("a part of it would not be enforced: {}", ignored.substr(0, ignored.find(';')));
    }
    return GrammarMatcher(std::make_unique<GrammarMatcher::State>(GrammarMatcher::State{
        xgrammar::GrammarMatcher(grammar),
        std::vector<std::uint32_t>(xgrammar::GetBitmaskSize(state_->vocabulary)),
        kind == GrammarKind::json_schema      ? state_->with_controls
        : kind == GrammarKind::structural_tag ? nullptr
                                              : state_->specials}));
  } catch (const std::runtime_error& error) {
    reject("the {} cannot be used: {}", name, error.what());
  }
}

}  // namespace warploom::text
