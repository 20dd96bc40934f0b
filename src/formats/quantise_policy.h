#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "warploom/reporter.h"
#include "warploom/types.h"

namespace warploom::formats {

/// Whether a weight is a stack of matrices, one for each expert.
bool holds_experts(std::string_view name, const Shape& shape);

/// Whether a weight is the matrix of a linear layer or a token embedding, which tolerate rounding.
bool is_quantisable(std::string_view name, const Shape& shape);

/// The largest magnitude of a type that needs a scale beside it, and zero for the others.
float scaled_range(DType dtype);

/// Chooses the type of each weight of a model that is to be quantised.
class QuantisePolicy {
 public:
  /// Throws unless `wanted` is a quantised type.
  explicit QuantisePolicy(DType wanted);

  /// Nothing for a weight that is to stay in floats.
  std::optional<DType> choose(std::string_view name, const TensorType& stored);

  /// One warning for each kind of departure from what was asked for.
  void report(const Reporter& reporter) const;

 private:
  struct Tally {
    int count = 0;
    std::string example;
  };

  DType wanted_;
  std::map<std::string, Tally> departures_;
};

}  // namespace warploom::formats
