// The rows of the table of ops for recurrences and signals.

#include "op_table.h"
#include "warploom/ops/attention.h"
#include "warploom/ops/signal.h"

namespace warploom::python {
namespace {

// clang-format off

void bind_recurrent(const Ops& ops) {
  using Layer = Named<RnnResult(T, const RnnWeights&, const RnnOptions&)>;
  for (const Layer& op : {Layer{"rnn", rnn}, Layer{"lstm", lstm}, Layer{"gru", gru}}) {
    ops.def(op.name, [op](T x, T w_ih, T w_hh, Optional b_ih, Optional b_hh, Choice way, Optional h, Optional c, Optional valid,
                          Optional peepholes, const std::vector<std::string>& words, std::optional<double> clip,
                          bool linear_before_reset, bool coupled_gates) {
      std::vector<RnnActivation> activations(words.size());
      std::ranges::transform(words, activations.begin(), [](Choice word) { return named<RnnActivation>(word, {"sigmoid", "tanh", "relu"}); });
      const RnnResult y = op.function(x, {w_ih, w_hh, present(b_ih), present(b_hh), present(peepholes)},
                                      {named<RnnDirection>(way, {"forward", "reverse", "both"}), present(h), present(c), present(valid),
                                       activations, clip, linear_before_reset, coupled_gates});
      return y.cell ? std::vector{y.output, y.hidden, y.cell} : std::vector{y.output, y.hidden};
    }, "x"_a, "input_weight"_a, "hidden_weight"_a, "input_bias"_a = nb::none(), "hidden_bias"_a = nb::none(), nb::kw_only(),
       "direction"_a = "forward", "initial_hidden"_a = nb::none(), "initial_cell"_a = nb::none(), "lengths"_a = nb::none(),
       "peepholes"_a = nb::none(), "activations"_a = std::vector<std::string>(), "clip"_a = nb::none(),
       "linear_before_reset"_a = true, "coupled_gates"_a = false,
       "The output, the last hidden state, and an LSTM's last cell.");
  }
}

void bind_scans(const Ops& ops) {
  const char* const results = "The output and the last state.";
  const auto scan = [&](const char* name, ScanResult (*function)(T, T, T, T, T, const ScanOptions&), const auto&... names) {
    ops.def(name, [function](T a, T b, T c, T d, T e, Optional start, Optional valid, Optional slots, Optional resume) {
      const ScanResult y = function(a, b, c, d, e, {present(start), present(valid), present(slots), present(resume)});
      return std::tuple(y.output, y.state);
    }, names..., nb::kw_only(), "state"_a = nb::none(), "lengths"_a = nb::none(), "slots"_a = nb::none(), "resume"_a = nb::none(), results);
  };
  scan("mamba2_scan", mamba2_scan, "x"_a, "dt"_a, "a"_a, "b"_a, "c"_a);
  scan("gated_delta_rule", gated_delta_rule, "queries"_a, "keys"_a, "values"_a, "log_decay"_a, "beta"_a);
  ops.def("linear_attention", [](T queries, T keys, T values, T log_decay, Optional start) {
    const ScanResult y = linear_attention(queries, keys, values, log_decay, present(start));
    return std::tuple(y.output, y.state);
  }, "queries"_a, "keys"_a, "values"_a, "log_decay"_a, nb::kw_only(), "state"_a = nb::none(), results);
}

void bind_signals(const Ops& ops) {
  ops.def("fft", fft, "x"_a, "axis"_a = -2)
      .def("ifft", ifft, "x"_a, "axis"_a = -2)
      .def("rfft", rfft, "x"_a, "axis"_a = -1)
      .def("irfft", irfft, "x"_a, "length"_a, "axis"_a = -2)
      .def("fftn", fftn, "z"_a, "axes"_a)
      .def("ifftn", ifftn, "z"_a, "axes"_a)
      .def("rfftn", rfftn, "x"_a, "axes"_a)
      .def("irfftn", irfftn, "z"_a, "length"_a, "axes"_a)
      .def("fftshift", fftshift, "x"_a, "axes"_a)
      .def("ifftshift", ifftshift, "x"_a, "axes"_a)
      .def("fftfreq", fftfreq, "length"_a, "spacing"_a = 1.0)
      .def("rfftfreq", rfftfreq, "length"_a, "spacing"_a = 1.0)
      .def("convolve", [](T signal, T filter, Choice mode) { return convolve(signal, filter, named<ConvolveMode>(mode, {"full", "same", "valid"})); },
           "signal"_a, "filter"_a, "mode"_a = "full");

  const auto framed = [&](const char* name, Tensor (*function)(T, T, std::int64_t, const StftOptions&), const nb::arg& first) {
    ops.def(name, [function](T x, T window, std::int64_t hop, bool centred, bool one_sided) { return function(x, window, hop, {centred, one_sided}); },
            first, "window"_a, "hop"_a, nb::kw_only(), "centred"_a = false, "one_sided"_a = true);
  };
  framed("stft", stft, "signal"_a);
  framed("istft", istft, "bins"_a);

  const std::vector<Named<Tensor(const Dim&, bool, DType)>> windows = {
      {"hann_window", hann_window}, {"hamming_window", hamming_window}, {"blackman_window", blackman_window},
      {"bartlett_window", bartlett_window}};
  for (const auto& [name, function] : windows) ops.def(name, function, "size"_a, "periodic"_a = true, "dtype"_a = "f32");
  ops.def("cosine_window", cosine_window, "size"_a, "terms"_a, "periodic"_a = true, "dtype"_a = "f32");
}

// clang-format on

}  // namespace

void bind_sequence_ops(const Ops& ops) {
  for (const auto bind : {bind_recurrent, bind_scans, bind_signals}) bind(ops);
}

}  // namespace warploom::python
