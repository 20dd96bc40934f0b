#include "ir/primitives.h"

#include <algorithm>

#include "ir/polynomial.h"
#include "ir/printer.h"
#include "ir/quantise.h"
#include "ir/routine.h"
#include "ir/rules.h"

namespace warploom::ir {
namespace {

void require_axis(const Tensor& x, int axis) {
  require(axis >= 0 && axis < x.rank(), "there is no axis {}", axis);
}

void require_operand_kind(OperandRule rule, DType dtype) {
  switch (rule) {
    case OperandRule::any: return;
    case OperandRule::numeric: return require(dtype != DType::boolean, "needs numbers");
    case OperandRule::floating: return require(is_float(dtype), "needs floats");
    case OperandRule::integer: return require(is_integer(dtype), "needs integers");
    case OperandRule::boolean: return require(dtype == DType::boolean, "needs booleans");
  }
}

bool equal_but_for(int axis, const Tensor& a, const Tensor& b) {
  return a.rank() == b.rank() &&
         can_equal(with_size(a.dims(), axis, 0), with_size(b.dims(), axis, 0));
}

}  // namespace

Types Input::infer(Inputs /*inputs*/) const {
  require(!label.empty(), "needs a name");
  require(!is_quantised(type.dtype), "only constants can be {}", to_string(type.dtype));
  return {type};
}

// Arrays are immutable while shared, so their address stands for their contents.
std::string Constant::identity() const {
  return fmt::format("{} {}", static_cast<const void*>(value.bytes().data()),
                     to_string(value.type()));
}

std::string Regrouped::identity() const {
  return fmt::format("{} {}", static_cast<const void*>(maker.get()), to_string(type));
}

std::string Hoisted::attributes() const { return summarise(source); }

std::string Hoisted::identity() const { return fingerprint(source); }

std::string Literal::attributes() const {
  if (type.dtype == DType::f64) return fmt::format("{}", static_cast<double>(value));
  if (is_float(type.dtype)) return fmt::format("{}", static_cast<float>(value));
  if (type.dtype == DType::u64) return std::to_string(static_cast<std::uint64_t>(value));
  return std::to_string(static_cast<std::int64_t>(value));
}

std::string Literal::identity() const {
  return fmt::format("{} {} {}", attributes(), to_string(type.dtype), key_of(type.shape));
}

Types Literal::infer(Inputs /*inputs*/) const {
  require(!is_quantised(type.dtype), "only constants can be {}", to_string(type.dtype));
  require(is_float(type.dtype) || holds_exactly(type.dtype, value), "{} cannot hold {}",
          to_string(type.dtype), value);
  return {type};
}

std::string Iota::attributes() const {
  return first.is_number() && first == 0 ? to_string(count)
                                         : fmt::format("{} from {}", count, first);
}

std::string Iota::identity() const { return key_of(Dims{count, first}); }

std::string Elementwise::attributes() const {
  return op == ScalarOp::cast ? std::string(to_string(cast_to)) : std::string();
}

Types Elementwise::infer(Inputs inputs) const {
  const ScalarOpTraits& rules = traits(op);
  require(std::ssize(inputs) == rules.arity, "takes {} operands", rules.arity);
  const TensorSpec& type = inputs.back().spec();
  require_operand_kind(rules.operands, type.dtype);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (op == ScalarOp::select && i == 0) {
      require(can_equal(inputs[0].spec(), {DType::boolean, type.shape}),
              "the condition must be boolean, with the shape of the values");
    } else {
      require(can_equal(inputs[i].spec(), type), "the operands must have one type and shape");
    }
  }
  if (op == ScalarOp::cast) {
    return {{cast_to, type.shape}};
  }
  return {{rules.compares ? DType::boolean : type.dtype, type.shape}};
}

Types Quantise::infer(Inputs inputs) const {
  const TensorSpec type{dtype, inputs[0].dims()};
  require((is_float(inputs[0].dtype()) || inputs[0].dtype() == dtype) && is_quantised(dtype) &&
              type.bytes() > 0,
          "needs floats, and a quantised type in place of {}", to_string(dtype));
  require_quantiser(dtype);
  return {type};
}

