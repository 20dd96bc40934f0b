#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "ir/routine.h"
#include "ir/rules.h"
#include "warploom/ops.h"

namespace warploom {

using namespace ir;
using Cell = Recurrence::Cell;

std::string_view Recurrence::name() const {
  return cell == Cell::plain ? "rnn" : cell == Cell::gru ? "gru" : "lstm";
}

std::string Recurrence::attributes() const {
  constexpr std::array ways{"forward", "reverse", "both"};
  constexpr std::array functions{"sigmoid", "tanh", "relu"};
  std::string text = ways.at(static_cast<std::size_t>(direction));
  for (const RnnActivation each : std::span(activations).first(std::max<int>(gates() - 1, 1))) {
    text += fmt::format(" {}", functions.at(static_cast<std::size_t>(each)));
  }
  if (std::isfinite(clip)) text += fmt::format(" clip={}", clip);
  return text + (linear_before_reset ? "" : " reset first") + (coupled_gates ? " coupled" : "");
}

Types Recurrence::infer(Inputs inputs) const {
  const Tensor &x = inputs[projected], &w = inputs[weight];
  const Dim &batch = x.dim(0), &hidden = w.dim(-1);
  require_optional(w, "hidden weight", {DType::f32, {directions(), gates() * hidden, hidden}});
  require_optional(x, "projected input",
                   {DType::f32, {batch, x.dim(1), directions(), gates() * hidden}});
  const TensorSpec carried{DType::f32, {directions(), batch, hidden}};
  require_optional(inputs[candidate_bias], "bias", {DType::f32, {directions(), hidden}});
  require_optional(inputs[peepholes], "peepholes", {DType::f32, {directions(), 3 * hidden}});
  require_optional(inputs[initial_hidden], "initial hidden state", carried);
  require_optional(inputs[initial_cell], "initial cell", carried);
  require_optional(inputs[lengths], "lengths", {DType::i32, {batch}});
  require(cell == Cell::lstm || (!inputs[peepholes] && !inputs[initial_cell] && !coupled_gates),
          "only an LSTM has a cell, peepholes and gates to couple");
  require(clip > 0, "the clip must be positive, not {}", clip);
  Types types(cell == Cell::lstm ? 2 : 1, carried);
  types.push_back({DType::f32, {batch, x.dim(1), directions(), hidden}});
  return types;
}

std::vector<Tensor> Recurrence::of_empty(Inputs inputs) const {
  std::vector<Tensor> results;
  for (const TensorSpec& type : infer(inputs)) results.push_back(full(type.shape, 0));
  if (inputs[initial_hidden]) results[0] = inputs[initial_hidden];
  if (inputs[initial_cell]) results[1] = inputs[initial_cell];
  return results;
}

namespace {

/// One direction of a recurrence, for its definition.
struct ReferenceCell {
  Number activate(int which, Number x) const {
    if (which < 2) x = std::clamp<Number>(x, -op.clip, op.clip);
    if (op.activations.at(which) == RnnActivation::sigmoid) return 1 / (1 + std::exp(-x));
    return op.activations.at(which) == RnnActivation::tanh ? std::tanh(x) : std::max<Number>(x, 0);
  }

  Number project(const Numbers& h, std::int64_t gate, std::int64_t unit) const {
    const std::int64_t row = (direction * op.gates() + gate) * hidden + unit;
    return std::inner_product(h.begin(), h.end(), &values[Recurrence::weight][row * hidden],
                              Number{0});
  }

  Number optional(Recurrence::Operand operand, std::int64_t part, std::int64_t unit) const {
    const Numbers& given = values[operand];
    return given.empty() ? 0
                         : given[direction * given.size() / op.directions() + part * hidden + unit];
  }

  /// Replaces `h`, and an LSTM's `c`, by what follows the projected token `x`.
  void advance(const Number* x, Number* h, Number* c) const {
    const Numbers old(h, h + hidden);
    const auto sum = [&](int gate, std::int64_t j) {
      return x[gate * hidden + j] + project(old, gate, j);
    };
    Numbers reset = old;
    for (std::int64_t j = 0; j < hidden && op.cell == Cell::gru; ++j) {
      reset[j] *= activate(0, sum(0, j));
    }
    for (std::int64_t j = 0; j < hidden; ++j) {
      if (op.cell == Cell::plain) {
        h[j] = activate(0, sum(0, j));
      } else if (op.cell == Cell::gru) {
        const Number recalled =
            op.linear_before_reset
                ? activate(0, sum(0, j)) *
                      (project(old, 2, j) + optional(Recurrence::candidate_bias, 0, j))
                : project(reset, 2, j);
        const Number update = activate(0, sum(1, j));
        h[j] = (1 - update) * activate(1, x[2 * hidden + j] + recalled) + update * old[j];
      } else {
        const auto peep = [&](int part) { return optional(Recurrence::peepholes, part, j) * c[j]; };
        const Number in = activate(0, sum(0, j) + peep(0));
        const Number keep = op.coupled_gates ? 1 - in : activate(0, sum(1, j) + peep(1));
        c[j] = keep * c[j] + in * activate(1, sum(2, j));
        h[j] = activate(0, sum(3, j) + peep(2)) * activate(2, c[j]);
      }
    }
  }

