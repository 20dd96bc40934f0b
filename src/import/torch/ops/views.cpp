// Ops whose results may be in the memory of their argument. Each must work on a tensor of any type.

#include <algorithm>

#include "import/torch/alias.h"
#include "import/torch/operators.h"
#include "import/torch/ops/views.h"

namespace warploom::torch {
namespace {

Tensor itself(const Call& c) { return c.self(); }

Tensor reshaped(const Call& c) {
  // The file has already worked out a -1, and in a form that its other sizes share.
  const std::optional<Dims> declared = c.result_dims();
  return reshape(c.self(), declared ? *declared : c.sizes(1));
}

Tensor expanded(const Call& c) {
  const Tensor x = c.self();
  Dims sizes = c.sizes(1);
  require(x.rank() <= std::ssize(sizes), "needs a size for each axis");
  for (int back = 1; back <= x.rank(); ++back) {
    Dim& size = sizes[sizes.size() - back];
    if (always_equal(size, -1)) size = x.dim(-back);
  }
  return expand(x, sizes);
}

/// An axis that was exported with a size that varies stays, even where that size is 1.
Tensor squeezed(const Call& c) {
  if (const std::optional<Dims> declared = c.result_dims()) return reshape(c.self(), *declared);
  const std::vector<int> axes = c.axes(1);
  Dims kept;
  for (int axis = 0; axis < c.self().rank(); ++axis) {
    const Dim size = c.self().dim(axis);
    if (!always_equal(size, 1) || std::ranges::count(axes, axis) == 0) kept.push_back(size);
  }
  return reshape(c.self(), kept);
}

Tensor permuted(const Call& c) {
  return c.self().rank() == 0 ? c.self() : transpose(c.self(), c.axes(1));
}

Tensor reversed_axes(const Call& c) {
  std::vector<int> order = ir::identity_order(c.self().rank());
  std::ranges::reverse(order);
  return transpose(c.self(), order);
}

Tensor moved_axes(const Call& c) {
  if (c.sizes(1).empty()) return c.self();
  const Tensor x = c.vector();
  const std::vector<int> from = c.axes(1), to = c.axes(2);
  require(from.size() == to.size(), "needs a destination for each source");
  std::vector<int> order(x.rank(), -1);
  for (std::size_t i = 0; i < from.size(); ++i) order[to[i]] = from[i];
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto free = std::ranges::find(order, -1);
    if (std::ranges::count(from, axis) == 0 && free != order.end()) *free = axis;
  }
  return transpose(x, order);
}

/// A bound of a Python slice.
Dim clamped(const Dim& index, const Dim& size) {
  constexpr std::int64_t far = std::int64_t{1} << 56;
  if (index.is_number() && (index >= far || index <= -far)) return index > 0 ? size : Dim(0);
  return min(max(from_front(index, size), 0), size);
}

Tensor sliced(const Call& c) {
  const int axis = c.axis("dim", 0);
  require(axis < std::ssize(c.result().sizes), "its result has too few axes");
  const Size& size = c.result().sizes[axis];
  return slice_of(c, c.self(), c.context().symbols().resolve(size));
}

Tensor narrowed(const Call& c) {
  const int axis = c.axis(1);
  const Dim begin = from_front(c.size(2), c.self().dim(axis));
  return slice(c.self(), axis, begin, begin + c.size(3));
}

Tensors split_evenly(const Call& c, const Dim& step) {
  const Tensor x = c.self();
  const int axis = c.axis("dim", 0);
  const auto count = static_cast<std::int64_t>(c.result_count());
  Dims sizes(count, step);
  if (count > 0) sizes.back() = x.dim(axis) - step * (count - 1);
  return split(x, sizes, axis);
}

Tensors chunks(const Call& c) {
  return split_evenly(c, (c.self().dim(c.axis("dim", 0)) + c.size(1) - 1) / c.size(1));
}

Tensors split_at(const Call& c) {
  const Tensor x = c.self();
  const int axis = c.axis("dim", 0);
  const Dim& size = x.dim(axis);
  const auto count = static_cast<std::int64_t>(c.result_count());
  const Dims places = c.sizes(1);
  const auto edge = [&](std::int64_t i) {
    if (i == 0 || i == count) return i == 0 ? Dim(0) : size;
    if (c[1].is_whole()) return size / count * i + min(size % count, i);
    require(i <= std::ssize(places), "has more results than places");
    return clamped(places[i - 1], size);
  };
  Tensors parts;
  for (std::int64_t i = 0; i < count; ++i)
    parts.push_back(slice(x, axis, edge(i), max(edge(i), edge(i + 1))));
  return parts;
}

Tensors unbound(const Call& c) {
  const int axis = c.axis("dim", 0);
  require(ir::can_equal(c.self().dim(axis), std::ssize(c.node().results)),
          "needs a result for each place");
  Tensors parts;
  while (parts.size() < c.result_count())
    parts.push_back(selected(c.self(), axis, std::ssize(parts)));
  return parts;
}

Tensor unfolded(const Call& c) {
  const int axis = c.axis(1);
  const Tensor x = c.vector();
  if (c.self().rank() == 0) return slice(x, 0, 0, c.size(2));
  if (c.integer(2) == 0)
    return full(with_size(x.dims(), axis, x.dim(axis) / c.size(3) + 1) + Dims{0}, 0, x.dtype());
  return move_axis(sliding_windows(x, axis, c.integer(2), c.integer(3)), axis + 1, -1);
}

Tensor same_bits(const Call& c) {
  require(c[0].alias != nullptr, "needs a tensor");
  return c.dtype() == c[0].alias->meta().dtype ? c.self()
         : c.dtype() == DType::boolean         ? cast(c.self(), DType::boolean)
                                               : bitcast(c.self(), c.dtype());
}

/// The axes from the one with the largest stride to the one with the least.
std::vector<int> memory_order(const TensorMeta& meta) {
  std::vector<int> order = ir::identity_order(static_cast<int>(meta.sizes.size()));
  std::ranges::stable_sort(order, std::greater(),
                           [&](int axis) { return meta.strides[axis].typical; });
  return order;
}

TensorMeta in_order(const TensorMeta& meta, const std::vector<int>& order) {
  TensorMeta ordered;
  for (const int axis : order) {
    ordered.sizes.push_back(meta.sizes[axis]);
    ordered.strides.push_back(meta.strides[axis]);
  }
  return ordered;
}

Dim resolved_dim(const Call& c, const Size& size) {
  const std::optional<Dim> number = c.context().symbols().resolve(size);
  if (!number) refuse("a stride that depends on data");
  return *number;
}

}  // namespace

