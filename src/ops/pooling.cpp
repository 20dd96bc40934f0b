#include "warploom/ops/pooling.h"

#include "ir/element.h"
#include "ir/ops/channels.h"
#include "ops/helpers.h"
#include "warploom/ops/indexing.h"
#include "warploom/ops/math.h"
#include "warploom/ops/shapes.h"

namespace warploom {
namespace {

using namespace ir;
using namespace ops;

/// How windows move along one spatial axis.
struct Window {
  std::int64_t size = 1, stride = 1, dilation = 1;
  Dim before, after;
  Dim input;     ///< The size of the axis.
  Dim count;     ///< Of windows.
  Dim overhang;  ///< At least as far as the last window reaches past the axis.

  Dim extent() const { return Dim(size - 1) * dilation + 1; }
};
using Windows = std::vector<Window>;

void count_windows(Window& w, bool ceil_mode) {
  const std::int64_t extra = ceil_mode ? w.stride - 1 : 0;
  const Dim slack = w.before + w.input + w.after + extra - w.extent();
  require(can_fit(0, slack), "the kernel is larger than the padded input");
  w.count = slack / w.stride + 1;
  if (ceil_mode) w.count = min(w.count, (w.before + w.input - 1) / w.stride + 1);
  const Dim reach = (w.count - 1) * w.stride + w.extent() - w.before - w.input;
  // The exact amount would come and go with a named size, and each case be compiled on its own.
  w.overhang = reach.is_number() ? max(reach, 0) : w.after + extra;
}

Windows windows_of(std::string_view op, const Dims& shape, const Shape& window,
                   const WindowOptions& options, bool is_pooling = true) try {
  const std::size_t rank = window.size();
  require(rank > 0 && shape.size() == rank + 2,
          "needs [batch, channels, spatial...], and a window with a size for each spatial axis");
  const auto entry = [&]<typename List>(const List& list, std::size_t i,
                                        const typename List::value_type& otherwise) {
    require(list.empty() || list.size() == rank, "{} is not one entry for each of {} axes",
            to_string(list), rank);
    return list.empty() ? otherwise : list[i];
  };
  Windows windows(rank);
  for (std::size_t i = 0; i < rank; ++i) {
    const Dim before = entry(options.padding, i, 0);
    Window& w = windows[i] = {window[i],
                              entry(options.stride, i, is_pooling ? window[i] : 1),
                              entry(options.dilation, i, 1),
                              before,
                              entry(options.padding_after, i, before),
                              shape[2 + i]};
    require(
        w.size > 0 && w.stride > 0 && w.dilation > 0 && can_fit(0, w.before) && can_fit(0, w.after),
        "sizes, strides and dilations must be positive, and padding not negative");
    count_windows(w, options.ceil_mode);
  }
  return windows;
} catch (const Error& error) {
  fail(error.kind(), "{}: {} (window {} over {})", op, error.what(), to_string(window),
       to_string(shape));
}

/// x [batch, spatial..., channels], padded as far as the windows reach.
Tensor padded(Tensor x, const Windows& windows, double value) {
  for (int i = 0; i < std::ssize(windows); ++i) {
    x = pad(x, 1 + i, windows[i].before, windows[i].overhang, value);
  }
  return x;
}

Tensor padded_with_least(const Tensor& x, const Windows& windows) {
  return padded(channels_last(x), windows, static_cast<double>(range_of(x.dtype()).first));
}

/// `axis` as two: the windows, and their elements.
Tensor unfolded(const Tensor& x, int axis, const Window& w) {
  return slice(sliding_windows(x, axis, w.size, w.stride, w.dilation), axis, 0, w.count);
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
  return flatten(transpose(x, order), rank + 2);
}

/// The row-major position of each window's elements, [1, windows..., 1, elements].
Tensor window_positions(const Dims& sizes, const Windows& windows, double padding) {
  const Tensor positions = reshape(arange(product(sizes), DType::i64), Dims{1} + sizes + Dims{1});
  return window_elements(padded(positions, windows, padding), windows);
}

/// [batch, windows..., channels, elements] as [batch, channels * elements, windows].
Tensor as_columns(const Tensor& elements) {
  return swap_axes(flatten(flatten(elements, -2), 1, -2), 1, 2);
}

/// How many elements each window has.
Tensor window_sizes(const Window& w, bool counts_padding, DType dtype) {
  const Dim begin = counts_padding ? Dim(0) : w.before;
  const Dim end = w.before + w.input + (counts_padding ? w.after : Dim(0));
  if (always_equal(begin, 0) && always_equal(max(w.before + w.input + w.overhang, end), end)) {
    return full({1}, static_cast<double>(w.size), dtype);
  }
  const Tensor places = unsqueeze(arange(w.count, DType::i64) * w.stride, 1) +
                        arange(w.size, DType::i64) * w.dilation;
  return sum(cast(logical_and(places >= begin, places < end), dtype), {1});
}

Tensor adapted(const Tensor& x, int axis, const Dim& count, bool takes_largest) {
  const Dim& size = x.dim(axis);
  if (always_equal(size % count, 0)) {
    const Tensor windows = unflatten(x, axis, {count, size / count});
    return takes_largest ? max(windows, {axis + 1}) : mean(windows, {axis + 1});
  }
  const Tensor i = unsqueeze(arange(count, DType::i64), 1);
  const Tensor begin = i * size / count, end = ((i + 1) * size + (count - 1)) / count;
  const Tensor places = begin + arange(size / count + 2, DType::i64);
  const Tensor windows = gather(x, minimum(places, end - 1), axis);
  if (takes_largest) return max(windows, {axis + 1});
  const Dims behind(x.rank() - 1 - axis, 1);
  const Tensor inside = reshape(places < end, places.dims() + behind);
  return sum(where(inside, windows, 0), {axis + 1}) / reshape(end - begin, Dims{count} + behind);
}

Tensor adaptive_pool(std::string_view op, const Tensor& x, const Dims& sizes, bool takes_largest) {
  check(!sizes.empty() && x.rank() == 2 + std::ssize(sizes) && can_fit(1, product(sizes)), op, {x},
        "needs [batch, channels, spatial...] and a positive size for each spatial axis, not {}",
        to_string(sizes));
  Tensor y = channels_last(takes_largest ? x : widened(x));
  if (always_equal(product(sizes), 1)) {
    y = unflatten(adapted(flatten(y, 1, -2), 1, 1, takes_largest), 1, sizes);
  } else {
    for (int i = 0; i < std::ssize(sizes); ++i) y = adapted(y, 1 + i, sizes[i], takes_largest);
  }
  return channels_first(rounded_like(y, x));
}

}  // namespace

Tensor max_pool(const Tensor& x, const Shape& window, const WindowOptions& options) {
  const Windows windows = windows_of("max_pool", x.dims(), window, options);
  return channels_first(pooled(padded_with_least(x, windows), windows, true));
}

// Padding may tie with the largest element, so the first position among those inside is taken.
Tensor max_pool_indices(const Tensor& x, const Shape& window, const WindowOptions& options) {
  const Windows windows = windows_of("max_pool_indices", x.dims(), window, options);
  const Tensor elements = window_elements(padded_with_least(x, windows), windows);
  const Tensor is_largest = logical_or(equal(elements, max(elements, {-1}, true)), isnan(elements));
  constexpr double nowhere = 0x1p62;
  const Tensor positions = window_positions(sub_shape(x.dims(), 2, x.rank()), windows, nowhere);
  return channels_first(min(where(is_largest, positions, full({}, nowhere, DType::i64)), {-1}));
}

Tensor max_unpool(const Tensor& x, const Tensor& indices, const Dims& sizes) {
  check(!sizes.empty() && x.rank() == 2 + std::ssize(sizes) && can_equal(x.dims(), indices.dims()),
        "max_unpool", {x, indices},
        "needs x and indices [batch, channels, spatial...], and a size for each spatial axis");
  const Tensor zeros = full({x.dim(0), x.dim(1), product(sizes)}, 0, x.dtype());
  return unflatten(put_along(zeros, flatten(indices, 2), flatten(x, 2), 2), 2, sizes);
}

Tensor average_pool(const Tensor& x, const Shape& window, const WindowOptions& options,
                    bool count_padding) {
  const Windows windows = windows_of("average_pool", x.dims(), window, options);
  const Tensor sums = pooled(padded(channels_last(widened(x)), windows, 0), windows, false);
  Tensor count = full({}, 1);
  for (int i = 0; i < std::ssize(windows); ++i) {
    count = count * along(window_sizes(windows[i], count_padding, sums.dtype()), 1 + i, x.rank());
  }
  return channels_first(rounded_like(sums / count, x));
}

Tensor lp_pool(const Tensor& x, double p, const Shape& window, const WindowOptions& options) {
  const Windows windows = windows_of("lp_pool", x.dims(), window, options);
  const Tensor powers = pow(abs(channels_last(widened(x))), p);
  const Tensor sums = pooled(padded(powers, windows, 0), windows, false);
  return channels_first(rounded_like(pow(sums, 1 / p), x));
}

Tensor adaptive_average_pool(const Tensor& x, const Dims& sizes) {
  return adaptive_pool("adaptive_average_pool", x, sizes, false);
}

Tensor adaptive_max_pool(const Tensor& x, const Dims& sizes) {
  return adaptive_pool("adaptive_max_pool", x, sizes, true);
}

Tensor im2col(const Tensor& x, const Shape& window, const WindowOptions& options) {
  const Windows windows = windows_of("im2col", x.dims(), window, options, false);
  return as_columns(window_elements(padded(channels_last(x), windows, 0), windows));
}

// What lies in the padding is added to one more place, which is then cut off.
Tensor col2im(const Tensor& columns, const Dims& sizes, const Shape& window,
              const WindowOptions& options) {
  const Windows windows = windows_of("col2im", Dims{1, 1} + sizes, window, options, false);
  const Tensor positions = squeeze(as_columns(window_positions(sizes, windows, -1)), 0);
  const Dim& elements = positions.dim(0);
  const Dim places = product(sizes);
  check(columns.rank() == 3 && can_equal(columns.dim(1) % elements, 0) &&
            can_equal(columns.dim(2), positions.dim(1)),
        "col2im", {columns}, "needs [batch, channels * {}, {}]", elements, positions.dim(1));
  const Tensor parts = unflatten(columns, 1, {columns.dim(1) / elements, elements});
  const Tensor zeros = full({parts.dim(0), parts.dim(1), places + 1}, 0, columns.dtype());
  const Tensor sums = scatter(zeros, positions, parts, 2, {ScatterMode::add, /*from_end=*/true});
  return unflatten(slice(sums, 2, 0, places), 2, sizes);
}

}  // namespace warploom
