#include "generate/sampler.h"

#include <cmath>
#include <map>
#include <numeric>

#include "generate/penalties.h"
#include "generate/token_bans.h"
#include "support/devices.h"
#include "support/speech.h"

namespace warploom::generate {
namespace {

using test::error_of;
using testing::ElementsAre;
using testing::HasSubstr;

using Tokens = std::vector<TokenId>;

class SamplerTest : public testing::TestWithParam<std::string> {
 protected:
  /// Every row has the same logits, and is set up by `add`.
  void run(const std::vector<float>& logits, std::int64_t rows,
           const std::function<void(int)>& add) {
    const std::int64_t vocabulary = std::ssize(logits);
    if (std::exchange(size, vocabulary) != vocabulary) sampler.emplace(device, vocabulary);
    std::vector<float> all;
    sampler->start(rows);
    for (int row = 0; row < rows; ++row) {
      all.insert(all.end(), logits.begin(), logits.end());
      add(row);
    }
    sampler->prepare(Buffer(device, Array({rows, 1, vocabulary, 1}, all)), chosen).run();
    sampler->fetch();
  }

  /// One for each of `rows` seeds.
  Tokens draw(const std::vector<float>& logits, Sampling sampling, std::int64_t rows) {
    run(logits, rows, [&](int row) {
      sampling.seed = row;
      sampler->add(row, sampling, {}, {});
    });
    Tokens tokens(rows);
    for (int row = 0; row < rows; ++row) tokens[row] = sampler->token(row, 0);
    return tokens;
  }

  TokenId greedy(const std::vector<float>& logits, const LogitRules& rules,
                 const History& history) {
    run(logits, 2,
        [&](int row) { sampler->add(row, {}, row == 1 ? rules : LogitRules(), history); });
    EXPECT_EQ(sampler->token(0, 0), std::ranges::max_element(logits) - logits.begin());
    return sampler->token(1, 0);
  }

  /// Four likely tokens, far apart among many that are not.
  void expect_frequencies(const Sampling& sampling, std::array<double, 4> weights) {
    constexpr std::array<TokenId, 4> likely = {200, 3, 302, 128};
    const int draws = test::is_software(GetParam()) ? 300 : 6000;
    std::vector<float> logits(303, -40);
    for (int i = 0; i < 4; ++i) logits[likely[i]] = std::log(static_cast<float>(4 - i)) + 5;
    std::map<TokenId, int> counts;
    for (const TokenId token : draw(logits, sampling, draws)) ++counts[token];
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (int i = 0; i < 4; ++i) {
      const double p = weights[i] / total;
      EXPECT_NEAR(counts[likely[i]], p * draws, 4 * std::sqrt(draws * p * (1 - p)))
          << "token " << i;
    }
    EXPECT_EQ(counts.size(), 4);
  }

