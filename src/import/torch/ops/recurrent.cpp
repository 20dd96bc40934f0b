#include "import/torch/operators.h"

namespace warploom::torch {
namespace {

enum class Cell { tanh, relu, gru, lstm };

RnnResult run_layer(Cell cell, const Tensor& x, const RnnWeights& weights, RnnOptions options) {
  if (cell == Cell::relu) options.activations = {RnnActivation::relu};
  return (cell == Cell::lstm ? lstm : cell == Cell::gru ? gru : rnn)(x, weights, options);
}

/// The hidden state, and for an LSTM the cell.
Tensors states_of(const Call& c, Cell cell) {
  Tensors states = cell == Cell::lstm ? c.tensors(1) : Tensors{c.tensor(1)};
  require(states.size() == (cell == Cell::lstm ? 2U : 1U), "has the wrong number of states");
  return states;
}

template <Cell cell>
Tensors layers(const Call& c) {
  if (c.flag("train") && c.real("dropout") > 0) refuse("dropout between layers");
  const Tensors parameters = c.tensors("params"), first = states_of(c, cell);
  const std::int64_t count = c.integer("num_layers"), directions = c.flag("bidirectional") ? 2 : 1;
  const std::int64_t each = c.flag("has_biases") ? 4 : 2;
  if (count < 1 || std::ssize(parameters) / (directions * each) != count ||
      std::ssize(parameters) % (directions * each) != 0) {
    refuse("a projection of the hidden state");
  }
  Tensor x = c.flag("batch_first") ? c.self() : swap_axes(c.self(), 0, 1);
  Tensors hidden, cells;
  for (std::int64_t layer = 0; layer < count; ++layer) {
    const auto weight = [&](std::int64_t which) {
      if (which >= each) return Tensor();
      const std::int64_t at = layer * directions * each + which;
      return directions == 1 ? unsqueeze(parameters[at], 0)
                             : stack({parameters[at], parameters[at + each]});
    };
    const auto state = [&](const Tensor& all) {
      return slice(all, 0, layer * directions, (layer + 1) * directions);
    };
    const RnnResult result =
        run_layer(cell, x, {weight(0), weight(1), weight(2), weight(3)},
                  {.direction = directions == 1 ? RnnDirection::forward : RnnDirection::both,
                   .initial_hidden = state(first[0]),
                   .initial_cell = cell == Cell::lstm ? state(first[1]) : Tensor()});
    x = result.output;
    hidden.push_back(result.hidden);
    cells.push_back(result.cell);
  }
  return {c.flag("batch_first") ? x : swap_axes(x, 0, 1), concat(hidden, 0),
          cell == Cell::lstm ? concat(cells, 0) : Tensor()};
}

template <Cell cell>
Tensors step(const Call& c) {
  const Tensors states = states_of(c, cell);
  const auto one = [](const Tensor& x) { return x ? unsqueeze(x, 0) : x; };
  const RnnResult result =
      run_layer(cell, unsqueeze(c.self(), 1),
                {one(c.tensor(2)), one(c.tensor(3)), one(c["b_ih"].tensor), one(c["b_hh"].tensor)},
                {.initial_hidden = one(states[0]),
                 .initial_cell = cell == Cell::lstm ? one(states[1]) : Tensor()});
  return {squeeze(result.hidden, 0), cell == Cell::lstm ? squeeze(result.cell, 0) : Tensor()};
}

}  // namespace

Operators recurrent_operators() {
  return {
      {"rnn_tanh.input", layers<Cell::tanh>}, {"rnn_tanh_cell", step<Cell::tanh>},
      {"rnn_relu.input", layers<Cell::relu>}, {"rnn_relu_cell", step<Cell::relu>},
      {"gru.input", layers<Cell::gru>},       {"gru_cell", step<Cell::gru>},
      {"lstm.input", layers<Cell::lstm>},     {"lstm_cell", step<Cell::lstm>},
  };
}

}  // namespace warploom::torch
