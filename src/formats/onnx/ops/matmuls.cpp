#include <algorithm>
#include <cctype>
#include <cmath>

#include "base/parse.h"
#include "formats/onnx/operators.h"

namespace warploom::onnx {
namespace {

/// With a matrix on the right it is a linear, which the compiler can join with others.
Tensor matmul_node(const Call& call) {
  const Tensor &a = call[0], &b = call[1];
  if (b.rank() == 2 && is_float(b.dtype())) return linear(a, swap_axes(b, 0, 1));
  const Tensor y = matmul(a.rank() == 1 ? unsqueeze(a, 0) : a, b.rank() == 1 ? unsqueeze(b, 1) : b);
  Shape shape = sub_shape(y.shape(), 0, -2);
  if (a.rank() > 1) shape.push_back(y.size(-2));
  if (b.rank() > 1) shape.push_back(y.size(-1));
  return reshape(y, shape);
}

Tensor gemm(const Call& call) {
  require(call[0].rank() >= 1 && call[1].rank() == 2, "needs rows and a matrix");
  const Tensor a = call.flag("transA") && call[0].rank() > 1 ? swap_axes(call[0], -1, -2) : call[0];
  const Tensor weight = call.flag("transB") ? call[1] : swap_axes(call[1], 0, 1);
  const double alpha = call.number("alpha", 1), beta = call.number("beta", 1);
  const Tensor bias = beta != 0 ? call.optional(2) : Tensor();
  if (is_float(a.dtype()) && alpha == 1 && beta == 1 &&
      (!bias || bias.shape() == Shape{weight.size(0)})) {
    return linear(a, weight, bias);
  }
  const Tensor rows = matmul(reshape(a, {-1, a.size(-1)}), swap_axes(weight, 0, 1));
  // A whole factor leaves integers exact.
  const auto scaled = [](const Tensor& x, double by) {
    return std::abs(by) < 1e9 && by == std::floor(by) ? x * static_cast<int>(by) : x * by;
  };
  const Tensor y = scaled(reshape(rows, with_size(a.shape(), -1, -1)), alpha);
  return cast(bias ? y + scaled(expand(bias, y.shape()), beta) : y, a.dtype());
}

// ---- Einsum ----

/// A tensor with one letter for each axis. Those of an ellipsis are the characters 1, 2, ...,
/// counted from its end.
struct Term {
  Tensor x;
  std::string labels;

  bool has(char label) const { return labels.find(label) != labels.npos; }
  std::int64_t size(char label) const { return x.size(static_cast<int>(labels.find(label))); }

  Shape sizes(std::string_view some) const {
    Shape shape;
    for (const char label : some) shape.push_back(size(label));
    return shape;
  }