Types Reduce::infer(Inputs inputs) const {
  const Tensor& x = inputs[0];
  require_axis(x, 0);
  require_operand_kind(OperandRule::numeric, x.dtype());
  return {{x.dtype(), with_size(x.dims(), -1, 1)}};
}

Types Dot::infer(Inputs inputs) const {
  const Tensor &a = inputs[0], &b = inputs[1];
  const bool both_fp8 = a.dtype() == DType::fp8 && b.dtype() == DType::fp8;
  const bool are_bytes = a.dtype() == DType::u8 && b.dtype() == DType::i8;
  require(both_fp8 || are_bytes ||
              (is_float(a.dtype()) && (is_float(b.dtype()) || is_quantised(b.dtype()))),
          "needs floats");
  if (inputs.size() == 3) {
    require(a.rank() == 3 && b.rank() == 3 && can_equal(a.dim(2), b.dim(2)) &&
                can_equal(inputs[2].spec(), TensorSpec{DType::i32, {a.dim(0)}}),
            "needs [batch, m, k], [count, n, k] and i32 [batch]");
  } else {
    require(a.rank() == 3 && equal_but_for(1, a, b), "needs [batch, m, k] and [batch, n, k]");
  }
  return {{DType::f32, {a.dim(0), a.dim(1), b.dim(1)}}};
}

std::string Reshape::identity() const { return key_of(shape); }

Types Reshape::infer(Inputs inputs) const {
  const Dim count = element_count(inputs[0].dims());
  require(can_equal(element_count(shape), count), "{} elements do not fill {}", count,
          to_string(shape));
  return {{inputs[0].dtype(), shape}};
}

Types Transpose::infer(Inputs inputs) const {
  const Tensor& x = inputs[0];
  require(std::ranges::is_permutation(order, identity_order(x.rank())),
          "the order {} must name each axis once", attributes());
  Dims shape(order.size());
  std::ranges::transform(order, shape.begin(), [&](int axis) { return x.dim(axis); });
  return {{x.dtype(), shape}};
}

std::string Expand::identity() const { return key_of(shape); }

Types Expand::infer(Inputs inputs) const {
  const Tensor& x = inputs[0];
  require(x.dims().size() == shape.size() && broadcasts_to(x.dims(), shape),
          "only axes of size 1 can grow, so {} is out of reach", to_string(shape));
  return {{x.dtype(), shape}};
}

std::string Slice::attributes() const {
  return fmt::format("axis={} begin={} count={} step={}", axis, begin, count, step);
}

std::string Slice::identity() const { return key_of(Dims{axis, begin, count, step}); }

Types Slice::infer(Inputs inputs) const {
  const Tensor& x = inputs[0];
  require_axis(x, axis);
  const Dim last = begin + (count - 1) * step;
  require(count == 0 || (can_fit(0, step < 0 ? last : begin) &&
                         can_fit((step < 0 ? begin : last) + 1, x.dim(axis))),
          "{} reaches outside the axis", attributes());
  return {{x.dtype(), with_size(x.dims(), axis, count)}};
}

std::string Unfold::attributes() const {
  return fmt::format("axis={} size={} step={} dilation={}", axis, size, step, dilation);
}

Types Unfold::infer(Inputs inputs) const {
  const Tensor& x = inputs[0];
  require_axis(x, axis);
  const std::int64_t reach = (size - 1) * dilation + 1;
  require(size > 0 && step > 0 && dilation > 0 && can_fit(reach, x.dim(axis)),
          "no window of {} fits", attributes());
  Dims shape = with_size(x.dims(), axis, size);
  shape.insert(shape.begin() + axis, (x.dim(axis) - reach) / step + 1);
  return {{x.dtype(), shape}};
}

Types Concat::infer(Inputs inputs) const {
  const Tensor& first = inputs[0];
  require_axis(first, axis);
  Dim total;
  for (const Tensor& part : inputs) {
    require(part.dtype() == first.dtype() && equal_but_for(axis, part, first),
            "the parts may differ only along axis {}", axis);
    total += part.dim(axis);
  }
  return {{first.dtype(), with_size(first.dims(), axis, total)}};
}

