#include "support/random_graph.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <random>
#include <string>

#include "ir/rules.h"
#include "support/support.h"
#include "warploom/ops.h"
#include "warploom/sequence_ops.h"

namespace warploom::test {
namespace {

constexpr std::int64_t max_elements = 6000;

class Builder {
 public:
  Builder(std::uint32_t seed, const MakePort& make_input, const MakePort& make_state)
      : generator_(seed), make_input_(make_input), make_state_(make_state) {}

  Graph build() {
    values_.push_back(make_input_({small_size(), size(), size()}));
    for (int i = 0; i < 30; ++i) {
      // Mostly the latest value, which makes long chains; sometimes an old one, which makes forks.
      const Tensor x = pick(3) == 0 ? values_[pick(values_.size())] : values_.back();
      const Tensor y = pick(5) < 2 ? rearrange(x) : pick(5) < 3 ? compute(x) : layer(x);
      if (element_count(y.shape()) <= max_elements && y.rank() <= 5) values_.push_back(y);
    }
    // The offset keeps the norm of a result away from zero, where relative errors mean nothing.
    graph_.output("last", values_.back() + 3).output("other", values_[pick(values_.size())] + 3);
    return graph_.output("view", rearrange(values_[pick(values_.size())] + 3));
  }

 private:
  int pick(std::size_t count) { return static_cast<int>(generator_() % count); }
  std::int64_t small_size() { return std::vector{1, 2, 3, 4, 6, 8, 12, 17}[pick(8)]; }
  /// Now and then past a vector or a tile.
  std::int64_t size() { return pick(12) == 0 ? std::vector{16, 33, 64}[pick(3)] : small_size(); }

  Tensor weight(const Shape& shape) {
    const auto fan_in = static_cast<float>(element_count(shape)) / static_cast<float>(shape[0]);
    const Array values = random_floats(shape, generator_(), 1 / std::sqrt(fan_in));
    return cast(constant(values.to(pick(4) == 0 ? DType::f16 : DType::f32)), DType::f32);
  }

  /// Indices below `extent` that are known only at run time.
  Tensor indices(const Shape& shape, std::int64_t extent) {
    return cast(abs(make_input_(shape)) * 64, DType::i32) % extent;
  }

  /// An earlier value that broadcasts to `x`, or else a new input that does.
  Tensor partner(const Tensor& x) {
    for (int attempt = 0; attempt < 6; ++attempt) {
      const Tensor& other = values_[pick(values_.size())];
      if (ir::broadcasts_to(other.shape(), x.shape())) return other;
    }
    Shape shape = x.shape();
    for (std::int64_t& extent : shape) extent = pick(3) == 0 ? 1 : extent;
    return make_input_(shape);
  }

  Tensor compute(const Tensor& x) {
    const int axis = pick(x.rank());
    switch (pick(13)) {
      case 0: return tanh(x);
      case 1: return gelu(x);
      case 2: return (x + partner(x)) * 0.7;
      case 3: return x * sigmoid(partner(x));
      case 4: return x - mean(x, {axis}, true) * 0.5;
      case 5: return max(x, {axis}, true);
      case 6: return softmax(x, axis);
      case 7: return layer_norm(x, {}, {}, 0.5);
      case 8: return rms_norm(x, tanh(weight({x.size(-1)})), 0.5);
      case 9: return minimum(x, partner(x));
      case 10: return where(make_input_(x.shape()) > 0, x, partner(x));
      case 11: return mean(x, ir::identity_order(axis + 1), true);
      default: return x * cast(indices({x.size(-1)}, 3) - 1, DType::f32);
    }
  }

