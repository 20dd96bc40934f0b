#pragma once

// What the patterns are written with. Each looks at one value, whose inputs have been rewritten
// already, and gives its replacement or an absent tensor.

#include <optional>
#include <unordered_map>

#include "ir/primitives.h"
#include "ir/rules.h"
#include "warploom/ops.h"

namespace warploom::transforms {

using ir::always_equal;
using ir::input_of;
using ir::op_of;
using ir::ScalarOp;

bool is(const Tensor& x, ScalarOp op);
bool is(const Tensor& x, std::string_view name);

bool same_dims(const Dims& a, const Dims& b);

/// What an elementwise op was given, before it was broadcast.
Tensor unexpanded(const Tensor& x);

/// Without the casts between floats that made it, which change only its rounding.
Tensor uncast(Tensor x);

/// Also without reshapes: the same elements, in the same order.
Tensor bare(Tensor x);

/// Whether two values of one shape are equal but for rounding.
bool is_alias(const Tensor& a, const Tensor& b);

/// The first result that `match` gives for the operands of `x`, in either order, if it is an `op`.
template <typename Match>
auto either_way(const Tensor& x, ScalarOp op, const Match& match) {
  using Result = decltype(match(x, x));
  if (!is(x, op)) return Result();
  Result result = match(input_of(x, 0), input_of(x, 1));
  return result ? result : match(input_of(x, 1), input_of(x, 0));
}

/// The views that made `x`, of what `replace` gives for the value under them; absent if that is.
template <typename Replace>
Tensor through_views(Tensor x, const Replace& replace) {
  std::vector<Tensor> views;
  for (; op_of<ir::ViewOp>(x) != nullptr; x = Tensor(input_of(x))) views.push_back(x);
  Tensor y = replace(x);
  for (; y && !views.empty(); views.pop_back()) y = ir::with_inputs(views.back(), {y});
  return y;
}

struct Scaled {
  Tensor base;
  double factor = 1;
};

/// What is known of the values so far.
class Facts {
 public:
  void mark_shared(const Tensor& x) { entry(x).is_shared = true; }

  /// Whether something else reads `x`, which would then be computed twice.
  bool is_shared(const Tensor& x) { return entry(x).is_shared; }

  /// Whether `x` follows from constants alone. Asking as each value is made keeps this shallow.
  bool is_fixed(const Tensor& x);

  /// The value of all the elements of `x`, if it is one constant, or easily worked out from some.
  std::optional<double> number(const Tensor& x);

  /// `x` as a number times something else.
  Scaled without_factors(const Tensor& x);

  bool is_power(const Tensor& y, const Tensor& x, int exponent);

 private:
  struct Entry {
    Tensor value;  ///< Keeps the node's address from being used again.
    bool is_shared = false;
    std::optional<bool> is_fixed;
    bool is_folded = false;
    Tensor folded;
  };

  Entry& entry(const Tensor& x);
  Tensor folded(const Tensor& x, int depth);

  std::unordered_map<const ir::Node*, Entry> entries_;
};

// ---- The patterns ----

Tensor match_activation(const Tensor& x, Facts& facts);
Tensor match_log_sum_exp(const Tensor& x);
Tensor match_norm(const Tensor& x, Facts& facts);
Tensor match_attention(const Tensor& x, Facts& facts);
Tensor match_rotary(const Tensor& x, Facts& facts);

}  // namespace warploom::transforms
