#pragma once

#include <string>

#include "compile/program.h"

namespace warploom::compile {

/// What a backend does with MatmulKernel::choices.
enum class Choosing {
  batches,  ///< It reads the chosen matrix once for each batch.
  groups,   ///< It finds the batches that choose alike, and reads their matrix once for all.
};

/// Where a weight is kept, and where one program uses it.
enum class Residence {
  device,
  streamed,  ///< In main memory, and copied into the device's scratch just before each use.
  host,      ///< In main memory, and the steps that read it run on the CPU.
};

/// What the compiler may ask of a backend. Patterns are matched in the compiler; a backend only
/// says which of the kernels on offer it takes.
///
/// Every backend takes all regions without f64, and matmuls whose operands are dense floats and
/// whose epilogue stores the result densely, as f32 or in the type of `lhs`. Every graph can be
/// expressed in those.
class Target {
 public:
  virtual ~Target() = default;

  /// Whether automatic precision means a 16-bit type.
  virtual bool prefers_half() const = 0;

  /// Whether the two operands of a matmul may differ in type. If not, the compiler converts one.
  virtual bool mixes_operand_types() const = 0;

  /// Whether regions can store FP8, and matmuls of many rows multiply it by FP8 weights.
  virtual bool multiplies_fp8() const { return false; }

  /// Whether a matmul may multiply u8 by i8. If not, the compiler converts both to f32.
  virtual bool multiplies_bytes() const { return false; }

  /// Whether that is so much faster than f32 as to beat a convolution by Winograd's method.
  virtual bool has_byte_dot_products() const { return false; }

  /// Whether kernels loop over rows of adjacent elements, wherever each row lies. Gaps between rows
  /// then cost nothing, and only whole rows are gathered fast.
  virtual bool loops_over_rows() const { return false; }

  /// Whether a matmul by quantised weights rounds its other operand to 8 bits, in blocks of 32.
  virtual bool rounds_activations() const { return false; }

  virtual Choosing choosing() const { return Choosing::batches; }

  /// Backends leave this to Placement. For a value that is no weight, it is `device`.
  virtual Residence residence_of(const Tensor& /*weight*/) const { return Residence::device; }

  /// Whether a matmul's weights are to be held packed; see WeightForm.
  virtual bool packs_weights() const = 0;

  /// Whether attention with `d` query and `e` value features is a kernel, not its decomposition.
  virtual bool accepts_attention(std::int64_t d, std::int64_t e, bool is_paged) const = 0;

  /// `program` is unfinished: it holds the storages that `kernel` refers to.
  virtual bool accepts(const MatmulKernel& kernel, const Program& program) const = 0;

  /// Whether the backend has a kernel for a step. Any other runs on the host, and must then be one
  /// that the CPU accepts. `program` is unfinished here too.
  virtual bool runs(const Kernel& step, const Program& /*program*/) const {
    return !std::holds_alternative<RoutineKernel>(step) && !has_cpu_only_type(step);
  }

  /// Whether the kernel for a matmul heeds Store::is_guarded, as a GPU's regions must.
  virtual bool guards_stores(const MatmulKernel& /*kernel*/) const { return true; }

  /// The name of the code that will run a step, for reports.
  virtual std::string implementation(const Kernel& step, const Program& program) const = 0;
};

}  // namespace warploom::compile
