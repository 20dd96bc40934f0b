#pragma once

#include <optional>
#include <vector>

#include "compile/layout.h"

namespace warploom::compile {

/// Where each element of a dense block goes when the block is copied.
class Relocation {
 public:
  /// For a copy that reads `from` and writes `to`. Absent unless it reads each of the block's
  /// `elements` once.
  static std::optional<Relocation> of(const Layout& from, const Layout& to, const Dim& elements);

  /// A view of the block, as a view of the copy; absent if no layout describes that.
  std::optional<Layout> operator()(const Layout& view) const;

 private:
  /// An offset in the block is a number with these digits, least significant first.
  struct Digit {
    Dim size, old_stride, new_stride;
  };

  /// Adds how far the run moves each digit to `reach`.
  std::optional<std::vector<Run>> relocate(Run run, std::vector<Dim>& reach) const;

  std::vector<Digit> digits_;
  Dim offset_ = 0;
};

}  // namespace warploom::compile
