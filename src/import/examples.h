#pragma once

#include <set>

#include "import/model_file.h"
#include "ir/polynomial.h"

namespace warploom::imports {

/// The example sizes of an import. One that depends on data is found when it is first asked for, by
/// running what has been imported so far.
class Examples {
 public:
  /// With no options, nothing is run.
  Examples(const NamedArrays& inputs, const TraceOptions* options);
  Examples(const Examples&) = delete;
  Examples& operator=(const Examples&) = delete;

  /// An input's axis, under the name that the file gives it. If it has none, or another axis of
  /// that name has a different size, it gets its `own`.
  Dim named_size(const std::string& declared, const std::string& own, std::int64_t size);

  ir::SizeEvaluator& sizes() { return sizes_; }

 private:
  std::optional<std::int64_t> compute(const ir::Atom& size);

  const NamedArrays& inputs_;
  const TraceOptions* options_;
  NamedSizes of_inputs_;
  std::set<std::string> unknown_;  ///< Those inside loops.
  ir::SizeEvaluator sizes_;
};

}  // namespace warploom::imports
