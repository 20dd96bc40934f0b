// ONNX Runtime's weights of 2, 4 and 8 bits, with a scale and a zero point for each block of a row.

#include "import/onnx/block_weights.h"
#include "import/onnx/operators.h"
#include "ir/primitives.h"
#include "warploom/ops/quantised.h"

namespace warploom::onnx {
namespace {

int bits_of(const Call& call) {
  const std::int64_t bits = call.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) refuse("bits={}", bits);
  return static_cast<int>(bits);
}

std::optional<Array> stored_array(Tensor x) {
  while (ir::op_of<ir::Reshape>(x) != nullptr) x = Tensor(ir::input_of(x));
  const auto* leaf = ir::op_of<ir::Constant>(x);
  return leaf != nullptr ? std::optional(leaf->value) : std::nullopt;
}

/// A matrix [n, k] that is not packed, for the layouts that no quantised type holds.
Tensor dequantised_matrix(const Call& call, const BlockLayout& layout) {
  const std::int64_t n = layout.rows, k = layout.cols;
  const Tensor block = call.has(4) ? call[4] : arange(k) / layout.block_size;
  const auto by_column = [&](const Tensor& x) { return gather(x, slice(block, 0, 0, k), 1); };
  const auto unpacked = [&](const Tensor& x) {
    return is_float(x.dtype()) ? reshape(x, {n, -1})
                               : unpack_codes(reshape(x, {n, -1}), layout.bits);
  };
  return dequantise_affine(
      slice(unpacked(call[1]), 1, 0, k), by_column(unpacked(call[2])),
      call.has(3) ? by_column(unpacked(call[3])) : full({}, 1 << (layout.bits - 1)));
}

Tensor matmul_n_bits(const Call& call) {
  const BlockLayout layout{call.sizes("N", 1, 1)[0], call.sizes("K", 1, 1)[0],
                           call.sizes("block_size", 1, 1)[0], bits_of(call)};
  const Tensor x = cast(call[0], DType::f32), bias = call.optional(5);
  const auto codes = stored_array(call[1]), scales = stored_array(call[2]);
  const auto zero_points = call.has(3) ? stored_array(call[3]) : std::nullopt;
  // Level 4 allows activations of 8 bits, beside which scales of 11 lose nothing.
  const bool may_round = call.integer("accuracy_level", 0) == 4;
  std::vector<Array> terms;
  if (codes && scales && zero_points.has_value() == call.has(3) && !call.has(4)) {
    terms = call.packed_weights.terms_of({*codes, *scales, zero_points, layout}, may_round);
  }
  if (terms.empty() || may_round) {
    const Tensor weight =
        terms.empty() ? dequantised_matrix(call, layout) : constant(terms[0], call.node.inputs[1]);
    return cast(linear(x, weight, bias), call[0].dtype());
  }
  Tensor y = exact_linear(x, constant(terms[0], call.node.inputs[1]));
  if (terms.size() > 1)
    y = y + linear(x, constant(terms[1], call.node.inputs[1])) * second_term_factor;
  return cast(bias ? y + bias : y, call[0].dtype());
}

/// The rows are gathered while they are still codes. Those of type uint8 are packed, with their
/// middle as the default zero point; int4 and uint4 have been unpacked, and default to zero.
Tensor gather_block_quantised(const Call& call) {
  const int rank = call[0].rank(), bits = bits_of(call);
  const bool is_packed = !call.has("data_type");
  const int axis = resolve_axes({call.integer("gather_axis", 0)}, rank)[0];
  const int blocked = resolve_axes({call.integer("quantize_axis", 1)}, rank)[0];
  const std::int64_t block_size = call.has("block_size") ? call.sizes("block_size", 1, 1)[0] : 128;
  require(!is_packed || (axis != rank - 1 && blocked == rank - 1),
          "packed codes have their blocks along the last axis, and are gathered along another");
  const Tensor indices = where(call[1] < 0, call[1] + call[0].dim(axis), call[1]);
  const auto codes_at = [&](const Tensor& x, const Tensor& places) {
    return is_packed && !is_float(x.dtype()) ? unpack_codes(gather(x, places, axis), bits)
                                             : gather(x, places, axis);
  };
  const Tensor codes = codes_at(call[0], indices);
  const auto parameter = [&](const Tensor& x) {
    if (blocked == axis) return codes_at(x, indices / block_size);
    const int moved = blocked < axis ? blocked : blocked + indices.rank() - 1;
    return gather(codes_at(x, indices), arange(codes.dim(moved)) / block_size, moved);
  };
  const Tensor zero_point =
      call.has(3) ? parameter(call[3]) : full({}, is_packed ? 1 << (bits - 1) : 0);
  return cast(dequantise_affine(codes, parameter(call[2]), zero_point), call[2].dtype());
}

}  // namespace

Operators block_quantised_operators() {
  return {
      {"com.microsoft.MatMulNBits", matmul_n_bits, "K N bits block_size accuracy_level"},
      {"com.microsoft.GatherBlockQuantized", gather_block_quantised,
       "bits block_size gather_axis quantize_axis data_type"},
  };
}

}  // namespace warploom::onnx
