#include <algorithm>

#include "base/arithmetic.h"
#include "ir/ops/channels.h"

namespace warploom {
namespace {

using namespace ir;

/// `axis` as two, the second of size `inner`.
Tensor split_axis(const Tensor& x, int axis, std::int64_t inner) {
  return reshape(x, sub_shape(x.shape(), 0, axis) + Shape{-1, inner} +
                        sub_shape(x.shape(), axis + 1, x.rank()));
}

/// Elements [begin, begin + count) along `axis`, with zeros past its end.
Tensor cut(const Tensor& x, int axis, std::int64_t begin, std::int64_t count) {
  const std::int64_t missing = std::max<std::int64_t>(begin + count - x.size(axis), 0);
  return slice(pad(x, axis, 0, missing), axis, begin, begin + count);
}

/// Output place stride * i + p only ever meets the taps p, p + stride, ... So each phase p is an
/// ordinary convolution, all phases together are one matmul, and no zeros are put between inputs.
struct ConvTranspose final : Composite {
  ConvTranspose(ConvOptions options, Shape output_padding)
      : options(std::move(options)), output_padding(std::move(output_padding)) {}
  std::string_view name() const override { return "conv_transpose"; }

  std::string attributes() const override {
    return fmt::format("stride={} padding={} output_padding={} dilation={} groups={}",
                       to_string(options.stride), to_string(options.padding),
                       to_string(output_padding), to_string(options.dilation), options.groups);
  }

  Types infer(Inputs inputs) const override {
    const Tensor &x = inputs[0], &weight = inputs[1], &bias = inputs[2];
    require(is_float(x.dtype()) && is_float(weight.dtype()), "needs floats");
    require(x.rank() >= 3 && weight.rank() == x.rank() && x.size(1) == weight.size(0),
            "needs x [batch, in, spatial...] and a weight [in, out / groups, kernel...]");
    require(options.groups > 0 && x.size(1) % options.groups == 0,
            "the channels do not fit {} group(s)", options.groups);
    Shape shape{x.size(0), weight.size(1) * options.groups};
    require(!bias || bias.shape() == Shape{shape[1]}, "the bias must be [{}]", shape[1]);
    const std::size_t spatial = x.rank() - 2;
    require(options.stride.size() == spatial && options.padding.size() == spatial &&
                options.dilation.size() == spatial && output_padding.size() == spatial,
            "{} must have one entry for each of the {} spatial axes", attributes(), spatial);
    for (std::size_t i = 0; i < spatial; ++i) {
      require(options.stride[i] > 0 && options.dilation[i] > 0 && options.padding[i] >= 0 &&
                  output_padding[i] >= 0,
              "{} is out of range", attributes());
      shape.push_back((x.shape()[2 + i] - 1) * options.stride[i] - 2 * options.padding[i] +
                      (weight.shape()[2 + i] - 1) * options.dilation[i] + output_padding[i] + 1);
      require(shape.back() > 0, "the padding leaves no output");
    }
    return {{promote(x.dtype(), weight.dtype()), shape}};
  }

  std::vector<Tensor> decompose(Inputs inputs) const override {
    const Tensor filters = phase_filters(inputs[1]);
    ConvOptions full{.groups = options.groups};
    for (int axis = 2; axis < filters.rank(); ++axis)
      full.padding.push_back(filters.size(axis) - 1);
    Tensor y = interleave(channels_last(conv(inputs[0], filters, {}, full)));
    const TensorType type = infer(inputs)[0];
    for (int i = 0; i + 2 < y.rank(); ++i) y = cut(y, 1 + i, options.padding[i], type.shape[2 + i]);
    if (inputs[2]) y = y + inputs[2];
    return {channels_first(cast(y, type.dtype))};
  }

  /// [groups * phases * out / groups, in / groups, taps...]
  Tensor phase_filters(const Tensor& weight) const {
    const int spatial = weight.rank() - 2;
    Tensor w = split_axis(weight, 0, weight.size(0) / options.groups);
    Shape shape{-1, w.size(1)};
    for (int i = 0; i < spatial; ++i) {
      const int axis = 3 + 2 * i;
      const std::int64_t stride = options.stride[i], dilation = options.dilation[i];
      const std::int64_t extent = (w.size(axis) - 1) * dilation + 1;
      const Shape dilated = with_size(w.shape(), axis, -1);
      w = reshape(pad(unsqueeze(w, axis + 1), axis + 1, 0, dilation - 1), dilated);
      w = flip(split_axis(cut(w, axis, 0, round_up(extent, stride)), axis, stride), axis);
      shape.push_back(w.size(axis));
    }
    // Now [groups, in / groups, out / groups, (tap, phase)...].
    std::vector<int> order{0};
    for (int i = 0; i < spatial; ++i) order.push_back(4 + 2 * i);
    order.insert(order.end(), {2, 1});
    for (int i = 0; i < spatial; ++i) order.push_back(3 + 2 * i);
    return reshape(transpose(w, order), shape);
  }

  /// [batch, places..., groups * phases * out / groups] to [batch, places * phases..., out].
  Tensor interleave(const Tensor& y) const {
    const int spatial = y.rank() - 2;
    std::vector<int> order{0};
    Shape shape{y.size(0)};
    for (int i = 0; i < spatial; ++i) {
      order.insert(order.end(), {1 + i, 2 + spatial + i});
      shape.push_back(y.size(1 + i) * options.stride[i]);
    }
    order.insert(order.end(), {1 + spatial, 2 + 2 * spatial});
    const Shape split = with_size(y.shape(), -1, options.groups) + options.stride + Shape{-1};
    return reshape(transpose(reshape(y, split), order), shape + Shape{-1});
  }

  ConvOptions options;
  Shape output_padding;
};

}  // namespace

Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias,
                      ConvOptions options, std::vector<std::int64_t> output_padding) {
  const int spatial = std::max(x.rank() - 2, 0);
  if (options.stride.empty()) options.stride.assign(spatial, 1);
  if (options.padding.empty()) options.padding.assign(spatial, 0);
  if (options.dilation.empty()) options.dilation.assign(spatial, 1);
  if (output_padding.empty()) output_padding.assign(spatial, 0);
  return make<ConvTranspose>({x, weight, bias}, std::move(options), std::move(output_padding));
}

}  // namespace warploom
