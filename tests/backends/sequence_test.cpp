// Recurrences, scans, Fourier transforms and custom ops: against PyTorch's results (see
// tools/make_sequence_fixture.py), and at other sizes against their f64 definitions.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <stdexcept>

#include "backends/backend_test.h"
#include "warploom/checkpoint.h"
#include "warploom/custom_op.h"
#include "warploom/sequence_ops.h"

namespace warploom::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::SizeIs;

using Layer = RnnResult (*)(const Tensor&, const RnnWeights&, const RnnOptions&);

class Sequences : public BackendTest {
 protected:
  /// An input with the values of a tensor of the current case.
  Tensor in(const std::string& name) {
    inputs_[name] = (fixture_ / scope).array(name);
    return input(name, inputs_[name].dtype(), inputs_[name].shape());
  }
  Tensor stored(const std::string& name) const { return (fixture_ / scope).tensor(name); }
  Shape sizes(const std::string& name) const {
    const Array array = (fixture_ / scope).array(name);
    return {array.values<std::int64_t>().begin(), array.values<std::int64_t>().end()};
  }

  void expect_pytorch(const std::vector<NamedTensor>& results) {
    Graph graph;
    for (const auto& [name, tensor] : results) graph.output(name, tensor);
    const Executable executable(graph, device(), {.precision = Precision::f32});
    for (const auto& [name, values] : executable(std::exchange(inputs_, {}))) {
      EXPECT_LT(relative_error(values, (fixture_ / scope).array(name)), f32_tolerance)
          << scope << "." << name;
    }
  }

  /// `sizes` are the batch, the tokens and the hidden units.
  void check_layer(Layer layer, std::int64_t gates, const Shape& sizes, const RnnOptions& options,
                   const Tensor& peepholes = {}) {
    const std::int64_t ways = options.direction == RnnDirection::both ? 2 : 1;
    const std::int64_t rows = gates * sizes[2];
    const RnnResult result =
        layer(floats({sizes[0], sizes[1], 3}),
              {reshape(weight({ways * rows, 3}), {ways, rows, 3}),
               reshape(weight({ways * rows, sizes[2]}, DType::bf16), {ways, rows, -1}),
               floats({ways, rows}), floats({ways, rows}), peepholes},
              options);
    Graph graph = Graph().output("y", result.output).output("h", result.hidden);
    check(result.cell ? graph.output("c", result.cell) : graph, {.precision = Precision::f32});
  }

  /// `values` is [batch, tokens, heads, e].
  ScanResult scan(bool is_delta_rule, const Shape& values, std::int64_t groups, std::int64_t d,
                  const ScanOptions& options) {
    const Shape keys{values[0], values[1], groups, d}, heads{values[0], values[1], values[2]};
    const float scale = 1 / std::sqrt(static_cast<float>(d));
    const Tensor q = floats(keys), k = floats(keys, DType::f32, scale), v = floats(values);
    const Tensor rate = sigmoid(floats(heads));
    return is_delta_rule ? gated_delta_rule(q, k, v, -sigmoid(floats(heads)), rate, options)
                         : mamba2_scan(v, rate, -sigmoid(floats({values[2]})), k, q, options);
  }

  std::string scope;

 private:
  Weights fixture_ = Checkpoint(source_path("tests/fixtures/sequence_ops.safetensors")).weights();
  NamedArrays inputs_;
};
WARPLOOM_BACKEND_SUITE(Sequences);

TEST_P(Sequences, RecurrentLayersMatchPyTorch) {
  const std::map<std::string, Layer> layers{
      {"rnn", rnn}, {"relu_rnn", rnn}, {"lstm", lstm}, {"gru", gru}};
  for (const auto& [name, layer] : layers) {
    scope = name;
    RnnOptions options{.direction = RnnDirection::both,
                       .initial_hidden = in("initial_hidden"),
                       .lengths = in("lengths")};
    if (name == "lstm") options.initial_cell = in("initial_cell");
    if (name == "relu_rnn") options.activations = {RnnActivation::relu};
    const RnnResult result = layer(
        in("x"), {stored("weight_ih"), stored("weight_hh"), stored("bias_ih"), stored("bias_hh")},
        options);
    std::vector<NamedTensor> results{{"output", result.output}, {"hidden", result.hidden}};
    if (result.cell) results.push_back({"cell", result.cell});
    expect_pytorch(results);
  }
}

