#include "import/torch/symbols.h"

#include "ir/guards.h"
#include "ir/polynomial.h"

namespace warploom::torch {

std::optional<Dim> Symbols::resolve(const Size& size) const {
  if (!size.formula) return size.traced;
  if (const auto known = resolved_.find(size.formula.get()); known != resolved_.end())
    return known->second;
  const Value value = evaluate(*size.formula, [&](const std::string& symbol) {
    const auto known = values_.find(symbol);
    return known == values_.end() ? Value() : Value::of_integer(known->second);
  });
  if (!value.is_whole()) return std::nullopt;
  return resolved_[size.formula.get()] = value.integer;
}

std::optional<Dims> Symbols::resolve(const std::vector<Size>& sizes) const {
  Dims dims;
  for (const Size& size : sizes) {
    const std::optional<Dim> dim = resolve(size);
    if (!dim) return std::nullopt;
    dims.push_back(*dim);
  }
  return dims;
}

void Symbols::bind(const Size& size, const Dim& actual) {
  if (resolve(size)) return;
  std::string unknown;
  const auto at = [&](const Dim& guess) {
    return evaluate(*size.formula, [&](const std::string& symbol) {
      if (values_.contains(symbol)) return Value::of_integer(values_.at(symbol));
      if (unknown.empty()) unknown = symbol;
      return symbol == unknown ? Value::of_integer(guess) : Value();
    });
  };
  const Dim x = ir::symbol("?");
  const Value line = at(x);
  if (!line.is_whole()) return;
  const Dim start = at(0).integer, slope = at(1).integer - start;
  if (!ir::always_equal(slope, 0) && ir::always_equal(line.integer, slope * x + start)) {
    values_[unknown] = (actual - start) / slope;
  }
}

}  // namespace warploom::torch
