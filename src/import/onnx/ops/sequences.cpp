// Recurrent layers and Fourier transforms.

#include <algorithm>

#include "base/parse.h"
#include "import/onnx/operators.h"
#include "warploom/sequence_ops.h"

namespace warploom::onnx {
namespace {

using Layer = RnnResult (*)(const Tensor&, const RnnWeights&, const RnnOptions&);

/// x [directions, gates * hidden, ...] with gate i taken from gate order[i].
Tensor reordered(const Tensor& x, const Integers& order) {
  if (!x) return x;
  require(x.rank() >= 2, "a weight needs at least two axes");
  const Shape gates = Shape{x.size(0), std::ssize(order), -1} + sub_shape(x.shape(), 2, x.rank());
  return reshape(gather(reshape(x, gates), table(order), 1), x.shape());
}

RnnActivation activation_named(const std::string& name) {
  if (to_lower(name) == "sigmoid") return RnnActivation::sigmoid;
  if (to_lower(name) == "tanh") return RnnActivation::tanh;
  if (to_lower(name) != "relu") refuse("the activation {}", name);
  return RnnActivation::relu;
}

/// ONNX lists `count` for each direction.
std::vector<RnnActivation> activations_of(const Call& call, std::size_t count) {
  if (!call.has("activations")) return {};
  std::vector<RnnActivation> activations;
  const std::vector<std::string>& names = call.attribute("activations").strings;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (i < count) activations.push_back(activation_named(names[i]));
    if (names[i] != names[i % count]) refuse("a different activation for each direction");
  }
  return activations;
}

RnnDirection direction_of(const Call& call) {
  const std::string_view name = call.choice("direction", {"forward", "reverse", "bidirectional"});
  if (name == "forward") return RnnDirection::forward;
  return name == "reverse" ? RnnDirection::reverse : RnnDirection::both;
}

Values recurrent(const Call& call, Layer layer, const Integers& gates, std::size_t activations) {
  RnnWeights weights{reordered(call[1], gates), reordered(call[2], gates)};
  const std::int64_t hidden = call[2].size(-1);
  require(call.integer("hidden_size", hidden) == hidden, "hidden_size is not the weights' {}",
          hidden);
  if (const Tensor biases = call.optional(3)) {
    weights.input_bias = reordered(slice(biases, 1, 0, biases.size(1) / 2), gates);
    weights.hidden_bias = reordered(slice(biases, 1, biases.size(1) / 2, biases.size(1)), gates);
  }
  weights.peepholes = reordered(call.optional(7), {0, 2, 1});

  const bool batch_first = call.flag("layout");
  const auto state = [&](const Tensor& x) { return x && batch_first ? swap_axes(x, 0, 1) : x; };
  const RnnResult result =
      layer(batch_first ? call[0] : swap_axes(call[0], 0, 1), weights,
            {.direction = direction_of(call),
             .initial_hidden = state(call.optional(5)),
             .initial_cell = state(call.optional(6)),
             .lengths = call.optional(4),
             .activations = activations_of(call, activations),
             .clip = call.has("clip") ? std::optional(call.number("clip", 0)) : std::nullopt,
             .linear_before_reset = call.flag("linear_before_reset", layer != gru),
             .coupled_gates = call.flag("input_forget")});

  const DType dtype = call[0].dtype();
  // For a row of length 0, ONNX Runtime gives zeros and not the initial state.
  const auto last = [&](const Tensor& x) {
    return cast(state(call.has(4) ? where(along(call[4], 1, 3) > 0, x, 0) : x), dtype);
  };
  const Tensor y =
      reshape(result.output, with_size(result.output.dims(), 2, call[1].dim(0)) + Dims{hidden});
  Values outputs{cast(batch_first ? y : transpose(y, {1, 2, 0, 3}), dtype), last(result.hidden)};
  if (result.cell) outputs.emplace_back(last(result.cell));
  return outputs;
}

/// The last axis has size 1 for real numbers, and 2 for complex ones.
Tensor dft(const Call& call) {
  Tensor x = call[0];
  const std::int64_t given = call.has(2) ? call.known_integer(2) : call.opset < 20 ? 1 : -2;
  const int axis = resolve_axes({call.integer("axis", given)}, x.rank())[0];
  require(axis < x.rank() - 1 && x.size(-1) <= 2, "the last axis is for real and imaginary parts");
  const bool inverse = call.flag("inverse"), one_sided = call.flag("onesided");
  const std::int64_t whole = inverse && one_sided ? 2 * (x.size(axis) - 1) : x.size(axis);
  const std::int64_t length = call.has(1) ? call.known_integer(1) : whole;
  require(length > 0 && length <= max_size, "the length is {}", length);

  const std::int64_t read = inverse && one_sided ? length / 2 + 1 : length;
  x = slice(pad(x, axis, 0, std::max<std::int64_t>(read - x.size(axis), 0)), axis, 0, read);
  x = pad(x, -1, 0, 2 - x.size(-1));
  if (inverse && one_sided) return cast(unsqueeze(irfft(x, length, axis), -1), x.dtype());
  const Tensor y = inverse ? ifft(x, axis) : fft(x, axis);
  return cast(one_sided ? slice(y, axis, 0, length / 2 + 1) : y, x.dtype());
}

Tensor stft_node(const Call& call) {
  const Tensor& signal = call[0];
  if (signal.rank() == 3 && signal.size(2) != 1) refuse("a complex signal");
  const Tensor window = call.has(2) ? call[2] : full({call.known_integer(3)}, 1);
  require(!call.has(3) || window.shape() == Shape{call.known_integer(3)},
          "the window {} does not have the length of a frame", to_string(window.shape()));
  const std::int64_t hop = std::min(call.known_integer(1), max_size);
  return cast(stft(reshape(signal, {signal.dim(0), signal.dim(1)}), window, hop,
                   {.one_sided = call.flag("onesided", true)}),
              signal.dtype());
}

}  // namespace

Operators sequence_operators() {
  using C = const Call&;
  return {
      {"RNN", [](C c) { return recurrent(c, rnn, {0}, 1); },
       "activations clip direction hidden_size layout"},
      {"GRU", [](C c) { return recurrent(c, gru, {1, 0, 2}, 2); },
       "activations clip direction hidden_size layout linear_before_reset"},
      {"LSTM", [](C c) { return recurrent(c, lstm, {0, 2, 3, 1}, 3); },
       "activations clip direction hidden_size layout input_forget"},
      {"DFT", dft, "axis inverse onesided"},
      {"STFT", stft_node, "onesided"},
  };
}

}  // namespace warploom::onnx
