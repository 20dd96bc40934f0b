// Activations and norms.

#include <cmath>
#include <numbers>

#include "transforms/matcher.h"
#include "warploom/ops/reductions.h"

namespace warploom::transforms {
namespace {

/// Exporters round their constants, some to five digits, and then to the type that they are used
/// in.
bool is_near(double number, double wanted, const Tensor& x) {
  return std::abs(number - wanted) <= (x.dtype() == DType::f16 ? 1e-3 : 1e-5) * std::abs(wanted);
}

/// The argument u of 1 + function(u).
Tensor inside_one_plus(const Tensor& y, ScalarOp function, Facts& facts) {
  return either_way(y, ScalarOp::add, [&](const Tensor& a, const Tensor& b) {
    return is(a, function) && facts.number(b) == 1 ? input_of(a) : Tensor();
  });
}

/// x gate / 2, where the gate is one of GELU's two.
Tensor gelu_from(const Tensor& x, const Tensor& gate, Facts& facts) {
  if (const Tensor argument = inside_one_plus(gate, ScalarOp::erf, facts)) {
    const auto [base, factor] = facts.without_factors(argument);
    const bool fits = is_alias(base, x) && is_near(1 / factor, std::numbers::sqrt2, gate);
    return fits ? gelu(x) : Tensor();
  }
  const Tensor argument = inside_one_plus(gate, ScalarOp::tanh, facts);
  if (!argument) return {};
  const Scaled cubic = facts.without_factors(argument);
  const bool fits = either_way(cubic.base, ScalarOp::add, [&](const Tensor& a, const Tensor& b) {
    const auto [cube, factor] = facts.without_factors(b);
    return is_alias(a, x) && is_near(factor, 0.044715, gate) && facts.is_power(cube, x, 3);
  });
  const bool is_scaled = is_near(cubic.factor, std::sqrt(2 / std::numbers::pi), gate);
  return fits && is_scaled ? gelu_tanh(x) : Tensor();
}

/// The terms that `y` is the mean of, for each row of something with the shape of `rows`.
Tensor averaged(const Tensor& y, const Tensor& rows, Facts& facts) {
  const Dim& width = rows.dim(-1);
  if (!same_dims(y.dims(), ir::with_size(rows.dims(), -1, 1)) || !width.is_number()) return {};
  const auto [total, factor] = facts.without_factors(bare(y));
  const Tensor reduction = bare(total);
  const auto* op = op_of<ir::Reduce>(reduction);
  if (op == nullptr || op->op != ir::ReduceOp::sum ||
      std::abs(factor * static_cast<double>(rows.size(-1)) - 1) > 1e-6) {
    return {};
  }
  return same_dims(input_of(reduction).dims(), rows.dims()) ? input_of(reduction) : Tensor();
}

/// x / sqrt(mean(x^2) + epsilon), where x may have had its own mean taken off.
Tensor norm_from(const Tensor& x, const Tensor& radicand, Facts& facts) {
  if (!radicand || x.rank() == 0) return {};
  return either_way(uncast(radicand), ScalarOp::add, [&](const Tensor& a, const Tensor& b) {
    const Tensor squares = averaged(a, x, facts);
    if (!squares || !facts.is_power(squares, x, 2)) return Tensor();
    const std::optional<double> epsilon = facts.number(b);
    if (!epsilon || !(*epsilon >= 0)) return Tensor();
    const Tensor centred = uncast(x);
    const Tensor source = is(centred, ScalarOp::sub)
                              ? averaged(unexpanded(input_of(centred, 1)), x, facts)
                              : Tensor();
    return source && is_alias(source, input_of(centred))
               ? layer_norm(cast(input_of(centred), x.dtype()), {}, {}, *epsilon)
               : rms_norm(x, {}, *epsilon);
  });
}

/// u, if `y` is sqrt(u), or with `inverse` 1 / sqrt(u).
Tensor radicand_of(const Tensor& given, bool inverse, Facts& facts) {
  const Tensor y = uncast(unexpanded(given));
  const bool is_power =
      is(y, ScalarOp::pow) && facts.number(input_of(y, 1)) == (inverse ? -0.5 : 0.5);
  if (is_power || is(y, inverse ? ScalarOp::rsqrt : ScalarOp::sqrt)) return input_of(y);
  const bool is_reciprocal = inverse && is(y, ScalarOp::div) && facts.number(input_of(y)) == 1;
  return is_reciprocal ? radicand_of(input_of(y, 1), false, facts) : Tensor();
}

}  // namespace

Tensor match_activation(const Tensor& x, Facts& facts) {
  if (is(x, ScalarOp::div)) {
    const Tensor exponent = inside_one_plus(input_of(x, 1), ScalarOp::exp, facts);
    if (is(exponent, ScalarOp::neg) && is_alias(input_of(exponent), input_of(x)))
      return silu(input_of(x));
  }
  const Scaled outer = facts.without_factors(x);
  return either_way(outer.base, ScalarOp::mul, [&](const Tensor& a, const Tensor& b) {
    if (is(b, ScalarOp::sigmoid) && outer.factor == 1) {
      const auto [base, factor] = facts.without_factors(input_of(b));
      if (factor == 1 && is_alias(base, a)) return silu(a);
    }
    const Scaled first = facts.without_factors(a), gate = facts.without_factors(b);
    const bool halves = outer.factor * first.factor * gate.factor == 0.5;
    return halves ? gelu_from(cast(first.base, a.dtype()), gate.base, facts) : Tensor();
  });
}

/// log(sum(exp(x))), which as it is written overflows, and loses its small terms.
Tensor match_log_sum_exp(const Tensor& x) {
  const Tensor total = is(x, ScalarOp::log) ? bare(input_of(x)) : Tensor();
  const auto* op = total ? op_of<ir::Reduce>(total) : nullptr;
  if (op == nullptr || op->op != ir::ReduceOp::sum) return {};
  const Tensor rows = through_views(input_of(total), [](const Tensor& terms) {
    return is(uncast(terms), ScalarOp::exp) ? input_of(uncast(terms)) : Tensor();
  });
  return rows ? cast(reshape(logsumexp(rows, {-1}), x.dims()), x.dtype()) : rows;
}

Tensor match_norm(const Tensor& x, Facts& facts) {
  if (is(x, ScalarOp::div))
    return norm_from(input_of(x), radicand_of(input_of(x, 1), false, facts), facts);
  return either_way(x, ScalarOp::mul, [&](const Tensor& a, const Tensor& b) {
    return norm_from(a, radicand_of(b, true, facts), facts);
  });
}

}  // namespace warploom::transforms
