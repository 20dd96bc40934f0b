#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "ir/ops/channels.h"

namespace warploom {
namespace {

using namespace ir;

/// `axis` as two, the second of size `inner`.
Tensor split_axis(const Tensor& x, int axis, std::int64_t inner) {
  return reshape(
      x, sub_shape(x.dims(), 0, axis) + Dims{-1, inner} + sub_shape(x.dims(), axis + 1, x.rank()));
}

/// Elements [begin, begin + count) along `axis`, with zeros past its end.
Tensor cut(const Tensor& x, int axis, std::int64_t begin, const Dim& count) {
  const Dim missing = max(begin + count - x.dim(axis), 0);
  return slice(pad(x, axis, 0, missing), axis, begin, begin + count);
}

/// `x` with `count` zeros after each element along `axis`.
Tensor with_gaps(const Tensor& x, int axis, std::int64_t count) {
  return reshape(pad(unsqueeze(x, axis + 1), axis + 1, 0, count), with_size(x.dims(), axis, -1));
}

/// Output place stride * i + p only ever meets the taps p, p + stride, ... So each phase p is an
/// ordinary convolution, and the phases that have as many taps are one matmul. No filter is padded
/// with zeros, which would carry a NaN or an infinity beyond its window.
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
    Dims shape{x.dim(0), weight.size(1) * options.groups};
    require(!bias || bias.shape() == Shape{shape[1]}, "the bias must be [{}]", shape[1]);
    const std::size_t spatial = x.rank() - 2;
    require(options.stride.size() == spatial && options.padding.size() == spatial &&
                options.dilation.size() == spatial && output_padding.size() == spatial,
            "{} must have one entry for each of the {} spatial axes", attributes(), spatial);
    for (std::size_t i = 0; i < spatial; ++i) {
      require(options.stride[i] > 0 && options.dilation[i] > 0 && options.padding[i] >= 0 &&
                  output_padding[i] >= 0,
              "{} is out of range", attributes());
      shape.push_back((x.dims()[2 + i] - 1) * options.stride[i] - 2 * options.padding[i] +
                      (weight.shape()[2 + i] - 1) * options.dilation[i] + output_padding[i] + 1);
      require(can_fit(1, shape.back()), "the padding leaves no output");
    }
    return {{promote(x.dtype(), weight.dtype()), shape}};
  }

  std::vector<Tensor> decompose(Inputs inputs) const override {
    const int spatial = inputs[0].rank() - 2;
    Tensor x = inputs[0];
    Shape stride = options.stride;
    for (int i = 0; i < spatial; ++i) {
      // Dilated taps fall unevenly on the phases, so such an axis gets the gaps of its stride.
      if (options.dilation[i] > 1) x = with_gaps(x, 2 + i, std::exchange(stride[i], 1) - 1);
    }
    Tensor y = interleave(phases(x, by_phase(inputs[1], stride), inputs[1].shape(), 0));
    const TensorSpec type = infer(inputs)[0];
    for (int i = 0; i < spatial; ++i) y = cut(y, 1 + i, options.padding[i], type.shape[2 + i]);
    if (inputs[2]) y = y + inputs[2];
    return {channels_first(cast(y, type.dtype))};
  }

  /// [groups, in / groups, out / groups, (tap, phase)...]. The taps are reversed, so the first is
  /// the one that the later phases may lack.
  Tensor by_phase(const Tensor& weight, const Shape& stride) const {
    Tensor w = split_axis(weight, 0, weight.size(0) / options.groups);
    for (int i = 0; i < std::ssize(stride); ++i) {
      const int axis = 3 + 2 * i;
      w = cut(w, axis, 0, round_up(w.size(axis), stride[i]));
      w = flip(split_axis(w, axis, stride[i]), axis);
    }
    return w;
  }

  /// [batch, places..., groups, phases..., out / groups]. On the spatial axes before `i`, every
  /// phase of `w` has all of its taps.
  Tensor phases(const Tensor& x, const Tensor& w, const Shape& kernel, int i) const {
    const int spatial = x.rank() - 2, tap = 3 + 2 * i, phase = 2 + spatial + i;
    if (i == spatial) return convolve(x, w);
    const std::int64_t stride = w.size(tap + 1), complete = kernel[2 + i] % stride;
    if (complete == 0) return phases(x, w, kernel, i + 1);
    const Tensor early = phases(x, slice(w, tap + 1, 0, complete), kernel, i + 1);
    if (w.size(tap) == 1) return pad(early, phase, 0, stride - complete);
    const Tensor rest = slice(slice(w, tap + 1, complete, stride), tap, 1, w.size(tap));
    return concat({early, pad(phases(x, rest, kernel, i + 1), 1 + i, 0, 1)}, phase);
  }

  Tensor convolve(const Tensor& x, const Tensor& w) const {
    const int spatial = x.rank() - 2;
    ConvOptions full{.dilation = options.dilation, .groups = options.groups};
    Shape filters{-1, w.size(1)}, channels{options.groups};
    std::vector<int> order{0};
    for (int i = 0; i < spatial; ++i) {
      order.push_back(4 + 2 * i);
      channels.push_back(w.size(4 + 2 * i));
    }
    order.insert(order.end(), {2, 1});
    for (int i = 0; i < spatial; ++i) {
      order.push_back(3 + 2 * i);
      filters.push_back(w.size(3 + 2 * i));
      full.padding.push_back((filters.back() - 1) * options.dilation[i]);
    }
    const Tensor y = channels_last(conv(x, reshape(transpose(w, order), filters), {}, full));
    return reshape(y, sub_shape(y.dims(), 0, -1) + channels + Dims{-1});
  }

  /// The result of `phases` as [batch, places * phases..., out].
  static Tensor interleave(const Tensor& y) {
    const int spatial = (y.rank() - 3) / 2;
    std::vector<int> order{0};
    Dims shape{y.dim(0)};
    for (int i = 0; i < spatial; ++i) {
      order.insert(order.end(), {1 + i, 2 + spatial + i});
      shape.push_back(y.dim(1 + i) * y.dim(2 + spatial + i));
    }
    order.insert(order.end(), {1 + spatial, 2 + 2 * spatial});
    return reshape(transpose(y, order), shape + Dims{-1});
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
