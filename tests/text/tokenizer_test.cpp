#include "warploom/tokenizer.h"

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "support/support.h"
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
  EXPECT_THAT(error_with("/normalizer", R"({"type": "NFC"})"), HasSubstr("normalizer \"NFC\""));
  EXPECT_THAT(
      error_with("/pre_tokenizer", R"({"type": "Sequence", "pretokenizers": [{"type": "Split"}]})"),
      HasSubstr("pre-tokenizer \"Split\""));
  EXPECT_THAT(error_with("/pre_tokenizer", "null"), HasSubstr("needs a ByteLevel"));
  EXPECT_THAT(error_with("/decoder/type", R"("Metaspace")"), HasSubstr("decoder \"Metaspace\""));
  EXPECT_THAT(error_with("/model/type", R"("WordPiece")"), HasSubstr("model \"WordPiece\""));
  EXPECT_THAT(error_with("/model/vocab", R"([["a", -1.5]])"), HasSubstr("Unigram"));
  EXPECT_THAT(error_with("/model/byte_fallback", "true"), HasSubstr("byte_fallback"));
  EXPECT_THAT(error_with("/added_tokens/0/single_word", "true"), HasSubstr("single_word"));
}

TEST_F(TokenizerTest, RefusesDamagedTables) {
  EXPECT_THAT(error_with("/model/vocab/extra", "4000000000"), HasSubstr("id of \"extra\""));
  EXPECT_THAT(error_with("/model/vocab/extra", "-1"), HasSubstr("model.vocab"));
  EXPECT_THAT(error_with("/model/vocab/extra", "5"), HasSubstr("both have id 5"));
  EXPECT_THAT(error_with("/model/vocab", R"({"a": 0})"), HasSubstr("lacks"));
  EXPECT_THAT(error_with("/model/merges", R"(["a b c"])"), HasSubstr("not two tokens"));
  EXPECT_THAT(error_with("/model/merges", R"([["a"]])"), HasSubstr("not two tokens"));
}

}  // namespace
}  // namespace warploom::test
