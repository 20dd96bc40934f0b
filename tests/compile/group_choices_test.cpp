// What a gather_linear becomes for a backend that does not group its rows itself.

#include "compile/passes.h"
#include "compile/pipeline.h"
#include "compile/report.h"
#include "compile/test_target.h"
#include "ir/evaluate.h"
#include "support/support.h"
#include "warploom/ops/indexed_matmul.h"
#include "warploom/ops/math.h"

namespace warploom::test {
namespace {

Graph experts(const Tensor& x, const Tensor& chosen) {
  const Tensor hidden = gather_linear(x, constant(random_floats({5, 9, 8}, 1)), chosen);
  return Graph().output("y",
                        gather_linear(tanh(hidden), constant(random_floats({5, 8, 9}, 2)), chosen));
}

TEST(GroupChoices, KeepsTheResults) {
  for (const std::int64_t rows : {1, 19, 20, 83}) {
    // Squares leave two of the five experts out.
    const Tensor chosen = remainder(arange(rows) * arange(rows), 5);
    const Graph graph = experts(constant(random_floats({rows, 1, 8}, 3)), chosen);
    const Array grouped = ir::evaluate(compile::group_choices(graph, TestTarget())).at("y");
    EXPECT_LT(relative_error(grouped, ir::evaluate(graph).at("y")), 1e-6) << rows;
  }
}

TEST(GroupChoices, SortsOnlyManyRowsAndThoseOnce) {
  const auto steps_of = [](std::int64_t rows) {
    const Graph graph =
        experts(input("x", DType::f32, {rows, 1, 8}), input("chosen", DType::i32, {rows}));
    std::vector<std::string> steps;
    for (const compile::Kernel& step : compile::compile_program(graph, {}, TestTarget()).steps) {
      steps.push_back(compile::summarise(step));
    }
    return steps;
  };
  EXPECT_THAT(steps_of(2), testing::Contains(testing::StartsWith("indexed matmul")).Times(2));
  EXPECT_THAT(steps_of(2), testing::Not(testing::Contains(testing::StartsWith("sort"))));
  EXPECT_THAT(steps_of(80), testing::Contains(testing::StartsWith("sort")).Times(1));
}

}  // namespace
}  // namespace warploom::test
