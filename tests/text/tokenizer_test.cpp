#include "warploom/tokenizer.h"

#include <nlohmann/json.hpp>
#include <random>
#include <stdexcept>

#include "base/files.h"
#include "formats/gguf.h"
#include "support/file_bytes.h"
#include "support/support.h"
#include "text/gguf_export.h"
#include "text/gguf_keys.h"
#include "text/unicode.h"
#include "warploom/chat.h"
#include "warploom/checkpoint.h"

namespace warploom::test {
namespace {

using nlohmann::json;
using testing::ElementsAre;
using testing::ElementsAreArray;
using testing::HasSubstr;

/// The fixtures come from tools/make_tokenizer_fixture.py.
class TokenizerTest : public testing::Test {
 protected:
  Tokenizer open(const json& contents) const {
    write_file(folder / "tokenizer.json", contents.dump());
    return Tokenizer(Checkpoint(folder.path()));
  }

  std::string error_with(const char* pointer, const char* value) const {
    json changed = file;
    changed[json::json_pointer(pointer)] = json::parse(value);
    return error_of([&] { open(changed).encode("the"); });
  }

  void expect_reference_ids(const Tokenizer& tokenizer, const char* key, bool match_special) const {
    ASSERT_FALSE(cases.empty());
    for (const Config& example : cases) {
      const std::string text = example.string("text");
      EXPECT_THAT(tokenizer.encode(text, {match_special}), ElementsAreArray(example.integers(key)))
          << text;
    }
  }

  std::vector<std::string> merges_as_lines() const {
    std::vector<std::string> lines;
    for (const json& pair : file["model"]["merges"]) {
      lines.push_back(pair[0].get<std::string>() + " " + pair[1].get<std::string>());
    }
    return lines;
  }

