#pragma once

// The ops of MIR. They are strict: axes count from the front, and nothing broadcasts or converts
// implicitly. The functions of warploom/ops.h add the expands and casts.

#include <cstdint>
#include <functional>
#include <utility>

#include "ir/node.h"
#include "ir/scalar_op.h"

namespace warploom::ir {

// ---- Leaves ----

struct Input final : Op {
  Input(std::string label, TensorSpec type, bool is_state)
      : label(std::move(label)), type(std::move(type)), is_state(is_state) {}
  std::string_view name() const override { return is_state ? "state" : "input"; }
  std::string attributes() const override { return label; }
  std::shared_ptr<const Op> at(SizeEvaluator& sizes) const override;
  Types infer(Inputs inputs) const override;

  std::string label;
  TensorSpec type;
  bool is_state;
};

struct Constant final : Op {
  Constant(Array value, std::string label) : value(std::move(value)), label(std::move(label)) {}
  std::string_view name() const override { return "constant"; }
  std::string attributes() const override { return label; }
  std::string identity() const override;
  Types infer(Inputs /*inputs*/) const override { return {value.type()}; }

  Array value;
  std::string label;
};

/// Quantised blocks that a file holds in another form. They are made each time that a device loads
/// them, so no copy stays behind.
struct Regrouped final : Op {
  using Maker = std::shared_ptr<const std::function<Array()>>;

  Regrouped(TensorType type, Maker maker, std::string label)
      : type(std::move(type)), maker(std::move(maker)), label(std::move(label)) {}
  std::string_view name() const override { return "regrouped"; }
  std::string attributes() const override { return label; }
  std::string identity() const override;
  Types infer(Inputs /*inputs*/) const override { return {type}; }

  TensorType type;
  Maker maker;
  std::string label;
};

/// A weight that is computed from constants once, when it is loaded.
struct Hoisted final : Op {
  explicit Hoisted(Tensor source) : source(std::move(source)) {}
  std::string_view name() const override { return "hoisted"; }
  std::string attributes() const override;
  std::string identity() const override;
  Types infer(Inputs /*inputs*/) const override { return {source.spec()}; }

  Tensor source;
};

/// One value in every element.
struct Literal final : Op {
  Literal(TensorSpec type, Number value) : type(std::move(type)), value(value) {}
  std::string_view name() const override { return "literal"; }
  std::string attributes() const override;
  std::string identity() const override;
  std::shared_ptr<const Op> at(SizeEvaluator& sizes) const override;
  Types infer(Inputs inputs) const override;

  TensorSpec type;
  Number value;
};

/// `count` consecutive i64 values.
struct Iota final : Op {
  explicit Iota(Dim count, Dim first = 0) : count(std::move(count)), first(std::move(first)) {}
  std::string_view name() const override { return "iota"; }
  std::string attributes() const override;
  std::string identity() const override;
  Dims sizes() const override { return {first}; }
  std::shared_ptr<const Op> at(SizeEvaluator& sizes) const override;
  Types infer(Inputs /*inputs*/) const override { return {{DType::i64, {count}}}; }

  Dim count, first;
};

// ---- Arithmetic ----

struct Elementwise final : Op {
  explicit Elementwise(ScalarOp op, DType cast_to = DType::f32) : op(op), cast_to(cast_to) {}
  std::string_view name() const override { return traits(op).name; }
  std::string attributes() const override;
  Types infer(Inputs inputs) const override;

  ScalarOp op;
  DType cast_to;
};

/// Only for weights, so it is always hoisted.
struct Quantise final : Op {
  explicit Quantise(DType dtype) : dtype(dtype) {}
  std::string_view name() const override { return "quantise"; }
  std::string attributes() const override { return std::string(to_string(dtype)); }
  Types infer(Inputs inputs) const override;

  DType dtype;
};

/// Over the last axis, which keeps size 1.
struct Reduce final : Op {
  explicit Reduce(ReduceOp op) : op(op) {}
  std::string_view name() const override { return "reduce"; }
  std::string attributes() const override { return std::string(to_string(op)); }
  Types infer(Inputs inputs) const override;