  Tensor layer(const Tensor& x) {
    const std::int64_t width = x.size(-1), out = size();
    const Tensor heads = tanh(reshape(x, {1, x.size(0), -1, x.rank() > 1 ? width : 1}));
    switch (pick(9)) {
      case 0:
      case 1: return linear(x, weight({out, width}), weight({out}));
      case 2: return swiglu(tanh(linear(x, weight({out, width}))), linear(x, weight({out, width})));
      case 3: {
        const Tensor rows = tanh(unsqueeze(x, 0));
        return matmul(rows, swap_axes(rows, -1, -2)) / static_cast<double>(width);
      }
      case 4: return reshape(attention(heads, heads, heads, {.mask = Mask::causal}), x.shape());
      case 5: return convolve(heads);
      case 6: {
        if (width < 2) return x;
        const Tensor angles = make_input_({width / 2});
        return rope(x, cos(angles), sin(angles), static_cast<RopePairs>(pick(2)));
      }
      case 7: return rfft(x, pick(x.rank())) / std::sqrt(std::ranges::max(x.shape()));
      default: return make_state_ ? attend_to_cache(heads) : x;
    }
  }

  Tensor convolve(const Tensor& x) {
    const std::int64_t taps = 1 + 2 * pick(2), stride = 1 + pick(2), channels = x.size(1);
    const std::int64_t groups = pick(3) == 0 ? channels : 1;
    return conv(x, weight({groups > 1 ? groups : small_size(), channels / groups, taps, taps}), {},
                {.stride = {stride, 1}, .padding = {taps / 2, taps / 2}, .groups = groups});
  }

  /// Later ops may read the cache as it was before the write, too.
  Tensor attend_to_cache(const Tensor& x) {
    const Tensor before = make_state_({2, x.size(1), x.size(2) + 3, x.size(3)});
    const Tensor start = indices({1}, 4), slot = indices({1}, 2);
    const Tensor after = cache_write(before, x, start, slot);
    graph_.update(after);
    if (element_count(before.shape()) <= max_elements) {
      values_.insert(values_.begin(), pick(2) == 0 ? before : after);
    }
    return attention(x, after, after,
                     {.mask = Mask::causal, .key_lengths = start + x.size(2), .slots = slot});
  }

  Tensor rearrange(const Tensor& x) {
    const int axis = pick(x.rank());
    const std::int64_t extent = x.size(axis), begin = pick(extent);
    switch (pick(10)) {
      case 0: return swap_axes(x, axis, pick(x.rank()));
      case 1: return slice(x, axis, begin / 2, extent, 1 + pick(2));
      case 2: return flip(x, axis);
      case 3: return concat({x, expand(partner(x), x.shape())}, axis);
      case 4: {
        const Tensor raised = unsqueeze(x, axis);
        return expand(raised, ir::with_size(raised.shape(), axis, 3));
      }
      case 5: return gather(x, (arange(size() + 1) * 5 + begin) % extent, axis);
      case 6: return pad(x, axis, pick(3), 1, 0.5);
      case 7: return take_along(x, indices(ir::with_size(x.shape(), axis, 2), extent), axis);
      default: return reshape(x, factorise(element_count(x.shape())));
    }
  }

  Shape factorise(std::int64_t count) {
    Shape shape(1 + pick(4), 1);
    for (std::int64_t factor = 2; count > 1; ++factor) {
      for (; count % factor == 0; count /= factor) shape[pick(shape.size())] *= factor;
    }
    return shape;
  }

  std::mt19937 generator_;
  const MakePort &make_input_, &make_state_;
  Graph graph_;
  std::vector<Tensor> values_;
};

}  // namespace

Graph random_graph(std::uint32_t seed, const MakePort& make_input, const MakePort& make_state) {
  return Builder(seed, make_input, make_state).build();
}

Graph random_graph(std::uint32_t seed) {
  int ports = 0;
  const auto name = [&] { return "x" + std::to_string(ports++); };
  return random_graph(
      seed, [&](const Shape& shape) { return input(name(), DType::f32, shape); },
      [&](const Shape& shape) { return state(name(), DType::f32, shape); });
}

std::uint32_t seed_count(std::uint32_t usual) {
  const char* wanted = std::getenv("WARPLOOM_TEST_SEEDS");
  return wanted != nullptr ? std::stoul(wanted) : usual;
}

}  // namespace warploom::test
