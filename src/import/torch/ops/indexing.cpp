#include <algorithm>

#include "import/torch/operators.h"
#include "ops/bags.h"

namespace warploom::torch {
namespace {

/// A list of indices, such as that of x[:, rows, mask], with masks turned into coordinates.
struct Selection {
  std::vector<int> order;  ///< The indexed axes, and then the others.
  Tensors indices;         ///< One for each indexed axis, all of one shape.
  int place = 0;           ///< Where their axes go among the others.
};

bool is_mask(const Tensor& x) { return x.dtype() == DType::boolean || x.dtype() == DType::u8; }

Selection selection_of(const Tensor& x, const Values& list) {
  Selection selection;
  int axis = 0;
  for (const Value& item : list) {
    if (!item.tensor) {
      ++axis;
      continue;
    }
    if (is_mask(item.tensor) && item.tensor.rank() == 0) refuse("a mask of rank 0");
    for (const Tensor& index :
         is_mask(item.tensor) ? unstack(trimmed(nonzero(item.tensor)), 1) : Tensors{item.tensor}) {
      selection.order.push_back(axis++);
      selection.indices.push_back(cast(index, DType::i64));
    }
  }
  std::vector<int>& order = selection.order;
  require(!order.empty() && order.back() < x.rank(), "the indices do not fit {}",
          to_string(x.spec()));
  selection.indices = broadcast(selection.indices);
  if (order.back() - order.front() + 1 == std::ssize(order)) selection.place = order.front();
  for (axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(order, axis) == 0) order.push_back(axis);
  }
  return selection;
}

/// The order that takes the first `count` axes to just after the next `place`.
std::vector<int> rotation(int rank, int count, int place) {
  std::vector<int> order = ir::identity_order(rank);
  std::rotate(order.begin(), order.begin() + count, order.begin() + count + place);
  return order;
}

Tensor indexed(const Call& c) {
  const Tensor x = c.self();
  const auto [order, indices, place] = selection_of(x, c[1].items);
  if (indices.size() == 1) return gather(x, wrap_indices(indices[0], x.dim(place)), place);
  const Tensor y = gather_nd(transpose(x, order), stack(indices, -1), 0, /*from_end=*/true);
  return transpose(y, rotation(y.rank(), indices[0].rank(), place));
}

/// With one mask, and the same values for every place in it, nothing need be counted.
Tensor put_under_mask(const Tensor& x, const Values& list, const Tensor& values, bool adds) {
  const auto is_given = [](const Value& item) { return !item.is_none(); };
  if (std::ranges::count_if(list, is_given) != 1) return {};
  const auto given = std::ranges::find_if(list, is_given);
  const Tensor& mask = given->tensor;
  const auto after = static_cast<int>(x.rank() - (given - list.begin()) - mask.rank());
  const bool is_single = always_equal(product(values.dims()), 1);
  if (!is_mask(mask) || after < 0 || (values.rank() > after && !is_single)) return {};
  const Tensor update = is_single ? reshape(values, {}) : values;
  return where(reshape(cast(mask, DType::boolean), mask.dims() + Dims(after, 1)),
               adds ? cast(cast(x, working_type(x.dtype())) + update, x.dtype()) : update, x);
}

Tensor put(const Call& c) {
  const Tensor x = c.self();
  Tensor values = c.converted(2);
  const ScatterOptions options{c.flag("accumulate") ? ScatterMode::add : ScatterMode::replace,
                               /*from_end=*/true};
  if (Tensor y = put_under_mask(x, c[1].items, values, c.flag("accumulate"))) return y;
  const auto [order, indices, place] = selection_of(x, c[1].items);
  const int count = indices[0].rank(), rank = x.rank() - static_cast<int>(indices.size()) + count;
  const Dims own = Dims(rank, 1) + values.dims();
  values = reshape(values, Dims(own.end() - rank, own.end()));
  if (indices.size() == 1) return scatter(x, indices[0], values, place, options);
  const Tensor y = scatter_nd(transpose(x, order), stack(indices, -1),
                              transpose(values, rotation(rank, place, count)), options);
  std::vector<int> back(order.size());
  for (int axis = 0; axis < x.rank(); ++axis) back[order[axis]] = axis;
  return transpose(y, back);
}

/// The part of `x` that is as large as `index`, along all axes but one.
Tensor cropped(Tensor x, const Tensor& index, int spared = -1) {
  require(x.rank() == index.rank(), "needs an index of the rank of {}", to_string(x.spec()));
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != spared) x = slice(x, axis, 0, index.dim(axis));
  }
  return x;
}

