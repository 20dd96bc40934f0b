// Ops that copy elements to other places.

#include <algorithm>

#include "import/torch/alias.h"
#include "import/torch/operators.h"
#include "import/torch/ops/views.h"

namespace warploom::torch {
namespace {

Tensors parts_of(const Call& c) {
  Tensors parts = c.tensors(0);
  for (Tensor& part : parts) part = cast(part, c.dtype());
  require(!parts.empty(), "needs a tensor");
  return parts;
}

int result_rank(const Call& c) { return static_cast<int>(c.result().sizes.size()); }

Tensor joined(const Call& c) {
  Tensors parts = parts_of(c);
  const Tensor first = parts[0];
  // An empty vector may be joined to anything.
  std::erase_if(parts, [](const Tensor& x) { return x.rank() == 1 && always_equal(x.dim(0), 0); });
  return parts.empty() ? first : concat(parts, c.axis("dim", 0, result_rank(c)));
}

Tensor stacked_vertically(const Call& c) {
  Tensors parts = parts_of(c);
  for (Tensor& part : parts)
    part = part.rank() < 2 ? reshape(part, {1, product(part.dims())}) : part;
  return concat(parts, 0);
}

Tensor stacked_horizontally(const Call& c) {
  Tensors parts = parts_of(c);
  for (Tensor& part : parts) part = part.rank() == 0 ? unsqueeze(part, 0) : part;
  return concat(parts, parts[0].rank() == 1 ? 0 : 1);
}

Tensor copied(const Call& c) {
  const Tensor source = c.converted(1);
  const int extra = std::max(source.rank() - c.self().rank(), 0);
  return expand(reshape(source, sub_shape(source.dims(), extra, source.rank())), c.self().dims());
}

/// What lies past the old elements is not defined.
Tensor resized(const Call& c) {
  const Tensor flat = flatten(c.vector());
  const Dim count = product(c.sizes(1)), kept = min(count, flat.dim(0));
  return reshape(pad(slice(flat, 0, 0, kept), 0, 0, count - kept), c.sizes(1));
}

Tensor flipped(const Call& c) {
  Tensor x = c.vector();
  if (c.sizes(1).empty()) return x;
  for (const int axis : c.axes(1)) x = flip(x, axis);
  return x;
}

Tensor rolled(const Call& c) {
  const Dims shifts = c.sizes("shifts");
  const bool is_flat = c.sizes("dims").empty();
  const std::vector<int> axes = is_flat ? std::vector{0} : c.axes("dims");
  require(axes.size() == shifts.size(), "needs a shift for each axis");
  Tensor x = is_flat ? flatten(c.vector()) : c.vector();
  for (std::size_t i = 0; i < axes.size(); ++i) x = roll(x, shifts[i], axes[i]);
  return reshape(x, c.self().dims());
}

Tensor rotated(const Call& c) {
  const std::vector<int> axes = c.has("dims") ? c.axes("dims") : std::vector{0, 1};
  require(axes.size() == 2, "needs two axes");
  Tensor x = c.self();
  for (std::int64_t turns = c.size("k", 1) % 4; turns > 0; --turns)
    x = swap_axes(flip(x, axes[1]), axes[0], axes[1]);
  return x;
}

/// Amounts go from the last axis to the first, and a negative one crops.
Tensor padded(const Call& c, std::string_view mode) {
  const Dims amounts = c.sizes(1);
  Tensor x = c.converted(0);
  require(amounts.size() % 2 == 0 && std::ssize(amounts) <= 2 * x.rank(),
          "needs two amounts for each padded axis");
  const std::map<std::string_view, PadMode> modes{{"reflect", PadMode::reflect},
                                                  {"replicate", PadMode::edge}};
  for (int i = 0; i < std::ssize(amounts); i += 2) {
    const int axis = x.rank() - 1 - i / 2;
    const Dim &before = amounts[i], &after = amounts[i + 1], size = x.dim(axis);
    const Dim left = max(before, 0), right = max(after, 0);
    if (always_equal(before, 0) && always_equal(after, 0)) continue;
    if (mode == "circular") {
      x = pad(slice(x, axis, left - before, size + after - right), axis, left, right,
              PadMode::wrap);
      continue;
    }
    if (modes.contains(mode)) {
      x = pad(x, axis, left, right, modes.at(mode));
    } else if (c.has("value") && c["value"].known() != 0) {
      x = pad(x, axis, left, right, c.converted("value"));
    } else {
      x = pad(x, axis, left, right);
    }
    x = slice(x, axis, left - before, left + size + after);
  }
  return x;
}

/// For an op on [batch, channels, h, w] that takes any number of batch axes.
Tensor shuffled(const Call& c, Tensor (*op)(const Tensor&, std::int64_t)) {
  const Tensor x = c.self();
  require(x.rank() >= 3, "needs [..., channels, h, w]");
  const Dims batch = sub_shape(x.dims(), 0, -3);
  const Tensor y = op(
      reshape(x, Dims{product(batch)} + sub_shape(x.dims(), x.rank() - 3, x.rank())), c.integer(1));
  return reshape(y, batch + sub_shape(y.dims(), 1, 4));
}

Tensor shuffled_channels(const Call& c) {
  const Tensor x = c.self();
  return reshape(swap_axes(unflatten(x, 1, {c.size(1), x.dim(1) / c.size(1)}), 1, 2), x.dims());
}

Tensor repeated(const Call& c) {
  const bool gives_places = !c.has(1) || c.node().arguments[0].name == "repeats";
  const int axis = c.axis("dim", 0);
  const Tensor x = gives_places   ? arange(c.vector().dim(0), DType::i64)
                   : c.has("dim") ? c.vector()
                                  : flatten(c.vector());
  if (c["repeats"].is_whole()) return repeat(x, c.size("repeats"), axis);
  const Tensor counts = expand(cast(c.vector("repeats"), DType::i64), {x.dim(axis)});
  return repeat_each(
      x, counts, c.has("output_size") ? c.size("output_size") : size_from(sum(counts, {0})), axis);
}

Values grids(const Call& c) {
  Dims sizes;
  for (const Tensor& x : c.tensors(0)) sizes.push_back(product(x.dims()));
  const bool swaps = c.text("indexing") == "xy" && sizes.size() >= 2;
  if (swaps) std::swap(sizes[0], sizes[1]);
  Values all;
  for (const Value& item : c[0].items) {
    const auto axis = static_cast<int>(swaps && all.size() < 2 ? 1 - all.size() : all.size());
    all.push_back(view_of_item(c, all.size(), item, [=](const Tensor& x) {
      return expand(reshape(x, with_size(Dims(sizes.size(), 1), axis, sizes[axis])), sizes);
    }));
  }
  return all;
}

Values broadcast_together(const Call& c) {
  Values all;
  for (const Tensor& wide : broadcast(c.tensors(0))) {
    all.push_back(view_of_item(c, all.size(), c[0].items[all.size()],
                               [dims = wide.dims()](const Tensor& x) { return expand(x, dims); }));
  }
  return all;
}

Tensor cartesian_product(const Call& c) {
  const Tensors all = meshgrid(c.tensors(0));
  return all.size() == 1 ? all[0] : flatten(stack(all, -1), 0, -2);
}

Tensor embedded_diagonal(const Call& c) {
  const int first = c.axis("dim1", -2, result_rank(c)), second = c.axis("dim2", -1, result_rank(c));
  const Tensor y = diag(c.self(), c.integer("offset", 0));
  const Tensor ordered = first < second ? y : swap_axes(y, -1, -2);
  return move_axis(move_axis(ordered, -2, std::min(first, second)), -1, std::max(first, second));
}

/// The first argument, with the second in place of a view of it.
Tensor overwritten(const Call& c, const Alias::View& view) {
  const auto base = std::make_shared<Alias>(c.self(), c.result());
  const Tensor old = view(c.self());
  Alias(old, c.result(), base, view).write(expand(c.converted(1), old.dims()));
  return base->read();
}

}  // namespace

Operators layout_operators() {
  return {
      {"clone _to_copy prims.convert_element_type lift_fresh_copy",
       [](const Call& c) { return c.self(); }},
      {"copy", copied},
      {"resize_", resized},
      {"cat concat concatenate", joined},
      {"stack", [](const Call& c) { return stack(parts_of(c), c.axis("dim", 0, result_rank(c))); }},
      {"vstack", stacked_vertically},
      {"hstack", stacked_horizontally},
      {"flip", flipped},
      {"fliplr", [](const Call& c) { return flip(c.self(), 1); }},
      {"flipud", [](const Call& c) { return flip(c.self(), 0); }},
      {"roll", rolled},
      {"fft_fftshift", [](const Call& c) { return fftshift(c.vector(), c.axes("dim")); }},
      {"fft_ifftshift", [](const Call& c) { return ifftshift(c.vector(), c.axes("dim")); }},
      {"rot90", rotated},
      {"repeat tile", [](const Call& c) { return tile(c.self(), c.sizes(1)); }},
      {"repeat_interleave.self_int repeat_interleave.self_Tensor repeat_interleave.Tensor",
       repeated},
      {"broadcast_tensors", broadcast_together},
      {"meshgrid meshgrid.indexing", grids},
      {"cartesian_prod", cartesian_product},
      {"pad constant_pad_nd", [](const Call& c) { return padded(c, c.text("mode")); }},
      {"reflection_pad1d reflection_pad2d reflection_pad3d",
       [](const Call& c) { return padded(c, "reflect"); }},
      {"replication_pad1d replication_pad2d replication_pad3d",
       [](const Call& c) { return padded(c, "replicate"); }},
      {"pixel_shuffle", [](const Call& c) { return shuffled(c, pixel_shuffle); }},
      {"pixel_unshuffle", [](const Call& c) { return shuffled(c, pixel_unshuffle); }},
      {"channel_shuffle", shuffled_channels},
      {"tril", [](const Call& c) { return tril(c.self(), c.size("diagonal", 0)); }},
      {"triu", [](const Call& c) { return triu(c.self(), c.size("diagonal", 0)); }},
      {"diag",
       [](const Call& c) {
         return (c.self().rank() == 1 ? diag : diagonal)(c.self(), c.integer("diagonal", 0));
       }},
      {"diag_embed", embedded_diagonal},
      {"slice_scatter",
       [](const Call& c) {
         return overwritten(
             c, [&](const Tensor& x) { return slice_of(c, x, c.tensor(1).dim(c.axis("dim", 0))); });
       }},
      {"select_scatter",
       [](const Call& c) {
         return overwritten(c, [&](const Tensor& x) { return selected(x, c.axis(2), c.size(3)); });
       }},
      {"diagonal_scatter",
       [](const Call& c) {
         return overwritten(c, [&](const Tensor& x) { return diagonal_of(c, x); });
       }},
      {"as_strided_scatter",
       [](const Call& c) {
         return overwritten(c, [&](const Tensor& x) { return strided_view(c, x); });
       }},
  };
}

}  // namespace warploom::torch
