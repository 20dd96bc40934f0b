#include "compile/pipeline.h"

#include <algorithm>

#include "base/fail.h"
#include "compile/exact_linears.h"
#include "compile/passes.h"
#include "ir/composites.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"
#include "ir/verifier.h"
#include "transforms/patterns.h"

namespace warploom::compile {
namespace {

/// Declares every input, so that the signature is the same whatever the passes remove or reorder.
Graph with_fixed_signature(const Graph& graph) {
  Graph result = graph;
  for (const Tensor& port : ir::inputs_of(graph)) result.declare(port);
  return result;
}

bool is_f64(const Tensor& x) { return x && x.dtype() == DType::f64; }

Program build_program(const Graph& mir, const FusionPolicy& policy, bool guards,
                      const Target& target) {
  Program program = schedule(mir, policy, target);
  elide_copies(program, target);
  if (policy.epilogues) fuse_epilogues(program, target);
  if (policy.prologues) fuse_prologues(program, target);
  if (policy.regions) merge_regions(program, target);
  if (guards) guard_f16(program, target);
  place_steps(program, target);
  finish_storages(program, target);
  return program;
}

}  // namespace

DType operand_type(const CompileOptions& options, const Target& target) {
  switch (options.precision) {
    case Precision::f32: return DType::f32;
    case Precision::f16: return DType::f16;
    case Precision::bf16: return DType::bf16;
    case Precision::automatic: break;
  }
  if (options.half_type != DType::f16 && options.half_type != DType::bf16) {
    reject("half_type must be f16 or bf16, not {}", to_string(options.half_type));
  }
  return target.prefers_half() ? options.half_type : DType::f32;
}

Graph optimise(const Graph& graph, const CompileOptions& options, const Target& target) {
  ir::verify(graph, ir::Level::hir);
  const DType operands = operand_type(options, target);
  const auto has_kernel = [&](const Tensor& x) {
    return options.fusion.attention && ir::op_of<ir::Attention>(x) != nullptr &&
           std::ranges::none_of(x.node().inputs, is_f64) &&
           target.accepts_attention(ir::input_of(x).size(3), x.size(3),
                                    static_cast<bool>(x.node().inputs[ir::Attention::pages]));
  };

  Graph current = with_fixed_signature(graph);
  const auto advance = [&](Graph next, ir::Level level) {
    current = std::move(next);
    if (options.verify_passes) ir::verify(current, level);
  };
  advance(expand_exact_linears(current, target), ir::Level::hir);
  advance(merge_duplicates(current), ir::Level::hir);
  advance(transforms::recover_patterns(current), ir::Level::hir);
  if (target.multiplies_bytes()) advance(multiply_codes(current, target), ir::Level::hir);
  if (options.quantize) advance(quantise_weights(current, *options.quantize), ir::Level::hir);
  if (options.fusion.join_matmuls) advance(join_linears(current, operands), ir::Level::hir);
  if (options.fusion.epilogues) advance(split_linears(current, operands), ir::Level::hir);
  advance(group_choices(current, target), ir::Level::hir);
  advance(ir::lower(current, has_kernel), ir::Level::mir);
  advance(split_reductions(current), ir::Level::mir);
  advance(simplify(current), ir::Level::mir);
  // The CPU has no kernels for FP8 activations.
  advance(apply_precision(current, operands, options.on_host.empty(), target), ir::Level::mir);
  advance(simplify(current), ir::Level::mir);
  if (target.loops_over_rows()) advance(transpose_outputs(current), ir::Level::mir);
  advance(hoist_weights(current), ir::Level::mir);
  return current;
}

Program compile_kernels(const Graph& graph, const CompileOptions& options, const Target& target) {
  const bool guards =
      options.precision == Precision::automatic && operand_type(options, target) == DType::f16;
  return build_program(optimise(graph, options, target), options.fusion, guards, target);
}

Program compile_program(const Graph& graph, const CompileOptions& options, const Target& target) {
  Program program = compile_kernels(graph, options, target);
  plan_memory(program);
  return program;
}

Program compile_weight(const Tensor& source, const Target& target) {
  // Kernels cannot write quantised values, so those are weights of the weight.
  const Graph graph = ir::rewrite(
      ir::lower(Graph().output("weight", source)), [](const Tensor& original, const Tensor& x) {
        const bool is_made =
            ir::is_whole_blocks(original) && ir::op_of<ir::Constant>(original) == nullptr;
        return is_made ? ir::make<ir::Hoisted>({}, original) : x;
      });
  Program program = build_program(graph, FusionPolicy{}, /*guards=*/false, target);
  plan_memory(program);
  return program;
}

}  // namespace warploom::compile
