#include "ir/ops/conv.h"

#include <algorithm>

#include "ir/ops/channels.h"
#include "ir/primitives.h"
#include "ir/rules.h"
#include "warploom/ops.h"

namespace warploom {
namespace {

using namespace ir;

/// A matmul of the weights with a view of the input's windows.
struct Conv final : Composite {
  explicit Conv(ConvOptions options) : options(std::move(options)) {}
  std::string_view name() const override { return "conv"; }

  std::string attributes() const override {
    return fmt::format("stride={} padding={} dilation={} groups={}", to_string(options.stride),
                       to_string(options.padding), to_string(options.dilation), options.groups);
  }

  Types infer(Inputs inputs) const override {
    const Tensor &x = inputs[0], &weight = inputs[1], &bias = inputs[2];
    require(is_float(x.dtype()) && is_float(weight.dtype()), "needs floats");
    require(x.rank() >= 3 && weight.rank() == x.rank(),
            "needs x [batch, in, spatial...] and a weight [out, in / groups, kernel...]");
    require(options.groups > 0 && can_equal(x.dim(1), weight.dim(1) * options.groups) &&
                weight.dim(0) % options.groups == 0,
            "the channels do not fit {} group(s)", options.groups);
    require(!bias || bias.dims() == Dims{weight.dim(0)}, "the bias must be [{}]", weight.dim(0));
    const std::size_t spatial = x.rank() - 2;
    require(options.stride.size() == spatial && options.padding.size() == spatial &&
                options.dilation.size() == spatial,
            "{} must have one entry for each of the {} spatial axes", attributes(), spatial);
    Dims shape{x.dim(0), weight.dim(0)};
    for (std::size_t i = 0; i < spatial; ++i) {
      require(options.stride[i] > 0 && options.dilation[i] > 0 && options.padding[i] >= 0,
              "{} is out of range", attributes());
      const Dim slack = x.dims()[2 + i] + 2 * options.padding[i] -
                        (weight.dims()[2 + i] - 1) * options.dilation[i] - 1;
      require(can_fit(0, slack), "the kernel is larger than the padded input");
      shape.push_back(slack / options.stride[i] + 1);
    }
    return {{promote(x.dtype(), weight.dtype()), shape}};
  }

  std::vector<Tensor> decompose(Inputs inputs) const override {
    const Tensor &weight = inputs[1], &bias = inputs[2];
    const TensorSpec type = infer(inputs)[0];
    if (const Tensor y = without_idle_taps(inputs, type.shape)) return {y};
    if (is_depthwise(weight)) {
      const Tensor y = sum_of_taps(inputs[0], weight, type.shape);
      return {channels_first(cast(bias ? y + bias : y, type.dtype))};
    }
    const Tensor filters =
        reshape(channels_last(weight), {options.groups, weight.dim(0) / options.groups, -1});
    Tensor y = transpose(dot(windows(inputs[0], weight), filters), {1, 0, 2});
    y = reshape(y, Dims{type.shape[0]} + sub_shape(type.shape, 2, weight.rank()) + Dims{-1});
    if (bias) y = y + bias;
    return {channels_first(cast(y, type.dtype))};
  }

  /// The outer taps of a dilated filter may only ever meet padding. Absent if none does.
  Tensor without_idle_taps(Inputs inputs, const Dims& result) const {
    for (int i = 0; i + 2 < inputs[0].rank(); ++i) {
      const Dim &taps = inputs[1].dim(2 + i), &size = inputs[0].dim(2 + i);
      if (!size.is_number() || !taps.is_number() || taps < 3) continue;
      const std::int64_t padding = options.padding[i], dilation = options.dilation[i];
      const bool are_idle = (result[2 + i] - 1) * options.stride[i] < padding &&
                            (taps - 1) * dilation >= padding + size;
      if (!are_idle || padding < dilation) continue;
      ConvOptions fewer = options;
      fewer.padding[i] -= dilation;
      return conv(inputs[0], slice(inputs[1], 2 + i, 1, taps - 1), inputs[2], fewer);
    }
    return {};
  }

  /// With a filter for each channel, the matmuls would have one column each.
  bool is_depthwise(const Tensor& weight) const {
    constexpr std::int64_t max_taps = 81;
    return options.groups > 1 && weight.dim(0) == options.groups && weight.dim(1) == 1 &&
           element_count(weight.dims()) <= options.groups * max_taps;
  }

  Tensor padded(const Tensor& input) const {
    Tensor x = channels_last(input);
    for (int i = 0; i + 2 < x.rank(); ++i)
      x = pad(x, 1 + i, options.padding[i], options.padding[i]);
    return x;
  }

  /// Shifted copies of the input, each times one tap of every filter. The channels are last.
  Tensor sum_of_taps(const Tensor& input, const Tensor& weight, const Dims& result) const {
    const Tensor x = widened(padded(input)), filters = reshape(weight, {options.groups, -1});
    // Unlike a transpose, a concatenation is hoisted, and so each tap's weights are adjacent.
    std::vector<Tensor> taps(filters.dim(1));
    for (int tap = 0; tap < std::ssize(taps); ++tap) {
      taps[tap] = reshape(slice(filters, 1, tap, tap + 1), {1, -1});
    }
    const Tensor by_tap = concat(taps, 0);
    Tensor y;
    for (std::int64_t tap = 0; tap < by_tap.dim(0); ++tap) {
      Tensor shifted = x;
      for (std::int64_t i = x.rank() - 3, rest = tap; i >= 0; rest /= weight.size(2 + i--)) {
        const std::int64_t first = rest % weight.size(2 + i) * options.dilation[i];
        shifted = slice(shifted, 1 + i, first, first + (result[2 + i] - 1) * options.stride[i] + 1,
                        options.stride[i]);
      }
      const Tensor term = shifted * slice(by_tap, 0, tap, tap + 1);
      y = y ? y + term : term;
    }
    return y;
  }

  /// [groups, batch * places, kernel * in / groups]
  Tensor windows(const Tensor& input, const Tensor& weight) const {
    const int spatial = input.rank() - 2;
    Tensor x = padded(input);
    for (int i = 0; i < spatial; ++i) {
      x = make<Unfold>({x}, 1 + 2 * i, weight.dim(2 + i), options.stride[i], options.dilation[i]);
    }
    // Now [batch, (place, kernel)..., in], and with the next line [..., groups, in / groups].
    x = reshape(x, with_size(x.dims(), -1, options.groups) + Dims{-1});
    std::vector<int> order{1 + 2 * spatial, 0};
    for (int i = 0; i < spatial; ++i) order.push_back(1 + 2 * i);
    for (int i = 0; i <= spatial; ++i) order.push_back(2 + 2 * i);
    const Dim window_size = element_count(weight.dims()) / weight.dim(0);
    return reshape(transpose(x, order), {options.groups, -1, window_size});
  }

  ConvOptions options;
};

}  // namespace

const ConvOptions* ir::conv_options_of(const Tensor& x) {
  const auto* op = op_of<Conv>(x);
  return op != nullptr ? &op->options : nullptr;
}

Tensor conv(const Tensor& x, const Tensor& weight, const Tensor& bias, ConvOptions options) {
  const int spatial = std::max(x.rank() - 2, 0);
  if (options.stride.empty()) options.stride.assign(spatial, 1);
  if (options.padding.empty()) options.padding.assign(spatial, 0);
  if (options.dilation.empty()) options.dilation.assign(spatial, 1);
  return make<Conv>({x, weight, bias}, std::move(options));
}

}  // namespace warploom
