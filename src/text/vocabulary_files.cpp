#include "text/vocabulary_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/fail.h"
#include "base/parse.h"
#include "formats/json.h"
#include "formats/lfs_pointer.h"
#include "formats/limits.h"
#include "text/limits.h"

namespace warploom::text {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

std::string read_lines(const fs::path& path) {
  std::string contents = formats::read_model_text(path, max_tokenizer_bytes);
  formats::refuse_lfs_pointer(contents, path.string());
  return contents;
}

void read_merges_file(const fs::path& path, BpeDefinition& bpe) {
  std::string contents = read_lines(path);
  std::ranges::replace(contents, '\r', '\n');
  std::string_view rest = contents;
  if (rest.starts_with("#version")) take_until(rest, '\n');
  for (const std::string origin = path.string(); !rest.empty();) {
    const std::string_view line = trim(take_until(rest, '\n'));
    if (!line.empty()) bpe.merges.add_line(line, origin);
  }
}

void require_class(const Config& settings, std::initializer_list<std::string_view> families) {
  const std::string name = settings.string("tokenizer_class", *families.begin());
  for (const std::string_view family : families) {
    if (name.starts_with(family)) return;
  }
  fail(ErrorKind::unsupported, "{}: the class \"{}\" is not supported without a tokenizer.json",
       settings.origin(), name);
}

/// Collects from a token, which is a string or an object with "content", or from a list of them.
void collect_names(const json& value, std::vector<std::string>& names) {
  if (value.is_string()) {
    names.push_back(value.get<std::string>());
  } else if (value.contains("content")) {
    collect_names(value["content"], names);
  } else if (value.is_structured()) {
    for (const json& item : value) collect_names(item, names);
  }
}

std::vector<std::string> special_names(const Checkpoint& checkpoint) {
  // These are special by default.
  std::vector<std::string> names{"<|endoftext|>", "[CLS]", "[SEP]", "[UNK]", "[PAD]", "[MASK]"};
  for (const char* file : {"tokenizer_config.json", "special_tokens_map.json"}) {
    const std::optional<fs::path> path = checkpoint.optional_file(file);
    if (!path) continue;
    const json settings = formats::read_settings(*path);
    for (const auto& item : settings.items()) {
      if (item.key().ends_with("_token") || item.key().ends_with("_special_tokens")) {
        collect_names(item.value(), names);
      }
    }
  }
  return names;
}

/// Different versions of transformers spread these over different files.
std::vector<AddedToken> gather_added_tokens(const Checkpoint& checkpoint, const Config& settings,
                                            const NameList& names) {
  std::map<std::string, AddedToken> tokens;
  const Config ids = checkpoint.optional_config("added_tokens.json").value_or(Config());
  for (const std::string& name : ids.keys()) {
    tokens[name] = {name, checked_id(ids.integer(name), name, ids.origin()), false, true};
  }
  if (settings.contains("added_tokens_decoder")) {
    const Config entries = settings.object("added_tokens_decoder");
    for (const std::string& id : entries.keys()) {
      const AddedToken token = read_added_token(entries.object(id), parse_count(id).value_or(-1));
      tokens[token.content] = token;
    }
  }
  std::set<std::string, std::less<>> in_vocabulary;
  for (const std::string& name : special_names(checkpoint)) {
    if (const auto added = tokens.find(name); added != tokens.end()) {
      added->second.special = true;
    } else {
      in_vocabulary.insert(name);
    }
  }
  for (TokenId id = 0; id < names.size(); ++id) {
    const auto name = names[id] ? in_vocabulary.find(*names[id]) : in_vocabulary.end();
    if (name != in_vocabulary.end()) tokens[*name] = {*name, id, true};
  }
  std::vector<AddedToken> list;
  list.reserve(tokens.size());
  for (auto& [name, token] : tokens) list.push_back(std::move(token));
  return list;
}

}  // namespace

