#pragma once

// A compiled program as bytes. They hold no weight and no address: what the program took from its
// graph is named by its place among the graph's ops. Only the build that wrote them reads them.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compile/program.h"

namespace warploom::runtime {

/// What one run of the compiler's passes gives.
struct Compilation {
  compile::Program program;  ///< With named sizes, and no memory plan.
  ir::Guards guards;
  std::vector<bool> suited;  ///< What compile::suits_target said at the example sizes.
};

using GraphOps = std::span<const std::shared_ptr<const ir::Op>>;

/// Absent if a pass has made an op that is neither a plain primitive nor among `ops`.
std::optional<std::string> encode(const Compilation& compilation, GraphOps ops);

Compilation decode(std::span<const std::byte> bytes, GraphOps ops);

}  // namespace warploom::runtime