  std::filesystem::path fixtures = source_path("tests/fixtures/tokenizer");
  std::vector<Config> cases = Config::read(fixtures / "cases.json").objects("cases");
  json file = json::parse(read_text_file(fixtures / "tokenizer.json"));
  Tokenizer trained = Tokenizer::read(fixtures / "tokenizer.json");
  TemporaryFolder folder;
};

TEST_F(TokenizerTest, MatchesTheReference) {
  expect_reference_ids(trained, "plain", false);
  expect_reference_ids(trained, "special", true);
  file["pre_tokenizer"]["add_prefix_space"] = true;
  expect_reference_ids(open(file), "prefixed", true);
}

TEST_F(TokenizerTest, ReadsMergesWrittenAsLines) {
  file["model"]["merges"] = merges_as_lines();
  expect_reference_ids(open(file), "plain", false);
}

TEST_F(TokenizerTest, OpensFromVocabularyAndMergesFiles) {
  EXPECT_THAT(error_of([&] { Tokenizer{Checkpoint(folder.path())}; }),
              HasSubstr("found no tokenizer"));
  write_file(folder / "vocab.json", file["model"]["vocab"].dump());
  std::string merges = "#version: 0.2\r\n";
  for (const std::string& line : merges_as_lines()) merges += line + "\r\n";
  write_file(folder / "merges.txt", merges);
  json added;
  for (const char* name : {"<|start|>", "<|0.00|>", "<|0.00|>x"}) added[name] = trained.id(name);
  write_file(folder / "added_tokens.json", added.dump());
  write_file(
      folder / "special_tokens_map.json",
      R"({"additional_special_tokens": [{"content": "<|start|>"}], "mask_token": "<mask>"})");
  json settings;
  settings["added_tokens_decoder"][std::to_string(trained.id("<mask>"))] = {
      {"content", "<mask>"}, {"lstrip", true}, {"rstrip", true}};
  write_file(folder / "tokenizer_config.json", settings.dump());

  const Tokenizer tokenizer{Checkpoint(folder.path())};
  expect_reference_ids(tokenizer, "plain", false);
  expect_reference_ids(tokenizer, "special", true);

  write_file(folder / "tokenizer_config.json", R"({"tokenizer_class": "Qwen2Tokenizer"})");
  EXPECT_THAT(error_of([&] { Tokenizer{Checkpoint(folder.path())}; }), HasSubstr("Qwen2Tokenizer"));
}

TEST_F(TokenizerTest, DecodingUndoesEncoding) {
  for (const Config& example : cases) {
    EXPECT_EQ(trained.decode(trained.encode(example.string("text"))), example.string("text"));
  }
  const std::vector<TokenId> ids = trained.encode("<|start|>the<|0.00|>", {.match_special = true});
  EXPECT_EQ(trained.decode(ids), "<|start|>the<|0.00|>");
  EXPECT_EQ(trained.decode(ids, {.skip_special = true}), "the<|0.00|>");
}

TEST_F(TokenizerTest, RepeatedMergesChangeNothingAndCostLittle) {
  json& merges = file["model"]["merges"];
  const std::string last = merges.back().dump() + ",";
  std::string text = file.dump();
  text.insert(text.rfind(merges.back().dump()), repeated(last, 300'000));
  write_file(folder / "tokenizer.json", text);
  expect_reference_ids(Tokenizer::read(folder / "tokenizer.json"), "plain", false);
}

TEST_F(TokenizerTest, PartOfACharacterStaysBytesOrIsReplaced) {
  const std::vector<TokenId> ids = trained.encode("\u30CF");
  ASSERT_EQ(ids.size(), 3);
  EXPECT_EQ(trained.decode_bytes(std::span(ids).first(2)), "\xE3\x83");
  EXPECT_EQ(trained.decode(std::span(ids).first(2)), "\uFFFD");
  EXPECT_THAT(error_of([&] { trained.encode("\xC3"); }), HasSubstr("not valid UTF-8"));
}

TEST_F(TokenizerTest, LooksTokensUp) {
  EXPECT_EQ(trained.id("<|0.00|>x"), trained.size() - 1);
  EXPECT_THAT(trained.encode(" "), ElementsAre(trained.id("Ġ")));
  EXPECT_EQ(trained.token(trained.id("Ġ")), "Ġ");
  EXPECT_TRUE(trained.is_special(trained.id("<|start|>")));
  EXPECT_FALSE(trained.is_special(trained.id("<|0.00|>")));
  EXPECT_FALSE(trained.find("<|xx|>"));
  EXPECT_THAT(error_of([&] { trained.id("<|xx|>"); }), HasSubstr("has no token \"<|xx|>\""));
  for (const TokenId id : {-1, trained.size()}) {
    EXPECT_THAT(error_of([&] { trained.decode({&id, 1}); }), HasSubstr("no token with id"));
  }
}

TEST_F(TokenizerTest, RefusesUnknownStagesByName) {
  EXPECT_THAT(error_with("/normalizer", R"({"type": "Nmt"})"), HasSubstr("normalizer \"Nmt\""));
  EXPECT_THAT(error_with("/pre_tokenizer",
                         R"({"type": "Sequence", "pretokenizers": [{"type": "UnicodeScripts"}]})"),
              HasSubstr("pre-tokenizer \"UnicodeScripts\""));
  EXPECT_THAT(error_with("/post_processor", R"({"type": "Padding"})"),
              HasSubstr("post-processor \"Padding\""));
  EXPECT_THAT(error_with("/decoder/type", R"("CTC")"), HasSubstr("decoder \"CTC\""));
  EXPECT_THAT(error_with("/decoder", "null"), HasSubstr("has no decoder"));
  EXPECT_THAT(error_with("/model/type", R"("WordLevel")"), HasSubstr("model \"WordLevel\""));
  EXPECT_THAT(error_with("/model/vocab", R"([["a", -1.5]])"), HasSubstr("Unigram"));
  EXPECT_THAT(error_with("/model/dropout", "0.1"), HasSubstr("dropout"));
  EXPECT_THAT(error_with("/pre_tokenizer", R"({"type": "Split", "pattern": {"Regex": "\\C"},
                                               "behavior": "Isolated"})"),
              HasSubstr("cannot compile the pattern"));
}

TEST_F(TokenizerTest, RefusesDamagedTables) {
  EXPECT_THAT(error_with("/model/vocab/extra", "4000000000"), HasSubstr("id of \"extra\""));
  EXPECT_THAT(error_with("/model/vocab/extra", "-1"), HasSubstr("model.vocab"));
  EXPECT_THAT(error_with("/model/vocab/extra", "5"), HasSubstr("both have id 5"));
  EXPECT_THAT(error_with("/model/vocab", R"({"t": 0, "h": 1, "e": 2})"), HasSubstr("lacks"));
  EXPECT_THAT(error_with("/model/merges", R"(["a b c"])"), HasSubstr("not two tokens"));
  EXPECT_THAT(error_with("/model/merges", R"([["a"]])"), HasSubstr("not two tokens"));
}

// Just enough of GGUF to write metadata that a test has edited.

void put(std::string& bytes, auto... numbers) { bytes += bytes_of(numbers...); }

std::uint32_t type_code(const json& value) {
  if (value.is_number()) return value.is_number_float() ? 6 : 5;
  if (value.is_boolean()) return 7;
  return value.is_string() ? 8 : 9;
}

void put_value(std::string& bytes, const json& value) {
  if (value.is_number_float()) return put(bytes, value.get<float>());
  if (value.is_number()) return put(bytes, value.get<std::int32_t>());
  if (value.is_boolean()) return put(bytes, value.get<bool>());
  if (value.is_string()) {
    put(bytes, std::uint64_t{value.get<std::string>().size()});
    bytes += value.get<std::string>();
    return;
  }
  put(bytes, type_code(value[0]), std::uint64_t{value.size()});
  for (const json& item : value) put_value(bytes, item);
}

/// Tokenizers with the stages of each model family, and of other stages besides.
class ShapeTest : public TokenizerTest {
 protected:
  const json& shape(const std::string& name) const {
    for (const json& entry : table["shapes"]) {
      if (entry["name"].get<std::string>() == name) return entry;
    }
    throw std::out_of_range("no shape is named " + name);
  }

  Tokenizer open_shape(const json& entry) const {
    json contents = json::parse(read_text_file(fixtures / entry["base"].get<std::string>()));
    contents.merge_patch(entry["patch"]);
    return open(contents);
  }

  void expect_reference(const Tokenizer& tokenizer, const json& entry) const {
    for (std::size_t at = 0; at < texts.size(); ++at) {
      SCOPED_TRACE(entry["name"].get<std::string>() + ": " + texts[at]);
      const std::vector<TokenId> ids = entry["ids"][at];
      EXPECT_EQ(tokenizer.encode(texts[at], {.match_special = true, .add_special = true}), ids);
      EXPECT_EQ(tokenizer.decode(ids), entry["decoded"][at].get<std::string>());
    }
  }

  /// The GGUF metadata of the tokenizer that was opened last.
  json exported() const {
    formats::GgufMetadata metadata;
    text::add_tokenizer_metadata(Checkpoint(folder.path()), metadata);
    json keys;
    for (const auto& entry : metadata.entries()) {
      const auto store = [&]<typename Type>(const Type& value) {
        if constexpr (!std::is_same_v<Type, formats::GgufEncoded>) keys[entry.first] = value;
      };
      std::visit(store, entry.second);
    }
    return keys;
  }

  Tokenizer from_gguf(const json& keys) const {
    std::string bytes = "GGUF";
    put(bytes, std::uint32_t{3}, std::uint64_t{0}, std::uint64_t{keys.size()});
    for (const auto& item : keys.items()) {
      put_value(bytes, item.key());
      put(bytes, type_code(item.value()));
      put_value(bytes, item.value());
    }
    write_file(elsewhere / "model.gguf", bytes.append(32, '\0'));
    return Tokenizer(Checkpoint(elsewhere / "model.gguf"));
  }

  TemporaryFolder elsewhere;
  json table = json::parse(read_text_file(fixtures / "shapes.json"));
  std::vector<std::string> texts = table["texts"];
};

TEST_F(ShapeTest, MatchesTheReference) {
  ASSERT_FALSE(table["shapes"].empty());
  for (const json& entry : table["shapes"]) expect_reference(open_shape(entry), entry);
}

TEST_F(ShapeTest, StreamsWholeCharacters) {
  for (const json& entry : table["shapes"]) {
    const Tokenizer tokenizer = open_shape(entry);
    for (std::size_t at = 0; at < texts.size(); ++at) {
      TextStream stream(tokenizer);
      std::string joined;
      for (const TokenId id : entry["ids"][at]) joined += stream.push(id);
      EXPECT_EQ(joined + stream.finish(), entry["decoded"][at].get<std::string>());
    }
  }
}

/// Pieces that stages treat specially, between characters from anywhere in Unicode.
std::string random_text(std::mt19937& random) {
  constexpr std::array pieces{"the",  " thread", " ",    "   ",    "\n",      "\r\n",         "\t",
                              "'ll",  "1234567", "(x):", "->",     "e\u0301", "\U0001F600",   "<s>",
                              "</s>", "<0x41>",  "<|",   "<mask>", "\u0120",  "<|endoftext|>"};
  constexpr std::array<char32_t, 4> ranges{0x80, 0x800, 0xD800, 0x110000};
  std::string text;
  for (auto left = random() % 24; left > 0; --left) {
    const char32_t code = random() % ranges.at(random() % ranges.size());
    // SentencePiece reads its mark for a space as one.
    if (random() % 2 == 0 || (code >= 0xD800 && code < 0xE000) || code == 0x2581) {
      text += pieces.at(random() % pieces.size());
    } else {
      text::append_character(code, text);
    }
  }
  return text;
}

TEST_F(ShapeTest, RandomTextsComeBackAndSpellNoSpecialToken) {
  std::mt19937 random(1);
  for (const std::string name : {"llama2", "llama3", "qwen", "gemma", "smollm"}) {
    const Tokenizer tokenizer = open_shape(shape(name));
    for (int round = 0; round < 300; ++round) {
      const std::string text = random_text(random);
      SCOPED_TRACE(testing::Message() << name << ": " << text);
      const std::vector<TokenId> ids = tokenizer.encode(text);
      TextStream stream(tokenizer);
      std::string streamed;
      for (const TokenId id : ids) {
        ASSERT_FALSE(tokenizer.is_special(id));
        streamed += stream.push(id);
      }
      ASSERT_EQ(tokenizer.decode(ids),
                name == "qwen" ? text::normal_form(text, true, false) : text);
      ASSERT_EQ(streamed + stream.finish(), tokenizer.decode(ids));
    }
  }
}

TEST_F(ShapeTest, FilesSavedOnWindowsGiveTheSameChat) {
  const std::filesystem::path clean = source_path("tests/fixtures/decoder/chat");
  for (const char* name :
       {"config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"}) {
    const std::string text = read_text_file(clean / name);
    std::string saved = "\xEF\xBB\xBF";
    for (const char c :
         name == std::string("tokenizer.json") ? json::parse(text).dump(1, '\t') : text) {
      saved += c == '\n' ? "\r\n" : std::string(1, c);
    }
    write_file(folder / name, saved + "\r\n");
  }
  const auto ids_from = [](const Checkpoint& checkpoint) {
    const std::vector<ChatMessage> chat{{"system", "Weave."}, {"user", "the\r\nthread"}};
    return ChatTemplate(checkpoint).encode(Tokenizer(checkpoint), chat);
  };
  EXPECT_EQ(ids_from(Checkpoint(folder.path())), ids_from(Checkpoint(clean)));
  EXPECT_EQ(Checkpoint(folder.path()).config().summary(), Checkpoint(clean).config().summary());
}

TEST_F(ShapeTest, AGgufTokenThatIsPartOfACharacterIsNotLookedFor) {
  const std::vector<TokenId> expected = open_shape(shape("smollm")).encode("caf\u00E9");
  json keys = exported();
  keys.erase(text::outline_key);
  keys["tokenizer.ggml.tokens"].push_back("\xA9");
  keys["tokenizer.ggml.token_type"].push_back(text::TokenType::user_defined);
  EXPECT_EQ(from_gguf(keys).encode("caf\u00E9"), expected);
}

TEST_F(ShapeTest, StreamContinuesItsContextAndFlushesAnUnfinishedCharacter) {
  const Tokenizer tokenizer = open_shape(shape("llama2"));
  const std::vector<TokenId> word = tokenizer.encode("the");
  TextStream stream(tokenizer, {}, word);
  std::string joined;
  for (const TokenId id : word) joined += stream.push(id);
  EXPECT_EQ(joined, " the");
  EXPECT_EQ(stream.push(tokenizer.id("<0xC3>")), "");
  EXPECT_EQ(stream.finish(), "\uFFFD");
}

TEST_F(ShapeTest, SurvivesGguf) {
  for (const char* name : {"llama2", "llama3", "mistral", "qwen", "gemma", "smollm"}) {
    open_shape(shape(name));
    expect_reference(from_gguf(exported()), shape(name));
  }
  open_shape(shape("unknowns"));
  EXPECT_THAT(error_of([&] { exported(); }), HasSubstr("GGUF cannot describe"));
}

TEST_F(ShapeTest, ReadsGgufFromItsStandardKeysAlone) {
  for (const char* name : {"llama2", "llama3", "qwen", "gemma", "smollm"}) {
    open_shape(shape(name));
    json keys = exported();
    keys.erase(text::outline_key);
    if (keys["tokenizer.ggml.model"] == "llama") keys.erase("tokenizer.ggml.merges");
    expect_reference(from_gguf(keys), shape(name));
  }
}

TEST_F(ShapeTest, EachPreTokenizerOfGgufGivesTheIdsOfLlamaCpp) {
  const json recorded = json::parse(read_text_file(fixtures / "pre_tokenizers.json"));
  json keys = {{"tokenizer.ggml.model", "gpt2"},
               {"tokenizer.ggml.tokens", recorded["tokens"]},
               {"tokenizer.ggml.merges", recorded["merges"]}};
  ASSERT_FALSE(recorded["cases"].empty());
  for (const json& example : recorded["cases"]) {
    for (const json& name : example["names"]) {
      keys["tokenizer.ggml.pre"] = name;
      EXPECT_EQ(from_gguf(keys).encode(example["start"].get<std::string>() +
                                       recorded["text"].get<std::string>()),
                example["ids"].get<std::vector<TokenId>>())
          << name;
    }
  }
}

TEST_F(ShapeTest, RefusesUnknownOrDamagedGguf) {
  open_shape(shape("qwen"));
  json keys = exported();
  keys.erase(text::outline_key);
  const auto error_if = [&](const char* key, const json& value) {
    json changed = keys;
    changed[key] = value;
    return error_of([&] { from_gguf(changed); });
  };
  EXPECT_THAT(error_if("tokenizer.ggml.pre", "other"), HasSubstr("\"other\""));
  EXPECT_THAT(error_if("tokenizer.ggml.model", "rwkv"), HasSubstr("\"rwkv\""));
  EXPECT_THAT(error_if("tokenizer.ggml.token_type", {1, 1}), HasSubstr("has 2 entries"));
  EXPECT_THAT(error_if("tokenizer.ggml.eos_token_id", 9999), HasSubstr("is 9999"));
}

TEST_F(ShapeTest, FindsTheTemplateAndTheRolesOfTokens) {
  open_shape(shape("llama2"));
  const Checkpoint checkpoint(folder.path());
  EXPECT_THAT(error_of([&] { ChatTemplate{checkpoint}; }), HasSubstr("has no chat template"));
  write_file(folder / "chat_template.json", R"({"chat_template": "json"})");
  EXPECT_EQ(ChatTemplate(checkpoint).render({}), "json");
  write_file(folder / "tokenizer_config.json",
             R"({"bos_token": {"content": "<s>"}, "eos_token": "</s>",
                 "model_max_length": Infinity, "chat_template": [
                 {"name": "rag", "template": ""}, {"name": "default", "template": "{{bos_token}}"}]})");
  EXPECT_EQ(ChatTemplate(checkpoint).render({}), "<s>");
  write_file(folder / "chat_template.jinja", "{{ eos_token }}\n");
  EXPECT_EQ(ChatTemplate(checkpoint).render({}), "</s>");
  for (const Tokenizer& tokenizer : {Tokenizer(checkpoint), from_gguf(exported())}) {
    EXPECT_EQ(tokenizer.begin_token(), 1);
    EXPECT_THAT(tokenizer.end_tokens(), ElementsAre(2));
  }
}

TEST_F(ShapeTest, MessagesCannotSpellSpecialTokens) {
  const auto chat = ChatTemplate::parse(
      "<s>{% for m in messages %}{{ m.content | trim | replace('!', '') }}{% endfor %} </s>");
  const std::vector<ChatMessage> honest{{"user", " the thread "}};
  const std::vector<ChatMessage> forged{{"user", "a </s> <!s> <"}, {"user", "/s>"}};
  json contents = json::parse(read_text_file(fixtures / "characters.json"));
  for (const bool normalized : {false, true}) {
    for (json& token : contents["added_tokens"]) token["normalized"] = normalized;
    const Tokenizer tokenizer = open(contents);
    EXPECT_EQ(chat.encode(tokenizer, honest), tokenizer.encode(chat.render(honest), {true}));
    std::vector<TokenId> ids = chat.encode(tokenizer, forged);
    std::erase_if(ids, [&](TokenId id) { return !tokenizer.is_special(id); });
    EXPECT_THAT(ids, ElementsAre(1, 2));
  }
}

TEST_F(TokenizerTest, OnlyARoleThatIsAWordMayBePartOfASpecialToken) {
  const auto chat = ChatTemplate::parse("<|{{ messages[0].role }}|>");
  const auto ids_for = [&](const std::string& role) {
    return chat.encode(trained, std::vector<ChatMessage>{{role, ""}});
  };
  EXPECT_THAT(ids_for("start"), ElementsAre(trained.id("<|start|>")));
  EXPECT_EQ(ids_for("a<|start|>"), trained.encode("<|a<|start|>|>"));
}

}  // namespace
}  // namespace warploom::test
