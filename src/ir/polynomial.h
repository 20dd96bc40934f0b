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

/// No axis is longer; see element_count.
constexpr Number largest_size = std::int64_t{1} << 56;

Dim symbol(std::string name);
Dim symbol(const Atom& size);
/// A size with a name of its own. With a `source`, a Function reads it from that scalar.
Dim data_symbol(Tensor source, Bounds bounds = {0, largest_size});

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
  /// Asked for each size that is needed and was not given.
  using Finder = std::function<std::optional<std::int64_t>(const Atom&)>;

  explicit SizeEvaluator(NamedSizes sizes, Finder finder = {})
      : values_(std::move(sizes)), finder_(std::move(finder)) {}

  void define(const std::string& name, std::int64_t size) { values_[name] = size; }
  const NamedSizes& known() const { return values_; }

  /// Absent if it has a size that is not known.
  std::optional<std::int64_t> find(const Dim& dim);

  std::int64_t operator()(const Dim& dim);
  Shape operator()(const Dims& shape);

 private:
  std::optional<std::int64_t> value_of(const Atom& atom);

  NamedSizes values_;  ///< By an atom's key.
  Finder finder_;
};

/// Whether the current ExampleSizes, if any, give `dim` a value.
bool has_example(const Dim& dim);

}  // namespace warploom::ir
