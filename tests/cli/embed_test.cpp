// `warploom embed` and `warploom rerank`.

#include "cli/program.h"
#include "support/embedding.h"

namespace warploom::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

class EmbedCommand : public ProgramTest {
 protected:
  static Arguments with_model(const std::string& name, Arguments arguments) {
    arguments.insert(arguments.begin() + 1, {"--device=cpu", "--model=" + embedding_fixture(name)});
    return arguments;
  }

  const json expected = embedding_expected("bert");
  const std::vector<std::string> texts = expected["texts"];
};

TEST_F(EmbedCommand, GivesJsonOrAnArray) {
  const Array wanted = matrix_of({expected["queries"][0], expected["queries"][2]});
  const json printed = json::parse(succeed(
      with_model("bert", {"embed", texts[0], texts[2], "--format=json", "--prompt-name=query"})));
  EXPECT_LT(relative_error(matrix_of(printed["embeddings"]), wanted), 1e-4);
  const Arguments saving =
      with_model("bert", {"embed", texts[0], texts[2], "--prompt=query: ", "-o", out + ".npy"});
  EXPECT_EQ(succeed(saving), "");
  EXPECT_LT(relative_error(read_npy(out + ".npy"), wanted), 1e-4);
  EXPECT_THAT(refuse(saving), HasSubstr("--overwrite"));
  EXPECT_THAT(refuse(with_model("bert", {"embed", "a", "-o", out + ".csv"}), 2), HasSubstr(".npy"));
}

TEST_F(EmbedCommand, TakesLinesAsPeopleSaveThem) {
  const std::string wanted =
      succeed(with_model("qwen3", {"embed", "a", "", "b c", "--dimensions=3"}));
  EXPECT_EQ(std::ranges::count(wanted, '\n'), 3);
  using namespace std::string_literals;
  for (const std::string& lines : {"a\n\nb c"s,
                                   "\xEF\xBB\xBF"
                                   "a\r\n\r\nb c\r\n\r\n"s,
                                   "a\r\rb c\r"s,
                                   "\xFF\xFE"
                                   "a\0\n\0\n\0b\0 \0c\0"s}) {
    write_file(folder / "stdin", lines);
    EXPECT_EQ(succeed(with_model("qwen3", {"embed", "--dimensions=3"})), wanted);
  }
  write_file(folder / "stdin", "\n");
  EXPECT_THAT(refuse(with_model("qwen3", {"embed"})), HasSubstr("there are no texts"));
}

TEST_F(EmbedCommand, SaysWhichTextIsTooLong) {
  EXPECT_THAT(refuse(with_model("bert", {"embed", "a", texts.back()})),
              HasSubstr("text 2 of 2 is longer"));
  const Outcome cut = warploom(with_model("bert", {"embed", "a", texts.back(), "--truncate"}));
  EXPECT_EQ(cut.status, 0);
  EXPECT_THAT(cut.err, HasSubstr("the rest is left out"));
}

TEST_F(EmbedCommand, ReranksBestFirst) {
  const json known = embedding_expected("bert_reranker");
  const Arguments line = with_model(
      "bert_reranker",
      {"rerank", known["queries"][0], known["documents"][0], known["documents"][3], "--truncate"});
  const double first = known["scores"][0][0], second = known["scores"][0][3];
  Arguments as_json = line;
  as_json.insert(as_json.end(), {"--format=json", "--top=1"});
  const json results = json::parse(succeed(as_json))["results"];
  ASSERT_EQ(results.size(), 1);
  EXPECT_EQ(results[0]["index"], first > second ? 0 : 1);
  EXPECT_NEAR(results[0]["relevance_score"], std::max(first, second), 1e-4);
  EXPECT_THAT(succeed(line), HasSubstr("   1  a\n"));
}

}  // namespace
}  // namespace warploom::test
