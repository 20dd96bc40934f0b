// Convolution and pooling.

#include <algorithm>

#include "import/onnx/operators.h"
#include "ir/ops/channels.h"
#include "warploom/ops/indexing.h"
#include "warploom/ops/pooling.h"
#include "warploom/ops/reductions.h"
#include "warploom/ops/shapes.h"

namespace warploom::onnx {
namespace {

using ir::channels_first;
using ir::channels_last;

std::string_view auto_pad(const Call& call) {
  return call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

Dims spatial_dims(const Tensor& x) {
  require(x.rank() >= 3, "{} needs at least three axes", to_string(x.spec()));
  return sub_shape(x.dims(), 2, x.rank());
}

/// The windows that the attributes give.
struct Windows {
  /// Over the spatial axes of input 0.
  Windows(const Call& call, const Shape& kernel) : Windows(call, kernel, spatial_dims(call[0])) {}

  Windows(const Call& call, const Shape& kernel, const Dims& input) : kernel(kernel), input(input) {
    const std::size_t rank = kernel.size();
    require(rank > 0 && input.size() == rank, "the kernel does not fit {}", to_string(input));
    require(!call.has("kernel_shape") || call.attribute("kernel_shape").integers == kernel,
            "kernel_shape is not the weight's {}", to_string(kernel));
    const bool is_explicit = auto_pad(call) == "NOTSET";
    const Integers pads = is_explicit ? call.sizes("pads", 2 * rank, 0) : Integers(2 * rank, 0);
    options = {.stride = call.sizes("strides", rank, 1),
               .padding = Dims(pads.begin(), pads.begin() + std::ssize(kernel)),
               .padding_after = Dims(pads.begin() + std::ssize(kernel), pads.end()),
               .dilation = call.sizes("dilations", rank, 1),
               .ceil_mode = is_explicit && call.flag("ceil_mode")};
    for (std::size_t i = 0; i < rank && auto_pad(call).starts_with("SAME"); ++i) {
      share_padding(call, i, extent(i) - 1 - (input[i] - 1) % options.stride[i]);
    }
  }

  Dim extent(std::size_t i) const { return Dim(kernel[i] - 1) * options.dilation[i] + 1; }

  /// The size that transposed windows span, without padding.
  Dim spread(std::size_t i) const { return (input[i] - 1) * options.stride[i] + extent(i); }

  void share_padding(const Call& call, std::size_t i, const Dim& wanted) {
    const Dim total = max(wanted, 0);
    options.padding[i] = auto_pad(call) == "SAME_UPPER" ? total / 2 : total - total / 2;
    options.padding_after[i] = total - options.padding[i];
  }

  ConvOptions for_conv(const Call& call) const {
    return {options.stride, {}, options.dilation, call.sizes("group", 1, 1)[0]};
  }

  Shape kernel;
  Dims input;
  WindowOptions options;
};

Tensor conv_node(const Call& call) {
  const Windows windows(call, spatial_dims(call[1]).numbers());
  const Dims &before = windows.options.padding, &after = windows.options.padding_after;
  ConvOptions options = windows.for_conv(call);
  Tensor x = call[0];
  if (before.are_numbers() && after.are_numbers() && before == after) {
    options.padding = before.numbers();
  } else {
    x = channels_last(x);
    for (int i = 0; i < std::ssize(before); ++i) x = pad(x, 1 + i, before[i], after[i]);
    x = channels_first(x);
  }
  return conv(x, call[1], call.optional(2), options);
}

Tensor conv_transpose_node(const Call& call) {
  Windows w(call, spatial_dims(call[1]).numbers());
  const std::size_t rank = w.kernel.size();
  Integers extra = call.sizes("output_padding", rank, 0);
  const Integers shape = call.sizes("output_shape", rank, 1);
  Dims counts(rank);
  for (std::size_t i = 0; i < rank; ++i) {
    counts[i] = w.spread(i) + extra[i] - w.options.padding[i] - w.options.padding_after[i];
    if (call.has("output_shape") || auto_pad(call).starts_with("SAME")) {
      counts[i] = call.has("output_shape") ? Dim(shape[i]) : w.input[i] * w.options.stride[i];
      w.share_padding(call, i, w.spread(i) + extra[i] - counts[i]);
    }
    extra[i] = max(w.options.padding[i] + counts[i] - w.spread(i), 0);
  }
  Tensor y =
      channels_last(conv_transpose(call[0], call[1], call.optional(2), w.for_conv(call), extra));
  for (int i = 0; i < std::ssize(counts); ++i) {
    y = slice(y, 1 + i, w.options.padding[i], w.options.padding[i] + counts[i]);
  }
  return channels_first(y);
}

// ---- Pooling ----

Windows pooling_windows(const Call& call) {
  const std::size_t rank = call.attribute("kernel_shape").integers.size();
  return {call, call.sizes("kernel_shape", rank, 1)};
}

/// Each element's position in the whole tensor.
Tensor positions(Dims shape, bool is_column_major) {
  std::vector<int> order = ir::identity_order(static_cast<int>(shape.size()));
  if (is_column_major) {
    std::reverse(shape.begin() + 2, shape.end());
    std::reverse(order.begin() + 2, order.end());
  }
  return transpose(reshape(arange(element_count(shape), DType::i64), shape), order);
}

Values max_pool_node(const Call& call) {
  const Windows w = pooling_windows(call);
  const Tensor y = max_pool(call[0], w.kernel, w.options);
  if (!call.wants_output(1)) return {y};
  const Tensor all = flatten(positions(call[0].dims(), call.flag("storage_order")), 2);
  const Tensor chosen = flatten(max_pool_indices(call[0], w.kernel, w.options), 2);
  return {y, reshape(take_along(all, chosen, 2), y.dims())};
}

Tensor max_unpool_node(const Call& call) {
  const Windows w = pooling_windows(call);
  Dims shape = sub_shape(call[0].dims(), 0, 2);
  for (std::size_t i = 0; i < w.kernel.size(); ++i) {
    shape.push_back(w.spread(i) - w.options.padding[i] - w.options.padding_after[i]);
  }
  // ONNX's tests count the indices in the shape above, and its runtimes in the one that is given.
  if (call.has(2) && call.known_dims(2) != shape) {
    refuse("an output_shape other than {}", to_string(shape));
  }
  const Tensor zeros = full({element_count(shape)}, 0, call[0].dtype());
  return reshape(scatter(zeros, call[1], call[0]), shape);
}

Tensor average_pool_node(const Call& call) {
  const Windows w = pooling_windows(call);
  const bool counts_padding = call.flag("count_include_pad");
  // Here ONNX's tests count what is past the padding, and its runtimes do not.
  if (counts_padding && w.options.ceil_mode && std::ranges::max(w.options.dilation) > 1) {
    WindowOptions whole = w.options;
    whole.ceil_mode = false;
    if (max_pool(call[0], w.kernel, whole).dims() !=
        max_pool(call[0], w.kernel, w.options).dims()) {
      refuse("count_include_pad with ceil_mode and dilations");
    }
  }
  return average_pool(call[0], w.kernel, w.options, counts_padding);
}

double norm_order(const Call& call) { return static_cast<double>(call.integer("p", 2)); }

Tensor lp_pool_node(const Call& call) {
  const Windows w = pooling_windows(call);
  return lp_pool(call[0], norm_order(call), w.kernel, w.options);
}

Dims single_place(const Tensor& x) { return Dims(spatial_dims(x).size(), 1); }

Tensor global_lp_pool(const Call& call) {
  const Tensor norms = vector_norm(flatten(call[0], 2), {2}, true, norm_order(call));
  return unflatten(norms, 2, single_place(call[0]));
}

Tensor col2im_node(const Call& call) {
  const Windows w(call, call.known_integers(2), call.known_integers(1));
  return col2im(call[0], w.input, w.kernel, w.options);
}

}  // namespace

Operators window_operators() {
  using C = const Call&;
  return {
      {"Conv", conv_node, "auto_pad dilations group kernel_shape pads strides"},
      {"ConvTranspose", conv_transpose_node,
       "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
      {"MaxPool", max_pool_node,
       "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
      {"MaxUnpool", max_unpool_node, "kernel_shape pads strides"},
      {"AveragePool", average_pool_node,
       "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
      {"LpPool", lp_pool_node, "auto_pad ceil_mode dilations kernel_shape p pads strides"},
      {"GlobalAveragePool", [](C c) { return adaptive_average_pool(c[0], single_place(c[0])); }},
      {"GlobalMaxPool", [](C c) { return adaptive_max_pool(c[0], single_place(c[0])); }},
      {"GlobalLpPool", global_lp_pool, "p"},
      {"Col2Im", col2im_node, "dilations pads strides"},
  };
}

}  // namespace warploom::onnx
