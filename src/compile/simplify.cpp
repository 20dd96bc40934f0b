#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "compile/boundaries.h"
#include "compile/passes.h"
#include "compile/precision.h"
#include "ir/composites.h"
#include "ir/constant_facts.h"
#include "ir/evaluate.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"

namespace warploom::compile {
namespace {

using namespace ir;

Tensor literal(const TensorSpec& type, Number value) { return make<Literal>({}, type, value); }

bool is_literal(const Tensor& x, Number value) {
  const auto* leaf = op_of<Literal>(x);
  return leaf != nullptr && leaf->value == value;
}

bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

bool is_exact_cast(const Tensor& x) {
  return is_widening(x) || (is_cast(x) && x.dtype() == DType::f64 && is_float(input_of(x).dtype()));
}

bool moves_only_unit_axes(const Tensor& x, std::vector<int> order) {
  std::erase_if(order, [&](int axis) { return known_equal(x.dim(axis), 1); });
  return std::ranges::is_sorted(order);
}

/// A broadcast, or a value that is scattered already: no order suits it better than another.
bool is_unordered(const Tensor& x) {
  if (op_of<Slice>(x) != nullptr) return is_unordered(input_of(x));
  return op_of<Expand>(x) != nullptr || op_of<Literal>(x) != nullptr ||
         (op_of<Reshape>(x) != nullptr && op_of<Transpose>(input_of(x)) != nullptr);
}

/// The transpose that stands between `x` and a value in its natural order.
const Transpose* transpose_of(const Tensor& x) {
  const Tensor stored = as_stored(x);
  const auto* op = op_of<Transpose>(stored);
  return op != nullptr && !is_unordered(input_of(stored)) ? op : nullptr;
}

class Interner {
 public:
  /// The first value seen that is the same op on the same inputs.
  Tensor operator()(const Tensor& x) {
    const Node& node = x.node();
    std::string key = node.op->identity();
    key.append(1, '\0').append(node.op->name()).append(1, '\0');
    for (const Tensor& input : node.inputs) {
      const std::array<std::intptr_t, 2> value{
          input ? reinterpret_cast<std::intptr_t>(&input.node()) : 0, input ? input.result() : 0};
      key.append(reinterpret_cast<const char*>(&value), sizeof value);
    }
    return Node::sibling(known_.try_emplace(std::move(key), x).first->second, x.result());
  }

 private:
  std::unordered_map<std::string, Tensor> known_;
};

/// Each rule returns a simpler value, or an absent tensor if it does not apply.
class Simplifier {
 public:
  /// `x` must have simplified inputs.
  Tensor operator()(const Tensor& x) {
    for (const auto rule :
         {&Simplifier::fold_literals, &Simplifier::fold_constants, &Simplifier::drop_identity,
          &Simplifier::drop_open_mask, &Simplifier::merge_views, &Simplifier::widen_late,
          &Simplifier::narrow_early, &Simplifier::transpose_late}) {
      if (const Tensor simpler = (this->*rule)(x)) return (*this)(simpler);
    }
    Tensor first = intern_(x);
    note_reductions(first);
    return first;
  }

 private:
  Tensor fold_literals(const Tensor& x) {
    if (const auto* leaf = op_of<Constant>(x); leaf != nullptr && leaf->value.size() == 1) {
      return literal(x.spec(), read_element(x.dtype(), leaf->value.bytes().data(), 0));
    }
    if (const auto* leaf = op_of<Iota>(x); leaf != nullptr && leaf->first.is_number()) {
      if (x.dim(0) == 1) return literal(x.spec(), static_cast<std::int64_t>(leaf->first));
    }
    const auto* elementwise = op_of<Elementwise>(x);
    if (elementwise == nullptr && op_of<ViewOp>(x) == nullptr) return {};
    std::vector<Number> values;
    for (const Tensor& input : x.node().inputs) {
      if (op_of<Literal>(input) == nullptr) return {};
      values.push_back(op_of<Literal>(input)->value);
    }
    if (elementwise != nullptr) {
      values = {evaluate(elementwise->op, x.dtype(), values, input_of(x).dtype())};
    }
    return literal(x.spec(), evaluate(ScalarOp::cast, x.dtype(), values));
  }

