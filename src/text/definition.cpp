#include "text/definition.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/fail.h"
#include "formats/json.h"
#include "formats/limits.h"
#include "text/limits.h"
#include "text/vocabulary_files.h"

namespace warploom::text {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// Takes the vocabulary and the merges, which are nearly all of a file, straight from the parser.
class TableReader final : public formats::JsonReader {
 public:
  TableReader(std::string_view vocabulary_path, Definition& definition)
      : JsonReader(definition.origin), vocabulary_path_(vocabulary_path), definition_(definition) {}

 private:
  bool diverts(std::string_view path) override {
    in_merges_ = path == "model.merges";
    return in_merges_ || path == vocabulary_path_;
  }

  // Older files write a merge as "left right", and newer ones as ["left", "right"]. A Unigram
  // model's vocabulary is a list of [name, score].
  void take_string(std::string& text, int depth) override {
    if (in_merges_ && depth == 1) return definition_.bpe.merges.add_line(text, origin());
    if (in_merges_) return definition_.bpe.merges.add_part(text);
    if (depth != 2)
      fail(ErrorKind::bad_data, "{}: the vocabulary does not map tokens to ids", origin());
    definition_.names.set(checked_id(definition_.names.size(), text, origin()), text);
    lacks_score_ = true;
  }

  bool take_number(double score) override {
    if (lacks_score_) definition_.unigram.scores.push_back(score);
    return std::exchange(lacks_score_, false);
  }

  void take_count(std::string& token, std::uint64_t number) override {
    if (in_merges_)
      fail(ErrorKind::bad_data, "{}: the merges hold the number {}", origin(), number);
    if (take_number(static_cast<double>(number))) return;
    const TokenId id = checked_id(static_cast<std::int64_t>(number), token, origin());
    if (const auto other = definition_.names[id]) {
      fail(ErrorKind::bad_data, "{}: \"{}\" and \"{}\" both have id {}", origin(), *other, token,
           id);
    }
    definition_.names.set(id, token);
  }

  std::string_view vocabulary_path_;
  Definition& definition_;
  bool in_merges_ = false, lacks_score_ = false;
};

void read_bpe_options(const Config& model, BpeDefinition& bpe) {
  const auto refuse_if = [&](bool present, std::string_view option) {
    if (!present) return;
    fail(ErrorKind::unsupported, "{}: the option \"{}\" is not supported", model.origin(), option);
  };
  refuse_if(model.number("dropout", 0) != 0, "dropout");
  refuse_if(!model.string("continuing_subword_prefix", "").empty(), "continuing_subword_prefix");
  bpe.word_end = model.string("end_of_word_suffix", "");
  bpe.whole_words_first = model.boolean("ignore_merges", false);
  bpe.byte_fallback = model.boolean("byte_fallback", false);
  bpe.unknown = model.string("unk_token", "");
  bpe.fuses_unknowns = model.boolean("fuse_unk", false);
}

void read_model(const Config& model, Definition& definition) {
  // Early files leave out the type.
  const std::string type = model.string("type", model.contains("merges")   ? "BPE"
                                                : model.contains("unk_id") ? "Unigram"
                                                                           : "WordPiece");
  if (type != "Unigram" && !definition.unigram.scores.empty()) {
    fail(ErrorKind::bad_data, "{}: the vocabulary has scores, which only a Unigram model takes",
         model.origin());
  }
  if (type == "BPE") {
    read_bpe_options(model, definition.bpe);
  } else if (type == "WordPiece") {
    definition.model = Definition::Model::word_piece;
    definition.word_piece = {model.string("unk_token", "[UNK]"),
                             model.string("continuing_subword_prefix", "##"),
                             model.integer("max_input_chars_per_word", 100)};
  } else if (type == "Unigram") {
    definition.model = Definition::Model::unigram;
    definition.unigram.unknown = model.integer("unk_id", -1);
    definition.unigram.byte_fallback = model.boolean("byte_fallback", false);
  } else {
    fail(ErrorKind::unsupported, "{}: the model \"{}\" is not supported", model.origin(), type);
  }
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

std::string read_tables(const fs::path& path, std::string_view vocabulary_path,
                        Definition& definition) {
  return TableReader(vocabulary_path, definition)
      .parse(formats::read_model_text(path, max_tokenizer_bytes))
      .dump();
}

void read_outline(std::string_view outline, Definition& definition) {
  const Config file = parse_outline(outline, definition.origin);
  read_model(file.object("model"), definition);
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
  definition.outline = read_tables(path, "model.vocab", definition);
  read_outline(definition.outline, definition);
  return definition;
}

Definition read_tokenizer_files(const Checkpoint& checkpoint) {
  Definition definition;
  if (const std::optional<fs::path> path = checkpoint.optional_file("tokenizer.json")) {
    definition = read_tokenizer_json(*path);
  } else if (checkpoint.optional_file("vocab.json")) {
    definition = read_gpt2_files(checkpoint);
  } else if (checkpoint.optional_file("vocab.txt")) {
    definition = read_bert_files(checkpoint);
  } else {
    fail(ErrorKind::not_found,
         "found no tokenizer for {}: it needs tokenizer.json, or vocab.json and merges.txt, or "
         "vocab.txt; for a fine-tune, copy them from its base model",
         checkpoint.name());
  }
  definition.roles = read_token_roles(checkpoint);
  return definition;
}

}  // namespace warploom::text
