#include "support/random_graph.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "ir/rules.h"
#include "support/support.h"
#include "warploom/ops.h"

namespace warploom::test {
namespace {

constexpr std::int64_t max_elements = 6000;

class Builder {
 public:
  Builder(std::uint32_t seed, const std::function<Tensor(const Shape&)>& make_input)
      : generator_(seed), make_input_(make_input) {}

  Graph build() {
    values_.push_back(make_input_({size(), size(), size()}));
    for (int i = 0; i < 30; ++i) {
      // Mostly the latest value, which makes long chains; sometimes an old one, which makes forks.
      const Tensor x = pick(3) == 0 ? values_[pick(values_.size())] : values_.back();
      const Tensor y = pick(2) == 0 ? compute(x) : rearrange(x);
      if (element_count(y.shape()) <= max_elements && y.rank() <= 5) values_.push_back(y);
    }
    // The offset keeps the norm of a result away from zero, where relative errors mean nothing.
    Graph graph;
    graph.output("last", values_.back() + 3).output("other", values_[pick(values_.size())] + 3);
    return graph.output("view", rearrange(values_[pick(values_.size())] + 3));
  }

 private:
  int pick(std::size_t count) { return static_cast<int>(generator_() % count); }
  std::int64_t size() { return std::vector{1, 2, 3, 4, 6, 8, 12, 17}[pick(8)]; }

  Tensor weight(std::int64_t out, std::int64_t in) {
    return constant(random_floats({out, in}, generator_(), 1 / std::sqrt(static_cast<float>(in))));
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
    const std::int64_t width = x.size(-1), out = size();
    switch (pick(12)) {
      case 0: return tanh(x);
      case 1: return gelu(x);
      case 2: return (x + partner(x)) * 0.7;
      case 3: return x * sigmoid(partner(x));
      case 4: return x - mean(x, {axis}, true) * 0.5;
      case 5: return max(x, {axis}, true);
      case 6: return softmax(x, axis);
      case 7: return layer_norm(x, {}, {}, 0.5);
      case 8: return linear(x, weight(out, width), reshape(weight(out, 1), {out}));
      case 9: return swiglu(tanh(linear(x, weight(out, width))), linear(x, weight(out, width)));
      case 10: {
        const Tensor rows = tanh(unsqueeze(x, 0));
        return matmul(rows, swap_axes(rows, -1, -2)) / static_cast<double>(width);
      }
      default: {
        const Tensor heads = tanh(reshape(x, {1, x.size(0), -1, x.rank() > 1 ? width : 1}));
        return reshape(attention(heads, heads, heads, {.mask = Mask::causal}), x.shape());
      }
    }
  }

  Tensor rearrange(const Tensor& x) {
    const int axis = pick(x.rank());
    const std::int64_t extent = x.size(axis), begin = pick(extent);
    switch (pick(8)) {
      case 0: return swap_axes(x, axis, pick(x.rank()));
      case 1: return slice(x, axis, begin / 2, extent, 1 + pick(2));
      case 2: return flip(x, axis);
      case 3: return concat({x, expand(partner(x), x.shape())}, axis);
      case 4: {
        const Tensor raised = unsqueeze(x, axis);
        return expand(raised, ir::with_size(raised.shape(), axis, 3));
      }
      case 5: return gather(x, (arange(size() + 1) * 5 + begin) % extent, axis);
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
  const std::function<Tensor(const Shape&)>& make_input_;
  std::vector<Tensor> values_;
};

}  // namespace

Graph random_graph(std::uint32_t seed, const std::function<Tensor(const Shape&)>& make_input) {
  return Builder(seed, make_input).build();
}

}  // namespace warploom::test
