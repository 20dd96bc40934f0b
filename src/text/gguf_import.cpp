#include "text/gguf_import.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/fail.h"
#include "text/gguf_keys.h"

namespace warploom::text {
namespace {

/// GGUF gives the stages of a byte-level tokenizer only as a name, in "tokenizer.ggml.pre".
struct Family {
  std::array<std::string_view, 3> names;
  std::string_view split;   ///< A regular expression that cuts words, escaped for JSON.
  bool gpt2_words = false;  ///< GPT-2's own expression applies too.
  bool composes = false;    ///< The text is put in NFC.
  bool whole_words_first = false;
  bool adds_begin = false;  ///< Unless the file says otherwise.
};

constexpr std::array<Family, 5> families{{
    {.names = {"gpt-2", "phi-2"}, .gpt2_words = true},
    {.names = {"smollm", "starcoder", "refact"}, .split = R"(\\p{N})", .gpt2_words = true},
    {.names = {"llama-bpe", "llama3", "llama-v3"},
     .split = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3})"
              R"(| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+)",
     .whole_words_first = true,
     .adds_begin = true},
    {.names = {"qwen2", "deepseek-r1-qwen"},
     .split = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N})"
              R"(| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+)",
     .composes = true},
    {.names = {"tekken", "pixtral"},
     .split = R"([^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]*)"
              R"([\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]+)"
              R"(|[^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]+)"
              R"([\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]*|\\p{N})"
              R"(| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+)",
     .whole_words_first = true,
     .adds_begin = true},
}};

/// Files often name only one end token, and leave the others to be known by their spellings.
constexpr std::array<std::string_view, 6> end_spellings{
    "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<end_of_turn>"};

const Family& family_of(const Config& metadata) {
  const std::string name = metadata.string("tokenizer.ggml.pre", "");
  std::string known;
  for (const Family& family : families) {
    if (!name.empty() && std::ranges::count(family.names, name) > 0) return family;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", family.names[0]);
  }
  fail(ErrorKind::unsupported,
       "{}: the pre-tokenizer \"{}\" of tokenizer.ggml.pre is not supported; these are: {}",
       metadata.origin(), name, known);
}

std::string byte_level_outline(const Family& family) {
  const std::string split =
      fmt::format(R"({{"type": "Split", "behavior": "Isolated", "pattern": {{"Regex": "{}"}}}},)",
                  family.split);
  return fmt::format(
      R"({{"normalizer": {},
           "pre_tokenizer": {{"type": "Sequence", "pretokenizers": [
               {} {{"type": "ByteLevel", "add_prefix_space": false, "use_regex": {}}}]}},
           "model": {{"type": "BPE", "ignore_merges": {}}},
           "decoder": {{"type": "ByteLevel"}}}})",
      family.composes ? R"({"type": "NFC"})" : "null", family.split.empty() ? "" : split,
      family.gpt2_words, family.whole_words_first);
}

std::string sentencepiece_outline(bool prefixes) {
  return fmt::format(
      R"({{"normalizer": {{"type": "Sequence", "normalizers": [
               {{"type": "Prepend", "prepend": "{1}"}},
               {{"type": "Replace", "pattern": {{"String": " "}}, "content": "{0}"}}]}},
           "model": {{"type": "BPE", "byte_fallback": true, "fuse_unk": true}},
           "decoder": {{"type": "Sequence", "decoders": [
               {{"type": "Replace", "pattern": {{"String": "{0}"}}, "content": " "}},
               {{"type": "ByteFallback"}}, {{"type": "Fuse"}},
               {{"type": "Strip", "content": " ", "start": {2}, "stop": 0}}]}}}})",
      space_mark, prefixes ? space_mark : "", prefixes ? 1 : 0);
}

void require_one_each(const Config& metadata, std::string_view key, std::size_t count,
                      TokenId tokens) {
  if (count == static_cast<std::size_t>(tokens)) return;
  fail(ErrorKind::bad_data, "{}: {} has {} entries for {} tokens", metadata.origin(), key, count,
       tokens);
}

NameList read_names(const Config& metadata) {
  NameList names;
  for (const std::string& name : metadata.strings("tokenizer.ggml.tokens")) {
    names.set(checked_id(names.size(), name, metadata.origin()), name);
  }
  return names;
}

std::vector<TokenType> read_types(const Config& metadata, TokenId tokens) {
  constexpr std::string_view key = "tokenizer.ggml.token_type";
  std::vector<TokenType> types;
  for (const std::int64_t type : metadata.integers(key, std::vector<std::int64_t>(tokens, 1))) {
    types.push_back(static_cast<TokenType>(type));
  }
  require_one_each(metadata, key, types.size(), tokens);
  return types;
}

/// The highest score merges first, and equal scores share a rank.
std::vector<int> ranks_by_score(const Config& metadata, const std::vector<TokenType>& types) {
  constexpr std::string_view key = "tokenizer.ggml.scores";
  const std::vector<double> scores = metadata.numbers(key);
  require_one_each(metadata, key, scores.size(), static_cast<TokenId>(types.size()));
  if (std::ranges::any_of(scores, [](double score) { return std::isnan(score); })) {
    fail(ErrorKind::bad_data, "{}: {} holds a NaN", metadata.origin(), key);
  }
  std::vector<double> order = scores;
  std::ranges::sort(order, std::greater{});
  std::vector<int> ranks(scores.size(), BpeDefinition::never);
  for (std::size_t id = 0; id < scores.size(); ++id) {
    if (types[id] != TokenType::normal && types[id] != TokenType::user_defined) continue;
    ranks[id] = static_cast<int>(std::ranges::lower_bound(order, scores[id], std::greater{}) -
                                 order.begin());
  }
  return ranks;
}

