#include "transforms/matcher.h"

#include <algorithm>
#include <cmath>

#include "ir/constant_facts.h"
#include "ir/evaluate.h"

namespace warploom::transforms {
namespace {

constexpr int max_folded_depth = 32;

bool is_float_cast(const Tensor& x) {
  return ir::is_cast(x) && is_float(x.dtype()) && is_float(input_of(x).dtype());
}

}  // namespace

bool is(const Tensor& x, ScalarOp op) {
  const auto* elementwise = x ? op_of<ir::Elementwise>(x) : nullptr;
  return elementwise != nullptr && elementwise->op == op;
}

bool is(const Tensor& x, std::string_view name) {
  return x && x.node().op->name() == name && op_of<ir::Composite>(x) != nullptr;
}

bool same_dims(const Dims& a, const Dims& b) {
  return std::ranges::equal(a, b, [](const Dim& x, const Dim& y) { return always_equal(x, y); });
}

Tensor unexpanded(const Tensor& x) {
  if (const auto* literal = op_of<ir::Literal>(x)) {
    return full(Dims(x.rank(), 1), static_cast<double>(literal->value), x.dtype());
  }
  return op_of<ir::Expand>(x) != nullptr ? input_of(x) : x;
}

Tensor uncast(Tensor x) {
  while (is_float_cast(x)) x = Tensor(input_of(x));
  return x;
}

Tensor bare(Tensor x) {
  while (is_float_cast(x) || op_of<ir::Reshape>(x) != nullptr) x = Tensor(input_of(x));
  return x;
}

bool is_alias(const Tensor& a, const Tensor& b) {
  return ir::same(bare(a), bare(b)) && same_dims(a.dims(), b.dims());
}

Facts::Entry& Facts::entry(const Tensor& x) {
  return entries_.try_emplace(&x.node(), Entry{x}).first->second;
}

bool Facts::is_fixed(const Tensor& x) {
  Entry& known = entry(x);
  if (!known.is_fixed) {
    known.is_fixed = op_of<ir::Input>(x) == nullptr && x.node().has_fixed_sizes() &&
                     std::ranges::all_of(x.node().inputs, [&](const Tensor& input) {
                       return !input || is_fixed(input);
                     });
  }
  return *known.is_fixed;
}

/// A constant, made step by step so that each result is rounded as it would be in a run.
Tensor Facts::folded(const Tensor& x, int depth) {
  if (!ir::is_small(x) || is_quantised(x.dtype()) || !is_fixed(x)) return {};
  if (op_of<ir::Constant>(x) != nullptr || op_of<ir::Literal>(x) != nullptr) return x;
  Entry& known = entry(x);
  const bool is_simple = op_of<ir::Elementwise>(x) != nullptr || op_of<ir::ViewOp>(x) != nullptr ||
                         op_of<ir::Concat>(x) != nullptr;
  if (std::exchange(known.is_folded, true) || !is_simple || depth == 0) return known.folded;
  std::vector<Tensor> inputs = x.node().inputs;
  for (Tensor& input : inputs) {
    input = folded(input, depth - 1);
    if (!input) return {};
  }
  const Graph graph = Graph().output("value", ir::with_inputs(x, inputs));
  return known.folded = constant(ir::evaluate(graph).at("value"));
}

std::optional<double> Facts::number(const Tensor& x) {
  Tensor source = x;
  while (op_of<ir::Expand>(source) != nullptr || op_of<ir::Reshape>(source) != nullptr) {
    source = Tensor(input_of(source));
  }
  if (op_of<ir::Literal>(source) == nullptr) {
    source =
        always_equal(element_count(source.dims()), 1) ? folded(source, max_folded_depth) : Tensor();
  }
  if (!source) return std::nullopt;
  if (const auto* literal = op_of<ir::Literal>(source)) return static_cast<double>(literal->value);
  const Array& value = op_of<ir::Constant>(source)->value;
  return static_cast<double>(ir::read_element(value.dtype(), value.bytes().data(), 0));
}

Scaled Facts::without_factors(const Tensor& x) {
  Scaled scaled{uncast(x)};
  const auto peel = [&](ScalarOp op, int kept) {
    const Tensor y = scaled.base;
    const std::optional<double> by = is(y, op) ? number(input_of(y, 1 - kept)) : std::nullopt;
    if (!by || !std::isnormal(*by) || !is_float(y.dtype())) return false;
    scaled = {uncast(input_of(y, kept)),
              op == ScalarOp::div ? scaled.factor / *by : scaled.factor * *by};
    return true;
  };
  // Every product looks, so a long chain would take quadratic time.
  constexpr int most_factors = 4;
  for (int count = 0; count < most_factors; ++count) {
    if (!peel(ScalarOp::mul, 0) && !peel(ScalarOp::mul, 1) && !peel(ScalarOp::div, 0)) break;
  }
  return scaled;
}

bool Facts::is_power(const Tensor& y, const Tensor& x, int exponent) {
  if (exponent == 1) return is_alias(y, x);
  const Tensor power = uncast(y);
  if (is(power, ScalarOp::pow)) {
    return is_alias(input_of(power), x) && number(input_of(power, 1)) == exponent;
  }
  return either_way(power, ScalarOp::mul, [&](const Tensor& a, const Tensor& b) {
    return is_alias(a, x) && is_power(b, x, exponent - 1);
  });
}

}  // namespace warploom::transforms