TEST_P(Sequences, RecurrentVariants) {
  using enum RnnActivation;
  using enum RnnDirection;
  check_layer(rnn, 1, {1, 1, 1}, {});
  check_layer(rnn, 1, {9, 4, 19}, {.direction = reverse, .activations = {sigmoid}, .clip = 0.7});
  check_layer(gru, 3, {3, 5, 21},
              {.direction = both,
               .initial_hidden = floats({2, 3, 21}),
               .lengths = ints({5, 0, 2}),
               .linear_before_reset = false});
  check_layer(lstm, 4, {2, 5, 18}, {.direction = both, .clip = 1.5}, floats({2, 54}));
  check_layer(lstm, 4, {2, 3, 7}, {.activations = {sigmoid, relu, sigmoid}, .coupled_gates = true});
}

TEST_P(Sequences, ThreadsShareTheUnitsOfWideLayers) {
  check_layer(lstm, 4, {1, 3, 150}, {.lengths = ints({2})}, floats({1, 450}));
  check_layer(gru, 3, {1, 3, 170}, {.direction = RnnDirection::both, .linear_before_reset = false});
}

TEST_P(Sequences, RecurrentStateCarriesFromRunToRun) {
  const RnnWeights weights{reshape(weight({18, 4}), {1, 18, 4}),
                           reshape(weight({18, 6}), {1, 18, 6})};
  const Array x = random_floats({1, 2, 4}, 1);
  const CompileOptions exact{.precision = Precision::f32};
  const Tensor kept = state("h", DType::f32, {1, 1, 1, 6});
  const RnnResult step =
      gru(input("x", DType::f32, {1, 1, 4}), weights, {.initial_hidden = reshape(kept, {1, 1, 6})});
  Context context(Executable(
      Graph().update(cache_write(kept, unsqueeze(step.hidden, 0), full({1}, 0, DType::i32))),
      device(), exact));
  for (const int token : {0, 1}) {
    context.set("x", x.values<float>().subspan(token * 4, 4));
    context.run();
  }
  const Graph whole = Graph().output("h", gru(input("x", x.dtype(), x.shape()), weights).hidden);
  EXPECT_LT(relative_error(context.read("h").reshaped({1, 1, 6}),
                           Executable(whole, device(), exact)({{"x", x}}).at("h")),
            f32_tolerance);
}

TEST_P(Sequences, ScansMatchTransformers) {
  scope = "mamba2";
  ScanResult result = mamba2_scan(in("v"), in("rate"), in("a"), in("k"), in("q"), {in("start")});
  expect_pytorch({{"output", result.output}, {"state", result.state}});
  scope = "delta";
  result = gated_delta_rule(in("q"), in("k"), in("v"), in("log_decay"), in("rate"), {in("start")});
  expect_pytorch({{"output", result.output}, {"state", result.state}});
}

TEST_P(Sequences, ScansOfManySizes) {
  for (const bool rule : {false, true}) {
    for (const ScanResult& result :
         {scan(rule, {1, 1, 1, 1}, 1, 1, {}), scan(rule, {1, 70, 2, 64}, 1, 128, {}),
          scan(rule, {1, 9, 1, 3}, 1, 520, {}),
          scan(rule, {3, 35, 6, 37}, 3, 9, {floats({3, 6, 9, 37}), ints({33, 0, 1})})}) {
      check(Graph().output("y", result.output).output("s", result.state), {});
    }
  }
}

TEST_P(Sequences, ScansUpdateSlotsInPlace) {
  for (const bool rule : {false, true}) {
    const Tensor matrices = cache({5, 2, 6, 19});
    const ScanResult first =
        scan(rule, {3, 4, 2, 19}, 1, 6,
             {matrices, ints({2, 0, 4}), ints({4, 1, 0}), ints({1, 0, 0}) > 0});
    const ScanResult second = scan(rule, {2, 1, 2, 19}, 2, 6, {first.state});
    for (const char* fusion : {"full", "none"}) {
      // Readers of the versions that are overwritten must still see them.
      check(Graph()
                .output("y", second.output)
                .output("z", first.output)
                .output("earlier", matrices + first.state)
                .update(second.state),
            {.precision = Precision::f32, .fusion = FusionPolicy::named(fusion)});
    }
  }
}

