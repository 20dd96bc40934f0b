#pragma once

// A file gives sizes in SymPy's notation and guards in Python's. One grammar covers both.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "import/torch/value.h"

namespace warploom::torch {

struct Expression {
  /// A function or an operator; with no operands, a symbol such as "s0" or "L['x'].size()[0]".
  std::string name;
  std::vector<Expression> operands;
  std::optional<std::int64_t> integer;
  std::optional<double> real;

  bool is_symbol() const { return operands.empty() && !integer && !real; }
};

/// Absent for anything but arithmetic, comparisons and calls.
std::optional<Expression> parse_expression(std::string_view text);

/// None if it has an unknown function, or a symbol for which `value_of` gives none.
Value evaluate(const Expression& expression,
               const std::function<Value(const std::string&)>& value_of);

}  // namespace warploom::torch
