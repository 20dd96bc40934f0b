#include "text/definition.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/files.h"
#include "base/parse.h"
#include "base/utf8.h"
#include "formats/json.h"
#include "formats/lfs_pointer.h"

namespace warploom::text {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// Tables are indexed by id, so a wild id must not size them. Real vocabularies reach 2^18.
constexpr std::uint64_t max_id = 1 << 22;

TokenId checked_id(std::uint64_t id, std::string_view token, std::string_view origin) {
  if (id > max_id) {
    fail(ErrorKind::bad_data, "{}: the id of \"{}\" is not between 0 and {}", origin, token,
         max_id);
  }
  return static_cast<TokenId>(id);
}

/// `line` is the two parts with a space between them.
void add_merge(std::string_view line, BpeDefinition& bpe, std::string_view origin) {
  if (std::ranges::count(line, ' ') != 1) {
    fail(ErrorKind::bad_data, "{}: the merge \"{}\" is not two tokens", origin, repair_utf8(line));
  }
  bpe.merges.add_part(take_until(line, ' '));
  bpe.merges.add_part(line);
}

/// Takes the vocabulary and the merges, which are nearly all of a file, straight from the parser.
class TableReader final : public formats::JsonReader {
 public:
  TableReader(const fs::path& path, std::string_view vocabulary_path, BpeDefinition& bpe)
      : JsonReader(path.string()), vocabulary_path_(vocabulary_path), bpe_(bpe) {
    bpe.names.reserve(1 << 16);  // Enough for GPT-2 and Whisper; growing would copy every name.
  }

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
      add_merge(text, bpe_, origin());
    } else {
      bpe_.merges.add_part(text);
    }
  }

  void take_count(std::string& token, std::uint64_t id) override {
    if (in_merges_) fail(ErrorKind::bad_data, "{}: the merges hold the number {}", origin(), id);
    checked_id(id, token, origin());
    if (id >= bpe_.names.size()) bpe_.names.resize(id + 1);
    if (bpe_.names[id]) {
      fail(ErrorKind::bad_data, "{}: \"{}\" and \"{}\" both have id {}", origin(), *bpe_.names[id],
           token, id);
    }
    bpe_.names[id] = std::move(token);
  }

  std::string_view vocabulary_path_;
  BpeDefinition& bpe_;
  bool in_merges_ = false;
};

void require_plain_bpe(const Config& model) {
  const auto refuse_if = [&](bool present, std::string_view what, std::string_view name) {
    if (!present) return;
    fail(ErrorKind::unsupported, "{}: the {} \"{}\" is not supported; only byte-level BPE is",
         model.origin(), what, name);
  };
  const std::string type = model.string("type", model.contains("merges") ? "BPE" : "WordPiece");
  refuse_if(type != "BPE", "model", type);
  refuse_if(model.number("dropout", 0) != 0, "option", "dropout");
  refuse_if(model.boolean("byte_fallback", false), "option", "byte_fallback");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    refuse_if(!model.string(affix, "").empty(), "option", affix);
  }
}

AddedToken read_added_token(const Config& entry, std::int64_t id) {
  AddedToken token{.content = entry.string("content")};
  if (entry.boolean("single_word", false)) {
    fail(ErrorKind::unsupported, "{}: the option \"single_word\" of \"{}\" is not supported",
         entry.origin(), token.content);
  }
  token.id = checked_id(id, token.content, entry.origin());
  token.special = entry.boolean("special", false);
  token.normalized = entry.boolean("normalized", !token.special);
  token.strips_left = entry.boolean("lstrip", false);
  token.strips_right = entry.boolean("rstrip", false);
  return token;
}

void read_merges_file(const fs::path& path, BpeDefinition& bpe) {
  const std::string origin = path.string();
  const std::string contents = read_text_file(path);
  formats::refuse_lfs_pointer(contents, origin);
  std::string_view rest = contents;
  if (rest.starts_with("#version")) take_until(rest, '\n');
  while (!rest.empty()) {
    const std::string_view line = trim(take_until(rest, '\n'));
    if (!line.empty()) add_merge(line, bpe, origin);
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
    const json settings = formats::JsonReader(path->string()).parse(read_text_file(*path));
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
  for (const std::string& name : special_names(checkpoint)) {
    if (const auto added = tokens.find(name); added != tokens.end()) {
      added->second.special = true;
    } else if (const auto known = std::ranges::find(bpe.names, name); known != bpe.names.end()) {
      tokens[name] = {name, static_cast<TokenId>(known - bpe.names.begin()), true};
    }
  }
  std::vector<AddedToken> list;
  list.reserve(tokens.size());
  for (auto& [name, token] : tokens) list.push_back(std::move(token));
  return list;
}

}  // namespace

Definition read_tokenizer_json(const fs::path& path) {
  Definition definition{.origin = path.string()};
  TableReader reader(path, "model.vocab", definition.bpe);
  const Config file = formats::to_config(reader.parse(read_text_file(path)), definition.origin);
  const Config model = file.object("model");
  require_plain_bpe(model);
  definition.bpe.whole_words_first = model.boolean("ignore_merges", false);
  definition.stages = read_stages(file);
  if (file.contains("added_tokens")) {
    for (const Config& entry : file.objects("added_tokens")) {
      definition.added.push_back(read_added_token(entry, entry.integer("id")));
    }
  }
  return definition;
}

Definition read_vocabulary_files(const Checkpoint& checkpoint) {
  const Config settings = checkpoint.optional_config("tokenizer_config.json").value_or(Config());
  require_gpt2_class(settings);
  const fs::path vocabulary = checkpoint.file("vocab.json");
  Definition definition{.origin = vocabulary.string()};
  TableReader(vocabulary, "", definition.bpe).parse(read_text_file(vocabulary));
  read_merges_file(checkpoint.file("merges.txt"), definition.bpe);
  definition.stages = {byte_level_stage(settings.boolean("add_prefix_space", false), true)};
  definition.added = gather_added_tokens(checkpoint, settings, definition.bpe);
  return definition;
}

}  // namespace warploom::text