  const Recurrence& op;
  const std::vector<Numbers>& values;
  std::int64_t direction, hidden;
};

}  // namespace

std::vector<Numbers> Recurrence::define(Inputs inputs, const std::vector<Numbers>& values) const {
  const std::int64_t batch = inputs[projected].size(0), tokens = inputs[projected].size(1);
  const std::int64_t hidden = inputs[weight].size(2);
  Numbers h = values[initial_hidden], c = values[initial_cell];
  h.resize(directions() * batch * hidden);
  c.resize(h.size());
  Numbers output(h.size() * tokens);
  for (std::int64_t way = 0; way < directions(); ++way) {
    for (std::int64_t row = 0; row < batch; ++row) {
      const std::int64_t length = bounded_entry(values[lengths], row, tokens, tokens);
      const std::int64_t carried = (way * batch + row) * hidden;
      for (std::int64_t step = 0; step < length; ++step) {
        const std::int64_t token = row * tokens + (is_reversed(way) ? length - 1 - step : step);
        const std::int64_t at = (token * directions() + way) * hidden;
        ReferenceCell{*this, values, way, hidden}.advance(&values[projected][at * gates()],
                                                          &h[carried], &c[carried]);
        std::copy_n(&h[carried], hidden, &output[at]);
      }
    }
  }
  return cell == Cell::lstm ? std::vector{h, c, output} : std::vector{h, output};
}

namespace {

std::shared_ptr<Recurrence> recurrence_of(Cell cell, const RnnOptions& options) {
  using enum RnnActivation;
  auto op = std::make_shared<Recurrence>();
  op->cell = cell;
  op->direction = options.direction;
  op->activations = {cell == Cell::plain ? tanh : sigmoid, tanh, tanh};
  const std::int64_t count = std::max<std::int64_t>(op->gates() - 1, 1);
  if (!options.activations.empty() && std::ssize(options.activations) != count) {
    reject("{}: takes {} activations, not {}", op->name(), count, options.activations.size());
  }
  std::ranges::copy(options.activations, op->activations.begin());
  op->clip = options.clip.value_or(std::numeric_limits<double>::infinity());
  op->linear_before_reset = options.linear_before_reset || cell != Cell::gru;
  op->coupled_gates = options.coupled_gates;
  return op;
}

void check_weights(const Recurrence& op, const Tensor& x, const RnnWeights& w) {
  const auto fits = [&](const Tensor& given, const Shape& tail) {
    return !given || given.shape() == Shape{op.directions(), op.gates() * w.hidden.size(-1)} + tail;
  };
  if (!x || !w.input || !w.hidden || x.rank() != 3 || w.hidden.rank() != 3 ||
      !fits(w.input, {x.size(2)}) || !fits(w.hidden, {w.hidden.size(2)}) ||
      !fits(w.input_bias, {}) || !fits(w.hidden_bias, {})) {
    reject(
        "{0}: needs x [batch, tokens, features], weights [{1}, {2} * hidden, features] and "
        "[{1}, {2} * hidden, hidden], and any biases [{1}, {2} * hidden]{3}",
        op.name(), op.directions(), op.gates(),
        describe_operands(std::vector{x, w.input, w.hidden, w.input_bias, w.hidden_bias}));
  }
}

RnnResult recur(Cell cell, const Tensor& x, const RnnWeights& w, const RnnOptions& options) {
  const std::shared_ptr<Recurrence> op = recurrence_of(cell, options);
  check_weights(*op, x, w);
  const auto floats = [&](const Tensor& given) { return as_f32(op->name(), given); };
  const Dim &batch = x.dim(0), &tokens = x.dim(1), &hidden = w.hidden.dim(2);

  // The hidden bias joins that of the input, but for the part that the reset gate multiplies.
  Tensor bias = floats(w.hidden_bias), candidate_bias;
  if (bias && cell == Cell::gru && op->linear_before_reset) {
    candidate_bias = slice(bias, 1, 2 * hidden, 3 * hidden);
    bias = pad(slice(bias, 1, 0, 2 * hidden), 1, 0, hidden);
  }
  if (w.input_bias) bias = bias ? bias + floats(w.input_bias) : floats(w.input_bias);
  const Tensor projected = linear(floats(x), reshape(floats(w.input), {-1, x.size(2)}),
                                  bias ? reshape(bias, {-1}) : bias);

  const std::vector<Tensor> results = make_results(
      op, {reshape(projected, {batch, tokens, op->directions(), op->gates() * hidden}),
           floats(w.hidden), candidate_bias, floats(w.peepholes), floats(options.initial_hidden),
           floats(options.initial_cell), as_indices(op->name(), options.lengths)});
  return {reshape(results.back(), {batch, tokens, op->directions() * hidden}), results[0],
          cell == Cell::lstm ? results[1] : Tensor()};
}

}  // namespace

RnnResult rnn(const Tensor& x, const RnnWeights& weights, const RnnOptions& options) {
  return recur(Cell::plain, x, weights, options);
}

RnnResult lstm(const Tensor& x, const RnnWeights& weights, const RnnOptions& options) {
  return recur(Cell::lstm, x, weights, options);
}

RnnResult gru(const Tensor& x, const RnnWeights& weights, const RnnOptions& options) {
  return recur(Cell::gru, x, weights, options);
}

}  // namespace warploom
