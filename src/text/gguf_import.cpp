#include "text/gguf_import.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/base64.h"
#include "base/fail.h"
#include "text/gguf_families.h"
#include "text/gguf_keys.h"
#include "text/vocabulary_files.h"

namespace warploom::text {
namespace {

/// Files often name only one end token, and leave the others to be known by their spellings.
constexpr auto end_spellings = std::to_array<std::string_view>(
    {"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<end_of_turn>",
     "<turn|>", "<|EOT|>", "<|return|>", "<|call|>", "<｜end▁of▁sentence｜>"});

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

/// Runs of spaces count as one, as in transformers, whatever the converter made of that.
std::string unigram_outline(const Config& metadata) {
  std::string map;
  for (const std::int64_t byte : metadata.integers("tokenizer.ggml.precompiled_charsmap", {}))
    map += static_cast<char>(byte);
  const std::string encoded = to_base64(map);
  const std::string spaces =
      fmt::format(R"({{"type": "Metaspace", "replacement": "{}", "add_prefix_space": {}}})",
                  space_mark, metadata.boolean("tokenizer.ggml.add_space_prefix", true));
  return fmt::format(
      R"({{"normalizer": {0}, "model": {{"type": "Unigram", "unk_id": {1}}}, "decoder": {2},
           "pre_tokenizer": {{"type": "Sequence", "pretokenizers": [{{"type": "WhitespaceSplit"}}, {2}]}}}})",
      map.empty()
          ? "null"
          : fmt::format(R"({{"type": "Precompiled", "precompiled_charsmap": "{}"}})", encoded),
      metadata.integer("tokenizer.ggml.unknown_token_id", 2), spaces);
}

std::string outline_of(const Config& metadata, std::string_view model) {
  if (model == "gpt2")
    return family_named(metadata.string("tokenizer.ggml.pre", ""), metadata.origin()).outline();
  if (model == "t5") return unigram_outline(metadata);
  if (model != "bert")
    return sentencepiece_outline(metadata.boolean("tokenizer.ggml.add_space_prefix", true));
  const bool lowers = metadata.boolean("tokenizer.ggml.normalizer.lowercase", true);
  return bert_outline(lowers, metadata.boolean("tokenizer.ggml.normalizer.strip_accents", lowers),
                      true);
}

/// GGUF marks the tokens that start a word, and BERT those that go on with one.
NameList as_word_pieces(const NameList& names, const std::vector<TokenType>& types) {
  NameList pieces;
  for (TokenId id = 0; id < names.size(); ++id) {
    const std::string_view name = *names[id];
    const bool is_whole =
        types[id] == TokenType::control || (name.starts_with('[') && name.size() > 2);
    pieces.set(id, name.starts_with(space_mark) ? std::string(name.substr(space_mark.size()))
                                                : fmt::format("{}{}", is_whole ? "" : "##", name));
  }
  return pieces;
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

Frame infer_frame(const Config& metadata, std::string_view model, const NameList& names) {
  const std::optional<TokenId> begin = read_id(metadata, "tokenizer.ggml.bos_token_id", names);
  const std::optional<TokenId> end = read_id(metadata, "tokenizer.ggml.eos_token_id", names);
  if (metadata.string("general.architecture", "") == "bert") {
    const std::optional<TokenId> cls = model == "bert" ? names.search("[CLS]") : begin;
    const std::optional<TokenId> sep = model == "bert" ? names.search("[SEP]") : end;
    if (cls && sep) return (model == "bert" ? bert_frame : roberta_frame)(*cls, *sep);
  }
  const bool adds_begin =
      model != "gpt2" ||
      family_named(metadata.string("tokenizer.ggml.pre"), metadata.origin()).adds_begin;
  Frame frame;
  if (begin && metadata.boolean("tokenizer.ggml.add_bos_token", adds_begin))
    frame.before = {*begin};
  if (end && metadata.boolean("tokenizer.ggml.add_eos_token", false)) frame.after = {*end};
  return frame;
}

/// For a file that has no outline of ours.
void infer_stages(const Config& metadata, std::string_view model,
                  const std::vector<TokenType>& types, Definition& definition) {
  read_outline(outline_of(metadata, model), definition);
  // The file cannot say that Phi-3's markers of turns swallow the line break after them.
  const bool is_phi3 = model == "llama" && metadata.string("general.architecture", "") == "phi3";
  const NameList& names = definition.names;
  for (TokenId id = 0; id < names.size(); ++id) {
    const std::string name(*names[id]);
    if (types[id] == TokenType::unknown) definition.bpe.unknown = name;
    const bool special = types[id] == TokenType::control || types[id] == TokenType::unknown;
    if (!special && types[id] != TokenType::user_defined) continue;
    definition.added.push_back(
        {.content = name,
         .id = id,
         .special = special,
         .strips_right = is_phi3 && name.starts_with("<|") && name != "<|endoftext|>"});
  }
  definition.frame = infer_frame(metadata, model, names);
}

}  // namespace

std::optional<Config> gguf_with_tokenizer(const Checkpoint& checkpoint) {
  const std::optional<Config> metadata = checkpoint.gguf();
  return metadata && metadata->contains("tokenizer.ggml.tokens") ? metadata : std::nullopt;
}

Definition read_gguf_tokenizer(const Config& metadata) {
  const std::string model = metadata.string("tokenizer.ggml.model");
  constexpr auto models =
      std::to_array<std::string_view>({"gpt2", "llama", "gemma4", "bert", "t5"});
  if (std::ranges::count(models, model) == 0) {
    fail(ErrorKind::unsupported, "{}: the tokenizer model \"{}\" is not supported; these are: {}",
         metadata.origin(), model, fmt::join(models, ", "));
  }
  Definition definition{.origin = metadata.origin()};
  BpeDefinition& bpe = definition.bpe;
  definition.names = read_names(metadata);
  const std::vector<TokenType> types = read_types(metadata, definition.names.size());
  if (model == "bert") {
    definition.names = as_word_pieces(definition.names, types);
  } else if (model == "t5") {
    definition.unigram.scores = metadata.numbers("tokenizer.ggml.scores");
  } else if (model == "gpt2" || metadata.contains("tokenizer.ggml.merges")) {
    for (const std::string& line : metadata.strings("tokenizer.ggml.merges")) {
      bpe.merges.add_line(line, definition.origin);
    }
  } else {
    bpe.token_ranks = ranks_by_score(metadata, types);
  }

  if (metadata.contains(outline_key)) {
    read_outline(metadata.string(outline_key), definition);
  } else {
    infer_stages(metadata, model, types, definition);
  }

  definition.roles = roles_among(metadata, definition.names);
  for (const char* key : end_of_turn_keys) {
    if (const auto id = read_id(metadata, key, definition.names))
      definition.other_ends.push_back(*id);
  }
  for (const AddedToken& token : definition.added) {
    const bool ends_phi_turn =
        token.content == "<|end|>" && metadata.string("general.architecture", "") == "phi3";
    if (ends_phi_turn || std::ranges::count(end_spellings, token.content) > 0)
      definition.other_ends.push_back(token.id);
  }
  return definition;
}

TokenRoles read_gguf_roles(const Config& metadata) {
  return roles_among(metadata, read_names(metadata));
}

Definition read_definition(const Checkpoint& checkpoint) {
  const std::optional<Config> metadata = gguf_with_tokenizer(checkpoint);
  return metadata ? read_gguf_tokenizer(*metadata) : read_tokenizer_files(checkpoint);
}

}  // namespace warploom::text
