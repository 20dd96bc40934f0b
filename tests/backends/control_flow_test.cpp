#include "warploom/control_flow.h"

#include "backends/backend_test.h"
#include "warploom/function.h"

namespace warploom::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Array list(const std::vector<std::int32_t>& values) { return {{std::ssize(values)}, values}; }

class ControlFlow : public BackendTest {
 protected:
  Function function_of(const Tensor& y) { return Function(Graph().output("y", y), device()); }

  static std::vector<std::int32_t> call(const Function& function,
                                        const std::vector<std::int32_t>& x) {
    const Array y = function({{"x", list(x)}}).at("y").to(DType::i32);
    return {y.values<std::int32_t>().begin(), y.values<std::int32_t>().end()};
  }

  const Tensor x = input("x", DType::i32, {"n"});
};
WARPLOOM_BACKEND_SUITE(ControlFlow);

TEST_P(ControlFlow, DurationsDecideTheLengthOfTheResult) {
  const Tensor ends = sum(where(unsqueeze(arange(x.dim(0)), 1) >= arange(x.dim(0)), x, 0), {1});
  const Tensor frames = unsqueeze(arange(size_from(sum(x, {0}))), 1);
  const Function owners = function_of(sum(frames >= ends, {1}));
  EXPECT_THAT(call(owners, {2, 0, 3}), ElementsAre(0, 0, 2, 2, 2));
  EXPECT_THAT(call(owners, {1, 2}), ElementsAre(0, 1, 1));
  EXPECT_THAT(call(owners, {0, 0}), IsEmpty());
  EXPECT_THAT(error_of([&] { call(owners, {-4}); }), HasSubstr("is negative: -4"));
}

TEST_P(ControlFlow, OneSizeMayFollowFromAnother) {
  const Tensor first = arange(size_from(max(x, {0})));
  const Function function = function_of(full({size_from(sum(first, {0}))}, 7, DType::i32));
  EXPECT_THAT(call(function, {1, 3}), ElementsAre(7, 7, 7));
  EXPECT_THAT(error_of([&] { function.at({{"n", 2}}); }), HasSubstr("depends on data"));
}

TEST_P(ControlFlow, OnlyTheChosenBranchRuns) {
  const Tensor table = constant(list({10, 20, 30})), doubled = x * 2;
  const Function function =
      function_of(cond(
                      max(x, {0}) < 3, [&] { return Tensors{gather(table, x)}; },
                      [&] { return Tensors{concat({doubled, x}, 0)}; })[0] +
                  1);
  EXPECT_THAT(call(function, {2, 0}), ElementsAre(31, 11));
  EXPECT_THAT(call(function, {5, 0}), ElementsAre(11, 1, 6, 1));
}

TEST_P(ControlFlow, ALoopsValuesMayGrow) {
  const auto last = [](const Tensor& v) { return slice(v, 0, v.dim(0) - 1, v.dim(0)); };
  const auto step = [&](const Tensors& v) {
    const Tensor n = last(v[0]);
    const Tensors next =
        cond(equal(n % 2, 0), [&] { return Tensors{n / 2}; }, [&] { return Tensors{n * 3 + 1}; });
    return Tensors{concat({v[0], next[0]}, 0)};
  };
  const Function collatz =
      function_of(while_loop([&](const Tensors& v) { return last(v[0]) > 1; }, step, {x})[0]);
  EXPECT_THAT(call(collatz, {6}), ElementsAre(6, 3, 10, 5, 16, 8, 4, 2, 1));
  EXPECT_THAT(call(collatz, {1}), ElementsAre(1));
  const int compilations = collatz.counts().compilations;
  EXPECT_EQ(call(collatz, {27}).size(), 112);
  EXPECT_EQ(collatz.counts().compilations, compilations);
}

TEST_P(ControlFlow, ABodySeesOuterValuesAndSizesAndMakesItsOwn) {
  const Tensor limit = sum(x, {0}), steps = arange(size_from(max(x, {0})));
  const auto step = [&](const Tensors& v) {
    return Tensors{v[0] + 1, v[1] + sum(arange(size_from(v[0])), {0}) + sum(steps, {0})};
  };
  const Tensor zero = full({}, 0, DType::i64);
  const Function function = function_of(
      while_loop([&](const Tensors& v) { return v[0] < limit; }, step, {zero, zero})[1]);
  EXPECT_THAT(call(function, {1, 3}), ElementsAre((0 + 0 + 1 + 3) + 4 * 3));
  EXPECT_THAT(call(function, {0}), ElementsAre(0));
}

TEST_P(ControlFlow, BadGraphsAreRefused) {
  const Tensor yes = sum(x, {0}) > 0;
  const auto same = [&] { return Tensors{x}; };
  EXPECT_THAT(error_of([&] { cond(yes, same, [&] { return Tensors{x * 0.5}; }); }),
              HasSubstr("cond: the results must have the number, types and ranks of i32[n]"));
  EXPECT_THAT(error_of([&] { cond(sum(x, {0}), same, same); }), HasSubstr("must be one boolean"));
  EXPECT_THAT(error_of([&] { size_from(x * 0.5); }), HasSubstr("needs one integer"));
  EXPECT_THAT(error_of([&] { Executable(Graph().output("y", x), device()); }),
              HasSubstr("needs a Function"));
}

}  // namespace
}  // namespace warploom::test
