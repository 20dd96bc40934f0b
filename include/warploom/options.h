#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/types.h"

namespace warploom {

/// The type of the operands of matmuls and attention. Products accumulate in f32, and everything
/// else (norms, softmax, residual sums) stays f32. Work on f64 tensors is always f64.
enum class Precision {
  /// f32 on the CPU, and CompileOptions::half_type on a GPU. A run whose values do not fit f16 is
  /// made in f32.
  automatic,
  f32,  ///< True f32, without TF32.
  f16,
  bf16,
};

/// "auto", "f32", "f16" or "bf16".
Precision parse_precision(std::string_view name);

struct FusionPolicy {
  bool regions = true;       ///< Chains of elementwise ops and row reductions share a kernel.
  bool join_matmuls = true;  ///< Linears that share an input become one.
  bool epilogues = true;     ///< Elementwise work after a matmul runs inside it.
  bool prologues = false;    ///< A norm before a few-row matmul runs inside it.
  bool attention = true;     ///< Attention is one kernel, and never stores its scores.

  /// "none", "regions" (only those) or "full".
  static FusionPolicy named(std::string_view name);
};

struct CompileOptions {
  Precision precision = Precision::automatic;
  DType half_type = DType::f16;
  FusionPolicy fusion;
  bool verify_passes = false;  ///< Checks the graph after every pass, not only before the first.

  /// A step that the device has no kernel for runs on the CPU. If `strict`, it is an error instead.
  bool strict = false;

  /// Steps to run on the CPU all the same: by kind ("region", "matmul", "attention" or "routine"),
  /// or by an op in them as describe() names it, such as "exp" or "lstm".
  std::vector<std::string> on_host;

  /// Stores the weights of linear layers in this quantised type, unless they already have one.
  std::optional<DType> quantize;

  /// The options for a kind of work: "encoder", "prefill", "decode" or "diffusion".
  static CompileOptions profile(std::string_view name, Precision precision = Precision::automatic);
};

}  // namespace warploom
