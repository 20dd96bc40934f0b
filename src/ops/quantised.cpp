#include <algorithm>
#include <cmath>

#include "ir/primitives.h"
#include "ir/rules.h"
#include "warploom/bitwise.h"
#include "warploom/ops/quantised.h"

namespace warploom {
namespace {

using namespace ir;

/// The most products of a u8 and an i8 whose sum f32 holds exactly, and i32 at all.
constexpr std::int64_t exact_terms = 512, most_terms = 1 << 16;

bool is_byte(const Tensor& x) { return x.dtype() == DType::u8 || x.dtype() == DType::i8; }

/// Whether a zero point is known to be `value` everywhere.
bool is_constant(Tensor x, int value) {
  if (!x) return value == 0;
  while (op_of<ViewOp>(x) != nullptr) x = Tensor(input_of(x));
  const auto* leaf = op_of<Constant>(x);
  return leaf != nullptr && is_byte(x) &&
         std::ranges::all_of(leaf->value.bytes(), [&](std::byte byte) {
           return static_cast<int>(byte) == value && (value == 0 || x.dtype() == DType::u8);
         });
}

/// Terms [begin, end) of u8 [..., m, k] by i8 [..., n, k], as f32.
Tensor byte_products(Tensor a, Tensor b, const Dims& batch, std::int64_t begin, std::int64_t end) {
  const Dims shape = batch + Dims{a.dim(-2), b.dim(-2)};
  // With one right-hand matrix, the batch is only more rows.
  const bool shared = b.rank() == 2;
  for (Tensor* x : {&a, &b}) {
    const Tensor part = slice(*x, -1, begin, end);
    const Dims matrix{part.dim(-2), end - begin};
    *x = shared ? reshape(part, {1, element_count(sub_shape(part.dims(), 0, -1)), end - begin})
                : reshape(expand(part, batch + matrix), Dims{element_count(batch)} + matrix);
  }
  return reshape(make<Dot>({a, b}), shape);
}

/// Inputs: a, b, and their optional zero points.
struct IntegerMatmul final : Composite {
  explicit IntegerMatmul(DType result) : result(result) {}
  std::string_view name() const override { return "integer_matmul"; }
  std::string attributes() const override { return std::string(to_string(result)); }

  Types infer(Inputs inputs) const override {
    const Tensor &a = inputs[0], &b = inputs[1];
    require(result == DType::i32 || result == DType::f32, "gives i32 or f32");
    require(a.rank() >= 2 && b.rank() >= 2 && can_equal(a.dim(-1), b.dim(-2)),
            "needs [..., m, k] and [..., k, n] with one k");
    require(b.size(-2) <= 16 * most_terms, "a sum of {} products is too long", b.size(-2));
    require(is_byte(a) && is_byte(b), "needs u8 or i8");
    const auto batch = broadcast_shapes(sub_shape(a.dims(), 0, -2), sub_shape(b.dims(), 0, -2));
    require(batch.has_value(), "the leading axes do not broadcast");
    require((!inputs[2] || broadcasts_to(inputs[2].dims(), with_size(a.dims(), -1, 1))) &&
                (!inputs[3] || broadcasts_to(inputs[3].dims(), with_size(b.dims(), -2, 1))),
            "a zero point must broadcast against its codes, and not vary along k");
    return {{result, *batch + Dims{a.dim(-2), b.dim(-1)}}};
  }

