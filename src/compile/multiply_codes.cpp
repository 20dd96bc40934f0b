#include "compile/passes.h"
#include "ir/composites.h"
#include "ir/ops/conv.h"
#include "ir/rewrite.h"
#include "transforms/matcher.h"
#include "warploom/ops/quantised.h"

namespace warploom::compile {
namespace {

using namespace transforms;

/// A shorter sum saves less than it costs to store its terms as bytes, and to scale it.
constexpr std::int64_t fewest_terms = 64, most_terms = 1 << 16;
constexpr std::int64_t fewest_results = 16;

bool is_bytes(const Tensor& x) { return x.dtype() == DType::u8 || x.dtype() == DType::i8; }

Tensor bytes_under(const Tensor& x) {
  return ir::is_cast(x) && is_bytes(input_of(x)) ? input_of(x) : Tensor();
}

Tensor unshaped(const Tensor& x) {
  return op_of<ir::Reshape>(x) != nullptr ? unshaped(input_of(x)) : x;
}

/// An operand that was broadcast, as a scalar or a vector along `axis`; absent if it varies more.
Tensor parameter(const Tensor& x, std::optional<int> axis) {
  const Tensor given = unexpanded(x);
  const Dim count = element_count(given.dims());
  if (always_equal(count, 1)) return reshape(given, {});
  const bool fits = axis && given.rank() == x.rank() && always_equal(count, given.dim(*axis));
  return fits ? reshape(given, {count}) : Tensor();
}

/// What dequantise_affine made `x` from, if its parameters vary along `axis` at most.
std::optional<Quantised> dequantised_from(const Tensor& x, std::optional<int> axis = {}) {
  if (x.dtype() != DType::f32 || !is(x, ScalarOp::mul)) return {};
  Quantised found{bytes_under(input_of(x)), parameter(input_of(x, 1), axis)};
  if (const Tensor& shifted = input_of(x); is(shifted, ScalarOp::sub)) {
    const Tensor zero = parameter(input_of(shifted, 1), axis);
    const Tensor stored = zero ? bytes_under(unshaped(zero)) : zero;
    found.codes = bytes_under(input_of(shifted));
    if (!stored || !found.codes || stored.dtype() != found.codes.dtype()) return {};
    found.zero_point = reshape(stored, zero.dims());
  }
  return found.codes && found.scale ? std::optional(found) : std::nullopt;
}

Tensor integer_linear(const Tensor& y) {
  const Tensor& given = input_of(y, 1);
  const auto* turn = op_of<ir::Transpose>(given);
  const std::optional<Quantised> x = dequantised_from(input_of(y));
  const std::optional<Quantised> w =
      turn != nullptr ? dequantised_from(input_of(given), 1) : dequantised_from(given, 0);
  if (!x || !w || x->codes.rank() < 2 || given.rank() != 2) return {};
  const Tensor columns = turn != nullptr ? w->codes : swap_axes(w->codes, 0, 1);
  const Tensor product =
      integer_matmul(x->codes, columns, x->zero_point, w->zero_point, DType::f32) *
      (x->scale * w->scale);
  return input_of(y, 2) ? product + input_of(y, 2) : product;
}

/// Roughly where the CPU takes a quarter of the multiplications in f32.
bool suits_winograd(const Tensor& y, const ConvOptions& options) {
  const Shape ones{1, 1};
  return ir::sub_shape(input_of(y, 1).shape(), 2, y.rank()) == Shape{3, 3} &&
         Shape(options.stride) == ones && Shape(options.dilation) == ones && options.groups == 1 &&
         ir::example_of(element_count(y.dims()) / y.dim(1)) >= 256;
}

Tensor integer_convolution(const Tensor& y, const ConvOptions& options, const Target& target) {
  const std::optional<Quantised> x = dequantised_from(input_of(y));
  const std::optional<Quantised> w = dequantised_from(input_of(y, 1), 0);
  if (!x || !w || (!target.has_byte_dot_products() && suits_winograd(y, options))) return {};
  const auto per_channel = [&](const Tensor& values) {
    return reshape(values, Dims{-1} + Dims(y.rank() - 2, 1));
  };
  const Tensor product =
      integer_conv(x->codes, w->codes, x->zero_point, w->zero_point, options, {}, DType::f32) *
      per_channel(x->scale * w->scale);
  return input_of(y, 2) ? product + per_channel(input_of(y, 2)) : product;
}

}  // namespace

Graph multiply_codes(const Graph& graph, const Target& target) {
  return ir::rewrite(graph, [&](const Tensor& /*original*/, const Tensor& y) {
    const ConvOptions* options = ir::conv_options_of(y);
    if ((options == nullptr && op_of<ir::Linear>(y) == nullptr) || y.dtype() != DType::f32)
      return y;
    const Tensor& weight = input_of(y, 1);
    if (!weight.node().has_fixed_sizes() || weight.rank() < 2) return y;
    const std::int64_t results = weight.size(0) / (options != nullptr ? options->groups : 1);
    if (results < fewest_results) return y;
    const std::int64_t terms = element_count(weight.shape()) / weight.size(0);
    if (terms < fewest_terms || terms > most_terms) return y;
    const Tensor product =
        options != nullptr ? integer_convolution(y, *options, target) : integer_linear(y);
    return product ? product : y;
  });
}

}  // namespace warploom::compile