Types Take::infer(Inputs inputs) const {
  const Tensor &x = inputs[0], &indices = inputs[1];
  require_axis(x, axis);
  require(is_integer(indices.dtype()), "the indices must be integers");
  require(equal_but_for(axis, x, indices), "the shapes may differ only along axis {}", axis);
  return {{x.dtype(), indices.dims()}};
}

Types CacheWrite::infer(Inputs inputs) const {
  const Tensor &cache = inputs[0], &values = inputs[1], &slots = inputs[2], &positions = inputs[3];
  require(is_state_version(cache), "the cache must be a state, or the result of a cache_write");
  require(cache.rank() == 4 && values.rank() == 4 && values.dtype() == cache.dtype() &&
              can_equal(values.dim(1), cache.dim(1)) && can_equal(values.dim(3), cache.dim(3)),
          "needs a cache [slots, heads, capacity, d] and values [batch, heads, tokens, d]");
  require(can_fit(values.dim(2), cache.dim(2)), "{} tokens exceed the cache's capacity of {}",
          values.dim(2), cache.dim(2));
  require(is_integer(slots.dtype()) && can_equal(slots.dims(), Dims{values.dim(0)}),
          "the slots must be integers [batch]");
  require(is_integer(positions.dtype()) &&
              can_equal(positions.dims(), Dims{values.dim(0), values.dim(2)}),
          "the positions must be integers [batch, tokens]");
  return {cache.spec()};
}

std::shared_ptr<const Op> Input::at(SizeEvaluator& sizes) const {
  return std::make_shared<Input>(label, TensorSpec{type.dtype, sizes(type.shape)}, is_state);
}

std::shared_ptr<const Op> Literal::at(SizeEvaluator& sizes) const {
  return std::make_shared<Literal>(TensorSpec{type.dtype, sizes(type.shape)}, value);
}

std::shared_ptr<const Op> Iota::at(SizeEvaluator& sizes) const {
  return std::make_shared<Iota>(sizes(count), sizes(first));
}

std::shared_ptr<const Op> Reshape::at(SizeEvaluator& sizes) const {
  return std::make_shared<Reshape>(sizes(shape));
}

std::shared_ptr<const Op> Expand::at(SizeEvaluator& sizes) const {
  return std::make_shared<Expand>(sizes(shape));
}

std::shared_ptr<const Op> Slice::at(SizeEvaluator& sizes) const {
  return std::make_shared<Slice>(axis, sizes(begin), sizes(count), step);
}

bool is_cast(const Tensor& x) {
  const auto* elementwise = op_of<Elementwise>(x);
  return elementwise != nullptr && elementwise->op == ScalarOp::cast;
}

bool is_widening(const Tensor& x) {
  if (!is_cast(x) || x.dtype() != DType::f32) return false;
  const DType narrow = input_of(x).dtype();
  return narrow == DType::f16 || narrow == DType::bf16 || is_quantised(narrow);
}

bool is_whole_blocks(const Tensor& x) {
  if (!is_quantised(x.dtype()) || !x.node().has_fixed_sizes()) return false;
  if (const auto* cut = op_of<Slice>(x)) {
    return x.rank() > 1 && cut->axis == 0 && cut->step == 1 && is_whole_blocks(input_of(x));
  }
  if (op_of<Reshape>(x) != nullptr || op_of<Concat>(x) != nullptr) {
    const auto* concat = op_of<Concat>(x);
    return x.dim(-1) % block_of(x.dtype()).elements == 0 &&
           (concat == nullptr || concat->axis == 0) &&
           std::ranges::all_of(x.node().inputs, is_whole_blocks);
  }
  return op_of<Constant>(x) != nullptr || op_of<Regrouped>(x) != nullptr ||
         op_of<Quantise>(x) != nullptr || op_of<Hoisted>(x) != nullptr;
}

bool is_state_version(const Tensor& x) {
  if (const auto* routine = op_of<Routine>(x)) return routine->is_in_place() && x.result() == 0;
  const auto* port = op_of<Input>(x);
  return port != nullptr ? port->is_state : op_of<CacheWrite>(x) != nullptr;
}

}  // namespace warploom::ir