Value view_of_item(const Call& c, std::size_t index, const Value& item, const Alias::View& view) {
  require(item.alias != nullptr, "needs a list of tensors");
  Value result = view(item.tensor);
  result.alias = std::make_shared<Alias>(result.tensor, c.result(index), item.alias, view);
  return result;
}

Tensor selected(const Tensor& x, int axis, const Dim& index) {
  const Dim place = from_front(index, x.dim(axis));
  return squeeze(slice(x, axis, place, place + 1), axis);
}

Tensor slice_of(const Call& c, const Tensor& x, const std::optional<Dim>& count) {
  const int axis = c.axis("dim", 0);
  const Dim& size = x.dim(axis);
  const std::int64_t step = c.integer("step", 1);
  const Dim begin = clamped(c.size("start", 0), size);
  if (count && !count->is_number() && step == 1) return slice(x, axis, begin, begin + *count);
  return slice(x, axis, begin, max(c.has("end") ? clamped(c.size("end"), size) : size, begin),
               step);
}

Tensor diagonal_of(const Call& c, const Tensor& x) {
  const int first = c.axis("dim1", 0), second = c.axis("dim2", 1);
  const Tensor last = move_axis(x, first, -1);
  return diagonal(move_axis(last, second > first ? second - 1 : second, -1),
                  c.integer("offset", 0));
}

