#include <cmath>

#include "ir/ops/channels.h"

namespace warploom {
namespace {

using namespace ir;

/// The largest divisor of `count` that is at most `limit`.
std::int64_t divisor_up_to(std::int64_t count, std::int64_t limit) {
  std::int64_t divisor = std::clamp<std::int64_t>(limit, 1, count);
  while (count % divisor != 0) --divisor;
  return divisor;
}

/// Inputs: x, an optional gain and an optional bias.
struct GroupNorm final : Composite {
  GroupNorm(std::int64_t groups, double epsilon) : groups(groups), epsilon(epsilon) {}
  std::string_view name() const override { return "group_norm"; }
  std::string attributes() const override {
    return fmt::format("groups={} epsilon={}", groups, epsilon);
  }

  Types infer(Inputs inputs) const override {
    const Tensor& x = inputs[0];
    require(is_float(x.dtype()) && x.rank() >= 2, "needs floats [batch, channels, spatial...]");
    require(groups > 0 && x.dim(1) % groups == 0, "the channels do not fit {} group(s)", groups);
    require(std::isfinite(epsilon), "epsilon is {}", epsilon);
    for (const Tensor& parameter : inputs.subspan(1)) {
      require(!parameter || parameter.dims() == Dims{x.dim(1)}, "the gain and bias must be [{}]",
              x.dim(1));
    }
    return {x.spec()};
  }

  // A group may hold millions of elements. Its statistics are those of short chunks, combined: that
  // is one parallel pass over x, and loses nothing to cancellation.
  std::vector<Tensor> decompose(Inputs inputs) const override {
    constexpr std::int64_t chunk_elements = 512;
    const Tensor x = widened(channels_last(inputs[0]));
    const Dim& batch = x.dim(0);
    const std::int64_t channels = x.size(-1), width = channels / groups;
    const Dim places = element_count(sub_shape(x.dims(), 1, -1));
    // Hardly two named sizes would share a divisor, and so a program.
    const Dim chunk =
        places.is_number() ? Dim(divisor_up_to(places, chunk_elements / width)) : places;
    const Tensor chunks = reshape(swap_axes(reshape(x, {batch, -1, chunk, groups, width}), 2, 3),
                                  {batch, -1, groups, chunk * width});
    const Tensor means = mean(chunks, {-1}, true), centred = chunks - means;
    const Tensor variances = mean(centred * centred, {-1}, true);
    const Tensor centre = mean(means, {1}, true), spread = means - centre;
    const Tensor variance = mean(variances, {1}, true) + mean(spread * spread, {1}, true);

    Dims row(x.rank(), 1);
    row.front() = batch;
    row.back() = channels;
    const auto per_channel = [&](const Tensor& statistic) {
      return reshape(expand(statistic, {batch, 1, groups, width}), row);
    };
    Tensor y = (x - per_channel(centre)) * per_channel(rsqrt(variance + epsilon));
    if (inputs[1]) y = y * inputs[1];
    if (inputs[2]) y = y + inputs[2];
    return {channels_first(cast(y, inputs[0].dtype()))};
  }

  std::int64_t groups;
  double epsilon;
};

}  // namespace

Tensor group_norm(const Tensor& x, std::int64_t groups, const Tensor& gain, const Tensor& bias,
                  double epsilon) {
  return make<GroupNorm>({x, gain, bias}, groups, epsilon);
}

Tensor upsample_nearest(const Tensor& x, std::int64_t factor) {
  if (x.rank() < 3 || factor < 1) {
    reject(
        "upsample_nearest: needs [batch, channels, spatial...] and a positive factor, not {} and "
        "{}",
        to_string(x.dims()), factor);
  }
  Tensor y = channels_last(x);
  for (int axis = 1; axis + 1 < y.rank(); ++axis) {
    const Tensor single = unsqueeze(y, axis + 1);
    y = reshape(expand(single, with_size(single.dims(), axis + 1, factor)),
                with_size(y.dims(), axis, -1));
  }
  return channels_first(y);
}

}  // namespace warploom
