// Times single ops on a device, with their operands already there. op_times.py runs it, and times
// the same ops in PyTorch.

#include <algorithm>
#include <chrono>
#include <iostream>

#include "warploom/executable.h"
#include "warploom/ops/all.h"

namespace {

using namespace warploom;

class Timer {
 public:
  explicit Timer(const std::string& device) : device_(device) {}

  Tensor floats(const Shape& shape, double reach = 1) {
    return given(random_uniform(next_key(), shape, -reach, reach));
  }

  Tensor indices(const Shape& shape, std::int64_t limit) {
    return given(random_integers(next_key(), shape, 0, limit, DType::i64));
  }

  /// Prints the median time of a run, in milliseconds.
  void time(std::string_view name, const Tensor& y) {
    using Clock = std::chrono::steady_clock;
    const Executable executable(Graph().output("y", y), device_, {.precision = Precision::f32});
    Context context(executable);
    for (const Port& port : executable.ports()) {
      if (port.kind == PortKind::input) context.set(port.name, values_.at(port.name));
    }
    std::vector<double> times(21);
    for (double& time : times) {
      const Clock::time_point start = Clock::now();
      context.run();
      time = std::chrono::duration<double, std::milli>(Clock::now() - start).count();
    }
    std::ranges::sort(times);
    std::cout << name << '\t' << times[times.size() / 2] << '\n';
  }

 private:
  Tensor next_key() const { return random_key(std::ssize(values_)); }

  Tensor given(const Tensor& x) {
    const std::string name = std::to_string(values_.size());
    values_[name] = Executable(Graph().output("x", x), Device("cpu"))({}).at("x");
    return input(name, x.dtype(), x.dims());
  }

  Device device_;
  NamedArrays values_;
};

Tensor recurrent_layer(Timer& t, std::int64_t batch, std::int64_t tokens, std::int64_t width) {
  const Tensor w = constant(
      Executable(
          Graph().output("w", random_uniform(random_key(0), {2, 4 * width, width}, -0.05, 0.05)),
          Device("cpu"))({})
          .at("w"));
  return lstm(t.floats({batch, tokens, width}), {w, w}, {RnnDirection::both}).output;
}

void time_all(Timer t) {
  constexpr ScatterOptions add{ScatterMode::add};
  t.time("top 300 of 24,000", top_k(t.floats({1, 24000}), 300).indices);
  t.time("top 50 of 32 x 128,000", top_k(t.floats({32, 128000}), 50).indices);
  t.time("sort 1,000,000", argsort(t.floats({1000000})));
  t.time("sort 4,096 x 256", argsort(t.floats({4096, 256})));
  t.time("add 10,000 rows of 64",
         scatter(t.floats({10000, 64}), t.indices({10000}, 10000), t.floats({10000, 64}), 0, add));
  t.time("add 10,000 x 64 elements", put_along(t.floats({10000, 64}), t.indices({10000, 64}, 10000),
                                               t.floats({10000, 64}), 0, add));
  t.time("cumsum 1,000,000", cumsum(t.floats({1000000}), 0));
  t.time("cumsum 1,024 x 4,096", cumsum(t.floats({1024, 4096}), 1));
  t.time("normal 4,000,000", random_normal(t.indices({}, 1000), {4000000}));
  t.time("rfft 3,000 x 400", rfft(t.floats({3000, 400})));
  t.time("rfft 64 x 4,093", rfft(t.floats({64, 4093})));
  t.time("BiLSTM 1 x 200 x 256", recurrent_layer(t, 1, 200, 256));
  t.time("BiLSTM 16 x 100 x 512", recurrent_layer(t, 16, 100, 512));
  t.time("resize 64 x 128 x 128 to 300 x 300", resize(t.floats({1, 64, 128, 128}), {300, 300}));
  t.time("max pool 8 x 64 x 112 x 112",
         max_pool(t.floats({8, 64, 112, 112}), {3, 3}, {{2, 2}, {1, 1}}));
}

}  // namespace

int main(int argc, char** argv) try {
  time_all(Timer(argc > 1 ? argv[1] : "auto"));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
