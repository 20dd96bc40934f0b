#include "ir/polynomial.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <unordered_set>

#include "base/digest.h"
#include "base/fail.h"
#include "ir/node.h"

namespace warploom {
namespace {

using namespace ir;
using Operation = Dim::Operation;
using Terms = std::vector<Term>;

std::int64_t checked(Operation operation, std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  bool overflows = false;
  switch (operation) {
    case Operation::add: overflows = __builtin_add_overflow(a, b, &result); break;
    case Operation::subtract: overflows = __builtin_sub_overflow(a, b, &result); break;
    case Operation::multiply: overflows = __builtin_mul_overflow(a, b, &result); break;
    case Operation::divide:
      if (b == 0 || b == -1) return checked(Operation::multiply, a, b);
      return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
    case Operation::remainder: return a - b * checked(Operation::divide, a, b);
    case Operation::min: return std::min(a, b);
    case Operation::max: return std::max(a, b);
  }
  if (overflows) reject("arithmetic on the sizes {} and {} overflows", a, b);
  return result;
}

constexpr auto key = [](const std::shared_ptr<const Atom>& atom) -> const std::string& {
  return atom->key;
};

/// Multiplying two terms by a third keeps this order, which is what long division needs.
bool comes_before(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, {}, key, key);
}

void add_products(Terms& sum, const Terms& terms, const Term& factor) {
  for (const Term& term : terms) {
    Term& product =
        sum.emplace_back(Term{checked(Operation::multiply, term.coefficient, factor.coefficient)});
    std::ranges::merge(term.factors, factor.factors, std::back_inserter(product.factors), {}, key,
                       key);
  }
}

Dim sum_of(const Dim& a, const Dim& b, std::int64_t sign) {
  Terms terms = Polynomial::terms_of(a);
  add_products(terms, Polynomial::terms_of(b), {sign});
  return Polynomial::sum(std::move(terms));
}

Dim product_of(const Dim& a, const Dim& b) {
  Terms terms;
  const Terms left = Polynomial::terms_of(a);
  for (const Term& factor : Polynomial::terms_of(b)) add_products(terms, left, factor);
  return Polynomial::sum(std::move(terms));
}

Dim atom_of(Operation operation, const Dim& a, const Dim& b, Bounds bounds) {
  const std::string text =
      fmt::format("{} {};{}", static_cast<int>(operation), key_of(a), key_of(b));
  // The prefix keeps it apart from any name, and sorts it last.
  const std::string hash = "\x7f" + to_hex(digest_of(std::as_bytes(std::span(text))));
  return Polynomial::sum({{1, {std::make_shared<Atom>(Atom{hash, bounds, operation, a, b})}}});
}

std::optional<Dim> exact_quotient(Dim rest, const Dim& divisor) {
  const Term leading = Polynomial::terms_of(divisor).front();
  Dim quotient;
  for (Terms terms; !(terms = Polynomial::terms_of(rest)).empty();) {
    const Term& first = terms.front();
    if (first.coefficient % leading.coefficient != 0 ||
        !std::ranges::includes(first.factors, leading.factors, {}, key, key)) {
      return std::nullopt;
    }
    Term step{first.coefficient / leading.coefficient};
    std::ranges::set_difference(first.factors, leading.factors, std::back_inserter(step.factors),
                                {}, key, key);
    const Dim part = Polynomial::sum({step});
    quotient += part;
    rest -= part * divisor;
  }
  return quotient;
}

Dim quotient_of(const Dim& a, const Dim& b) {
  if (b.is_number() && b == 0) return 0;
  if (std::optional<Dim> exact = exact_quotient(a, b)) return *exact;
  if (!b.is_number()) {
    const Bounds top = bounds_of(a);
    const Number reach = std::max(std::abs(top.least), std::abs(top.most));
    const bool is_positive = top.least >= 0 && bounds_of(b).least >= 0;
    return atom_of(Operation::divide, a, b, {is_positive ? 0 : -reach, reach});
  }
  const std::int64_t divisor = b;
  if (divisor < 0) return quotient_of(-a, -b);
  // Multiples of the divisor come out, so (n - 3) / 2 + 1 and (n - 1) / 2 have one form.
  Terms whole, left;
  for (const Term& term : Polynomial::terms_of(a)) {
    const bool comes_out = term.factors.empty() || term.coefficient % divisor == 0;
    const std::int64_t times =
        comes_out ? checked(Operation::divide, term.coefficient, divisor) : 0;
    whole.push_back({times, term.factors});
    left.push_back({term.coefficient - times * divisor, term.factors});
  }
  const Dim rest = Polynomial::sum(std::move(left));
  if (rest.is_number()) return Polynomial::sum(std::move(whole));
  const Bounds top = bounds_of(rest);
  return Polynomial::sum(std::move(whole)) +
         atom_of(Operation::divide, rest, b,
                 {std::floor(top.least / divisor), std::floor(top.most / divisor)});
}

Dim extreme_of(Operation operation, const Dim& a, const Dim& b) {
  const bool is_min = operation == Operation::min;
  const Bounds x = bounds_of(a), y = bounds_of(b);
  if (x.most <= y.least) return is_min ? a : b;
  if (y.most <= x.least) return is_min ? b : a;
  const Bounds gap = bounds_of(b - a);
  if (gap.least >= 0 || gap.most <= 0) return (gap.least >= 0) == is_min ? a : b;
  if (key_of(a) < key_of(b)) return extreme_of(operation, b, a);
  return atom_of(operation, a, b,
                 is_min ? Bounds{std::min(x.least, y.least), std::min(x.most, y.most)}
                        : Bounds{std::max(x.least, y.least), std::max(x.most, y.most)});
}

std::string text_of(const Atom& atom, int depth);

/// A deep expression is cut short: its parts may repeat, and double its length at each level.
std::string text_of(const Dim& dim, int depth) {
  if (dim.is_number()) return std::to_string(static_cast<std::int64_t>(dim));
  if (depth == 0) return "...";
  std::string text;
  for (const auto& [coefficient, factors] : Polynomial::of(dim)->terms) {
    if (!text.empty() || coefficient < 0)
      text += text.empty() ? "-" : coefficient < 0 ? " - " : " + ";
    const bool is_implied = std::abs(coefficient) == 1 && !factors.empty();
    std::string product = is_implied ? "" : std::to_string(std::abs(coefficient));
    for (const auto& factor : factors) {
      product += (product.empty() ? "" : "*") + text_of(*factor, depth - 1);
    }
    text += product;
  }
  return text;
}

std::string text_of(const Atom& atom, int depth) {
  if (!atom.operation) return atom.key;
  const std::string a = text_of(atom.a, depth), b = text_of(atom.b, depth);
  if (atom.operation != Operation::divide) {
    return fmt::format("{}({}, {})", atom.operation == Operation::min ? "min" : "max", a, b);
  }
  const auto grouped = [](const Dim& dim, const std::string& text) {
    return dim.is_number() || as_symbol(dim) != nullptr ? text : "(" + text + ")";
  };
  return fmt::format("({}/{})", grouped(atom.a, a), grouped(atom.b, b));
}

void visit_symbols(const Dim& dim, const std::function<void(const Atom&)>& visit,
                   std::unordered_set<const Atom*>& seen) {
  if (dim.is_number()) return;
  for (const Term& term : Polynomial::of(dim)->terms) {
    for (const auto& atom : term.factors) {
      if (!atom->operation) {
        visit(*atom);
      } else if (seen.insert(atom.get()).second) {
        for (const Dim* operand : {&atom->a, &atom->b}) visit_symbols(*operand, visit, seen);
      }
    }
  }
}

}  // namespace

