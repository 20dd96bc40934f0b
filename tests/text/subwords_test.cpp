// WordPiece and unigram tokenizers, against the `tokenizers` library.

#include "support/embedding.h"
#include "warploom/checkpoint.h"
#include "warploom/tokenizer.h"

namespace warploom {
namespace {

using nlohmann::json;
using test::embedding_expected;
using test::embedding_fixture;
using testing::ElementsAre;
using testing::HasSubstr;
using Ids = std::vector<TokenId>;

void expect_recorded_ids(const Tokenizer& tokenizer, const std::string& name) {
  const json expected = embedding_expected(name);
  for (std::size_t i = 0; i < expected["texts"].size(); ++i) {
    const std::string text = expected["texts"][i];
    EXPECT_EQ(tokenizer.encode(text, {.add_special = true}), expected["ids"][i].get<Ids>())
        << name << ": " << text;
  }
  EXPECT_EQ(tokenizer.decode(expected["ids"][0].get<Ids>(), {.skip_special = true}),
            expected["decoded"].get<std::string>());
}

json file_of(const std::string& name) {
  return json::parse(read_text_file(embedding_fixture(name) + "/tokenizer.json"));
}

Tokenizer changed(const std::string& name, const std::string& place, const json& value) {
  const test::TemporaryFolder folder;
  json file = file_of(name);
  file[json::json_pointer(place)] = value;
  write_file(folder / "tokenizer.json", file.dump());
  return Tokenizer::read(folder / "tokenizer.json");
}

TEST(Subwords, GiveTheIdsOfTokenizers) {
  for (const char* name : {"bert", "mpnet", "xlm_roberta"})
    expect_recorded_ids(Tokenizer(Checkpoint(embedding_fixture(name))), name);
}

TEST(Subwords, ComeFromAVocabTxtWithAnyLineEnds) {
  const json vocabulary = file_of("bert")["model"]["vocab"];
  std::vector<std::string> names(vocabulary.size());
  for (const auto& item : vocabulary.items()) names.at(item.value()) = item.key();
  for (const std::string end : {"\n", "\r\n"}) {
    const test::TemporaryFolder folder;
    std::string lines = end == "\n" ? "" : "\xEF\xBB\xBF";
    for (const std::string& name : names) lines += name + end;
    write_file(folder / "vocab.txt", lines);
    const Tokenizer tokenizer{Checkpoint(folder.path())};
    expect_recorded_ids(tokenizer, "bert");
    EXPECT_EQ(tokenizer.id("[PAD]"), 0);
  }
}

TEST(Subwords, SpecialTokensInATextStayText) {
  for (const auto& [name, special] :
       {std::pair("bert", "[SEP]"), std::pair("xlm_roberta", "</s>")}) {
    const Tokenizer tokenizer{Checkpoint(embedding_fixture(name))};
    const std::string text = std::string("a") + special;
    EXPECT_THAT(tokenizer.encode(text), testing::Not(testing::Contains(tokenizer.id(special))));
    EXPECT_EQ(tokenizer.encode(text, {.match_special = true}).back(), tokenizer.id(special));
  }
}

TEST(Subwords, APairGetsItsSeparatorsAndTypes) {
  const Ids first{10, 11}, second{12};
  const TypedTokens bert = Tokenizer(Checkpoint(embedding_fixture("bert"))).frame(first, second);
  EXPECT_THAT(bert.ids, ElementsAre(2, 10, 11, 3, 12, 3));
  EXPECT_THAT(bert.types, ElementsAre(0, 0, 0, 0, 1, 1));
  EXPECT_THAT(Tokenizer(Checkpoint(embedding_fixture("mpnet"))).frame(first, second).ids,
              ElementsAre(0, 10, 11, 2, 2, 12, 2));
  const json older =
      json::parse(R"({"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]})");
  EXPECT_EQ(changed("bert", "/post_processor", older).frame(first, second).types, bert.types);
  EXPECT_THAT(
      test::error_of([&] { changed("bert", "/post_processor", nullptr).frame(first, second); }),
      HasSubstr("how to join two texts"));
}

TEST(Subwords, OtherStagesCutAndCleanAsBertsDo) {
  const std::string text = "The wéaver's threads, there";
  const Ids expected = Tokenizer(Checkpoint(embedding_fixture("bert"))).encode(text);
  for (
      const auto& [place, stage] : std::vector<std::pair<std::string, std::string>>{
          {"/pre_tokenizer", R"({"type": "Whitespace"})"},
          {"/pre_tokenizer",
           R"({"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, {"type": "Punctuation"}]})"},
          {"/normalizer",
           R"({"type": "Sequence", "normalizers": [{"type": "NFD"}, {"type": "StripAccents"}, {"type": "Lowercase"}]})"}}) {
    EXPECT_EQ(changed("bert", place, json::parse(stage)).encode(text), expected) << stage;
  }
}

TEST(Subwords, DamagedFilesAreRefused) {
  const auto error = [](const char* name, const char* place, const json& value) {
    return test::error_of([&] { changed(name, place, value).encode("a"); });
  };
  EXPECT_THAT(error("bert", "/model/unk_token", "?!"), HasSubstr("lacks its unknown token"));
  EXPECT_THAT(error("xlm_roberta", "/model/unk_id", 4000), HasSubstr("id of its unknown token"));
  EXPECT_THAT(error("xlm_roberta", "/model/vocab/5", json::array({"a"})), HasSubstr("scores for"));
  EXPECT_THAT(error("xlm_roberta", "/normalizer/precompiled_charsmap", "!"),
              HasSubstr("not base64"));
  EXPECT_THAT(error("xlm_roberta", "/normalizer/precompiled_charsmap", "/////w=="),
              HasSubstr("damaged"));
}

}  // namespace
}  // namespace warploom
