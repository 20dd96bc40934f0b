#pragma once

#include "compile/target.h"
#include "warploom/options.h"

namespace warploom::compile {

/// The type of matmul and attention operands.
DType operand_type(const CompileOptions& options, const Target& target);

/// HIR to MIR that is ready to be scheduled.
Graph optimise(const Graph& graph, const CompileOptions& options, const Target& target);

/// HIR to kernels. The first storages are the inputs and states as ir::inputs_of lists them, then
/// the outputs. Named sizes need ir::ExampleSizes, and stay in the program until bind_sizes.
Program compile_kernels(const Graph& graph, const CompileOptions& options, const Target& target);

/// The same with a memory plan, for a graph whose sizes are numbers.
Program compile_program(const Graph& graph, const CompileOptions& options, const Target& target);

/// Like compile_program, for the source of a hoisted weight: its work is left in the program.
Program compile_weight(const Tensor& source, const Target& target);

}  // namespace warploom::compile
