#pragma once

#include "import/torch/program.h"

namespace warploom::torch {

/// What the symbols of a file, such as s0 and u1, have been found to stand for.
class Symbols {
 public:
  /// Absent if it has a symbol that is not known yet, or is nothing that a Dim can be.
  std::optional<Dim> resolve(const Size& size) const;
  std::optional<Dims> resolve(const std::vector<Size>& sizes) const;

  /// Learns a symbol from `size` being `actual`, if it has one that is unknown and is linear in it.
  void bind(const Size& size, const Dim& actual);

  const std::map<std::string, Dim>& known() const { return values_; }

 private:
  std::map<std::string, Dim> values_;
  mutable std::unordered_map<const Expression*, Dim> resolved_;
};

}  // namespace warploom::torch