  Tensor fold_constants(const Tensor& x) {
    const std::vector<Tensor>& inputs = x.node().inputs;
    const auto is_constant = [](const Tensor& input) {
      return input && op_of<Constant>(input) != nullptr;
    };
    const auto is_foldable = [&](const Tensor& input) {
      return input && is_small(input) && (is_constant(input) || op_of<Literal>(input) != nullptr);
    };
    if (!is_small(x) || is_quantised(x.dtype()) || std::ranges::none_of(inputs, is_constant) ||
        !std::ranges::all_of(inputs, is_foldable)) {
      return {};
    }
    return constant(evaluate(Graph().output("value", x)).at("value"), "folded");
  }

  Tensor drop_identity(const Tensor& x) {
    const auto* elementwise = op_of<Elementwise>(x);
    if (elementwise == nullptr) return {};
    const std::vector<Tensor>& operands = x.node().inputs;
    const auto without = [&](Number neutral, bool commutes) {
      if (is_literal(operands[1], neutral)) return operands[0];
      return commutes && is_literal(operands[0], neutral) ? operands[1] : Tensor();
    };
    switch (elementwise->op) {
      case ScalarOp::add: return without(0, true);
      case ScalarOp::sub: return without(0, false);
      case ScalarOp::mul: return without(1, true);
      case ScalarOp::div: return as_product(x);
      case ScalarOp::select:
        if (op_of<Literal>(operands[0]) == nullptr) return {};
        return operands[is_literal(operands[0], 1) ? 1 : 2];
      case ScalarOp::cast:
        return is_exact_cast(operands[0]) ? cast(input_of(operands[0]), x.dtype()) : Tensor();
      default: return {};
    }
  }

  /// A quotient by a power of two is exactly a product.
  Tensor as_product(const Tensor& x) {
    const Tensor& dividend = input_of(x);
    const auto* divisor = op_of<Literal>(input_of(x, 1));
    if (divisor == nullptr) return {};
    if (divisor->value == 1) return dividend;
    int exponent = 0;
    const auto value = static_cast<double>(divisor->value);
    if (x.dtype() != DType::f32 || std::frexp(value, &exponent) != 0.5 || std::abs(exponent) > 64)
      return {};
    return make<Elementwise>({dividend, (*this)(literal(x.spec(), 1 / value))}, ScalarOp::mul,
                             x.dtype());
  }

  /// Where transformers has no mask to apply, it builds one from `arange(n) >= 0`.
  Tensor drop_open_mask(const Tensor& x) {
    if (op_of<Attention>(x) != nullptr) {
      const Tensor& bias = input_of(x, Attention::bias);
      if (!bias || !is_literal(bias, 0)) return {};
      std::vector<Tensor> inputs = x.node().inputs;
      inputs[Attention::bias] = Tensor();
      return with_inputs(x, std::move(inputs));
    }
    const auto* test = op_of<Elementwise>(x);
    if (test == nullptr || test->op != ScalarOp::less_equal || !is_literal(input_of(x), 0))
      return {};
    const auto* places = op_of<Iota>(base_of(input_of(x, 1)));
    return places != nullptr && always_equal(places->first, 0) ? literal(x.spec(), 1) : Tensor();
  }

  Tensor merge_views(const Tensor& x) {
    if (op_of<ViewOp>(x) == nullptr) return {};
    const Tensor& inner = input_of(x);
    // Sizes of different names may turn out equal.
    const bool keeps_order = op_of<Reshape>(x) != nullptr || op_of<Expand>(x) != nullptr;
    if (keeps_order && std::ranges::equal(x.dims(), inner.dims(), known_equal)) return inner;
    if (op_of<Reshape>(x) != nullptr && op_of<Reshape>(inner) != nullptr) {
      return reshape(input_of(inner), x.dims());
    }
    const auto *second = op_of<Transpose>(x), *first = op_of<Transpose>(inner);
    if (second != nullptr && moves_only_unit_axes(inner, second->order))
      return reshape(inner, x.dims());
    if (first == nullptr || second == nullptr) return {};
    std::vector<int> order = second->order;
    for (int& axis : order) axis = first->order[axis];
    return transpose(input_of(inner), order);
  }