TEST_P(Sequences, ScansTakeARaggedBatch) {
  for (const bool rule : {false, true}) {
    const ScanOptions options{cache({5, 2, 6, 19}), ints({1, 0, 20, 2}), ints({4, 0, 1, 0}),
                              ints({1, 0, 1, 0}) > 0, ints({0, 1, 1, 21})};
    const ScanResult y = scan(rule, {1, 23, 2, 19}, 1, 6, options);
    check(Graph().output("y", y.output).update(y.state), {.precision = Precision::f32});
  }
}

TEST_P(Sequences, LengthsAndSlotsOutOfRangeAreErrors) {
  const Tensor wraps = given(Array({1}, std::vector{(std::int64_t{1} << 32) + 1}));
  for (const ScanOptions& options :
       {ScanOptions{.lengths = ints({3})}, ScanOptions{.lengths = ints({-1})},
        ScanOptions{.lengths = wraps},
        ScanOptions{.state = cache({2, 1, 2, 2}), .slots = ints({2})}}) {
    EXPECT_THAT(run_error(scan(true, {1, 2, 1, 2}, 1, 2, options).output),
                AllOf(HasSubstr("out of range"), HasSubstr("gated_delta_rule")));
  }
  const RnnWeights weights{floats({1, 2, 3}), floats({1, 2, 2})};
  EXPECT_THAT(run_error(rnn(floats({1, 4, 3}), weights, {.lengths = ints({5})}).output),
              AllOf(HasSubstr("out of range"), HasSubstr("rnn")));
}

TEST_P(Sequences, OnlyOneRowWithTokensMayHaveASlot) {
  const auto rows = [&](const Tensor& lengths) {
    return scan(false, {3, 2, 1, 2}, 1, 2, {cache({4, 1, 2, 2}), lengths, ints({3, 0, 3})});
  };
  for (const Tensor& lengths : {Tensor(), ints({1, 0, 2})}) {
    EXPECT_THAT(run_error(rows(lengths).output), HasSubstr("mamba2_scan"));
  }
  const ScanResult padded = rows(ints({0, 1, 2}));
  check(Graph().output("y", padded.output).update(padded.state), {.precision = Precision::f32});
}

TEST_P(Sequences, FourierTransformsMatchPyTorch) {
  for (const int n : {1, 2, 15, 16, 22, 37}) {
    scope = "fourier." + std::to_string(n);
    const Tensor z = in("complex");
    expect_pytorch({{"fft", fft(z, 1)},
                    {"ifft", ifft(z, 1)},
                    {"rfft", rfft(in("real"), 1)},
                    {"irfft", irfft(slice(z, 1, 0, n / 2 + 1), n, 1)}});
  }
  scope = "stft";
  const Tensor signal = in("signal"), window = stored("window");
  expect_pytorch({{"centred", stft(signal, window, 5, {.centred = true})},
                  {"two_sided", stft(signal, window, 5, {.one_sided = false})}});
}

TEST_P(Sequences, FourierTransformsOfManyRows) {
  check({rfft(floats({40, 134})), fft(floats({30, 143, 2})), rfft(floats({3, 7}, DType::f16))});
}

// A quadratic method would take minutes.
TEST_P(Sequences, ALongPrimeLengthFindsItsTone) {
  constexpr std::int64_t n = 200'003, tone = 31'415;
  Array signal(DType::f32, {n}), expected(DType::f32, {n / 2 + 1, 2});
  for (std::int64_t i = 0; float& sample : signal.mutable_values<float>()) {
    sample = static_cast<float>(std::cos(2 * std::numbers::pi * (i++ * tone % n) / n));
  }
  expected.mutable_values<float>()[2 * tone] = n / 2.F;
  const Executable executable(Graph().output("y", rfft(input("x", DType::f32, {n}))), device());
  EXPECT_LT(relative_error(executable({{"x", signal}}).at("y"), expected), f32_tolerance);
}