std::optional<TokenId> read_id(const Config& metadata, std::string_view key,
                               const NameList& names) {
  const std::int64_t id = metadata.integer(key, -1);
  if (id == -1 || id == 0xFFFFFFFF) return std::nullopt;  // Both are written to mean none.
  if (id < 0 || id >= names.size()) {
    fail(ErrorKind::bad_data, "{}: {} is {}, but there are {} tokens", metadata.origin(), key, id,
         names.size());
  }
  return static_cast<TokenId>(id);
}

TokenRoles roles_among(const Config& metadata, const NameList& names) {
  TokenRoles roles;
  for (const auto& [role, key] : role_keys) {
    if (const std::optional<TokenId> id = read_id(metadata, key, names)) roles[role] = *names[*id];
  }
  return roles;
}

/// For a file that has no outline of ours.
void infer_stages(const Config& metadata, bool byte_level, const std::vector<TokenType>& types,
                  Definition& definition) {
  const Family* family = byte_level ? &family_of(metadata) : nullptr;
  read_outline(
      byte_level ? byte_level_outline(*family)
                 : sentencepiece_outline(metadata.boolean("tokenizer.ggml.add_space_prefix", true)),
      definition);
  const NameList& names = definition.bpe.names;
  for (TokenId id = 0; id < names.size(); ++id) {
    if (types[id] == TokenType::unknown) definition.bpe.unknown = *names[id];
    const bool special = types[id] == TokenType::control || types[id] == TokenType::unknown;
    if (special || types[id] == TokenType::user_defined) {
      definition.added.push_back({std::string(*names[id]), id, special});
    }
  }
  const std::optional<TokenId> begin = read_id(metadata, "tokenizer.ggml.bos_token_id", names);
  const std::optional<TokenId> end = read_id(metadata, "tokenizer.ggml.eos_token_id", names);
  if (begin &&
      metadata.boolean("tokenizer.ggml.add_bos_token", !byte_level || family->adds_begin)) {
    definition.frame.before = {*begin};
  }
  if (end && metadata.boolean("tokenizer.ggml.add_eos_token", false))
    definition.frame.after = {*end};
}

std::vector<std::string> probe(const PreTokenizer& pre_tokenizer) {
  std::vector<std::string> words;
  pre_tokenizer(
      "It's WE'LL camelCase HTTPServer 1234567 x12 (x):\n a/\n/b -> caf\u00E9 e\u0301 \u4F60\u597D"
      "   two\t\ttabs \r\n\n  \U0001F600!! \u0663\u0664 end  ",
      true, [&](std::string_view word) { words.emplace_back(word); });
  return words;
}

}  // namespace

std::optional<Config> gguf_with_tokenizer(const Checkpoint& checkpoint) {
  const std::optional<Config> metadata = checkpoint.gguf();
  return metadata && metadata->contains("tokenizer.ggml.tokens") ? metadata : std::nullopt;
}

Definition read_gguf_tokenizer(const Config& metadata) {
  const std::string model = metadata.string("tokenizer.ggml.model");
  if (model != "gpt2" && model != "llama") {
    fail(ErrorKind::unsupported,
         "{}: the tokenizer model \"{}\" is not supported; gpt2 and llama are", metadata.origin(),
         model);
  }
  Definition definition{.origin = metadata.origin()};
  BpeDefinition& bpe = definition.bpe;
  bpe.names = read_names(metadata);
  const std::vector<TokenType> types = read_types(metadata, bpe.names.size());
  if (model == "gpt2" || metadata.contains("tokenizer.ggml.merges")) {
    for (const std::string& line : metadata.strings("tokenizer.ggml.merges")) {
      bpe.merges.add_line(line, definition.origin);
    }
  } else {
    bpe.token_ranks = ranks_by_score(metadata, types);
  }

  if (metadata.contains(outline_key)) {
    read_outline(metadata.string(outline_key), definition);
  } else {
    infer_stages(metadata, model == "gpt2", types, definition);
  }

  definition.roles = roles_among(metadata, bpe.names);
  for (const char* key : end_of_turn_keys) {
    if (const auto id = read_id(metadata, key, bpe.names)) definition.other_ends.push_back(*id);
  }
  for (const AddedToken& token : definition.added) {
    if (std::ranges::count(end_spellings, token.content) > 0)
      definition.other_ends.push_back(token.id);
  }
  return definition;
}

TokenRoles read_gguf_roles(const Config& metadata) {
  return roles_among(metadata, read_names(metadata));
}

// One expression has many spellings, so pre-tokenizers are compared by what they do.
std::optional<std::string_view> gguf_name_of(const PreTokenizer& pre_tokenizer) {
  const std::vector<std::string> words = probe(pre_tokenizer);
  for (const Family& family : families) {
    if (probe(PreTokenizer(Config::parse(byte_level_outline(family)))) == words) {
      return family.names[0];
    }
  }
  return std::nullopt;
}

}  // namespace warploom::text