Definition read_gpt2_files(const Checkpoint& checkpoint) {
  const Config settings = checkpoint.optional_config("tokenizer_config.json").value_or(Config());
  require_class(settings, {"GPT2", "Whisper", "Roberta", "Bart"});
  const fs::path vocabulary = checkpoint.file("vocab.json");
  Definition definition{.origin = vocabulary.string()};
  read_tables(vocabulary, "", definition);
  read_merges_file(checkpoint.file("merges.txt"), definition.bpe);
  read_outline(fmt::format(R"({{"pre_tokenizer": {{"type": "ByteLevel", "add_prefix_space": {}}},
                               "decoder": {{"type": "ByteLevel"}}, "model": {{"type": "BPE"}}}})",
                           settings.boolean("add_prefix_space", false)),
               definition);
  definition.added = gather_added_tokens(checkpoint, settings, definition.names);
  const auto cls = definition.names.search("<s>"), sep = definition.names.search("</s>");
  const std::string type =
      checkpoint.optional_config("config.json").value_or(Config()).string("model_type", "");
  if (type == "roberta" && cls && sep) definition.frame = roberta_frame(*cls, *sep);
  return definition;
}

Definition read_bert_files(const Checkpoint& checkpoint) {
  const Config settings = checkpoint.optional_config("tokenizer_config.json").value_or(Config());
  require_class(settings, {"BertTokenizer", "MPNet"});
  const fs::path vocabulary = checkpoint.file("vocab.txt");
  Definition definition{.origin = vocabulary.string()};
  NameList& names = definition.names;
  const std::string contents = read_lines(vocabulary);
  for (std::string_view rest = contents; !rest.empty();) {
    std::string_view name = take_until(rest, '\n');
    if (name.ends_with('\r')) name.remove_suffix(1);
    names.set(checked_id(names.size(), name, definition.origin), name);
  }
  const bool lowers = settings.boolean("do_lower_case", true);
  read_outline(bert_outline(lowers, settings.boolean("strip_accents", lowers),
                            settings.boolean("tokenize_chinese_chars", true)),
               definition);
  definition.added = gather_added_tokens(checkpoint, settings, names);
  TokenRoles roles = read_token_roles(checkpoint);
  const auto name_of = [&](const char* role, const char* usual) {
    return roles.try_emplace(role, usual).first->second;
  };
  definition.word_piece.unknown = name_of("unk_token", "[UNK]");
  const std::string first = name_of("cls_token", "[CLS]"), last = name_of("sep_token", "[SEP]");
  const auto cls = names.search(first), sep = names.search(last);
  if (!cls || !sep) fail(ErrorKind::bad_data, "{} lacks {} or {}", definition.origin, first, last);
  definition.frame = (first == "<s>" ? roberta_frame : bert_frame)(*cls, *sep);
  return definition;
}

std::string bert_outline(bool lowers, bool strips_accents, bool parts_ideographs) {
  return fmt::format(
      R"({{"normalizer": {{"type": "BertNormalizer", "lowercase": {}, "strip_accents": {},
                          "handle_chinese_chars": {}}},
           "pre_tokenizer": {{"type": "BertPreTokenizer"}}, "model": {{"type": "WordPiece"}},
           "decoder": {{"type": "WordPiece"}}}})",
      lowers, strips_accents, parts_ideographs);
}

TokenRoles read_token_roles(const Checkpoint& checkpoint) {
  TokenRoles roles;
  for (const char* file : {"tokenizer_config.json", "special_tokens_map.json"}) {
    const std::optional<fs::path> path = checkpoint.optional_file(file);
    if (!path) continue;
    const json settings = formats::read_settings(*path);
    for (const auto& item : settings.items()) {
      std::vector<std::string> names;
      if (item.key().ends_with("_token")) collect_names(item.value(), names);
      if (names.size() == 1) roles.emplace(item.key(), names[0]);
    }
    if (roles.contains("eos_token")) break;  // The second file only stands in for the first.
  }
  return roles;
}

}  // namespace warploom::text
