#pragma once

// The work that a backend is asked to do. Every graph compiles to these four kinds of kernel.

#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "compile/layout.h"
#include "ir/node.h"
#include "ir/scalar_op.h"
#include "warploom/ops.h"

namespace warploom::compile {

/// An index into Program::storages.
using StorageId = int;
constexpr StorageId no_storage = -1;

/// Elements of a storage. `dtype` is always the storage's own. A weight may be quantised; the
/// layout then still counts elements, and loading one gives an f32.
struct View {
  StorageId storage = no_storage;
  DType dtype = DType::f32;
  Layout layout;

  std::int64_t offset() const { return layout.offset; }
  const Dim& dim(int axis) const { return layout.axes[axis].dim(); }
  std::int64_t size(int axis) const { return layout.axes[axis].size(); }
  bool operator==(const View&) const = default;
};

/// A run-time index: adds the value of instruction `value`, times `stride`, to an offset.
/// Outside [0, limit), the access must not happen, and the run must fail.
struct Subscript {
  int value = 0;
  Dim stride = 0;
  Dim limit = 0;

  bool operator==(const Subscript&) const = default;
};

/// A view with two axes, rows and columns, and any run-time indices.
struct Access {
  View view;
  std::vector<Subscript> subscripts;

  const Axis& rows() const { return view.layout.axes[0]; }
  const Axis& cols() const { return view.layout.axes[1]; }
  bool operator==(const Access&) const = default;
};

enum class InstrKind {
  literal,      ///< `literal`.
  load,         ///< The element at `access`.
  iota,         ///< The offset that `access` would read, as an integer. It has no storage.
  accumulator,  ///< In an epilogue: the f32 matmul result at this row and column of part `part`.
  apply,        ///< `op` on `args`.
  reduce,       ///< `reduce` over the `extent` columns of args[0], which may be uniform.
};

/// One value for each row and column. Floats other than f64 are computed in f32 and integers in 64
/// bits, whatever `dtype` says; only casts and stores round or wrap.
struct Instr {
  InstrKind kind = InstrKind::literal;
  DType dtype = DType::f32;

  /// The number of columns over which the value varies: 1 if it is uniform in each row (literals,
  /// reductions, and all that follows from them alone), else that of the store or reduction it
  /// feeds.
  Dim width = 1;

  std::vector<int> args;  ///< Earlier instructions.
  ir::ScalarOp op = ir::ScalarOp::cast;
  ir::ReduceOp reduce = ir::ReduceOp::sum;
  Dim extent = 0;
  Access access;
  ir::Number literal = 0;
  int part = 0;
};

/// Writes every row and column. The value is converted to the view's type as by a cast.
struct Store {
  Access access;
  int value = 0;
  bool is_guarded = false;  ///< If the f16 value is not finite, the run must end in a RangeFault.
};

/// The one form of fused work: scalar expressions over strided loads, with row reductions.
/// Rows are independent. An expression with one store may have it on top of a load with the same
/// layout, so an element must be read, by every reduction too, before it is written.
struct Expr {
  Dim rows = 1;
  Dim cols = 1;
  std::vector<Instr> instrs;
  std::vector<Store> stores;

  bool has_reductions() const;
};

struct RegionKernel {
  Expr expr;
};

/// For each batch, lhs [m, k] times the transpose of rhs [parts * n, k], accumulated in f32.
struct MatmulKernel {
  View lhs;  ///< [batch, m, k]
  View rhs;  ///< [batch, parts * n, k]; its type may differ from that of `lhs`, and be quantised.

  /// More than 1 when the epilogue combines several results, as a gated activation does. Column j
  /// of part p comes from row p * n + j of `rhs`.
  int parts = 1;

  /// If present, `lhs` is dense, has no storage, and is what this expression's one store holds.
  std::optional<Expr> prologue;

  /// Has batch * m rows, n columns and no reductions. Its stores are the kernel's only results, and
  /// cannot hold partial sums, as they may lie on top of its loads.
  Expr epilogue;

  /// i32 [batch], in range. `rhs` then has any number of matrices, and these name each batch's.
  std::optional<View> choices;

  std::int64_t batch() const { return lhs.size(0); }
  std::int64_t m() const { return lhs.size(1); }
  std::int64_t n() const { return rhs.size(1) / parts; }
  std::int64_t k() const { return lhs.size(2); }
};

/// warploom::attention. Every axis is simple, and the features of the queries, keys, values and
/// result are contiguous. Each of those four has a float type of its own; keys and values with
/// scales are i8.
struct AttentionKernel {
  View queries;  ///< [batch, heads, q, d]
  View keys;     ///< [slots, kv_heads, k, d]
  View values;   ///< [slots, kv_heads, k, e]
  View result;   ///< [batch, heads, q, e]

  std::optional<View> bias;         ///< f32 [batch, heads, q, k]; -inf hides a key.
  std::optional<View> key_lengths;  ///< i32 [batch]; outside [0, k], the run must fail.

  /// i32 [batch, k], with stride 0 along k if a row has one slot. Entries past a row's length are
  /// ignored; for any other outside [0, slots), the run must fail.
  std::optional<View> slots;

  /// i32 [batch, n]. Key j of a row is then key j % k of the slot that entry j / k names. Entries
  /// with no key that the row sees are ignored, and any other is checked as those of `slots` are.
  std::optional<View> pages;

  /// i32 [batch + 1]. The queries and the result then have one row, which these divide. Unless they
  /// rise from 0 to q, the run must fail.
  std::optional<View> query_starts;

  std::optional<View> key_scales, value_scales;  ///< f32 [slots, kv_heads, k, 1]
  std::optional<View> sinks;                     ///< f32 [heads]

  float scale = 1;
  Mask mask = Mask::none;  ///< Of a row's q queries, query i is at position length - q + i.
  std::int64_t window = 0;

  const Dim& row_count() const { return pages ? pages->dim(0) : queries.dim(0); }
  /// The most that a row may have.
  Dim key_count() const { return pages ? pages->dim(1) * keys.dim(2) : keys.dim(2); }
  /// For estimates of work: no more than the whole cache holds.
  std::int64_t likely_key_limit() const {
    return std::min<std::int64_t>(key_count(), keys.size(0) * keys.size(2));
  }
};

/// A primitive with a loop of its own (see ir/routine.h): a recurrence, an FFT or a custom op.
/// Every view is dense. A state that is updated in place is both an input and a result.
struct RoutineKernel {
  std::shared_ptr<const ir::Op> op;
  std::vector<std::optional<View>> inputs;
  std::vector<View> results;
};

using Kernel = std::variant<RegionKernel, MatmulKernel, AttentionKernel, RoutineKernel>;

}  // namespace warploom::compile