  /// With its axes in this order; the others are summed.
  Tensor arranged(std::string_view kept) const {
    std::vector<int> order, summed;
    order.reserve(labels.size());
    for (const char label : kept) order.push_back(static_cast<int>(labels.find(label)));
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (kept.find(labels[axis]) != kept.npos) continue;
      summed.push_back(static_cast<int>(order.size()));
      order.push_back(axis);
    }
    return summed.empty() ? transpose(x, order) : cast(sum(transpose(x, order), summed), x.dtype());
  }
};

constexpr int max_ellipsis = 16;

std::string expand_ellipsis(std::string_view text, std::int64_t count) {
  std::string labels(text), hidden;
  const std::size_t dots = labels.find("...");
  if (dots != labels.npos) labels.erase(dots, 3);
  require(std::ranges::all_of(labels, [](unsigned char c) { return std::isalpha(c) != 0; }) &&
              count <= max_ellipsis,
          "cannot read '{}' in the equation", text);
  for (; count > 0; --count) hidden += static_cast<char>(count);
  return dots == labels.npos ? labels : labels.insert(dots, hidden);
}

/// Takes the diagonal of axes with one label, and drops those of size 1, which broadcast.
Term simplified(Term term) {
  for (int axis = term.x.rank(); axis-- > 0;) {
    const int first = static_cast<int>(term.labels.find(term.labels[axis]));
    const std::int64_t size = term.x.size(axis);
    if (first == axis && size > 1) continue;
    require(term.x.size(first) == size, "axes with one label differ in size");
    term.x = take_along(term.x, along(arange(size), first, term.x.rank()), axis);
    Shape shape = term.x.shape();
    shape.erase(shape.begin() + axis);
    term = {reshape(term.x, shape), term.labels.erase(axis, 1)};
  }
  return term;
}

/// The product of two terms, summed over the labels that are not `needed`.
Term contract(const Term& a, const Term& b, std::string_view needed) {
  std::string batch, rows, columns, inner;
  for (const char label : a.labels) {
    const bool is_needed = needed.find(label) != needed.npos;
    if (b.has(label)) (is_needed ? batch : inner) += label;
    if (!b.has(label) && is_needed) rows += label;
  }
  for (const char label : b.labels) {
    if (!a.has(label) && needed.find(label) != needed.npos) columns += label;
  }
  require(a.sizes(batch + inner) == b.sizes(batch + inner), "axes with one label differ in size");
  const std::int64_t count = element_count(a.sizes(batch)), k = element_count(a.sizes(inner));
  const Tensor y = matmul(reshape(a.arranged(batch + rows + inner), {count, -1, k}),
                          reshape(b.arranged(batch + inner + columns), {count, k, -1}));
  return {reshape(y, a.sizes(batch + rows) + b.sizes(columns)), batch + rows + columns};
}

/// Without an arrow, the result has the ellipsis, and then the letters that appear once, sorted.
std::string result_labels(std::string_view equation, std::string all) {
  std::int64_t hidden = 0;
  for (const unsigned char label : all) {
    if (label <= max_ellipsis) hidden = std::max<std::int64_t>(hidden, label);
  }
  if (const std::size_t arrow = equation.find("->"); arrow != equation.npos) {
    return expand_ellipsis(equation.substr(arrow + 2), hidden);
  }
  std::string labels = expand_ellipsis("...", hidden);
  std::ranges::sort(all);
  for (const char label : all) {
    if (label > max_ellipsis && std::ranges::count(all, label) == 1) labels += label;
  }
  return labels;
}

Tensor einsum(const Call& call) {
  require(call.attribute("equation").strings.size() == 1 && call.has(0), "needs an equation");
  constexpr std::size_t max_operands = 64;
  if (call.inputs.size() > max_operands) refuse("a product of over {} operands", max_operands);
  std::string equation = call.attribute("equation").strings[0], all;
  std::erase(equation, ' ');
  std::string_view operands = std::string_view(equation).substr(0, equation.find("->"));
  std::vector<Term> terms;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const std::string_view text = take_until(operands, ',');
    const std::string labels = expand_ellipsis(text, call[i].rank() + 3 - std::ssize(text));
    require(std::ssize(labels) == call[i].rank(), "'{}' does not fit input {}", text, i);
    all += labels;
    terms.push_back(simplified({call[i], labels}));
  }
  require(operands.empty(), "the equation has more operands than the node");
  const std::string wanted = result_labels(equation, all);
  Term result = terms[0];
  for (std::size_t i = 1; i < terms.size(); ++i) {
    std::string needed = wanted;
    for (std::size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].labels;
    result = contract(result, terms[i], needed);
  }
  Shape shape;
  std::string present;
  for (const char label : wanted) {
    require(all.find(label) != all.npos, "no operand has the label {}", label);
    shape.push_back(result.has(label) ? result.size(label) : 1);
    if (result.has(label)) present += label;
  }
  return reshape(result.arranged(present), shape);
}

}  // namespace

Operators matmul_operators() {
  return {
      {"MatMul", matmul_node},
      {"Gemm", gemm, "alpha beta transA transB broadcast"},
      {"Einsum", einsum, "equation"},
  };
}

}  // namespace warploom::onnx
