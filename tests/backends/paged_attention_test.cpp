// Attention over pages, of ragged batches, and over 8-bit keys and values.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "backends/backend_test.h"
#include "base/arithmetic.h"

namespace warploom::test {
namespace {

using testing::HasSubstr;

struct Case {
  std::vector<int> queries, lengths;  ///< By row.
  std::int64_t heads = 4, kv_heads = 2, features = 32, page = 16;
  Mask mask = Mask::causal;
  std::int64_t window = 0;
  bool is_ragged = true, has_sinks = false;
};

class PagedAttention : public BackendTest {
 protected:
  /// Pages lie in a random order. Entries that a row does not need are out of range.
  Tensor page_table(const Case& c, std::int64_t& pages) {
    const std::int64_t width =
        ceil_div(std::ranges::max(c.lengths), c.page) + (c.page < 200 ? 1 : 0);
    std::vector<std::int32_t> table(c.lengths.size() * width, -1);
    std::vector<std::int32_t*> used;
    for (std::size_t row = 0; row < c.lengths.size(); ++row) {
      const std::int64_t lowest = c.window > 0 ? c.lengths[row] - c.queries[row] + 1 - c.window : 0;
      for (std::int64_t i = std::max<std::int64_t>(lowest, 0) / c.page; i * c.page < c.lengths[row];
           ++i) {
        used.push_back(&table[row * width + i]);
      }
    }
    std::ranges::shuffle(used, std::mt19937(width));
    filled.clear();
    for (std::int32_t* entry : used) {
      const std::int64_t at = entry - table.data();
      *entry = static_cast<std::int32_t>(filled.size());
      filled.push_back(c.lengths[at / width] - at % width * c.page);
    }
    pages = std::ssize(filled);
    return given(Array({std::ssize(c.lengths), width}, table));
  }

  /// Past a row's length, a page holds what an earlier use has left, which may be anything.
  Tensor with_junk(const Case& c, std::int64_t features, DType dtype, float scale = 1) {
    Array values = random_floats({std::ssize(filled), c.kv_heads, c.page, features}, ++seed, scale);
    const std::span all = values.mutable_values<float>();
    for (std::int64_t i = 0; i < std::ssize(all); ++i) {
      if (i / features % c.page >= filled[i / features / c.page / c.kv_heads]) all[i] = NAN;
    }
    return given(values.to(dtype));
  }

  void check_case(const Case& c, DType dtype, bool in_bytes = false) {
    std::int64_t pages = 0;
    AttentionOptions options{.mask = c.mask,
                             .window = c.window,
                             .key_lengths = ints(c.lengths),
                             .pages = page_table(c, pages)};
    std::vector<std::int32_t> starts(c.queries.size() + 1);
    std::partial_sum(c.queries.begin(), c.queries.end(), starts.begin() + 1);
    if (c.is_ragged) options.query_starts = ints(starts);
    if (c.has_sinks) options.sinks = floats({c.heads}, DType::f32, 4);
    const Shape rows =
        c.is_ragged ? Shape{1, starts.back()} : Shape{std::ssize(c.queries), c.queries[0]};
    const Tensor queries = swap_axes(floats({rows[0], rows[1], c.heads, c.features}), 1, 2);
    const auto half_of_cache = [&](Tensor& scales) {
      if (!in_bytes) return with_junk(c, c.features, dtype);
      scales = with_junk(c, 1, DType::f32, 0.01F);
      return integers({pages, c.kv_heads, c.page, c.features}, -127, 127, DType::i8);
    };
    const Tensor keys = half_of_cache(options.key_scales),
                 values = half_of_cache(options.value_scales);
    const Precision precision = dtype == DType::f32   ? Precision::f32
                                : dtype == DType::f16 ? Precision::f16
                                                      : Precision::bf16;
    check(Graph().output("y", attention(queries, keys, values, options)),
          {.precision = precision, .strict = true});
  }

  bool is_gpu() const {
    return GetParam() == "cuda" || (GetParam() == "vulkan" && !device().info().emulated);
  }