Dim Dim::apply(Operation operation, const Dim& a, const Dim& b) {
  if (a.is_number() && b.is_number()) {
    Dim result = checked(operation, a.number_, b.number_);
    result.varies_ = a.varies_ || b.varies_;
    return result;
  }
  switch (operation) {
    case Operation::add: return sum_of(a, b, 1);
    case Operation::subtract: return sum_of(a, b, -1);
    case Operation::multiply: return product_of(a, b);
    case Operation::divide: return quotient_of(a, b);
    case Operation::remainder: return a - b * (a / b);
    default: return extreme_of(operation, a, b);
  }
}

std::string text_of(const Dim& dim) { return text_of(dim, 5); }

namespace ir {

std::vector<Term> Polynomial::terms_of(const Dim& dim) {
  if (!dim.is_number()) return dim.polynomial_->terms;
  return dim.number_ == 0 ? Terms() : Terms{{dim.number_}};
}

Dim Polynomial::sum(std::vector<Term> terms) {
  std::ranges::sort(terms, comes_before);
  Terms merged;
  for (Term& term : terms) {
    if (merged.empty() || comes_before(merged.back(), term)) {
      merged.push_back(std::move(term));
    } else {
      merged.back().coefficient =
          checked(Operation::add, merged.back().coefficient, term.coefficient);
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (merged.empty()) return 0;
  if (merged.front().factors.empty()) return merged.front().coefficient;
  Dim dim = varying(0);
  dim.polynomial_ = std::make_shared<Polynomial>(Polynomial{std::move(merged)});
  return dim;
}

Dim Polynomial::varying(std::int64_t number) {
  Dim dim = number;
  dim.varies_ = true;
  return dim;
}

Dim symbol(std::string name) {
  return symbol(Atom{.key = std::move(name), .bounds = {0, largest_size}});
}

Dim symbol(const Atom& size) { return Polynomial::sum({{1, {std::make_shared<Atom>(size)}}}); }

Dim data_symbol(Tensor source, Bounds bounds) {
  return symbol(Atom{.key = fmt::format("size#{}", Node::next_serial()),
                     .bounds = bounds,
                     .source = std::move(source)});
}

const Atom* as_symbol(const Dim& dim) {
  if (dim.is_number()) return nullptr;
  const Terms& terms = Polynomial::of(dim)->terms;
  const bool is_atom =
      terms.size() == 1 && terms[0].coefficient == 1 && terms[0].factors.size() == 1;
  return is_atom && !terms[0].factors[0]->operation ? terms[0].factors[0].get() : nullptr;
}

void for_each_symbol(const Dim& dim, const std::function<void(const Atom&)>& visit) {
  std::unordered_set<const Atom*> seen;
  visit_symbols(dim, visit, seen);
}

Bounds bounds_of(const Dim& dim) {
  if (dim.is_number()) {
    const Number number = static_cast<std::int64_t>(dim);
    return {number, number};
  }
  Bounds sum;
  for (const Term& term : Polynomial::of(dim)->terms) {
    Bounds product{static_cast<Number>(term.coefficient), static_cast<Number>(term.coefficient)};
    for (const auto& atom : term.factors) {
      const auto [least, most] = atom->bounds;
      const auto [low, high] = std::minmax(
          {product.least * least, product.least * most, product.most * least, product.most * most});
      product = {low, high};
    }
    sum = {sum.least + product.least, sum.most + product.most};
  }
  return sum;
}

std::string key_of(const Dim& dim) {
  if (dim.is_number()) return std::to_string(static_cast<std::int64_t>(dim));
  std::string text;
  for (const Term& term : Polynomial::of(dim)->terms) {
    text += '+' + std::to_string(term.coefficient);
    for (const auto& atom : term.factors)
      text.append(1, '\x1f').append(atom->key).append(1, '\x1f');
  }
  return text;
}

std::string key_of(const Dims& shape) {
  std::string text;
  for (const Dim& dim : shape) text.append(key_of(dim)).append(1, ',');
  return text;
}

std::optional<std::int64_t> SizeEvaluator::find(const Dim& dim) {
  if (dim.is_number()) return static_cast<std::int64_t>(dim);
  std::int64_t sum = 0;
  for (const Term& term : Polynomial::of(dim)->terms) {
    std::int64_t product = term.coefficient;
    for (const auto& atom : term.factors) {
      const std::optional<std::int64_t> factor = value_of(*atom);
      if (!factor) return std::nullopt;
      product = checked(Operation::multiply, product, *factor);
    }
    sum = checked(Operation::add, sum, product);
  }
  return sum;
}

std::int64_t SizeEvaluator::operator()(const Dim& dim) {
  if (const std::optional<std::int64_t> value = find(dim)) return *value;
  std::string missing;
  for_each_symbol(dim, [&](const Atom& size) {
    if (!values_.contains(size.key)) missing = size.key;
  });
  reject("the size '{}' has not been given", missing);
}

Shape SizeEvaluator::operator()(const Dims& shape) {
  Shape numbers;
  numbers.reserve(shape.size());
  for (const Dim& dim : shape) numbers.push_back((*this)(dim));
  return numbers;
}

std::optional<std::int64_t> SizeEvaluator::value_of(const Atom& atom) {
  if (const auto known = values_.find(atom.key); known != values_.end()) return known->second;
  std::optional<std::int64_t> value;
  if (atom.operation) {
    const std::optional<std::int64_t> a = find(atom.a), b = a ? find(atom.b) : a;
    if (b) value = checked(*atom.operation, *a, *b);
  } else if (finder_) {
    value = finder_(atom);
  }
  if (value) values_[atom.key] = *value;
  return value;
}

}  // namespace ir
}  // namespace warploom