bool is_empty(const Tensor& x) { return always_equal(product(x.dims()), 0); }

Tensor gathered(const Call& c) {
  const Tensor index = c.vector(2);
  if (is_empty(index)) return full(index.dims(), 0, c.dtype());
  return take_along(cropped(c.vector(), index, c.axis(1)), index, c.axis(1));
}

Tensor taken_along(const Call& c) {
  if (!c.has("dim")) return gather(flatten(c.vector()), flatten(c.vector(1)));
  const int axis = c.axis("dim");
  return take_along(c.vector(), wrap_indices(c.vector(1), c.vector().dim(axis)), axis);
}

using Placing = std::function<Tensor(const Tensor& x, const Tensor& updates, ScatterMode)>;

Tensor reduced_into(const Call& c, const Tensor& updates, std::string_view reduction,
                    const Placing& place) {
  using enum ScatterMode;
  const std::map<std::string_view, ScatterMode> modes{
      {"", replace},     {"add", add},  {"sum", add},  {"mean", add},
      {"multiply", mul}, {"prod", mul}, {"amin", min}, {"amax", max}};
  require(modes.contains(reduction), "there is no reduction '{}'", reduction);
  const ScatterMode mode = modes.at(reduction);
  const auto all = [](const Tensor& like, double value) {
    return full(like.dims(), value, like.dtype());
  };
  const auto total = [&](Tensor x, const Tensor& terms) {
    if (!c.flag("include_self", true)) {
      x = place(x, mode == add ? all(terms, 0) : mode == mul ? all(terms, 1) : terms, replace);
    }
    return place(x, terms, mode);
  };
  const Tensor x = c.vector();
  if (reduction != "mean") return total(x, updates);
  const DType dtype = working_type(x.dtype());
  const Tensor sums = total(cast(x, dtype), cast(updates, dtype));
  const Tensor counts = total(all(sums, 1), full(updates.dims(), 1, dtype));
  return is_float(dtype) ? sums / counts : floor_divide(sums, counts);
}

Tensor scattered(const Call& c, std::string_view reduction) {
  const Tensor index = c.vector(2);
  if (is_empty(index)) return c.self();
  const int axis = c.axis(1);
  const Tensor given = c.converted(3);
  const Tensor updates = given.rank() == 0 ? expand(given, index.dims()) : cropped(given, index);
  return reduced_into(
      c, updates, reduction, [&](const Tensor& x, const Tensor& values, ScatterMode mode) {
        return slice_update(x, put_along(cropped(x, index, axis), index, values, axis, {mode}), {});
      });
}

/// Of whole slices along an axis.
Tensor scattered_slices(const Call& c, std::string_view reduction) {
  Tensor updates = c.converted(3);
  if (c.has("alpha")) updates = cast(c.operand(3) * c.operand("alpha"), c.dtype());
  return reduced_into(
      c, updates, reduction, [&](const Tensor& x, const Tensor& values, ScatterMode mode) {
        return scatter(x, c.vector(2), values, c.axis(1), {mode, /*from_end=*/true});
      });
}

Tensor scattered_under_mask(const Call& c) {
  const Tensors both = broadcast({c.self(), cast(c.tensor(1), DType::boolean)});
  const Tensor source = flatten(cast(c.vector(2), c.dtype())),
               flags = reshape(both[1], {product(both[1].dims())});
  // A first element that no true place takes, so that the source may be empty.
  const Tensor values = gather(pad(source, 0, 1, 0), cumsum(flags, 0));
  return where(both[1], reshape(values, both[1].dims()), both[0]);
}

