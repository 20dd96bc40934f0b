#pragma once

#include <optional>

#include "runtime/device_state.h"
#include "runtime/program_codec.h"
#include "runtime/weight_split.h"
#include "warploom/options.h"

namespace warploom::runtime {

/// How many compilations of one graph are kept, in memory and on disk.
constexpr std::size_t max_compilations = 16;

/// The compilation's program at these sizes, with a memory plan, if it is right for them.
std::optional<compile::Program> program_at(const Compilation& compilation, ir::SizeEvaluator& sizes,
                                           const compile::Target& target);

struct Compiled {
  Compilation compilation;
  compile::Program program;  ///< At the sizes that were asked for.
};

/// Takes a compilation that is right for `sizes` from the device's cache; or else runs the passes,
/// and stores what they make.
Compiled compile_for(const Graph& graph, ir::SizeEvaluator& sizes, DeviceState& device,
                     const CompileOptions& options, const WeightSplits& splits = {});

}  // namespace warploom::runtime