  /// rearrange(widen(x)) becomes widen(rearrange(x)), so that weights stay as they are stored.
  Tensor widen_late(const Tensor& x) {
    const bool takes = op_of<Take>(x) != nullptr;
    if (!takes && op_of<ViewOp>(x) == nullptr && op_of<Concat>(x) == nullptr) return {};
    std::vector<Tensor> inputs = x.node().inputs;
    const std::span<Tensor> values = std::span(inputs).first(takes ? 1 : inputs.size());
    if (!std::ranges::all_of(values, is_widening)) return {};
    for (Tensor& value : values) {
      value = Tensor(input_of(value));
      if (value.dtype() != values[0].dtype()) return {};
    }
    const Tensor narrow = with_inputs(x, std::move(inputs));
    if (op_of<Concat>(x) != nullptr && is_quantised(narrow.dtype()) && !is_whole_blocks(narrow))
      return {};
    return cast((*this)(narrow), DType::f32);
  }

  /// narrow(rearrange(x)) becomes rearrange(narrow(x)), so that the cast fuses with what makes x.
  Tensor narrow_early(const Tensor& x) {
    if (!is_cast(x) || !is_half(x.dtype())) return {};
    const Tensor& moved = input_of(x);
    const bool keeps_all = op_of<Concat>(moved) != nullptr ||
                           (op_of<ViewOp>(moved) != nullptr && op_of<Slice>(moved) == nullptr);
    if (!keeps_all || is_quantised(moved.dtype())) return {};
    std::vector<Tensor> inputs = moved.node().inputs;
    for (Tensor& input : inputs) input = (*this)(cast(input, x.dtype()));
    return with_inputs(moved, std::move(inputs));
  }

  /// f(transpose(x)) becomes transpose(f(x)), so that values are computed in the order in which
  /// they lie in memory. Between convolutions, the transposes then meet and cancel.
  Tensor transpose_late(const Tensor& x) {
    const auto* joined = op_of<Concat>(x);
    const auto* part = op_of<Slice>(x);
    if (is_widening(x) || is_quantised(x.dtype()) ||
        (joined == nullptr && part == nullptr && op_of<Elementwise>(x) == nullptr)) {
      return {};
    }
    std::vector<Tensor> inputs = x.node().inputs;
    const auto first = std::ranges::find_if(inputs, transpose_of);
    if (first == inputs.end()) return {};
    const std::vector<int> order = transpose_of(*first)->order;
    if (!std::ranges::all_of(inputs, [&](const Tensor& y) { return suits_order(y, order); })) {
      return {};
    }
    std::vector<int> inverse = order;
    for (int axis = 0; axis < x.rank(); ++axis) inverse[order[axis]] = axis;
    for (Tensor& input : inputs) input = (*this)(transpose(input, inverse));
    Tensor moved;
    if (joined != nullptr) {
      moved = make<Concat>(std::move(inputs), order[joined->axis]);
    } else if (part != nullptr) {
      moved =
          make<Slice>(std::move(inputs), order[part->axis], part->begin, part->count, part->step);
    } else {
      moved = with_inputs(x, std::move(inputs));
    }
    return transpose((*this)(moved), order);
  }

  /// Whether `x` is no worse to read with a transpose by `order` undone. A broadcast reduction is,
  /// since it shares a kernel only with work along its own rows.
  bool suits_order(const Tensor& x, const std::vector<int>& order) const {
    if (const Transpose* op = transpose_of(x)) return op->order == order;
    return is_unordered(as_stored(x)) &&
           (op_of<Expand>(x) == nullptr || !follow_reductions_.contains(&x.node()));
  }

  void note_reductions(const Tensor& x) {
    const auto follows = [&](const Tensor& y) { return follow_reductions_.contains(&y.node()); };
    const bool passes_on = op_of<Elementwise>(x) != nullptr || op_of<ViewOp>(x) != nullptr;
    if ((op_of<Reduce>(x) != nullptr && !reduces_across_memory(x)) ||
        (passes_on && std::ranges::any_of(x.node().inputs, follows))) {
      follow_reductions_.insert(&x.node());
    }
  }

  Interner intern_;
  std::unordered_set<const Node*> follow_reductions_;
};

}  // namespace

Graph merge_duplicates(const Graph& graph) {
  Interner intern;
  return rewrite(graph, [&](const Tensor& /*original*/, const Tensor& x) {
    return op_of<Composite>(x) == nullptr ? intern(x) : x;
  });
}

Graph simplify(const Graph& graph) {
  Simplifier simplifier;
  return rewrite(graph, [&](const Tensor& /*original*/, const Tensor& x) { return simplifier(x); });
}

}  // namespace warploom::compile