TEST_P(Sequences, TransposedConvolutionMatchesPyTorch) {
  for (int i = 0; i < 5; ++i) {
    scope = "transposed." + std::to_string(i);
    const ConvOptions options{sizes("stride"), sizes("padding"), sizes("dilation"),
                              sizes("groups")[0]};
    expect_pytorch({{"output", conv_transpose(in("x"), stored("weight"), stored("bias"), options,
                                              sizes("output_padding"))}});
  }
}

/// The running sums of each row, and where its largest value is.
std::vector<Tensor> sums_and_peaks(const Tensor& x) {
  return custom_op("sums", {x}, {x.type(), {DType::i64, {x.size(0)}}}, [](const CustomCall& call) {
    const std::int64_t cols = call.input_type(0).shape[1];
    call.parallel_for(call.input_type(0).shape[0], [&](std::int64_t i) {
      const auto row = call.input<float>(0).subspan(i * cols, cols);
      std::partial_sum(row.begin(), row.end(), &call.output<float>(0)[i * cols]);
      call.output<std::int64_t>(1)[i] = std::ranges::max_element(row) - row.begin();
    });
  });
}

TEST_P(Sequences, CustomOpsRunBetweenOthers) {
  const std::vector<Tensor> results = sums_and_peaks(swap_axes(exp(floats({7, 9})), 0, 1));
  const Tensor at_load = sums_and_peaks(weight({20, 7}))[0];
  check({linear(results[0], at_load), results[1] + 1, sums_and_peaks(results[0])[0]});

  const Executable executable(Graph().output("y", results[1]), device());
  EXPECT_THAT(executable.host_steps(), SizeIs(GetParam().starts_with("cpu") ? 0 : 1));
}

TEST_P(Sequences, WhatACustomKernelThrowsComesOutOfTheRun) {
  const auto run = [&](const CustomKernel& kernel) {
    return run_error(custom_op("mine", {floats({2})}, {{DType::f32, {2}}}, kernel)[0]);
  };
  EXPECT_THAT(run([](const CustomCall& call) { call.input<int>(0); }), HasSubstr("not i32"));
  EXPECT_THAT(run([](const CustomCall& call) { call.output<float>(1); }), HasSubstr("1 outputs"));
  EXPECT_THROW(run([](const CustomCall& call) {
                 call.parallel_for(9, [](std::int64_t) { throw std::domain_error("mine"); });
               }),
               std::domain_error);
}

TEST(SequenceRules, AreCheckedAtTheCall) {
  const auto f = [](const Shape& shape) { return full(shape, 1); };
  const auto refuses = [](const std::function<void()>& call, const char* rule) {
    EXPECT_THAT(error_of(call), HasSubstr(rule));
  };
  const Tensor x = f({2, 5, 3}), q = f({2, 5, 2, 4}), v = f({2, 5, 4, 6}), each = f({2, 5, 4});
  const RnnWeights plain{f({1, 4, 3}), f({1, 4, 4})};
  refuses([&] { lstm(x, plain); }, "[1, 4 * hidden, features]");
  refuses([&] { rnn(x, plain, {.direction = RnnDirection::both}); }, "[2, 1 * hidden");
  refuses([&] { rnn(x, plain, {.initial_hidden = f({2, 4})}); }, "initial hidden state");
  refuses([&] { rnn(x, plain, {.initial_cell = f({1, 2, 4})}); }, "only an LSTM");
  refuses([&] { rnn(x, plain, {.lengths = f({2})}); }, "needs integers");
  refuses([&] { rnn(x, plain, {.clip = 0}); }, "positive");
  refuses([&] { gated_delta_rule(v, v, q, each, each); }, "groups divide the heads");
  refuses([&] { gated_delta_rule(q, q, v, each, each, {f({2, 4, 6, 4})}); }, "[2, 4, 4, 6]");
  refuses([&] { gated_delta_rule(q, q, v, each, each, {.slots = arange(2)}); }, "only a state");
  refuses([&] { mamba2_scan(v, each, f({5}), q, q); }, "a [heads]");
  refuses([&] { fft(x); }, "size 2");
  refuses([&] { irfft(f({4, 2}), 9); }, "4 bins");
  refuses([&] { stft(x, f({4}), 1); }, "too few");
  refuses([&] { custom_op("mine", {x}, {}, [](const CustomCall&) {}); }, "one output");
}

}  // namespace
}  // namespace warploom::test
