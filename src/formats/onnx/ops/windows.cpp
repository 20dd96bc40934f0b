// Convolution and pooling.

#include <algorithm>
#include <limits>

#include "base/arithmetic.h"
#include "formats/onnx/operators.h"
#include "ir/ops/channels.h"
#include "ir/primitives.h"

namespace warploom::onnx {
namespace {

using ir::channels_first;
using ir::channels_last;

/// How windows move along one spatial axis.
struct Window {
  std::int64_t size, stride, dilation, before, after;
  std::int64_t input;  ///< The size of the axis.
  std::int64_t count;  ///< Of windows.

  std::int64_t extent() const { return (size - 1) * dilation + 1; }

  /// How far the last window reaches past the axis.
  std::int64_t overhang() const {
    return std::max<std::int64_t>((count - 1) * stride + extent() - before - input, 0);
  }
};
using Windows = std::vector<Window>;

std::string_view auto_pad(const Call& call) {
  return call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

/// As the attributes give them, with no counts yet.
Windows read_windows(const Call& call, const Shape& kernel) {
  const std::size_t rank = kernel.size();
  require(rank > 0 && call[0].shape().size() == rank + 2, "the kernel does not fit {}",
          to_string(call[0].type()));
  require(!call.has("kernel_shape") || call.attribute("kernel_shape").integers == kernel,
          "kernel_shape is not the weight's {}", to_string(kernel));
  const Integers strides = call.sizes("strides", rank, 1);
  const Integers pads =
      auto_pad(call) == "NOTSET" ? call.sizes("pads", 2 * rank, 0) : Integers(2 * rank, 0);
  const Integers dilations = call.sizes("dilations", rank, 1);
  Windows windows;
  for (std::size_t i = 0; i < rank; ++i) {
    windows.push_back(
        {kernel[i], strides[i], dilations[i], pads[i], pads[rank + i], call[0].shape()[2 + i]});
    require(std::max(kernel[i], windows[i].input) <= max_size, "an axis is too long");
  }
  return windows;
}

void share_padding(const Call& call, Window& window, std::int64_t total) {
  total = std::max<std::int64_t>(total, 0);
  window.before = auto_pad(call) == "SAME_UPPER" ? total / 2 : total - total / 2;
  window.after = total - window.before;
}

Windows sliding_windows(const Call& call, const Shape& kernel) {
  Windows windows = read_windows(call, kernel);
  for (Window& w : windows) {
    if (auto_pad(call).starts_with("SAME")) {
      share_padding(call, w, round_up(w.input, w.stride) - w.stride + w.extent() - w.input);
    }
    const bool rounds_up = call.flag("ceil_mode") && auto_pad(call) == "NOTSET";
    const std::int64_t slack =
        w.before + w.input + w.after - w.extent() + (rounds_up ? w.stride - 1 : 0);
    require(slack >= 0, "the kernel is larger than the padded input");
    w.count = slack / w.stride + 1;
    // No window may start in the padding at the far end.
    if (rounds_up && (w.count - 1) * w.stride >= w.before + w.input) --w.count;
  }
  return windows;
}

Shape kernel_of(const Tensor& weight) {
  require(weight.rank() >= 3, "the weight needs at least three axes");
  return sub_shape(weight.shape(), 2, weight.rank());
}

ConvOptions options_of(const Call& call, const Windows& windows) {
  ConvOptions options{.groups = call.sizes("group", 1, 1)[0]};
  for (const Window& w : windows) {
    options.stride.push_back(w.stride);
    options.dilation.push_back(w.dilation);
  }
  return options;
}

/// x [batch, spatial..., channels], padded as far as the windows reach.
Tensor padded(Tensor x, const Windows& windows, double value) {
  for (int i = 0; i < std::ssize(windows); ++i) {
    x = pad(x, 1 + i, windows[i].before, windows[i].overhang(), value);
  }
  return x;
}

Tensor conv_node(const Call& call) {
  const Windows windows = sliding_windows(call, kernel_of(call[1]));
  ConvOptions options = options_of(call, windows);
  Tensor x = call[0];
  if (std::ranges::all_of(windows, [](const Window& w) { return w.before == w.after; })) {
    for (const Window& w : windows) options.padding.push_back(w.before);
  } else {
    x = channels_first(padded(channels_last(x), windows, 0));
  }
  return conv(x, call[1], call.optional(2), options);
}

Tensor conv_transpose_node(const Call& call) {
  Windows windows = read_windows(call, kernel_of(call[1]));
  const std::size_t rank = windows.size();
  Integers extra = call.sizes("output_padding", rank, 0);
  const Integers shape = call.sizes("output_shape", rank, 1);
  for (std::size_t i = 0; i < rank; ++i) {
    Window& w = windows[i];
    const std::int64_t whole = (w.input - 1) * w.stride + w.extent();
    w.count = whole + extra[i] - w.before - w.after;
    if (call.has("output_shape") || auto_pad(call).starts_with("SAME")) {
      w.count = call.has("output_shape") ? shape[i] : w.input * w.stride;
      share_padding(call, w, whole + extra[i] - w.count);
    }
    extra[i] = std::max<std::int64_t>(w.before + w.count - whole, 0);
  }
  Tensor y = channels_last(
      conv_transpose(call[0], call[1], call.optional(2), options_of(call, windows), extra));
  for (int i = 0; i < std::ssize(windows); ++i) {
    y = slice(y, 1 + i, windows[i].before, windows[i].before + windows[i].count);
  }
  return channels_first(y);
}

// ---- Pooling ----

Windows pooling_windows(const Call& call) {
  const std::size_t rank = call.attribute("kernel_shape").integers.size();
  return sliding_windows(call, call.sizes("kernel_shape", rank, 1));
}

/// `axis` as two: the windows, and their elements.
Tensor unfolded(const Tensor& x, int axis, const Window& w) {
  return slice(ir::make<ir::Unfold>({x}, axis, w.size, w.stride, w.dilation), axis, 0, w.count);
}

/// Pools a padded x [batch, spatial..., channels], one axis at a time. A short window is a few
/// shifted copies, combined, so that the loops run along the channels.
Tensor pooled(Tensor x, const Windows& windows, bool takes_largest) {
  constexpr std::int64_t max_unrolled = 16;
  for (int axis = 1; axis <= std::ssize(windows); ++axis) {
    const Window& w = windows[axis - 1];
    if (w.size > max_unrolled) {
      const Tensor all = unfolded(x, axis, w);
      x = takes_largest ? max(all, {axis + 1}) : sum(all, {axis + 1});
      continue;
    }
    Tensor y;
    for (std::int64_t first = 0; first < w.extent(); first += w.dilation) {
      const Tensor tap = slice(x, axis, first, first + (w.count - 1) * w.stride + 1, w.stride);
      y = !y ? tap : takes_largest ? maximum(y, tap) : y + tap;
    }
    x = y;
  }
  return x;
}

/// The padded x [batch, spatial..., channels] as [batch, windows..., channels, elements].
Tensor window_elements(Tensor x, const Windows& windows) {
  const int rank = static_cast<int>(windows.size());
  for (int i = 0; i < rank; ++i) x = unfolded(x, 1 + 2 * i, windows[i]);
  std::vector<int> order{0};
  order.reserve(x.rank());
  for (int i = 0; i <= rank; ++i) order.push_back(1 + 2 * i);
  for (int i = 0; i < rank; ++i) order.push_back(2 + 2 * i);
  x = transpose(x, order);
  return reshape(x, sub_shape(x.shape(), 0, rank + 2) + Shape{-1});
}

/// Each element's position in the whole tensor.
Tensor positions(Shape shape, bool is_column_major) {
  std::vector<int> order = ir::identity_order(static_cast<int>(shape.size()));
  if (is_column_major) {
    std::reverse(shape.begin() + 2, shape.end());
    std::reverse(order.begin() + 2, order.end());
  }
  return transpose(reshape(arange(element_count(shape), DType::i64), shape), order);
}

Values max_pool(const Call& call) {
  const Windows windows = pooling_windows(call);
  const Tensor x =
      padded(channels_last(widened(call[0])), windows, -std::numeric_limits<double>::infinity());
  const Tensor y = channels_first(cast(pooled(x, windows, true), call[0].dtype()));
  if (!call.wants_output(1)) return {y};
  const Tensor places = channels_last(positions(call[0].shape(), call.flag("storage_order")));
  const Tensor chosen = take_along(window_elements(padded(places, windows, -1), windows),
                                   argmax(window_elements(x, windows), -1, true), -1);
  return {y, channels_first(reshape(chosen, sub_shape(chosen.shape(), 0, -1)))};
}

/// How many elements each window has.
Tensor window_sizes(const Window& w, bool counts_padding) {
  const Tensor inside = counts_padding ? full({w.before + w.input + w.after}, 1)
                                       : pad(full({w.input}, 1), 0, w.before, w.after);
  return sum(unfolded(pad(inside, 0, 0, w.stride), 0, w), {1});
}

Tensor average_pool(const Call& call) {
  const Windows windows = pooling_windows(call);
  const Tensor x = padded(channels_last(widened(call[0])), windows, 0);
  Tensor count = full({}, 1);
  for (int i = 0; i < std::ssize(windows); ++i) {
    const Window& w = windows[i];
    const bool counts_padding = call.flag("count_include_pad");
    const bool all_whole = counts_padding ? w.overhang() <= w.after : w.before + w.overhang() == 0;
    // Here ONNX's tests count what is past the padding, and its runtimes do not.
    if (counts_padding && !all_whole && w.dilation > 1) {
      refuse("count_include_pad with ceil_mode and dilations");
    }
    count = count * (all_whole ? full({}, static_cast<double>(w.size))
                               : along(window_sizes(w, counts_padding), 1 + i, x.rank()));
  }
  return channels_first(cast(pooled(x, windows, false) / count, call[0].dtype()));
}

Tensor lp_pool(const Call& call) {
  const Windows windows = pooling_windows(call);
  const auto p = static_cast<double>(call.integer("p", 2));
  const Tensor powers = pow(abs(channels_last(widened(call[0]))), p);
  const Tensor sums = pooled(padded(powers, windows, 0), windows, false);
  return channels_first(cast(pow(sums, 1 / p), call[0].dtype()));
}

template <Tensor (*reduce)(const Tensor&, const std::vector<int>&, bool)>
Tensor global_pool(const Call& call) {
  const Tensor& x = call[0];
  const Shape kept{x.size(0), x.size(1)};
  const Tensor places = reshape(channels_last(x), {kept[0], -1, kept[1]});
  return reshape(reduce(places, {1}, false), kept + Shape(x.rank() - 2, 1));
}

Tensor global_lp_pool(const Call& call) {
  const auto p = static_cast<double>(call.integer("p", 2));
  Call powers = call;
  powers.inputs = {pow(abs(widened(call[0])), p)};
  return cast(pow(global_pool<sum>(powers), 1 / p), call[0].dtype());
}

}  // namespace

Operators window_operators() {
  return {
      {"Conv", conv_node, "auto_pad dilations group kernel_shape pads strides"},
      {"ConvTranspose", conv_transpose_node,
       "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
      {"MaxPool", max_pool, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
      {"AveragePool", average_pool,
       "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
      {"LpPool", lp_pool, "auto_pad ceil_mode dilations kernel_shape p pads strides"},
      {"GlobalAveragePool", global_pool<mean>},
      {"GlobalMaxPool", global_pool<max>},
      {"GlobalLpPool", global_lp_pool, "p"},
  };
}

}  // namespace warploom::onnx
