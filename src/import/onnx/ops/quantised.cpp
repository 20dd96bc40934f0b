// Ops on 8-bit codes: ONNX's own, and those that ONNX Runtime's tools fuse them into.

#include "warploom/ops/quantised.h"
#include "import/onnx/operators.h"

namespace warploom::onnx {
namespace {

bool is_scalar(const Tensor& x) { return ir::always_equal(element_count(x.dims()), 1); }

/// A scale or zero point for the whole of a tensor, or else for each place on an axis.
Tensor per_axis(const Tensor& parameter, int axis, int rank) {
  if (!parameter) return parameter;
  if (is_scalar(parameter)) return reshape(parameter, {});
  return parameter.rank() == 1 ? along(parameter, axis, rank) : parameter;
}

Tensor along_rows(const Tensor& parameter) { return per_axis(parameter, 0, 2); }
Tensor per_column(const Tensor& parameter) { return per_axis(parameter, 0, 1); }

/// The same for input 0, which may also have one for each block.
Tensor spread(const Call& call, std::size_t index) {
  const Tensor &x = call[0], parameter = call.optional(index);
  if (!parameter || is_scalar(parameter)) return per_column(parameter);
  const int axis = call.axis(x.rank(), 1);
  const std::int64_t block = call.sizes("block_size", 1, 0)[0];
  if (block == 0) return along(parameter, axis, x.rank());
  return gather(parameter, arange(x.dim(axis)) / block, axis);
}

Tensor quantise_linear(const Call& call) {
  const std::int64_t named = call.integer("output_dtype", 0);
  const DType dtype = named != 0    ? call.dtype("output_dtype")
                      : call.has(2) ? call[2].dtype()
                                    : DType::u8;
  return quantise_affine(call[0], spread(call, 1), spread(call, 2), dtype, narrow_bits(named));
}

Tensor dequantise_linear(const Call& call) {
  const bool is_named = call.integer("output_dtype", 0) != 0;
  return cast(dequantise_affine(call[0], spread(call, 1), spread(call, 2)),
              is_named ? call.dtype("output_dtype") : call[1].dtype());
}

Values dynamic_quantise_linear(const Call& call) {
  const auto [codes, scale, zero_point] = quantise_dynamically(call[0]);
  return {codes, scale, zero_point};
}

/// As in NumPy, a vector is one row or one column.
Tensor multiply(const Quantised& a, const Quantised& b, DType result) {
  const Tensor y = integer_matmul(a.codes.rank() == 1 ? unsqueeze(a.codes, 0) : a.codes,
                                  b.codes.rank() == 1 ? unsqueeze(b.codes, 1) : b.codes,
                                  along_rows(a.zero_point), per_column(b.zero_point), result);
  Dims shape = sub_shape(y.dims(), 0, -2);
  if (a.codes.rank() > 1) shape.push_back(y.dim(-2));
  if (b.codes.rank() > 1) shape.push_back(y.dim(-1));
  return reshape(y, shape);
}

Tensor scale_of(const Quantised& a, const Quantised& b) {
  return widened(along_rows(a.scale)) * widened(per_column(b.scale));
}

Tensor matmul_to_floats(const Quantised& a, const Quantised& b, const Tensor& bias) {
  const Tensor y = multiply(a, b, DType::f32) * scale_of(a, b);
  return cast(bias ? y + bias : y, b.scale.dtype());
}

/// Inputs 0 to 7 of the QLinear ops are the codes, scale and zero point of each operand, and then
/// the result's scale and zero point.
Quantised operand(const Call& call, std::size_t first) {
  return {call[first], call[first + 1], call[first + 2]};
}

Tensor requantised(const Call& call, const Tensor& sums, const Tensor& scale) {
  return quantise_affine(sums * (scale / along_rows(call[6])), {}, along_rows(call[7]),
                         call[7].dtype());
}

Tensor qlinear_matmul(const Call& call) {
  const Quantised a = operand(call, 0), b = operand(call, 3);
  return requantised(call, multiply(a, b, DType::f32), scale_of(a, b));
}

Tensor convolve(const Call& call, const Quantised& x, const Quantised& weight, DType result) {
  const int spatial = x.codes.rank() - 2;
  require(spatial > 0 && weight.codes.rank() == spatial + 2,
          "needs an input and filters of one rank");
  const Integers pads = call.sizes("pads", 2 * static_cast<std::size_t>(spatial), 0);
  ConvOptions options{call.sizes("strides", spatial, 1), sub_shape(pads, 0, spatial),
                      call.sizes("dilations", spatial, 1), call.integer("group", 1)};
  Integers end_padding = sub_shape(pads, spatial, 2 * spatial);
  const std::string_view rule =
      call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  for (int i = 0; i < spatial && rule != "NOTSET"; ++i) {
    const std::int64_t extent = (weight.codes.size(2 + i) - 1) * options.dilation[i] + 1;
    const std::int64_t left_over = (x.codes.dim(2 + i) - 1) % options.stride[i] + 1;
    const std::int64_t total = rule == "VALID" ? 0 : std::max<std::int64_t>(extent - left_over, 0);
    options.padding[i] = rule == "SAME_LOWER" ? total - total / 2 : total / 2;
    end_padding[i] = total - options.padding[i];
  }
  return integer_conv(x.codes, weight.codes, x.zero_point, weight.zero_point, options, end_padding,
                      result);
}

Tensor qlinear_conv(const Call& call) {
  const Quantised x = operand(call, 0), weight = operand(call, 3);
  Tensor sums = convolve(call, x, weight, DType::f32);
  if (call.has(8)) sums = sums + along(call[8], 1, sums.rank());
  return requantised(call, sums, along_rows(x.scale) * per_axis(weight.scale, 1, sums.rank()));
}

/// ONNX Runtime also quantises the inputs and each hidden state. Here they stay floats.
Values quantised_lstm(const Call& call) {
  require(call.inputs.size() == 12, "needs 12 inputs");
  Values inputs(call.inputs.begin(), call.inputs.begin() + 8);
  for (const std::size_t i : {0, 1}) {
    const Tensor& codes = call[1 + i];
    const auto by_gate = [&](const Tensor& x) { return reshape(x, {codes.size(0), -1, 1}); };
    inputs[1 + i] = dequantise_affine(swap_axes(codes, 1, 2), by_gate(call[8 + 2 * i]),
                                      by_gate(call[9 + 2 * i]));
  }
  return translate_as("LSTM", call, inputs, call.node.attributes);
}

}  // namespace

Operators quantised_operators() {
  using C = const Call&;
  constexpr std::string_view window = "auto_pad dilations group kernel_shape pads strides";
  return {
      {"QuantizeLinear", quantise_linear, "axis block_size output_dtype saturate"},
      {"DequantizeLinear", dequantise_linear, "axis block_size output_dtype"},
      {"DynamicQuantizeLinear", dynamic_quantise_linear},
      {"MatMulInteger",
       [](C c) {
         return multiply({c[0], {}, c.optional(2)}, {c[1], {}, c.optional(3)}, DType::i32);
       }},
      {"ConvInteger",
       [](C c) {
         return convolve(c, {c[0], {}, c.optional(2)}, {c[1], {}, c.optional(3)}, DType::i32);
       },
       window},
      {"QLinearMatMul", qlinear_matmul},
      {"QLinearConv", qlinear_conv, window},

      {"com.microsoft.QuantizeLinear", quantise_linear, "axis output_dtype"},
      {"com.microsoft.DequantizeLinear", dequantise_linear, "axis"},
      {"com.microsoft.MatMulIntegerToFloat",
       [](C c) {
         return matmul_to_floats({c[0], c[2], c.optional(4)}, {c[1], c[3], c.optional(5)},
                                 c.optional(6));
       }},
      {"com.microsoft.DynamicQuantizeMatMul",
       [](C c) {
         return matmul_to_floats(quantise_dynamically(c[0]), {c[1], c[2], c.optional(3)},
                                 c.optional(4));
       }},
      {"com.microsoft.DynamicQuantizeLSTM", quantised_lstm,
       "activations clip direction hidden_size input_forget"},
  };
}

}  // namespace warploom::onnx