  // The kernels multiply u8 by i8, so other codes move by 128, with their zero points. Then the sum
  // of (a - za)(b - zb) is that of ab, less zb times that of a, less za times that of b - zb.
  std::vector<Tensor> decompose(Inputs inputs) const override {
    const int a_shift = inputs[0].dtype() == DType::i8 ? 128 : 0;
    const int b_shift = inputs[1].dtype() == DType::u8 ? -128 : 0;
    const auto moved = [](const Tensor& x, int shift, DType dtype) {
      return shift == 0 ? x : cast(cast(x, DType::f32) + shift, dtype);
    };
    const auto zero_point = [&](const Tensor& given, int shift) {
      return given ? cast(given, result) + shift : full({}, shift, result);
    };
    const Tensor a = moved(inputs[0], a_shift, DType::u8), b = moved(inputs[1], b_shift, DType::i8);
    const std::int64_t k = b.size(-2), step = result == DType::i32 ? exact_terms : most_terms;
    const auto products = [&](const Tensor& rows) {
      const auto batch =
          broadcast_shapes(sub_shape(a.dims(), 0, -2), sub_shape(rows.dims(), 0, -2));
      Tensor total = full(*batch + Dims{a.dim(-2), rows.dim(-2)}, 0, result);
      for (std::int64_t begin = 0; begin < k; begin += step) {
        total =
            total + cast(byte_products(a, rows, *batch, begin, std::min(begin + step, k)), result);
      }
      return total;
    };

    Tensor y = products(swap_axes(b, -1, -2));
    const Tensor b_zero = zero_point(inputs[3], b_shift);
    if (!is_constant(inputs[3], -b_shift)) y = y - b_zero * products(full({1, k}, 1, DType::i8));
    if (is_constant(inputs[2], -a_shift)) return {y};
    return {y - zero_point(inputs[2], a_shift) * (cast(sum(b, {-2}, true), result) - b_zero * k)};
  }