Tensor strided_view(const Call& c, const Tensor& x) {
  require(c[0].alias != nullptr, "needs a tensor");
  const TensorMeta& layout = c[0].alias->meta();
  const std::vector<int> order = memory_order(layout);
  Tensor memory = flatten(transpose(x, order));
  if (!in_order(layout, order).is_contiguous()) {
    Dims strides;
    Dim extent = 1;
    for (int axis = 0; axis < x.rank(); ++axis) {
      extent += (x.dim(axis) - 1) * strides.emplace_back(resolved_dim(c, layout.strides[axis]));
    }
    memory = scatter(full({extent}, 0, x.dtype()),
                     as_strided(arange(extent, DType::i64), x.dims(), strides), x);
  }
  const Size& own = c.body().meta_of(c.node().arguments[0].value.text)->offset;
  const Dim offset = c.has("storage_offset") ? c.size("storage_offset") : resolved_dim(c, own);
  return as_strided(memory, c.sizes("size"), c.sizes("stride"),
                    offset - resolved_dim(c, layout.offset));
}

Operators view_operators() {
  using enum Sharing;
  return {
      {"alias detach lift_fresh positive conj resolve_conj resolve_neg real requires_grad_", itself,
       same_if_possible},
      {"to.dtype to.dtype_layout to.device to.other type_as contiguous", itself, same_if_possible},
      {"view _unsafe_view", reshaped, view},
      {"view.dtype", same_bits, view},
      {"view_as", [](const Call& c) { return reshape(c.self(), c.tensor(1).dims()); }, view},
      {"reshape _reshape_alias", reshaped, view_if_possible},
      {"reshape_as", [](const Call& c) { return reshape(c.self(), c.tensor(1).dims()); },
       view_if_possible},
      {"flatten.using_ints",
       [](const Call& c) {
         return flatten(c.vector(), c.axis("start_dim", 0), c.axis("end_dim", -1));
       },
       view_if_possible},
      {"ravel", [](const Call& c) { return flatten(c.vector()); }, view_if_possible},
      {"unflatten.int", [](const Call& c) { return unflatten(c.self(), c.axis(1), c.sizes(2)); },
       view},
      {"squeeze squeeze.dim squeeze.dims", squeezed, view},
      {"unsqueeze",
       [](const Call& c) { return unsqueeze(c.self(), c.axis(1, {}, c.self().rank() + 1)); }, view},
      {"atleast_1d", [](const Call& c) { return c.vector(); }, view},
      {"atleast_2d",
       [](const Call& c) { return c.self().rank() < 2 ? unsqueeze(c.vector(), 0) : c.self(); },
       view},
      {"atleast_3d",
       [](const Call& c) {
         return c.self().rank() < 3
                    ? unsqueeze(c.self().rank() < 2 ? unsqueeze(c.vector(), 0) : c.self(), 2)
                    : c.self();
       },
       view},
      {"expand broadcast_to", expanded, view},
      {"expand_as", [](const Call& c) { return expand(c.self(), c.tensor(1).dims()); }, view},
      {"permute", permuted, view},
      {"transpose.int swapaxes swapdims",
       [](const Call& c) { return swap_axes(c.vector(), c.axis(1), c.axis(2)); }, view},
      {"t numpy_T matrix_H", reversed_axes, view},
      {"mT mH adjoint",
       [](const Call& c) { return c.self().rank() == 0 ? c.self() : swap_axes(c.self(), -1, -2); },
       view},
      {"movedim.int movedim.intlist moveaxis.int moveaxis.intlist", moved_axes, view},
      {"slice.Tensor", sliced, view},
      {"narrow", narrowed, view},
      {"select.int", [](const Call& c) { return selected(c.self(), c.axis(1), c.size(2)); }, view},
      {"split.Tensor unsafe_split.Tensor", [](const Call& c) { return split_evenly(c, c.size(1)); },
       view},
      {"split_with_sizes split.sizes unsafe_split_with_sizes",
       [](const Call& c) { return split(c.self(), c.sizes(1), c.axis("dim", 0)); }, view},
      {"chunk unsafe_chunk", chunks, view},
      {"tensor_split.sections tensor_split.indices", split_at, view},
      {"unbind.int", unbound, view},
      {"unfold", unfolded, view},
      {"diagonal", [](const Call& c) { return diagonal_of(c, c.self()); }, view},
      {"as_strided", [](const Call& c) { return strided_view(c, c.self()); }, storage},
  };
}

}  // namespace warploom::torch