Tensor selected_by_mask(const Call& c) {
  const Tensors both = broadcast({c.vector(), c.vector(1)});
  return gather(flatten(both[0]), squeeze(trimmed(nonzero(flatten(both[1]))), 1));
}

Tensor one_hot_rows(const Call& c) {
  const Tensor x = c.self();
  const Dim depth = c.size("num_classes", -1);
  const Dim classes = always_equal(depth, -1) ? size_from(max(flatten(x), {0}) + 1) : depth;
  // Looking a class up makes the run throw if there is none.
  return one_hot(gather(arange(classes, DType::i64), x), classes, -1, c.dtype());
}

Tensor pooled_bags(const Call& c) {
  const Tensor offsets = c.tensor(2);
  const std::int64_t mode = c.integer("mode", 0), padding = c.integer("padding_idx", -1);
  // In the ops that this one calls, -1 stands for none.
  const bool counts_back =
      c.node().target == "embedding_bag.padding_idx" && c.has("padding_idx") && padding < 0;
  const bool has_end = c.flag("include_last_offset");
  const Tensor starts = slice(offsets, 0, 0, offsets.dim(0) - (has_end ? 1 : 0));
  return ops::embedding_bag(
      c.self(), c.tensor(1), starts,
      {mode == 0   ? ops::BagPooling::sum
       : mode == 1 ? ops::BagPooling::mean
                   : ops::BagPooling::max,
       c["per_sample_weights"].tensor, counts_back ? padding + c.self().size(0) : padding});
}

Tensor counted_integers(const Call& c) {
  const Tensor x = cast(c.self(), DType::i64);
  const Dim bins = size_from(maximum(max(pad(x, 0, 0, 1, -1), {0}) + 1, c.size("minlength", 0)));
  const Tensor weights = c.has("weights") ? c.converted("weights") : full({}, 1, c.dtype());
  return scatter(full({bins}, 0, c.dtype()), x, weights, 0, {ScatterMode::add});
}

Tensor histogram(const Call& c) {
  const Tensor x = widened(flatten(c.vector()));
  const bool is_fitted = c.real("min", 0) == c.real("max", 0);
  const auto edge = [&](Key key) { return full({}, c.real(key, 0), x.dtype()); };
  return ops::histogram(x, c.size("bins", 100), is_fitted ? min(x, {0}) : edge("min"),
                        is_fitted ? max(x, {0}) : edge("max"));
}

}  // namespace

Operators indexing_operators() {
  return {
      {"index.Tensor _unsafe_index.Tensor", indexed},
      {"index_put _unsafe_index_put", put},
      {"index_select", [](const Call& c) { return gather(c.vector(), c.vector(2), c.axis(1)); }},
      {"embedding", [](const Call& c) { return gather(c.self(), c.tensor(1)); }},
      {"embedding_bag.padding_idx _embedding_bag _embedding_bag_forward_only", pooled_bags},
      {"gather", gathered},
      {"take_along_dim", taken_along},
      {"take",
       [](const Call& c) {
         return gather(flatten(c.vector()), wrap_indices(c.tensor(1), product(c.self().dims())));
       }},
      {"scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two",
       [](const Call& c) { return scattered(c, c.text("reduce")); }},
      {"scatter_add", [](const Call& c) { return scattered(c, "sum"); }},
      {"index_copy index_fill.int_Scalar index_fill.int_Tensor index_reduce",
       [](const Call& c) { return scattered_slices(c, c.text("reduce")); }},
      {"index_add", [](const Call& c) { return scattered_slices(c, "sum"); }},
      {"masked_scatter", scattered_under_mask},
      {"masked_select", selected_by_mask},
      {"nonzero argwhere", [](const Call& c) { return trimmed(nonzero(c.self())); }},
      {"nonzero_numpy where",
       [](const Call& c) { return unstack(trimmed(nonzero(c.vector())), 1); }},
      {"one_hot", one_hot_rows},
      {"bincount", counted_integers},
      {"histc", histogram},
  };
}

}  // namespace warploom::torch
