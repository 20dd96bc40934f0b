#include "text/gguf_export.h"

#include <algorithm>
#include <unordered_map>

#include "base/fail.h"
#include "formats/gguf.h"
#include "text/byte_level.h"
#include "text/chat_source.h"
#include "text/gguf_families.h"
#include "text/gguf_import.h"
#include "text/gguf_keys.h"

namespace warploom::text {
namespace {

using formats::GgufMetadata;

template <typename To, typename From>
std::vector<To> narrowed(const std::vector<From>& values) {
  return std::vector<To>(values.begin(), values.end());
}

/// A Config does not keep the width of a number, so each key's type is known by its name.
void copy_keys(const Config& source, GgufMetadata& out) {
  for (const std::string& key : source.keys()) {
    if (!key.starts_with("tokenizer.")) continue;
    if (key.ends_with("_token_id")) {
      out.set(key, static_cast<std::uint32_t>(source.integer(key)));
    } else if (key.starts_with("tokenizer.ggml.add_")) {
      out.set(key, source.boolean(key));
    } else if (key.ends_with(".tokens") || key.ends_with(".merges") || key.ends_with("templates")) {
      out.set(key, source.strings(key));
    } else if (key.ends_with(".scores")) {
      out.set(key, narrowed<float>(source.numbers(key)));
    } else if (key.ends_with(".token_type")) {
      out.set(key, narrowed<std::int32_t>(source.integers(key)));
    } else if (key.ends_with(".model") || key.ends_with(".pre") || key == outline_key ||
               key.starts_with(chat_template_key)) {
      out.set(key, source.string(key));
    }
  }
}

struct TokenList {
  std::vector<std::string> names;
  std::vector<TokenType> types;

