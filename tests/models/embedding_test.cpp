// Embeddings and reranking, against sentence-transformers.

#include "support/embedding.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/speech.h"
#include "warploom/embedder.h"
#include "warploom/gguf.h"
#include "warploom/text_generator.h"

namespace warploom {
namespace {

using test::embedding_expected;
using test::embedding_fixture;
using test::error_of;
using test::matrix_of;
using test::relative_error;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Texts = std::vector<std::string>;

using test::tolerance;
constexpr std::array embedders{"bert", "xlm_roberta", "mpnet", "qwen3", "gemma"};

std::string converted(const std::string& name) {
  return test::source_path("tests/fixtures/gguf/converted") / (name + ".gguf");
}

double error_of_vectors(const Embedder& model, const std::string& name, const char* key = "vectors",
                        EmbedOptions options = {}) {
  const nlohmann::json expected = embedding_expected(name);
  options.truncate = true;
  return relative_error(model.embed(expected["texts"].get<Texts>(), options).vectors,
                        matrix_of(expected[key]));
}

double error_of_scores(const Reranker& model, const std::string& name) {
  const nlohmann::json expected = embedding_expected(name);
  const Texts documents = expected["documents"];
  nlohmann::json scores;
  for (const std::string& query : expected["queries"].get<Texts>()) {
    const std::vector<RankedDocument> ranking = model.rerank(query, documents, {.truncate = true});
    EXPECT_TRUE(std::ranges::is_sorted(ranking, std::greater(), &RankedDocument::score));
    std::vector<double> in_order(documents.size());
    for (const auto& [index, score] : ranking) in_order.at(index) = score;
    scores.push_back(in_order);
  }
  return relative_error(matrix_of(scores), matrix_of(expected["scores"]));
}

class TextModels : public testing::TestWithParam<std::string> {
 protected:
  const Device device{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(On, TextModels, testing::ValuesIn(test::usable_devices()),
                         test::device_label);

TEST_P(TextModels, EveryFamilyGivesTheVectorsOfSentenceTransformers) {
  for (const char* name : embedders) {
    const auto model = open_embedder(Checkpoint(embedding_fixture(name)), device, {Precision::f32});
    EXPECT_LT(error_of_vectors(*model, name), tolerance) << name;
    EXPECT_LT(error_of_vectors(*model, name, "queries", {.prompt_name = "query"}), tolerance)
        << name;
  }
}

TEST_P(TextModels, RerankersGiveItsScores) {
  for (const char* name : {"bert_reranker", "xlm_roberta_reranker"}) {
    const auto model = open_reranker(Checkpoint(embedding_fixture(name)), device, {Precision::f32});
    EXPECT_LT(error_of_scores(*model, name), tolerance) << name;
  }
}

class Embedders : public testing::Test {
 protected:
  std::shared_ptr<Embedder> open(const std::string& name, const ModelOptions& options = {}) const {
    return open_embedder(Checkpoint(embedding_fixture(name)), cpu, options);
  }

  /// A copy of a fixture, with one file replaced or, for no contents, removed.
  Checkpoint changed(const std::string& name, const std::string& file,
                     const std::string& contents) const {
    const auto copy = folder / name;
    std::filesystem::copy(embedding_fixture(name), copy,
                          std::filesystem::copy_options::recursive |
                              std::filesystem::copy_options::overwrite_existing);
    std::filesystem::remove(copy / file);
    if (!contents.empty()) write_file(copy / file, contents);
    return Checkpoint(copy);
  }

  const Device cpu{"cpu"};
  const test::TemporaryFolder folder;
};

TEST_F(Embedders, AVectorDoesNotDependOnItsBatch) {
  for (const int batch : {1, 3})
    EXPECT_LT(error_of_vectors(*open("mpnet", {.batch = batch}), "mpnet"), tolerance);
  const auto model = open("bert");
  Texts many(700, "the weaver");
  many[333] = embedding_expected("bert")["texts"][0];
  const Embeddings all = model->embed(many);
  const std::span row =
      all.vectors.values<float>().subspan(333 * model->dimensions(), model->dimensions());
  EXPECT_THAT(
      row, testing::Pointwise(testing::FloatNear(1e-5),
                              embedding_expected("bert")["vectors"][0].get<std::vector<float>>()));
  EXPECT_THAT(model->embed({}).vectors.shape(), ElementsAre(0, 21));
}

TEST_F(Embedders, FilesFromLlamaCppsConverterGiveTheSame) {
  for (const char* name : {"bert", "qwen3", "gemma"}) {
    const auto model = open_embedder(Checkpoint(converted(name)), cpu, {.context = 160});
    EXPECT_LT(error_of_vectors(*model, name), tolerance) << name;
  }
  const char* name = "xlm_roberta_reranker";
  EXPECT_LT(
      error_of_scores(*open_reranker(Checkpoint(converted(name)), cpu, {.context = 60}), name),
      tolerance);
}

TEST_F(Embedders, OurGgufFilesKeepTheModulesAndPrompts) {
  for (const char* name : embedders) {
    save_gguf(Checkpoint(embedding_fixture(name)), folder / "model.gguf", {.type = DType::f32});
    const auto model = open_embedder(Checkpoint(folder / "model.gguf"), cpu);
    EXPECT_LT(error_of_vectors(*model, name, "queries", {.prompt_name = "query"}), tolerance)
        << name;
  }
}

TEST_F(Embedders, OlderFilesAreFollowed) {
  const Checkpoint files =
      changed("xlm_roberta", "1_Pooling/config.json",
              R"({"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false})");
  EXPECT_LT(error_of_vectors(*open_embedder(files, cpu), "xlm_roberta"), tolerance);
  write_file(folder / "xlm_roberta/sentence_bert_config.json",
             R"({"max_seq_length": 17, "do_lower_case": true})");
  const auto lowering = open_embedder(Checkpoint(files.name()), cpu);
  EXPECT_EQ(lowering->max_tokens(), 17);
  EXPECT_EQ(
      relative_error(lowering->embed(Texts{"THE"}).vectors, lowering->embed(Texts{"the"}).vectors),
      0);
  // Without modules, it is the mean.
  EXPECT_LT(error_of_vectors(*open_embedder(changed("bert", "modules.json", ""), cpu), "bert",
                             "vectors", {.normalize = true}),
            tolerance);
}

TEST_F(Embedders, FewerDimensionsAreTheFirstOnesAtLengthOne) {
  const auto model = open("bert");
  const Array all = model->embed(Texts{"loom"}).vectors,
              few = model->embed(Texts{"loom"}, {.dimensions = 5}).vectors;
  const std::span first = all.values<float>().first(5);
  const double length =
      std::sqrt(std::inner_product(first.begin(), first.end(), first.begin(), 0.0));
  for (int i = 0; i < 5; ++i) EXPECT_NEAR(few.values<float>()[i], first[i] / length, 1e-6);
  EXPECT_THAT(error_of([&] { model->embed(Texts{"loom"}, {.dimensions = 22}); }),
              HasSubstr("21 dimensions"));
}

TEST_F(Embedders, ATextIsCutOnlyOnRequestAndNeverSilently) {
  const auto model = open("qwen3");
  const Texts texts{std::string(159, 'a'), std::string(160, 'a'), std::string(5 << 20, 'a')};
  EXPECT_THAT(error_of([&] { model->embed(texts); }),
              AllOf(HasSubstr("text 2 of 3, and 1 more, are longer than the 160 tokens"),
                    HasSubstr("as much as 200")));
  Texts warnings;
  const Reporter reporter{[&](std::string_view message) { warnings.emplace_back(message); }};
  EXPECT_EQ(model->embed(texts, {.truncate = true, .reporter = reporter}).tokens, 3 * 160);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("text 2 of 3")));
  EXPECT_EQ(open("qwen3", {.context = 200})->embed(std::span(texts).first(2)).tokens, 160 + 161);
  EXPECT_THAT(error_of([&] { open("xlm_roberta", {.context = 201}); }),
              HasSubstr("has 200 positions"));
  const auto reranker = open_reranker(Checkpoint(embedding_fixture("bert_reranker")), cpu);
  EXPECT_THAT(error_of([&] { reranker->rerank("a", Texts{"b", std::string(57, '!')}); }),
              HasSubstr("document 2 of 2 is longer"));
}

TEST_F(Embedders, MistakesAreNamed) {
  const auto model = open("bert");
  EXPECT_THAT(error_of([&] { model->embed(Texts{"a", "\xC3"}); }),
              HasSubstr("text 2 of 2 is not valid UTF-8"));
  EXPECT_THAT(error_of([&] { model->embed(Texts{"a"}, {.prompt_name = "qeury"}); }),
              HasSubstr("it has: document, query"));
  EXPECT_THAT(error_of([&] { open("bert_reranker"); }), HasSubstr("`warploom rerank` runs it"));
  EXPECT_THAT(error_of([&] { open("../decoder/chat"); }), HasSubstr("`warploom generate` runs it"));
  EXPECT_THAT(error_of([&] { open_text_generator(Checkpoint(embedding_fixture("qwen3")), cpu); }),
              HasSubstr("`warploom embed` runs it"));
  EXPECT_THAT(error_of([&] {
                open_embedder(
                    changed("bert", "modules.json", R"([{"type": "a.LSTM", "path": "1"}])"), cpu);
              }),
              HasSubstr("the module LSTM"));
  EXPECT_THAT(error_of([&] {
                open_embedder(
                    changed("bert", "1_Pooling/config.json", R"({"pooling_mode": "median"})"), cpu);
              }),
              HasSubstr("'median'"));
}

}  // namespace
}  // namespace warploom
