#pragma once

// Values that are worked out during import, because a shape or a branch depends on them.

#include <optional>
#include <set>

#include "warploom/executable.h"

namespace warploom::onnx {

/// An input with more elements is data, not a setting.
constexpr std::int64_t max_folded_input = 64;

/// The value of a small tensor that depends on no input, if it takes little work.
std::optional<Array> constant_value(const Tensor& x);

/// The same, for floats with one element.
std::optional<double> constant_number(const Tensor& x);

/// Works out values from constants and small inputs, and remembers which inputs it has read.
class Folder {
 public:
  /// `varying` names the inputs whose values have been seen to change.
  Folder(const NamedArrays& inputs, const std::set<std::string, std::less<>>& varying)
      : inputs_(inputs), varying_(varying) {}

  /// Absent if `x` depends on anything large. Throws once the values have taken too much work.
  std::optional<Array> value_of(const Tensor& x);

  /// The same, if it takes little work and depends on nothing that varies.
  std::optional<Array> steady_value_of(const Tensor& x);

  const NamedArrays& used_inputs() const { return used_; }

  /// Another key each time, from the input random_key_input.
  Tensor next_random_key();

 private:
  Tensor random_key_;
  std::int64_t draws_ = 0;
  const NamedArrays& inputs_;
  const std::set<std::string, std::less<>>& varying_;
  NamedArrays used_;
  double extra_work_ = 0;
};

}  // namespace warploom::onnx