  std::vector<std::int64_t> filled;  ///< By page.
  std::uint32_t seed = 100;
};
WARPLOOM_BACKEND_SUITE(PagedAttention);

TEST_P(PagedAttention, ATokenForEachRow) {
  const Case c{.queries = {1, 1, 1}, .lengths = {70, 0, 16}, .is_ragged = false};
  for (const DType dtype : {DType::f32, DType::bf16}) check_case(c, dtype);
  check_case({.queries = {1, 1},
              .lengths = {9, 40},
              .heads = 2,
              .features = 64,
              .page = 1,
              .is_ragged = false},
             DType::f16);
}

TEST_P(PagedAttention, PromptsBesideTokensAndDrafts) {
  const Case c{.queries = {1, 37, 0, 5, 17, 4}, .lengths = {33, 50, 0, 64, 17, 0}};
  for (const DType dtype : {DType::f32, DType::bf16}) check_case(c, dtype);
  check_case({.queries = {6, 2, 0}, .lengths = {45, 2, 0}, .heads = 6}, DType::f16);
}

TEST_P(PagedAttention, SinksTakeTheirShare) {
  check_case({.queries = {1, 20, 3}, .lengths = {9, 24, 3}, .has_sinks = true}, DType::bf16);
  check_case({.queries = {1}, .lengths = {1100}, .has_sinks = true}, DType::f16, true);
}

TEST_P(PagedAttention, AWindowNeedsNoEarlierPages) {
  for (const int longest : {3, 30}) {
    const Case c{.queries = {1, longest},
                 .lengths = {90, 77},
                 .page = 4,
                 .mask = Mask::sliding_window,
                 .window = 21};
    check_case(c, longest == 3 ? DType::bf16 : DType::f32);
  }
}

TEST_P(PagedAttention, EightBitKeysAndValues) {
  check_case({.queries = {1, 1}, .lengths = {70, 5}, .is_ragged = false}, DType::f32, true);
  for (const DType dtype : {DType::f32, DType::f16}) {
    check_case({.queries = {2, 20}, .lengths = {70, 25}}, dtype, true);
  }
}

TEST_P(PagedAttention, LongContextsAtRealWidths) {
  if (!is_gpu()) GTEST_SKIP() << "these shapes are for a GPU's kernels";
  for (const std::int64_t features : {64, 96, 128, 256}) {
    SCOPED_TRACE(features);
    const bool in_bytes = features == 128 || features == 96;
    const Case tokens{{1, 1, 1}, {2100, 1, 500}, 8, 2, features, 64, Mask::causal, 0, false};
    check_case(tokens, DType::bf16, in_bytes);
    check_case({{5, 3}, {700, 130}, 8, 2, features, 64}, DType::f16, !in_bytes);
  }
  std::vector<int> lengths(80);
  std::ranges::generate(lengths, [i = 0]() mutable { return ++i * 37 % 150; });
  check_case({std::vector(80, 1), lengths, 4, 2, 64, 64, Mask::causal, 0, false}, DType::bf16);
}

TEST_P(PagedAttention, HeadsOf512Features) {
  check_case({{1, 1}, {600, 3}, 4, 1, 512, 64, Mask::causal, 0, false}, DType::bf16);
  check_case({{1, 20}, {70, 20}, 2, 1, 512, 64}, DType::f16, true);
}

TEST_P(PagedAttention, ValuesThatAreAPartOfTheKeys) {
  const Case c{{1, 20}, {70, 20}, 2, 1, 576, 64};
  std::int64_t pages = 0;
  const AttentionOptions options{.mask = c.mask,
                                 .key_lengths = ints(c.lengths),
                                 .pages = page_table(c, pages),
                                 .query_starts = ints({0, 1, 21})};
  const Tensor keys = with_junk(c, c.features, DType::bf16);
  check(Graph().output("y", attention(floats({1, c.heads, 21, c.features}), keys,
                                      slice(keys, -1, 0, 512), options)),
        {.precision = Precision::bf16, .strict = true});
}

TEST_P(PagedAttention, LongPromptsAtRealWidths) {
  if (!is_gpu()) GTEST_SKIP() << "these shapes are for a GPU's kernels";
  // The idle rows make so many jobs that the kernel for the largest problems takes these.
  Case c{{1, 40, 2, 18, 20}, {140, 165, 64, 18, 0}, 4, 1, 128, 64};
  c.queries.resize(40), c.lengths.resize(40);
  check_case(c, DType::bf16);
  c.features = 64, c.mask = Mask::sliding_window, c.window = 50;
  check_case(c, DType::f16);
  c.has_sinks = true;
  check_case(c, DType::bf16);
  c.mask = Mask::none, c.window = 0, c.page = 128;
  check_case(c, DType::bf16);
  c.page = 200;
  check_case(c, DType::bf16);
}

TEST_P(PagedAttention, BadPagesAndStartsAreErrors) {
  const Tensor queries = floats({1, 2, 5, 8}), cache = floats({3, 2, 4, 8});
  const auto error = [&](const std::vector<int>& starts, const std::vector<int>& lengths,
                         int page) {
    return run_error(attention(queries, cache, cache,
                               {.key_lengths = ints(lengths),
                                .pages = reshape(ints({0, page, 1, 2}), {2, 2}),
                                .query_starts = ints(starts)}));
  };
  EXPECT_THAT(error({0, 2, 5}, {5, 5}, 3), HasSubstr("out of range"));
  EXPECT_THAT(error({0, 2, 5}, {9, 5}, 1), HasSubstr("out of range"));
  EXPECT_THAT(error({0, 2, 4}, {5, 5}, 1), HasSubstr("out of range"));
  EXPECT_THAT(error({1, 2, 5}, {5, 5}, 1), HasSubstr("out of range"));
  EXPECT_THAT(error({0, 6, 5}, {5, 5}, 1), HasSubstr("out of range"));
}

// The other tests compare kernels with the op's own definition.
TEST(PagedAttentionDefinition, IsThatOfEachRowByItself) {
  const Tensor queries = constant(random_floats({1, 4, 5, 8}, 1));
  const Tensor keys = constant(random_floats({4, 2, 3, 8}, 2)),
               values = constant(random_floats({4, 2, 3, 8}, 3));
  const auto list = [](const std::vector<std::int32_t>& x) {
    return constant(Array({std::ssize(x)}, x));
  };
  const Tensor ragged = attention(queries, keys, values,
                                  {.mask = Mask::causal,
                                   .key_lengths = list({5, 4}),
                                   .pages = reshape(list({3, 0, 1, 2}), {2, 2}),
                                   .query_starts = list({0, 2, 5})});
  const auto alone = [&](int first, int end, int page, int next_page, int length) {
    const auto joined = [&](const Tensor& x) {
      return slice(concat({slice(x, 0, page, page + 1), slice(x, 0, next_page, next_page + 1)}, 2),
                   2, 0, length);
    };
    return attention(slice(queries, 2, first, end), joined(keys), joined(values),
                     {.mask = Mask::causal});
  };
  const NamedArrays y =
      Executable(Graph()
                     .output("ragged", ragged)
                     .output("rows", concat({alone(0, 2, 3, 0, 5), alone(2, 5, 1, 2, 4)}, 2)),
                 Device("cpu"), {.fusion = FusionPolicy::named("none")})({});
  EXPECT_LT(relative_error(y.at("ragged"), y.at("rows")), f32_tolerance);
}

}  // namespace
}  // namespace warploom::test