  DType result;
};

/// The compiler looks for it by name.
struct ExactLinear final : Composite {
  std::string_view name() const override { return "exact_linear"; }
  Types infer(Inputs inputs) const override { return decompose(inputs)[0].node().types; }
  std::vector<Tensor> decompose(Inputs inputs) const override {
    return {linear(inputs[0], inputs[1])};
  }
};

/// x [batch, channels, spatial...] as its windows: [batch, places..., taps..., channels].
Tensor windows_of(const Tensor& x, const Tensor& weight, const Tensor& fill,
                  const ConvOptions& options, const std::vector<std::int64_t>& end_padding) {
  const int spatial = x.rank() - 2;
  std::vector<int> order = identity_order(x.rank());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  Tensor y = transpose(x, order);
  const auto entry = [&](const std::vector<std::int64_t>& list, int axis, std::int64_t fallback) {
    require(list.empty() || std::ssize(list) == spatial, "integer_conv: each list needs {} entries",
            spatial);
    return list.empty() ? fallback : list[axis];
  };
  for (int axis = 0; axis < spatial; ++axis) {
    const std::int64_t before = entry(options.padding, axis, 0);
    const std::int64_t after = entry(end_padding, axis, before);
    std::vector<Tensor> parts{y};
    if (before != 0)
      parts.insert(parts.begin(), expand(fill, with_size(y.dims(), 1 + axis, before)));
    if (after != 0) parts.push_back(expand(fill, with_size(y.dims(), 1 + axis, after)));
    y = concat(parts, 1 + axis);
  }
  order = {0};
  for (int axis = 0; axis < spatial; ++axis) {
    y = make<Unfold>({y}, 1 + 2 * axis, weight.size(2 + axis), entry(options.stride, axis, 1),
                     entry(options.dilation, axis, 1));
    order.insert(order.begin() + 1 + axis, 1 + 2 * axis);
    order.push_back(2 + 2 * axis);
  }
  order.push_back(y.rank() - 1);
  return transpose(y, order);
}

}  // namespace

Tensor quantise_affine(const Tensor& x, const Tensor& scale, const Tensor& zero_point, DType dtype,
                       int bits) {
  const int width = is_integer(dtype) ? 8 * static_cast<int>(size_of(dtype)) : 0;
  if (width == 0 || width > 16 || bits < 0 || bits > width) {
    reject("quantise_affine: needs an integer type of at most 16 bits that has {} bits, not {}",
           bits, to_string(dtype));
  }
  const int span = 1 << (bits == 0 ? width : bits), lowest = is_unsigned(dtype) ? 0 : -span / 2;
  Tensor y = round(scale ? widened(x) / widened(scale) : widened(x));
  if (zero_point) y = y + zero_point;
  return cast(minimum(maximum(y, lowest), lowest + span - 1), dtype);
}

Tensor dequantise_affine(const Tensor& codes, const Tensor& scale, const Tensor& zero_point) {
  Tensor y = cast(codes, DType::f32);
  if (zero_point) y = y - cast(zero_point, DType::f32);
  return scale ? y * cast(scale, DType::f32) : y;
}

Quantised quantise_dynamically(const Tensor& x) {
  // Row by row first, so that threads share the work, and the op that makes x can do it.
  const std::vector<int> last = x.rank() > 1 ? std::vector{-1} : std::vector<int>();
  const std::vector<int> others = identity_order(x.rank() - static_cast<int>(last.size()));
  const Tensor low = minimum(min(widened(last.empty() ? x : min(x, last)), others), 0);
  const Tensor high = relu(max(widened(last.empty() ? x : max(x, last)), others));
  const Tensor scale = where(equal(low, high), 1, (high - low) / 255);
  const Tensor zero_point = quantise_affine(-low, scale, {}, DType::u8);
  return {quantise_affine(x, scale, zero_point, DType::u8), scale, zero_point};
}

Tensor unpack_codes(const Tensor& bytes, int bits) {
  if (bytes.dtype() != DType::u8 || bytes.rank() == 0 || bits < 1 || 8 % bits != 0) {
    reject("unpack_codes: needs u8 with an axis, and 1, 2, 4 or 8 bits, not {}{}", bits,
           describe_operands(std::vector{bytes}));
  }
  if (bits == 8) return bytes;
  const Tensor codes = shift_right(unsqueeze(bytes, -1), arange(8 / bits, DType::u8) * bits);
  return reshape(codes & ((1 << bits) - 1),
                 with_size(bytes.dims(), -1, bytes.dim(-1) * (8 / bits)));
}

Tensor exact_linear(const Tensor& x, const Tensor& weight) {
  return make<ExactLinear>({x, weight});
}

Tensor integer_matmul(const Tensor& a, const Tensor& b, const Tensor& a_zero, const Tensor& b_zero,
                      DType result) {
  return make<IntegerMatmul>({a, b, a_zero, b_zero}, result);
}

Tensor integer_conv(const Tensor& x, const Tensor& weight, const Tensor& x_zero,
                    const Tensor& weight_zero, const ConvOptions& options,
                    const std::vector<std::int64_t>& end_padding, DType result) {
  const std::int64_t groups = options.groups;
  if (x.rank() < 3 || weight.rank() != x.rank() || groups < 1 || weight.size(0) % groups != 0 ||
      x.size(1) % groups != 0 || x.size(1) / groups != weight.size(1)) {
    reject("integer_conv: needs x [batch, in, ...] and a weight [out, in / {}, ...]{}", groups,
           describe_operands(std::vector{x, weight}));
  }
  const Tensor fill = x_zero ? reshape(cast(x_zero, x.dtype()), {}) : full({}, 0, x.dtype());
  const Tensor windows = windows_of(x, weight, fill, options, end_padding);
  const Dims places = sub_shape(windows.dims(), 0, x.rank() - 1);
  const std::int64_t taps = element_count(sub_shape(weight.shape(), 2, weight.rank()));
  const std::int64_t in = weight.size(1), out = weight.size(0) / groups;
  const Dim rows = element_count(places);

  const Tensor a = reshape(transpose(reshape(windows, {rows, taps, groups, in}), {2, 0, 1, 3}),
                           {groups, rows, taps * in});
  const Tensor b = reshape(transpose(reshape(weight, {groups, out, in, taps}), {0, 3, 2, 1}),
                           {groups, taps * in, out});
  const bool by_channel = weight_zero && element_count(weight_zero.shape()) > 1;
  const Tensor y =
      integer_matmul(a, b, x_zero ? fill : x_zero,
                     by_channel ? reshape(weight_zero, {groups, 1, out}) : weight_zero, result);
  std::vector<int> order = identity_order(x.rank());
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return transpose(reshape(swap_axes(y, 0, 1), places + Dims{groups * out}), order);
}

}  // namespace warploom
