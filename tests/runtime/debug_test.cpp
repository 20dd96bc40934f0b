#include "warploom/debug.h"

#include <cmath>

#include "support/support.h"
#include "warploom/ops.h"

namespace warploom::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Graph logs_of_roots() {
  Tensor x = input("x", DType::f32, {"n"});
  for (const auto& [name, op] :
       {std::pair<std::string, Tensor (*)(const Tensor&)>{"root", sqrt}, {"log", log}}) {
    const NameScope scope(name);
    x = op(x - 1);
  }
  return Graph().output("y", x);
}

NamedArrays given(float value) { return {{"x", Array({2}, std::vector{10.F, value})}}; }

TEST(Debugging, InnerValuesAreFoundByNameOrNumber) {
  const NamedArrays results =
      Function(with_outputs(logs_of_roots(), {"root", "%2"}), Device("cpu"))(given(5));
  EXPECT_THAT(results.at("root").values<float>(), ElementsAre(3, 2));
  EXPECT_THAT(results.at("%2").values<float>(), ElementsAre(9, 4));
  EXPECT_THAT(error_of([] { with_outputs(logs_of_roots(), {"leaf"}); }),
              HasSubstr("no value 'leaf'"));
}

TEST(Debugging, TheFirstOpThatIsNotFiniteIsNamed) {
  const auto first = [](float value) {
    return first_not_finite(logs_of_roots(), given(value), Device("cpu")).value_or("none");
  };
  EXPECT_EQ(first(5), "none");
  EXPECT_THAT(first(0), HasSubstr("the first NaN is in sqrt %3 ('root')"));
  EXPECT_THAT(first(2), HasSubstr("the first infinity is in log %6 ('log')"));
  EXPECT_THAT(first(NAN), HasSubstr("the first NaN is in input %0 ('x')"));
}

TEST(Debugging, AnInfinityThatASoftmaxTakesAwayIsNoFault) {
  const Tensor x = input("x", DType::f32, {2});
  EXPECT_EQ(first_not_finite(Graph().output("y", softmax(x)), given(-INFINITY), Device("cpu")),
            std::nullopt);
}

TEST(Debugging, ProfilesShowNames) {
  Tensor x = input("x", DType::f32, {"n", 32});
  for (const char* name : {"first", "second"}) {
    const NameScope scope(name);
    x = relu(linear(x, constant(random_floats({32, 32}, 1))));
  }
  const auto kernels =
      Function(Graph().output("y", x), Device("cpu")).profile({{"x", random_floats({3, 32}, 2)}});
  EXPECT_THAT(kernels, ElementsAre(testing::Field(&KernelProfile::name, "first"),
                                   testing::Field(&KernelProfile::name, "y")));
}

}  // namespace
}  // namespace warploom::test