  std::optional<std::uint32_t> find(std::string_view name) const {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) return std::nullopt;
    return static_cast<std::uint32_t>(found - names.begin());
  }
};

/// llama.cpp wants one token for each row of the embedding, which is often padded.
TokenId vocabulary_size(const Checkpoint& source, const Definition& definition) {
  TokenId size = definition.names.size();
  for (const AddedToken& token : definition.added) size = std::max(size, token.id + 1);
  Config config = source.optional_config("config.json").value_or(Config());
  if (config.contains("text_config")) config = config.object("text_config");
  return checked_id(config.integer("vocab_size", size), "vocab_size", config.origin());
}

TokenList list_tokens(const Definition& definition, TokenId size) {
  const BpeDefinition& bpe = definition.bpe;
  TokenList tokens;
  for (TokenId id = 0; id < size; ++id) {
    const std::optional<std::string_view> name = definition.names[id];
    tokens.names.push_back(name ? std::string(*name) : fmt::format("[PAD{}]", id));
    const bool is_byte = name && bpe.byte_fallback && named_byte(*name);
    tokens.types.push_back(is_byte ? TokenType::byte
                           : name  ? TokenType::normal
                                   : TokenType::unused);
  }
  for (const AddedToken& token : definition.added) {
    if (token.id >= size) continue;
    tokens.names[token.id] = token.content;
    if (token.special) {
      tokens.types[token.id] =
          token.content == bpe.unknown ? TokenType::unknown : TokenType::control;
    } else if (!definition.names[token.id] || token.content.find(space_mark) == std::string::npos) {
      // Gemma's runs of spaces stay normal tokens, as llama.cpp prints these ones unchanged.
      tokens.types[token.id] = TokenType::user_defined;
    }
  }
  return tokens;
}

std::vector<std::string> merge_lines(const MergeList& merges) {
  std::vector<std::string> lines;
  lines.reserve(merges.size());
  for (int rank = 0; rank < merges.size(); ++rank) {
    std::string line(merges.joined(rank));
    // Both kinds of tokenizer rewrite spaces, so a merge that holds one never applies.
    if (line.find(' ') != std::string::npos) continue;
    lines.push_back(std::move(line.insert(merges.left_length(rank), 1, ' ')));
  }
  return lines;
}

/// A token scores by the earliest merge that makes it.
std::vector<float> scores_of(const TokenList& tokens, const MergeList& merges) {
  std::unordered_map<std::string_view, int> earliest;
  for (int rank = 0; rank < merges.size(); ++rank) earliest.emplace(merges.joined(rank), rank);
  std::vector<float> scores;
  scores.reserve(tokens.names.size());
  for (const std::string& name : tokens.names) {
    const auto found = earliest.find(name);
    scores.push_back(-static_cast<float>(found == earliest.end() ? merges.size() : found->second));
  }
  return scores;
}

void add_model(const Definition& definition, const TokenList& tokens, GgufMetadata& out) {
  constexpr std::string_view sample = "Aa, 12 b";
  const std::string normal = definition.normalizer(sample);
  const auto name = gguf_name_of(definition.pre_tokenizer, definition.bpe.whole_words_first);
  if (name && normal == sample) {
    out.set("tokenizer.ggml.model", std::string("gpt2"));
    out.set("tokenizer.ggml.pre", std::string(*name));
    return;
  }
  std::string marked;
  definition.pre_tokenizer(normal, true, [&](std::string_view word) { marked += word; });
  const std::string expected = fmt::format("Aa,{0}12{0}b", space_mark);
  const bool prefixes = marked == std::string(space_mark) + expected;
  if (!definition.bpe.byte_fallback || (!prefixes && marked != expected)) {
    fail(ErrorKind::unsupported,
         "GGUF cannot describe the stages of {}: they are neither SentencePiece's nor any that "
         "tokenizer.ggml.pre has a name for",
         definition.origin);
  }
  out.set("tokenizer.ggml.model", std::string("llama"));
  out.set("tokenizer.ggml.pre", std::string("default"));
  out.set("tokenizer.ggml.add_space_prefix", prefixes);
  out.set("tokenizer.ggml.scores", scores_of(tokens, definition.bpe.merges));
}

/// The end tokens that the model's configs list, which may be more than the tokenizer names.
std::vector<std::int64_t> configured_ends(const Checkpoint& source) {
  for (const char* file : {"generation_config.json", "config.json"}) {
    const std::optional<Config> config = source.optional_config(file);
    if (config && config->contains("eos_token_id")) return config->integers("eos_token_id");
  }
  return {};
}

void add_roles(const Checkpoint& source, const Definition& definition, const TokenList& tokens,
               GgufMetadata& out) {
  std::map<std::string, std::uint32_t> ids;
  for (const auto& [role, name] : definition.roles) {
    if (const std::optional<std::uint32_t> id = tokens.find(name)) ids[role] = *id;
  }
  const Frame& frame = definition.frame;
  if (frame.before.size() == 1) ids.emplace("bos_token", frame.before[0]);
  if (frame.after.size() == 1) ids.emplace("eos_token", frame.after[0]);
  out.set("tokenizer.ggml.add_bos_token", frame.before.size() == 1);
  out.set("tokenizer.ggml.add_eos_token", frame.after.size() == 1);

  // Configs list the end of a turn last.
  const std::vector<std::int64_t> ends = configured_ends(source);
  auto free_key = end_of_turn_keys.begin();
  for (auto end = ends.rbegin(); end != ends.rend() && free_key != end_of_turn_keys.end(); ++end) {
    if (*end < 0 || *end >= std::ssize(tokens.names)) continue;
    const auto id = static_cast<std::uint32_t>(*end);
    if (ids.emplace("eos_token", id).first->second != id) out.set(*free_key++, id);
  }
  for (const auto& [role, key] : role_keys) {
    if (ids.contains(role)) out.set(key, ids[role]);
  }
}

}  // namespace

void add_tokenizer_metadata(const Checkpoint& source, GgufMetadata& out) {
  if (const std::optional<Config> metadata = gguf_with_tokenizer(source)) {
    return copy_keys(*metadata, out);
  }
  const Definition definition = read_definition(source);
  TokenList tokens = list_tokens(definition, vocabulary_size(source, definition));
  add_model(definition, tokens, out);
  add_roles(source, definition, tokens, out);
  std::vector<std::int32_t> types;
  types.reserve(tokens.types.size());
  for (const TokenType type : tokens.types) types.push_back(static_cast<std::int32_t>(type));
  out.set("tokenizer.ggml.token_type", std::move(types));
  out.set("tokenizer.ggml.tokens", std::move(tokens.names));
  out.set("tokenizer.ggml.merges", merge_lines(definition.bpe.merges));
  if (!definition.outline.empty()) out.set(outline_key, definition.outline);
  if (const std::optional<ChatSource> chat = find_chat_source(source)) {
    out.set(chat_template_key, chat->text);
  }
}

}  // namespace warploom::text
