#include "text/definition.h"

#include <algorithm>
#include <map>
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

std::string read_table(const fs::path& path) {
  return formats::read_model_text(path, max_tokenizer_bytes);
}

/// Takes the vocabulary and the merges, which are nearly all of a file, straight from the parser.
class TableReader final : public formats::JsonReader {
 public:
  TableReader(const fs::path& path, std::string_view vocabulary_path, BpeDefinition& bpe)
      : JsonReader(path.string()), vocabulary_path_(vocabulary_path), bpe_(bpe) {}

 private:
  bool diverts(std::string_view path) override {
    in_merges_ = path == "model.merges";
    return in_merges_ || path == vocabulary_path_;
  }

  // Older files write a merge as "left right", and newer ones as ["left", "right"].
  void take_string(std::string& text, int depth) override {
    if (!in_merges_) {
      fail(ErrorKind::unsupported,
           "{}: the vocabulary does not map tokens to ids; Unigram models are not supported",
           origin());
    }
    if (depth == 1) {
      bpe_.merges.add_line(text, origin());
    } else {
      bpe_.merges.add_part(text);
    }
  }

  void take_count(std::string& token, std::uint64_t number) override {
    if (in_merges_)
      fail(ErrorKind::bad_data, "{}: the merges hold the number {}", origin(), number);
    const TokenId id = checked_id(static_cast<std::int64_t>(number), token, origin());
    if (bpe_.names[id]) {
      fail(ErrorKind::bad_data, "{}: \"{}\" and \"{}\" both have id {}", origin(), *bpe_.names[id],
           token, id);
    }
    bpe_.names.set(id, token);
  }

  std::string_view vocabulary_path_;
  BpeDefinition& bpe_;
  bool in_merges_ = false;
};

void read_bpe_options(const Config& model, BpeDefinition& bpe) {
  const auto refuse_if = [&](bool present, std::string_view what, std::string_view name) {
    if (!present) return;
    fail(ErrorKind::unsupported, "{}: the {} \"{}\" is not supported", model.origin(), what, name);
  };
  const std::string type = model.string("type", model.contains("merges") ? "BPE" : "WordPiece");
  refuse_if(type != "BPE", "model", type);
  refuse_if(model.number("dropout", 0) != 0, "option", "dropout");
  refuse_if(!model.string("continuing_subword_prefix", "").empty(), "option",
            "continuing_subword_prefix");
  bpe.word_end = model.string("end_of_word_suffix", "");
  bpe.whole_words_first = model.boolean("ignore_merges", false);
  bpe.byte_fallback = model.boolean("byte_fallback", false);
  bpe.unknown = model.string("unk_token", "");
  bpe.fuses_unknowns = model.boolean("fuse_unk", false);
}

AddedToken read_added_token(const Config& entry, std::int64_t id) {
  AddedToken token{.content = entry.string("content")};
  token.id = checked_id(id, token.content, entry.origin());
  token.special = entry.boolean("special", false);
  token.normalized = entry.boolean("normalized", !token.special);
  token.strips_left = entry.boolean("lstrip", false);
  token.strips_right = entry.boolean("rstrip", false);
  token.whole_word = entry.boolean("single_word", false);
  return token;
}

void read_merges_file(const fs::path& path, BpeDefinition& bpe) {
  const std::string origin = path.string();
  std::string contents = read_table(path);
  formats::refuse_lfs_pointer(contents, origin);
  std::ranges::replace(contents, '\r', '\n');
  std::string_view rest = contents;
  if (rest.starts_with("#version")) take_until(rest, '\n');
  while (!rest.empty()) {
    const std::string_view line = trim(take_until(rest, '\n'));
    if (!line.empty()) bpe.merges.add_line(line, origin);
  }
}

/// These files do not name their stages: the tokenizer's class implies them.
void require_gpt2_class(const Config& settings) {
  const std::string name = settings.string("tokenizer_class", "GPT2");
  for (const char* family : {"GPT2", "Whisper", "Roberta", "Bart"}) {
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
  std::vector<std::string> names{"<|endoftext|>"};  // Special by default in GPT-2 and Whisper.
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
                                            const BpeDefinition& bpe) {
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
  for (TokenId id = 0; id < bpe.names.size(); ++id) {
    const auto name = bpe.names[id] ? in_vocabulary.find(*bpe.names[id]) : in_vocabulary.end();
    if (name != in_vocabulary.end()) tokens[*name] = {*name, id, true};
  }
  std::vector<AddedToken> list;
  list.reserve(tokens.size());
  for (auto& [name, token] : tokens) list.push_back(std::move(token));
  return list;
}

/// From vocab.json, merges.txt, and the files that list added and special tokens.
Definition read_vocabulary_files(const Checkpoint& checkpoint) {
  const Config settings = checkpoint.optional_config("tokenizer_config.json").value_or(Config());
  require_gpt2_class(settings);
  const fs::path vocabulary = checkpoint.file("vocab.json");
  Definition definition{.origin = vocabulary.string()};
  TableReader(vocabulary, "", definition.bpe).parse(read_table(vocabulary));
  read_merges_file(checkpoint.file("merges.txt"), definition.bpe);
  read_outline(fmt::format(R"({{"pre_tokenizer": {{"type": "ByteLevel", "add_prefix_space": {}}},
                               "decoder": {{"type": "ByteLevel"}}, "model": {{"type": "BPE"}}}})",
                           settings.boolean("add_prefix_space", false)),
               definition);
  definition.added = gather_added_tokens(checkpoint, settings, definition.bpe);
  return definition;
}

/// RobertaProcessing writes a token as [name, id], and a Config reads no list of mixed types.
Config parse_outline(std::string_view outline, const std::string& origin) {
  json tree = formats::JsonReader(origin).parse(outline);
  for (const char* key : {"cls", "sep"}) {
    if (!tree.contains("post_processor") || !tree["post_processor"].contains(key)) continue;
    json& token = tree["post_processor"][key];
    if (token.is_array() && token.size() == 2) token = json(token[1]);
  }
  return formats::to_config(std::move(tree), origin);
}

}  // namespace

void read_outline(std::string_view outline, Definition& definition) {
  const Config file = parse_outline(outline, definition.origin);
  read_bpe_options(file.object("model"), definition.bpe);
  definition.normalizer = Normalizer(file);
  definition.pre_tokenizer = PreTokenizer(file);
  definition.frame = read_post_processor(file);
  definition.decoder = Decoder(file);
  if (!definition.bpe.word_end.empty()) definition.decoder.end_words_at(definition.bpe.word_end);
  if (!file.contains("added_tokens")) return;
  for (const Config& entry : file.objects("added_tokens")) {
    definition.added.push_back(read_added_token(entry, entry.integer("id")));
  }
}

Definition read_tokenizer_json(const fs::path& path) {
  Definition definition{.origin = path.string()};
  TableReader reader(path, "model.vocab", definition.bpe);
  definition.outline = reader.parse(read_table(path)).dump();
  read_outline(definition.outline, definition);
  return definition;
}

Definition read_tokenizer_files(const Checkpoint& checkpoint) {
  const std::optional<fs::path> path = checkpoint.optional_file("tokenizer.json");
  if (!path && !checkpoint.optional_file("vocab.json")) {
    fail(ErrorKind::not_found,
         "found no tokenizer for {}: it needs tokenizer.json, or vocab.json and merges.txt; for a "
         "fine-tune, copy them from its base model",
         checkpoint.name());
  }
  Definition definition = path ? read_tokenizer_json(*path) : read_vocabulary_files(checkpoint);
  definition.roles = read_token_roles(checkpoint);
  return definition;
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
