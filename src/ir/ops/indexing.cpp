#include "ir/primitives.h"
#include "ir/rules.h"
#include "warploom/ops.h"

namespace warploom {
namespace {

using namespace ir;

struct Gather final : Composite {
  explicit Gather(int axis) : axis(axis) {}
  std::string_view name() const override { return "gather"; }
  std::string attributes() const override { return fmt::format("axis={}", axis); }

  Types infer(Inputs inputs) const override {
    const Tensor &x = inputs[0], &indices = inputs[1];
    require(is_integer(indices.dtype()), "the indices must be integers");
    return {{x.dtype(), sub_shape(x.dims(), 0, axis) + indices.dims() +
                            sub_shape(x.dims(), axis + 1, x.rank())}};
  }

  std::vector<Tensor> decompose(Inputs inputs) const override {
    const Tensor& x = inputs[0];
    const Tensor indices = reshape(inputs[1], with_size(Dims(x.rank(), 1), axis, -1));
    return {reshape(take_along(x, indices, axis), infer(inputs)[0].shape)};
  }

  int axis;
};

}  // namespace

Tensor gather(const Tensor& x, const Tensor& indices, int axis) {
  return make<Gather>({x, indices}, resolve_axis("gather", x, axis));
}

Tensor take_along(const Tensor& x, const Tensor& indices, int axis) {
  axis = resolve_axis("take_along", x, axis);
  std::optional<Dims> others;
  if (x.rank() == indices.rank()) {
    others = broadcast_shapes(with_size(x.dims(), axis, 1), with_size(indices.dims(), axis, 1));
  }
  if (!others) {
    reject("take_along: the ranks must be equal, and all axes but {} must broadcast{}", axis,
           describe_operands(std::vector{x, indices}));
  }
  return make<Take>({expand(x, with_size(*others, axis, x.dim(axis))),
                     expand(indices, with_size(*others, axis, indices.dim(axis)))},
                    axis);
}

Tensor cache_write(const Tensor& cache, const Tensor& values, const Tensor& starts,
                   const Tensor& slots) {
  if (cache.rank() != 4 || values.rank() != 4 || !can_equal(starts.dims(), Dims{values.dim(0)}) ||
      !is_integer(starts.dtype())) {
    reject("cache_write: needs a cache and values of rank 4, and integer starts [batch]{}",
           describe_operands(std::vector{cache, values, starts}));
  }
  const Dim& batch = values.dim(0);
  if (!slots && !can_fit(batch, cache.dim(0))) {
    reject("cache_write: {} rows do not fit in {} slots", batch, cache.dim(0));
  }
  return make<CacheWrite>({cache, cast(values, cache.dtype()), slots ? slots : arange(batch),
                           unsqueeze(starts, 1) + arange(values.dim(2))});
}

}  // namespace warploom
