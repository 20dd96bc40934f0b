#pragma once

// What a Dim is made of. Sums and products are kept multiplied out and in one order, so that equal
// sizes nearly always have equal forms.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/element.h"
#include "warploom/dim.h"
#include "warploom/graph.h"

namespace warploom::ir {

/// All that a value can be, whatever the sizes are.
struct Bounds {
  Number least = 0, most = 0;
};

/// A named size, or an operation that does not multiply out: a quotient, a minimum or a maximum.
struct Atom {
  std::string key;  ///< The name; for an operation, a hash of it.
  Bounds bounds;

  std::optional<Dim::Operation> operation;
  Dim a, b;

  Tensor source;  ///< For a size that depends on data, the scalar that gives it.
};

struct Term {
  std::int64_t coefficient = 0;
  std::vector<std::shared_ptr<const Atom>> factors;  ///< By key; a power is repeated.
};

/// Never just a number.
struct Polynomial {
  std::vector<Term> terms;  ///< Those with more factors first.

  static std::vector<Term> terms_of(const Dim& dim);
  /// Null for a number.
  static const Polynomial* of(const Dim& dim) { return dim.polynomial_.get(); }
  /// `terms` may be in any order, and alike.
  static Dim sum(std::vector<Term> terms);
  static Dim varying(std::int64_t number);
};

/// A named size. With a `source`, a Function reads the size from it.
Dim symbol(std::string name, Tensor source = {});

/// The named size that `dim` is, if it is nothing more.
const Atom* as_symbol(const Dim& dim);

/// Some may be visited more than once.
void for_each_symbol(const Dim& dim, const std::function<void(const Atom&)>& visit);

Bounds bounds_of(const Dim& dim);

/// Equal for dims of one form, and short even where their text is not.
std::string key_of(const Dim& dim);
std::string key_of(const Dims& shape);

/// Works dims out at given sizes.
class SizeEvaluator {
 public:
  explicit SizeEvaluator(NamedSizes sizes) : values_(std::move(sizes)) {}

  void define(const std::string& name, std::int64_t size) { values_[name] = size; }
  bool knows(const Dim& dim) const;

  std::int64_t operator()(const Dim& dim);
  Shape operator()(const Dims& shape);

 private:
  std::int64_t value_of(const Atom& atom);

  NamedSizes values_;  ///< By an atom's key.
};

}  // namespace warploom::ir