  const Device& device = test::shared_device(GetParam());
  const Buffer chosen{device, TensorType{DType::i32, {1, 1, 6000, 1}}};
  std::optional<Sampler> sampler;
  std::int64_t size = 0;
};

INSTANTIATE_TEST_SUITE_P(On, SamplerTest, testing::ValuesIn(test::usable_devices()),
                         test::device_label);

TEST_P(SamplerTest, DrawsFromTheStatedDistribution) {
  expect_frequencies({.temperature = 0}, {1, 0, 0, 0});
  expect_frequencies({.temperature = 1e-9}, {1, 0, 0, 0});
  expect_frequencies({.temperature = 1}, {4, 3, 2, 1});
  expect_frequencies({.temperature = 0.5}, {16, 9, 4, 1});
  expect_frequencies({.temperature = 1, .top_k = 3}, {4, 3, 2, 0});
  expect_frequencies({.temperature = 1, .top_k = 5000}, {4, 3, 2, 1});
  expect_frequencies({.temperature = 1, .top_p = 0.75}, {4, 3, 2, 0});
  expect_frequencies({.temperature = 1, .top_p = 0.65}, {4, 3, 0, 0});
  expect_frequencies({.temperature = 1, .top_p = 0}, {1, 0, 0, 0});
  // Top-p counts within what top-k keeps, and after the temperature.
  expect_frequencies({.temperature = 1, .top_k = 3, .top_p = 0.75}, {4, 3, 0, 0});
  expect_frequencies({.temperature = 0.5, .top_p = 0.75}, {16, 9, 0, 0});
  expect_frequencies({.temperature = 1, .top_k = -1}, {4, 3, 2, 1});
  expect_frequencies({.temperature = 1, .min_p = 0.3}, {4, 3, 2, 0});
  expect_frequencies({.temperature = 1, .min_p = 1}, {1, 0, 0, 0});
  // Min-p comes after the temperature, and after top-p, which so counts the tokens that it drops.
  expect_frequencies({.temperature = 0.5, .min_p = 0.3}, {16, 9, 0, 0});
  expect_frequencies({.temperature = 1, .top_p = 0.75, .min_p = 0.3}, {4, 3, 2, 0});
  // The cutoffs come last. Here a token of the typical surprise has a probability of 0.28.
  expect_frequencies({.temperature = 1, .cutoffs = {.typical_p = 0.45}}, {0, 3, 2, 0});
  expect_frequencies({.temperature = 1, .cutoffs = {.eta = 0.35}}, {4, 3, 2, 0});
  expect_frequencies({.temperature = 1, .cutoffs = {.epsilon = 0.21}}, {4, 3, 0, 0});
  expect_frequencies({.temperature = 1, .top_p = 0.75, .cutoffs = {.epsilon = 0.21}}, {4, 3, 2, 0});
}

// Neighbours in a block share a draw of their block, and blocks share the noise within them.
TEST_P(SamplerTest, DrawsEveryTokenOfAFlatDistributionAlike) {
  if (test::is_software(GetParam())) GTEST_SKIP() << "a software driver is too slow";
  constexpr int vocabulary = 300, draws = 6000;
  std::vector<int> counts(vocabulary);
  for (const TokenId token : draw(std::vector<float>(vocabulary), {.temperature = 1}, draws))
    ++counts.at(token);
  double chi_squared = 0;
  for (const int count : counts) chi_squared += std::pow(count - 20.0, 2) / 20;
  EXPECT_NEAR(chi_squared, vocabulary - 1, 4 * std::sqrt(2.0 * vocabulary));
}

TEST_P(SamplerTest, ARowDrawsTheSameWhateverTheOtherRowsNeed) {
  const Array random = test::random_floats({33001}, 1, 3);
  const std::vector<float> logits(random.values<float>().begin(), random.values<float>().end());
  const Sampling narrow{.temperature = 2, .top_k = shortlist_blocks, .top_p = 0.95};
  const Tokens alone = draw(logits, narrow, 8);
  run(logits, 9, [&](int row) {
    Sampling sampling = row < 8 ? narrow : Sampling{.temperature = 1, .top_p = 0.5, .logprobs = 1};
    sampling.seed = row;
    sampler->add(row, sampling, {}, {});
  });
  for (int row = 0; row < 8; ++row) EXPECT_EQ(sampler->token(row, 0), alone[row]);
  EXPECT_NE(std::ranges::count(alone, alone[0]), 8);
}

TEST_P(SamplerTest, PenaltiesCountWhatTheyShould) {
  const Tokens text{0, 1, 1, 2};
  const auto choice = [&](const std::vector<float>& logits,
                          const std::function<void(Penalties&)>& set) {
    const auto penalties = std::make_shared<Penalties>();
    set(*penalties);
    return greedy(logits, {penalties}, {text, 1});
  };
  EXPECT_EQ(choice({5, 4, 4, 3}, [](Penalties& p) { p.repetition = 2; }), 3);
  EXPECT_EQ(choice({-1, -1, -1, -1.5}, [](Penalties& p) { p.repetition = 2; }), 3);
  EXPECT_EQ(choice({5, 6, 6, 2}, [](Penalties& p) { p.repetition = 2, p.window = 1; }), 1);
  EXPECT_EQ(choice({4, 5.1, 5, 3.9}, [](Penalties& p) { p.presence = 1; }), 1);
  EXPECT_EQ(choice({4, 5.1, 5, 3.9}, [](Penalties& p) { p.presence = 1.5; }), 0);
  EXPECT_EQ(choice({0, 5.5, 5, 0}, [](Penalties& p) { p.frequency = 1; }), 2);
  EXPECT_EQ(choice({5, 4, 4, 3}, [](Penalties& p) { p.bias = {{3, 2.5}}; }), 3);
}

TEST_P(SamplerTest, BansAndMasksLeaveTheRestOrSayThatNoneIsLeft) {
  const auto bans = std::make_shared<TokenBans>();
  std::vector<float> logits(200);
  logits[150] = 2, logits[7] = 1;
  bans->sequences = {{150}};
  EXPECT_EQ(greedy(logits, {bans}, {}), 7);
  bans->first = 199;
  EXPECT_EQ(greedy(logits, {bans}, {}), 199);
  bans->first = 150;
  EXPECT_THAT(error_of([&] { greedy(logits, {bans}, {}); }), HasSubstr("rule out every token"));
}

TEST_P(SamplerTest, LogitsThatAreNotFiniteAreAnError) {
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    std::vector<float> logits(300);
    logits[170] = bad;
    EXPECT_THAT(error_of([&] { draw(logits, {}, 2); }), HasSubstr("not finite"));
    EXPECT_THAT(error_of([&] { draw(logits, {.temperature = 1, .top_p = 0.5}, 2); }),
                HasSubstr("not finite"));
  }
}

TEST_P(SamplerTest, LogprobsAreTheModelsOwn) {
  std::vector<float> logits(5000, -30);
  logits[4000] = std::log(6.F), logits[9] = std::log(3.F), logits[10] = 0;
  const auto bias = std::make_shared<Penalties>();
  bias->bias = {{10, 50}};
  run(logits, 1,
      [&](int row) { sampler->add(row, {.temperature = 0.5, .logprobs = 3}, {bias}, {}); });
  EXPECT_EQ(sampler->token(0, 0), 10);
  const Likelihoods found = sampler->likelihoods(0);
  EXPECT_NEAR(found.of_chosen, std::log(0.1), 1e-5);
  EXPECT_THAT(Tokens(found.tokens.begin(), found.tokens.begin() + 3), ElementsAre(4000, 9, 10));
  EXPECT_NEAR(found.logprobs[1], std::log(0.3), 1e-5);
}

TEST(Sampling, RefusesSettingsOutOfRange) {
  EXPECT_THAT(error_of([] { Sampling{.temperature = -1}.check(); }), HasSubstr("temperature"));
  EXPECT_THAT(error_of([] { Sampling{.top_p = std::nan("")}.check(); }), HasSubstr("top-p"));
  EXPECT_THAT(error_of([] { Sampling{.top_k = -2}.check(); }), HasSubstr("top-k"));
  EXPECT_THAT(error_of([] { Sampling{.min_p = 2}.check(); }), HasSubstr("min-p"));
  EXPECT_THAT(error_of([] { Sampling{.logprobs = 21}.check(); }), HasSubstr("logprobs"));
}

}  // namespace
}  // namespace warploom::generate
