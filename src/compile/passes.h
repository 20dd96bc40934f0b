#pragma once

// The passes, in the order that compile_program runs them.

#include "compile/target.h"
#include "warploom/options.h"

namespace warploom::compile {

// ---- On graphs ----

/// Computes what is the same op on the same inputs once.
Graph merge_duplicates(const Graph& graph);

/// For a target that multiplies bytes, has convolutions and linears whose operands are dequantised
/// from 8-bit codes, as in ONNX's QDQ form, multiply the codes.
Graph multiply_codes(const Graph& graph, const Target& target);

/// Gives the weights of linears a quantised type; see CompileOptions::quantize.
Graph quantise_weights(const Graph& graph, DType dtype);

/// Turns linears that share an input into one, over their stacked weights.
Graph join_linears(const Graph& graph, DType operand_type);

/// Gives a gated activation its own linear, where it takes only some of a wide one's columns.
Graph split_linears(const Graph& graph, DType operand_type);

/// For a target that does not group the rows of a gather_linear by their choice, does so in the
/// graph; and for one that has no kernel for it, gathers the weights.
Graph group_choices(const Graph& graph, const Target& target);

/// Reduces a few very long rows in two rounds, so that the whole device has work.
Graph split_reductions(const Graph& graph);

/// Folds constants, merges common subexpressions, drops identities, moves casts so that values
/// stay narrow while they are only rearranged, and moves transposes past elementwise work.
Graph simplify(const Graph& graph);

/// Gives the operands of matmuls and attention the type that the options and the target ask for.
Graph apply_precision(const Graph& graph, DType operand_type, bool allows_fp8,
                      const Target& target);

/// Where an output is an enlarged image with its channels moved first, moves them before that.
Graph transpose_outputs(const Graph& graph);

/// Marks work on weights alone as to be done once, at load.
Graph hoist_weights(const Graph& graph);

// ---- From MIR to kernels ----

/// Turns views into layouts, and chains of elementwise ops and reductions into regions.
Program schedule(const Graph& graph, const FusionPolicy& policy, const Target& target);

// ---- On programs ----

/// Where a value is only copied (into an output, a concatenation or another order), makes it there
/// in the first place.
void elide_copies(Program& program, const Target& target);

/// Moves the region that follows a matmul into it.
void fuse_epilogues(Program& program, const Target& target);

/// Moves the region that makes a matmul's left operand into it.
void fuse_prologues(Program& program, const Target& target);

/// Joins nearby regions over one domain, such as a residual sum and the norm after it. One
/// that reads the results of one of three joined linears may join their matmul.
void merge_regions(Program& program, const Target& target);

/// Makes a run notice values that do not fit its f16 operands, and lets it be undone.
void guard_f16(Program& program, const Target& target);

/// Divides the steps into segments, gives those on the host weights of their own, and uploads
/// streamed weights for the others.
void place_steps(Program& program, const Target& target);

/// Gives matmul weights their packed storages, and drops the storages that nothing uses any more.
void finish_storages(Program& program, const Target& target);

/// Places scratch storages in the arena; those whose lifetimes do not meet may share bytes.
void plan_memory(Program& program);

}  // namespace warploom::compile
