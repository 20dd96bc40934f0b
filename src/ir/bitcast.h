#pragma once

#include "ir/routine.h"

namespace warploom::ir {

/// warploom::bitcast. It copies bytes, since an expression would widen a 16-bit float, and might
/// change the bits of a NaN.
struct Bitcast final : Routine {
  explicit Bitcast(DType dtype) : dtype(dtype) {}

  std::string_view name() const override { return "bitcast"; }
  std::string attributes() const override { return std::string(to_string(dtype)); }
  Types infer(Inputs inputs) const override;
  std::vector<Numbers> define(Inputs inputs, const std::vector<Numbers>& values) const override;

  DType dtype;
};

}  // namespace warploom::ir
