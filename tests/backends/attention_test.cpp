#include <algorithm>
#include <limits>

#include <cmath>

#include "backends/backend_test.h"

namespace warploom::test {
namespace {

using testing::HasSubstr;

struct Sizes {
  std::int64_t batch, heads, kv_heads, queries, keys, features;
};

class Attention : public BackendTest {
 protected:
  /// The heads of a token lie side by side, as they do after a projection.
  Tensor heads(std::int64_t batch, std::int64_t count, std::int64_t tokens, std::int64_t features) {
    return swap_axes(floats({batch, tokens, count, features}), 1, 2);
  }

  Tensor attend(const Sizes& s, const AttentionOptions& options) {
    return attention(heads(s.batch, s.heads, s.queries, s.features),
                     heads(s.batch, s.kv_heads, s.keys, s.features),
                     heads(s.batch, s.kv_heads, s.keys, s.features), options);
  }
};
WARPLOOM_BACKEND_SUITE(Attention);

// One query, a few, and many; keys within one tile, and across several.
const std::vector<Sizes>& sizes() {
  static const std::vector<Sizes> all{
      {2, 4, 2, 1, 300, 16}, {2, 3, 1, 3, 17, 10}, {2, 2, 2, 70, 150, 8}};
  return all;
}

TEST_P(Attention, Unmasked) {
  for (const Sizes& s : sizes()) check(attend(s, {}));
  check(attend({1, 1, 1, 1, 1, 1}, {.scale = 3}));
}

TEST_P(Attention, Causal) {
  for (const Sizes& s : sizes()) check(attend(s, {.mask = Mask::causal}));
  check(attend({1, 2, 2, 40, 40, 32}, {.mask = Mask::causal}));
}

TEST_P(Attention, SlidingWindow) {
  for (const Sizes& s : sizes()) check(attend(s, {.mask = Mask::sliding_window, .window = 9}));
}

TEST_P(Attention, KeyLengths) {
  for (const Sizes& s : sizes()) {
    const Tensor lengths = ints({static_cast<int>(s.keys), 5});
    check({attend(s, {.key_lengths = lengths}),
           attend(s, {.mask = Mask::causal, .key_lengths = cast(lengths, DType::i64)})});
  }
}

TEST_P(Attention, KeyMaskAndBias) {
  for (const Sizes& s : sizes()) {
    check({attend(s, {.key_mask = booleans({s.batch, s.keys})}),
           attend(s, {.mask = Mask::causal, .bias = floats({s.heads, s.queries, s.keys})})});
  }
}

// As exported models mask their padding.
TEST_P(Attention, AHugeFiniteBiasHidesTheFirstKeys) {
  for (const float hidden : {-1e9F, -1e30F, std::numeric_limits<float>::lowest()}) {
    std::vector<float> values(200);
    std::fill_n(values.begin(), 140, hidden);
    for (const std::int64_t queries : {1, 20}) {
      const Tensor y = attend({1, 2, 2, queries, 200, 16}, {.bias = given(Array({200}, values))});
      check(y);
      check_half(y);
    }
  }
}

TEST_P(Attention, QueriesThatSeeNoKeyGiveZeros) {
  for (const Sizes& s : sizes()) {
    const Tensor second_row_only = expand(unsqueeze(ints({0, 1}) > 0, 1), {2, s.keys});
    check({attend(s, {.key_lengths = ints({0, 3})}), attend(s, {.key_mask = second_row_only})});
  }
}

TEST_P(Attention, SinksTakeTheirShare) {
  for (const Sizes& s : sizes()) {
    check(attend(s, {.mask = Mask::sliding_window,
                     .window = 9,
                     .key_lengths = ints({0, static_cast<int>(s.keys)}),
                     .sinks = floats({s.heads}, DType::f32, 2)}));
  }
  const Tensor extremes = given(Array({4}, std::vector<float>{300, -300, -INFINITY, 3}));
  for (const std::int64_t queries : {1, 20}) {
    check_half(attend({1, 4, 2, queries, 600, 32}, {.mask = Mask::causal, .sinks = extremes}));
  }
}

TEST_P(Attention, LargeScoresDoNotOverflow) {
  const Tensor q = integers({1, 2, 20, 8}, -9, 9), k = integers({1, 2, 90, 8}, -9, 9);
  check(attention(cast(q, DType::f32), cast(k, DType::f32), floats({1, 2, 90, 8}), {.scale = 1}));
}

TEST_P(Attention, ValuesOfAnotherWidth) {
  check(attention(floats({1, 2, 19, 24}), floats({1, 2, 33, 24}), floats({1, 2, 33, 40})));
  check(attention(floats({1, 1, 5, 512}), floats({1, 1, 30, 512}), floats({1, 1, 30, 512})));
}

TEST_P(Attention, AFewQueriesOverManyKeys) {
  const Sizes s{2, 2, 1, 20, 900, 16};
  check_half(
      attend(s, {.key_lengths = ints({900, 130}), .bias = floats({s.heads, s.queries, s.keys})}));
  check_half(attend(s, {.mask = Mask::sliding_window, .window = 600}));
}

TEST_P(Attention, StridedFeatures) {
  const Tensor x = swap_axes(floats({1, 2, 8, 21}), 2, 3);
  check(attention(x, x, flip(x, 2)));
}

TEST_P(Attention, SlotsOfRowsAndOfKeys) {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    for (const std::int64_t queries : {1, 20}) {
      const Tensor keys = cache({4, 2, 50, 16}, dtype), values = cache({4, 2, 50, 16}, dtype);
      const Tensor q = heads(3, 4, queries, 16), lengths = ints({50, 21, 33});
      check(
          {attention(q, keys, values, {.slots = ints({3, 0, 3})}), attention(q, keys, values),
           attention(
               q, keys, values,
               {.mask = Mask::causal, .key_lengths = lengths, .slots = integers({3, 50}, 0, 3)})});
    }
  }
}

TEST_P(Attention, DecodeStepOnACache) {
  const Tensor starts = ints({7, 130});
  const Tensor keys = cache_write(cache({2, 2, 160, 64}), heads(2, 2, 1, 64), starts);
  const Tensor values = cache_write(cache({2, 2, 160, 64}), heads(2, 2, 1, 64), starts);
  const Tensor result = attention(heads(2, 6, 1, 64), keys, values,
                                  {.mask = Mask::causal, .key_lengths = starts + 1});
  check(result);
  check_half(result);
}

// GPUs share so many keys out among their blocks.
TEST_P(Attention, DecodeStepsOnALongCache) {
  for (const std::int64_t capacity : {700, 9000}) {
    const Tensor starts = ints({650, 2});
    Tensor x = heads(2, 4, 1, 16);
    for (int layer = 0; layer < 2; ++layer) {
      const Tensor keys = cache_write(cache({2, 1, capacity, 16}), slice(x, 1, 0, 1), starts);
      x = attention(x, keys, keys, {.mask = Mask::causal, .key_lengths = starts + 1});
    }
    check(x);
  }
}

TEST_P(Attention, HalfPrecision) {
  check_half(attend({2, 4, 2, 130, 200, 64}, {}));
  check_half(attend({1, 2, 2, 70, 70, 128}, {.mask = Mask::causal}));
  check_half(attend({2, 2, 1, 40, 90, 32}, {.key_lengths = ints({90, 0})}));
  check_half(attend({1, 3, 3, 1, 1500, 64}, {}));
  check_half(attend({1, 3, 3, 33, 21, 20}, {}));
}

TEST_P(Attention, HalfPrecisionPromptsOnACache) {
  for (const std::int64_t features : {48, 256}) {
    const Tensor keys = cache({3, 2, 150, features}, DType::f16),
                 values = cache({3, 2, 150, features}, DType::f16);
    const auto prompt = [&](const AttentionOptions& options) {
      return attention(heads(2, 6, 23, features), keys, values, options);
    };
    const Graph graph = Graph()
                            .output("window", prompt({.mask = Mask::sliding_window,
                                                      .window = 70,
                                                      .key_lengths = ints({150, 20}),
                                                      .slots = ints({2, 0})}))
                            .output("biased", prompt({.key_mask = booleans({2, 150}),
                                                      .bias = floats({6, 23, 150}),
                                                      .slots = integers({2, 150}, 0, 2)}));
    check(graph, {.precision = Precision::f16});
  }
}

// Enough heads and queries to fill a large GPU, which then takes another kernel.
class ManyHeads : public Attention {
 protected:
  void SetUp() override {
    if (!GetParam().starts_with("cuda")) GTEST_SKIP() << "only CUDA has a kernel for this alone";
    Attention::SetUp();
  }
};
WARPLOOM_BACKEND_SUITE(ManyHeads);

TEST_P(ManyHeads, Unmasked) {
  check_half(attend({9, 16, 16, 70, 200, 64}, {}));
  check_half(attend({3, 50, 50, 190, 30, 32}, {}));
  check_half(attend({1, 36, 36, 40, 260, 128}, {}));
  check_half(
      attention(floats({2, 20, 33, 48}), floats({2, 20, 210, 48}), floats({2, 20, 210, 80})));
}

TEST_P(ManyHeads, KeyMaskAndBias) {
  check_half(attend({9, 16, 16, 70, 210, 64}, {.key_mask = booleans({9, 210})}));
  check_half(attend({2, 36, 12, 140, 150, 128},
                    {.mask = Mask::causal, .bias = floats({36, 140, 150}, DType::f32, 3)}));
  // As transformers masks, here with a row that hides every key and so weighs them alike.
  const Tensor hides = arange(200) >= reshape(ints({200, 7, 0}), {3, 1, 1, 1});
  check_half(attend({3, 50, 50, 190, 200, 32}, {.bias = cast(hides, DType::f32) * -3.4e38}));
}

TEST_P(ManyHeads, WideKeysWithNarrowValues) {
  check_half(attention(floats({2, 20, 33, 256}), floats({2, 20, 410, 256}),
                       floats({2, 20, 410, 64}), {.key_lengths = ints({410, 101})}));
}

TEST_P(ManyHeads, PromptsOnACache) {
  for (const std::int64_t features : {16, 128}) {
    const Tensor keys = cache({4, 6, 400, features}, DType::f16),
                 values = cache({4, 6, 400, features}, DType::f16);
    for (const std::int64_t window : {0, 150}) {
      const Tensor result = attention(heads(3, 18, 70, features), keys, values,
                                      {.mask = window > 0 ? Mask::sliding_window : Mask::causal,
                                       .window = window,
                                       .key_lengths = ints({400, 0, 50}),
                                       .slots = ints({3, 0, 1})});
      check(Graph().output("result", result), {.precision = Precision::f16});
    }
  }
}

TEST_P(Attention, LengthsAndSlotsOutOfRangeAreErrors) {
  for (const char* fusion : {"full", "none"}) {
    for (const std::int64_t queries : {1, 40}) {
      const Sizes s{2, 2, 2, queries, 45, 8};
      EXPECT_THAT(run_error(attend(s, {.key_lengths = ints({4, 46})}), fusion),
                  HasSubstr("of range"));
      EXPECT_THAT(run_error(attend(s, {.key_lengths = ints({-1, 4})}), fusion),
                  HasSubstr("of range"));
      EXPECT_THAT(run_error(attend(s, {.slots = ints({0, 2})}), fusion), HasSubstr("of range"));
    }
  }
}

}  // namespace
}  // namespace warploom::test
