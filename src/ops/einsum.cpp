#include <algorithm>
#include <cctype>

#include "base/parse.h"
#include "ops/helpers.h"
#include "warploom/ops/linalg.h"
#include "warploom/ops/shapes.h"

namespace warploom {
namespace {

using ir::always_equal;
using ir::can_equal;
using ir::require;

/// A tensor with one letter for each axis. Those of an ellipsis are the characters 1, 2, ...,
/// counted from its end.
struct Term {
  Tensor x;
  std::string labels;

  bool has(char label) const { return labels.find(label) != labels.npos; }
  Dim size(char label) const { return x.dim(static_cast<int>(labels.find(label))); }

  Dims sizes(std::string_view some) const {
    Dims shape;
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
    const Dim size = term.x.dim(axis);
    if (first == axis && !always_equal(size, 1)) continue;
    require(can_equal(term.x.dim(first), size), "axes with one label differ in size");
    if (!always_equal(size, 1)) {
      term.x = take_along(term.x, ops::along(arange(size), first, term.x.rank()), axis);
    }
    term = {squeeze(term.x, axis), term.labels.erase(axis, 1)};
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
  require(can_equal(a.sizes(batch + inner), b.sizes(batch + inner)),
          "axes with one label differ in size");
  const Dim count = product(a.sizes(batch)), k = product(a.sizes(inner));
  const Tensor y =
      matmul(reshape(a.arranged(batch + rows + inner), {count, product(a.sizes(rows)), k}),
             reshape(b.arranged(batch + inner + columns), {count, k, product(b.sizes(columns))}));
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

Tensor evaluate_equation(std::string equation, const std::vector<Tensor>& tensors) {
  require(!tensors.empty(), "needs an operand");
  std::erase(equation, ' ');
  std::string_view operands = std::string_view(equation).substr(0, equation.find("->"));
  require(std::ranges::count(operands, ',') + 1 == std::ssize(tensors),
          "the equation is not for {} operands", tensors.size());
  std::vector<Term> terms;
  std::string all;
  for (const Tensor& x : tensors) {
    const std::string_view text = take_until(operands, ',');
    const std::string labels = expand_ellipsis(text, x.rank() + 3 - std::ssize(text));
    require(std::ssize(labels) == x.rank(), "'{}' does not fit input {}", text, terms.size());
    all += labels;
    terms.push_back(simplified({x, labels}));
  }
  const std::string wanted = result_labels(equation, all);
  Term result = terms[0];
  for (std::size_t i = 1; i < terms.size(); ++i) {
    std::string needed = wanted;
    for (std::size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].labels;
    result = contract(result, terms[i], needed);
  }
  Dims shape;
  std::string present;
  for (const char label : wanted) {
    require(all.find(label) != all.npos, "no operand has the label {}", label);
    require(std::ranges::count(wanted, label) == 1, "the result has the label {} twice", label);
    shape.push_back(result.has(label) ? result.size(label) : Dim(1));
    if (result.has(label)) present += label;
  }
  return reshape(result.arranged(present), shape);
}

}  // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands) {
  try {
    return evaluate_equation(std::string(equation), operands);
  } catch (const Error& error) {
    fail(error.kind(), "einsum: {}{}", error.what(), ir::describe_operands(operands));
  }
}

}  // namespace warploom
