#include "import/torch/alias.h"

#include "base/fail.h"
#include "ir/primitives.h"
#include "ir/rules.h"
#include "warploom/ops/indexing.h"
#include "warploom/ops/shapes.h"

namespace warploom::torch {
namespace {

constexpr int max_view_depth = 2048;

/// The input of a layout op, changed so that the op gives `part`; absent for any other op.
Tensor undone(const Tensor& view, const Tensor& part) {
  if (ir::op_of<ir::Reshape>(view) != nullptr) return reshape(part, ir::input_of(view).dims());
  if (const auto* turn = ir::op_of<ir::Transpose>(view)) {
    std::vector<int> back(turn->order.size());
    for (int axis = 0; axis < part.rank(); ++axis) back[turn->order[axis]] = axis;
    return transpose(part, back);
  }
  const auto* cut = ir::op_of<ir::Slice>(view);
  if (cut == nullptr) return {};
  const Tensor& whole = ir::input_of(view);
  if (cut->step != 1) {
    return scatter(whole, arange(cut->count, DType::i64) * cut->step + cut->begin, part, cut->axis);
  }
  const Tensor after = slice(whole, cut->axis, cut->begin + cut->count, whole.dim(cut->axis));
  std::vector<Tensor> parts{part};
  if (!ir::always_equal(cut->begin, 0))
    parts.insert(parts.begin(), slice(whole, cut->axis, 0, cut->begin));
  if (!ir::always_equal(after.dim(cut->axis), 0)) parts.push_back(after);
  return concat(parts, cut->axis);
}

/// `base`, with `part` in place of what `view` takes from it.
Tensor merged(const Tensor& base, const Alias::View& view, const Tensor& part) {
  Tensor step = view(base), result = part;
  for (; result && !ir::same(step, base); step = Tensor(ir::input_of(step))) {
    result = undone(step, result);
    if (!result) break;
  }
  if (result) return result;
  // Any view at all shows where its elements are, if it is taken of their positions.
  const Tensor positions = view(reshape(arange(product(base.dims()), DType::i64), base.dims()));
  return reshape(scatter(flatten(base), positions, part), base.dims());
}

}  // namespace

Alias::Alias(Tensor value, const TensorMeta& meta) : value_(std::move(value)), meta_(meta) {}

Alias::Alias(Tensor value, const TensorMeta& meta, std::shared_ptr<Alias> base, View view)
    : value_(std::move(value)),
      meta_(meta),
      base_(std::move(base)),
      view_(std::move(view)),
      memory_(base_->memory_),
      depth_(base_->depth_ + 1),
      writes_(memory_->writes_) {
  if (depth_ > max_view_depth)
    fail(ErrorKind::unsupported, "views nest more than {} deep, which is the limit",
         max_view_depth);
}

const Tensor& Alias::read() {
  if (writes_ != memory_->writes_) {
    value_ = view_(base_->read());
    writes_ = memory_->writes_;
  }
  return value_;
}

void Alias::write(const Tensor& value) {
  if (base_) {
    if (meta_.dtype != base_->meta_.dtype)
      fail(ErrorKind::unsupported, "a write through a view of another type is not supported");
    base_->write(merged(base_->read(), view_, value));
    writes_ = memory_->writes_;
  } else {
    ++writes_;
  }
  value_ = value;
}

std::shared_ptr<Alias> Alias::root_of(std::shared_ptr<Alias> alias) {
  while (alias->base_) alias = alias->base_;
  return alias;
}

}  // namespace warploom::torch
