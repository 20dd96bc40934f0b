#include "warploom/function.h"

#include <future>

#include "support/support.h"
#include "warploom/ops.h"

namespace warploom::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

Array ones(const Shape& shape) { return {shape, std::vector<float>(element_count(shape), 1)}; }

Function row_sums() {
  const Tensor x = input("x", DType::f32, {"rows", "columns"});
  return Function(Graph().output("y", sum(x * input("scale", DType::f32, {"columns"}), {1})),
                  Device("cpu"));
}

TEST(Functions, DescribeTheirPorts) {
  std::vector<std::string> ports;
  const Function function = row_sums();
  for (const auto& [name, kind, spec] : function.ports())
    ports.push_back(name + " " + to_string(spec));
  EXPECT_THAT(ports, ElementsAre("x f32[rows, columns]", "scale f32[columns]", "y f32[rows]"));
}

TEST(Functions, SayWhyArgumentsDoNotFit) {
  const Function function = row_sums();
  const auto error = [&](const NamedArrays& inputs) { return error_of([&] { function(inputs); }); };
  EXPECT_EQ(error({{"x", ones({2, 3})}, {"scale", ones({4})}}),
            "'scale' is a f32[columns], where columns is 3, and cannot take a f32[4]");
  EXPECT_THAT(error({{"x", ones({3})}, {"scale", ones({3})}}), HasSubstr("cannot take a f32[3]"));
  EXPECT_THAT(error({{"x", ones({2, 3})}}),
              HasSubstr("'scale', a f32[columns], has not been given"));
  EXPECT_THAT(error({{"z", ones({2})}}), HasSubstr("no input or state 'z'; it has x, scale"));
}

TEST(Functions, SettleChecksAtTheCall) {
  const Tensor a = input("a", DType::f32, {"m"}), b = input("b", DType::f32, {"n"});
  const Function function(Graph().output("y", reshape(a + b, {-1, 2})), Device("cpu"));
  const auto call = [&](int m, int n) { return function({{"a", ones({m})}, {"b", ones({n})}}); };
  EXPECT_EQ(call(6, 6).at("y").shape(), (Shape{3, 2}));
  EXPECT_THAT(error_of([&] { call(6, 4); }), HasSubstr("where m is 6 and n is 4"));
  EXPECT_THAT(error_of([&] { call(5, 5); }), HasSubstr("reshape"));
  EXPECT_THAT(call(8, 8).at("y").values<float>(), Each(2));
}

TEST(Functions, TakeSizesThatNoInputShows) {
  const Function function(Graph().output("y", arange("n")), Device("cpu"));
  EXPECT_THAT(function({}, {{"n", 3}}).at("y").values<std::int32_t>(), ElementsAre(0, 1, 2));
  EXPECT_THAT(error_of([&] { function({}); }), HasSubstr("the size 'n' has not been given"));
}

TEST(Functions, ReturnStatesAndLeaveTheCallersAlone) {
  const Tensor cache = state("cache", DType::f32, {1, 1, 4, 1});
  const Tensor x = input("x", DType::f32, {1, 1, "tokens", 1});
  const Function function(Graph().update(cache_write(cache, x * 2, full({1}, 1, DType::i32))),
                          Device("cpu"));
  const Array before = ones({1, 1, 4, 1});
  EXPECT_THAT(function({{"x", ones({1, 1, 2, 1})}, {"cache", before}}).at("cache").values<float>(),
              ElementsAre(1, 2, 2, 1));
  EXPECT_THAT(before.values<float>(), Each(1));
  EXPECT_THAT(function({{"x", ones({1, 1, 1, 1})}}).at("cache").values<float>(),
              ElementsAre(0, 2, 0, 0));
  EXPECT_THAT(function({{"x", ones({1, 1, 0, 1})}, {"cache", before}}).at("cache").values<float>(),
              Each(1));
}

TEST(Functions, GiveAnExecutableThatOutlivesThem) {
  const Executable executable = row_sums().at({{"rows", 2}, {"columns", 5}});
  EXPECT_THAT(executable({{"x", ones({2, 5})}, {"scale", ones({5})}}).at("y").values<float>(),
              ElementsAre(5, 5));
}

TEST(Functions, QuantiseTheWeightsOfAnyGraph) {
  const Tensor x = input("x", DType::f32, {"rows", 256});
  const Graph graph = Graph().output("y", matmul(x, constant(random_floats({256, 64}, 1))));
  const Device cpu("cpu");
  const Function exact(graph, cpu), coarse(graph, cpu, {.quantize = DType::q8_0});
  const NamedArrays inputs{{"x", random_floats({3, 256}, 2)}};
  EXPECT_LT(relative_error(coarse(inputs).at("y"), exact(inputs).at("y")), 0.02);
  EXPECT_LT(coarse.at({{"rows", 3}}).memory().weights,
            exact.at({{"rows", 3}}).memory().weights / 3);
}

TEST(Functions, ServeSeveralThreadsAtDifferentSizes) {
  const Function function = row_sums();
  std::vector<std::future<void>> threads(4);
  for (int thread = 0; thread < std::ssize(threads); ++thread) {
    threads[thread] = std::async(std::launch::async, [&, thread] {
      for (int columns = 2; columns < 60; ++columns) {
        const Array y =
            function({{"x", ones({2 + thread, columns})}, {"scale", ones({columns})}}).at("y");
        EXPECT_THAT(y.values<float>(), Each(columns));
      }
    });
  }
  for (std::future<void>& thread : threads) thread.get();
  EXPECT_LE(function.counts().compilations, 2);
}

}  // namespace
}  // namespace warploom::test
