#include "backends/backend_test.h"
#include "warploom/ops/quantised.h"

namespace warploom::test {
namespace {

class IntegerMatmul : public BackendTest {
 protected:
  Tensor codes(const Shape& shape, DType dtype) {
    return dtype == DType::u8 ? integers(shape, 0, 255, dtype) : integers(shape, -128, 127, dtype);
  }

  /// Spread over [-limit, limit).
  static Tensor signed_weight(std::int64_t k, std::int64_t n, int limit) {
    std::vector<std::int8_t> values(k * n);
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = static_cast<std::int8_t>(static_cast<int>(i * i / 7 % (2UL * limit)) - limit);
    }
    return constant(Array({k, n}, values));
  }
};
WARPLOOM_BACKEND_SUITE(IntegerMatmul);

TEST_P(IntegerMatmul, IsTheProductOfTheShiftedCodes) {
  for (const DType left : {DType::u8, DType::i8}) {
    for (const DType right : {DType::u8, DType::i8}) {
      const Tensor a = codes({2, 3, 21}, left), a_zero = codes({3, 1}, left);
      const Tensor b = codes({2, 21, 5}, right), b_zero = codes({5}, right);
      const Tensor plain = matmul(cast(a, DType::i32) - a_zero, cast(b, DType::i32) - b_zero);
      // Any difference is an index out of range, which fails the run.
      check(gather(ints({7}), abs(integer_matmul(a, b, a_zero, b_zero) - plain)));
    }
  }
}

TEST_P(IntegerMatmul, RowsAndColumnsPastWholeTiles) {
  for (const int limit : {64, 128}) {
    for (const std::int64_t rows : {1, 2, 37}) {
      check(integer_matmul(codes({rows, 70}, DType::u8), signed_weight(70, 45, limit)));
    }
  }
  check(integer_matmul(codes({260, 9}, DType::u8), signed_weight(9, 200, 128)));
}

TEST_P(IntegerMatmul, SumsPastTheWholeNumbersOfF32AreExact) {
  const Tensor a = integers({2, 1101}, 254, 255, DType::u8);
  check(integer_matmul(a, integers({1101, 3}, -128, -127, DType::i8)));
  check(integer_matmul(a, constant(Array({1101, 2}, std::vector<std::int8_t>(2202, 127)))));
}

TEST_P(IntegerMatmul, AsFloatsWithAnEpilogue) {
  const Tensor sums = integer_matmul(codes({33, 130}, DType::u8), signed_weight(130, 64, 128),
                                     codes({}, DType::u8), {}, DType::f32);
  const Tensor y = sums * 1e-5 + floats({64});
  check(swiglu(slice(y, 1, 0, 32), slice(y, 1, 32, 64)));
  check_half(gelu(y));
}

TEST_P(IntegerMatmul, FloatsWrapAsTheyBecomeBytes) {
  const Tensor x = floats({3, 45}, DType::f32, 300);
  check({cast(x, DType::u8), cast(x, DType::i8), cast(x * 1024 * 1024 * 16, DType::u8)});
}

}  // namespace
}  // namespace warploom::test