  ReduceOp op;
};

/// Floats [batch, m, k] and floats or quantised values [batch, n, k] give f32 [batch, m, n].
/// The compiler may make both FP8. They may also be u8 and i8, if k is at most 2^16.
/// With a third input, i32 [batch], the second is [count, n, k], and each batch has the matrix that
/// its entry names. Whoever makes the node has checked the range of those.
struct Dot final : Op {
  std::string_view name() const override { return "dot"; }
  Types infer(Inputs inputs) const override;
};

// ---- Views ----

/// Each element of the result is an element of the one input.
struct ViewOp : Op {};

struct Reshape final : ViewOp {
  explicit Reshape(Dims shape) : shape(std::move(shape)) {}
  std::string_view name() const override { return "reshape"; }
  std::string identity() const override;
  std::shared_ptr<const Op> at(SizeEvaluator& sizes) const override;
  Types infer(Inputs inputs) const override;

  Dims shape;
};

struct Transpose final : ViewOp {
  explicit Transpose(std::vector<int> order) : order(std::move(order)) {}
  std::string_view name() const override { return "transpose"; }
  std::string attributes() const override { return to_string(Shape(order.begin(), order.end())); }
  Types infer(Inputs inputs) const override;

  std::vector<int> order;
};

/// Repeats axes of size 1.
struct Expand final : ViewOp {
  explicit Expand(Dims shape) : shape(std::move(shape)) {}
  std::string_view name() const override { return "expand"; }
  std::string identity() const override;
  std::shared_ptr<const Op> at(SizeEvaluator& sizes) const override;
  Types infer(Inputs inputs) const override;

  Dims shape;
};

/// `count` elements from `begin` on. The step may be negative.
struct Slice final : ViewOp {
  Slice(int axis, Dim begin, Dim count, std::int64_t step)
      : axis(axis), begin(std::move(begin)), count(std::move(count)), step(step) {}
  std::string_view name() const override { return "slice"; }
  std::string attributes() const override;
  std::string identity() const override;
  Dims sizes() const override { return {begin}; }
  std::shared_ptr<const Op> at(SizeEvaluator& sizes) const override;
  Types infer(Inputs inputs) const override;

  int axis;
  Dim begin, count;
  std::int64_t step;
};

/// Replaces an axis by two: windows `step` apart, and their `size` elements, `dilation` apart.
struct Unfold final : ViewOp {
  Unfold(int axis, std::int64_t size, std::int64_t step, std::int64_t dilation)
      : axis(axis), size(size), step(step), dilation(dilation) {}
  std::string_view name() const override { return "unfold"; }
  std::string attributes() const override;
  Types infer(Inputs inputs) const override;

  int axis;
  std::int64_t size, step, dilation;
};

// ---- Data movement ----

struct Concat final : Op {
  explicit Concat(int axis) : axis(axis) {}
  std::string_view name() const override { return "concat"; }
  std::string attributes() const override { return "axis=" + std::to_string(axis); }
  Types infer(Inputs inputs) const override;

  int axis;
};

/// Inputs: values, and indices that have their shape but for `axis`.
struct Take final : Op {
  explicit Take(int axis) : axis(axis) {}
  std::string_view name() const override { return "take_along"; }
  std::string attributes() const override { return "axis=" + std::to_string(axis); }
  Types infer(Inputs inputs) const override;

  int axis;
};

/// Inputs: cache [slots, heads, capacity, d], values [batch, heads, tokens, d], the slot of each
/// row [batch], and the position of each token [batch, tokens].
struct CacheWrite final : Op {
  std::string_view name() const override { return "cache_write"; }
  Types infer(Inputs inputs) const override;
};

// ---- Questions about values ----

bool is_cast(const Tensor& x);
/// A cast from a 16-bit float or a quantised type to f32, which loses nothing.
bool is_widening(const Tensor& x);
/// A quantised value whose blocks can be laid out row by row, without decoding them.
bool is_whole_blocks(const Tensor& x);
/// A state, or a state after writes.
bool is_state_version(const Tensor& x);

}  // namespace warploom::ir
