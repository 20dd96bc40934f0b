// ONNX's 8-bit integer ops, computed in f32.

#include "formats/onnx/operators.h"

namespace warploom::onnx {
namespace {

/// A scale or zero point, which is for the whole input, for each place on an axis, or for blocks.
Tensor spread(const Call& call, std::size_t index) {
  if (!call.has(index)) return full({}, 0);
  const Tensor &x = call[0], parameter = cast(call[index], DType::f32);
  if (element_count(parameter.shape()) == 1) return reshape(parameter, {});
  const int axis = call.axis(x.rank(), 1);
  const std::int64_t block = call.sizes("block_size", 1, 0)[0];
  if (block == 0) return along(parameter, axis, x.rank());
  return gather(parameter, arange(x.size(axis)) / block, axis);
}

Tensor saturated(const Tensor& x, DType dtype) {
  if (dtype != DType::u8 && dtype != DType::i8) refuse("quantising to {}", to_string(dtype));
  const int lowest = dtype == DType::u8 ? 0 : -128;
  return cast(minimum(maximum(x, lowest), lowest + 255), dtype);
}

Tensor quantise_linear(const Call& call) {
  DType dtype = call.has(2) ? call[2].dtype() : DType::u8;
  if (call.integer("output_dtype", 0) != 0) dtype = call.dtype("output_dtype");
  return saturated(round(call[0] / spread(call, 1)) + spread(call, 2), dtype);
}

Tensor dequantise_linear(const Call& call) {
  const bool is_named = call.integer("output_dtype", 0) != 0;
  return cast((call[0] - spread(call, 2)) * spread(call, 1),
              is_named ? call.dtype("output_dtype") : call[1].dtype());
}

Values quantise_dynamically(const Call& call) {
  const Tensor all = reshape(call[0], {-1});
  const Tensor low = minimum(min(all, {0}), 0), high = relu(max(all, {0}));
  const Tensor scale = where(equal(low, high), 1, (high - low) / 255);
  const Tensor zero = saturated(round(-low / scale), DType::u8);
  return {saturated(round(call[0] / scale) + zero, DType::u8), scale, zero};
}

/// Exact: f32 holds a sum of 256 products of 9-bit numbers, and every precision holds the factors.
Tensor integer_matmul(const Call& call) {
  constexpr std::int64_t exact_terms = 256;
  Tensor a = cast(call[0], DType::f32), b = cast(call[1], DType::f32);
  if (call.has(2)) a = a - (call[2].rank() == 1 ? unsqueeze(call[2], 1) : call[2]);
  if (call.has(3)) b = b - call[3];
  const std::int64_t k = a.size(-1);
  require(k == b.size(-2), "needs [..., m, k] and [..., k, n] with one k");
  if (k > exact_terms * max_unrolled_steps) refuse("a sum of {} products", k);
  Tensor y = full({}, 0, DType::i32);
  for (std::int64_t begin = 0; begin < k; begin += exact_terms) {
    const std::int64_t end = std::min(begin + exact_terms, k);
    y = y + cast(matmul(slice(a, -1, begin, end), slice(b, -2, begin, end)), DType::i32);
  }
  return y;
}

}  // namespace

Operators quantised_operators() {
  return {
      {"QuantizeLinear", quantise_linear, "axis block_size output_dtype saturate"},
      {"DequantizeLinear", dequantise_linear, "axis block_size output_dtype"},
      {"DynamicQuantizeLinear", quantise_dynamically},
      {"MatMulInteger", integer_matmul},
  };
}

}  // namespace warploom::onnx
