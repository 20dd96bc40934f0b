#include "ir/evaluate.h"
#include "ir/printer.h"
#include "ir/rewrite.h"
#include "ir/verifier.h"
#include "support/support.h"
#include "warploom/ops.h"

namespace warploom::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string verdict(const Graph& graph, ir::Level level = ir::Level::hir) {
  return error_of([&] { ir::verify(graph, level); });
}

TEST(Arrays, CopiesShareBytesUntilOneIsWritten) {
  const Array original({2}, std::vector{1.F, 2.F});
  Array copy = original;
  EXPECT_EQ(copy.bytes().data(), original.bytes().data());
  copy.mutable_values<float>()[0] = 9;
  EXPECT_THAT(original.values<float>(), ElementsAre(1, 2));
  EXPECT_THAT(copy.values<float>(), ElementsAre(9, 2));
}

TEST(Arrays, ConversionsDoNotLoseIntegers) {
  const Array wide({2}, std::vector<std::int64_t>{5, std::int64_t{1} << 40});
  EXPECT_THAT(error_of([&] { wide.to(DType::i32); }), HasSubstr("i32 cannot hold"));
  EXPECT_THAT(error_of([&] { wide.values<float>(); }), HasSubstr("as f32"));
  EXPECT_THAT(error_of([] { Array(DType::f32, {1LL << 40, 1LL << 40}); }), HasSubstr("too many"));
}

TEST(Verifier, RejectsAmbiguousNames) {
  const Tensor x = input("x", DType::f32, {2});
  EXPECT_EQ(verdict(Graph().output("y", x + input("x", DType::f32, {2}))), "no error");
  EXPECT_THAT(verdict(Graph().output("y", x + input("x", DType::f32, {1}))), HasSubstr("name 'x'"));
  EXPECT_THAT(verdict(Graph().output("y", x).output("y", x)), HasSubstr("name 'y'"));
  EXPECT_THAT(verdict(Graph()), HasSubstr("no outputs"));
}

TEST(Verifier, RejectsForkedWrites) {
  const Tensor cache = state("cache", DType::f32, {1, 1, 2, 1});
  const auto write = [](const Tensor& to, int at) {
    return cache_write(to, full({1, 1, 1, 1}, 1), full({1}, at, DType::i32));
  };
  EXPECT_EQ(verdict(Graph().update(write(write(cache, 0), 1))), "no error");
  EXPECT_THAT(verdict(Graph().update(write(cache, 0)).update(write(cache, 1))),
              HasSubstr("written twice"));
}

TEST(Verifier, KeepsCompositesOutOfMir) {
  const Graph graph = Graph().output("y", softmax(input("x", DType::f32, {2})));
  EXPECT_THAT(verdict(graph, ir::Level::mir), HasSubstr("softmax does not belong in MIR"));
  EXPECT_EQ(verdict(ir::lower(graph), ir::Level::mir), "no error");
}

TEST(Printer, ShowsTypesOperandsAndAttributes) {
  const Tensor x = input("x", DType::f16, {2, 3});
  const Tensor y = rms_norm(linear(x, constant(Array(DType::f16, {4, 3}), "w")), {}, 0.5);
  EXPECT_EQ(to_text(ir::listing_of(Graph().output("y", y))),
            "%0: f16[2, 3] = input {x}\n"
            "%1: f16[4, 3] = constant {w}\n"
            "%2: f16[2, 4] = linear %0, %1, _\n"
            "%3: f16[2, 4] = rms_norm %2, _, _ {epsilon=0.5}\n"
            "output y = %3\n");
}

TEST(Printer, NamesStayTextInSvg) {
  const Graph graph = Graph().output("y", input("<a&b>", DType::f32, {1}));
  EXPECT_THAT(to_svg(ir::listing_of(graph)), HasSubstr("&lt;a&amp;b&gt;"));
}

struct SumAndDifference final : ir::Composite {
  std::string_view name() const override { return "sum_and_difference"; }
  ir::Types infer(ir::Inputs x) const override { return {x[0].type(), x[0].type()}; }
  std::vector<Tensor> decompose(ir::Inputs x) const override { return {x[0] + x[1], x[0] - x[1]}; }
};

TEST(Nodes, MayHaveSeveralResults) {
  const auto both =
      ir::make_results(std::make_shared<SumAndDifference>(), {full({1}, 5), full({1}, 3)});
  const Graph graph = Graph().output("y", concat({both[1], both[0]}, 0));
  EXPECT_THAT(to_text(ir::listing_of(graph)), HasSubstr("concat %2.1, %2.0"));
  EXPECT_THAT(ir::evaluate(graph).at("y").values<float>(), ElementsAre(2, 8));
}

TEST(Nodes, DeepGraphsDoNotOverflowTheStack) {
  Tensor x = input("x", DType::f32, {1});
  for (int i = 0; i < 200000; ++i) x = -x;
  EXPECT_EQ(ir::topological_order({x}).size(), 200001);
}

}  // namespace
}  // namespace warploom::test
