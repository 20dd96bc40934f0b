#include "backends/cuda/few_rows.h"

#include <kernel_text.h>

#include <bit>

#include "backends/cuda/choices.h"
#include "backends/cuda/expr_writer.h"
#include "base/arithmetic.h"
#include "compile/expr.h"

namespace warploom::cuda {
namespace {

using compile::MatmulKernel;

std::string write_prologue(const MatmulKernel& matmul, GeneratedKernel& kernel) {
  if (!matmul.prologue) return "";
  compile::Expr expr = *matmul.prologue;
  expr.stores[0].access.view.layout.axes[0] = compile::Axis(expr.rows, lhs_stride(matmul));
  const auto row_threads =
      static_cast<int>(kernel.threads / std::bit_ceil<std::uint64_t>(expr.rows));
  return fmt::format(R"(const bool active = threadIdx.x / {0} < m;
const Index r = active ? threadIdx.x / {0} : m - 1, member = threadIdx.x % {0};
{1})",
                     row_threads, ExprWriter(expr, lanes_for(expr), kernel).row(row_threads));
}

}  // namespace

std::int64_t lhs_stride(const MatmulKernel& matmul) {
  // Rows 64 bytes past a multiple of 128 keep the threads of a load in different banks.
  return matmul.prologue ? round_up(matmul.k(), 64) + 32 : matmul.lhs.layout.axes[1].stride();
}

bool is_plain_half(const compile::View& operand, DType dtype) {
  return operand.dtype == dtype && element_bytes(dtype) == 2 &&
         operand.layout.axes[1].is_simple() && operand.layout.axes[2].is_simple() &&
         moves_in_vectors(operand, 8);
}

bool is_plain_quantised(const compile::View& operand) {
  return is_quantised(operand.dtype) && operand.layout.is_dense() && operand.layout.offset == 0;
}

bool has_few_batches(const MatmulKernel& matmul) {
  return matmul.choices ? has_sparse_choices(matmul) && matmul.rhs.layout.is_dense() &&
                              !matmul.rhs.dim(1).varies() && !matmul.rhs.dim(2).varies()
                        : matmul.batch() == 1;
}

std::string write_few_rows(const MatmulKernel& matmul, GeneratedKernel& kernel) {
  kernel.operands = {matmul.rhs};
  if (!matmul.prologue) kernel.operands.push_back(matmul.lhs);
  const std::string prologue = write_prologue(matmul, kernel);
  const std::string choices = write_choices(matmul, kernel);
  return fmt::format(
      R"(using Element = {};
using Index = i64;
constexpr int m = {}, n = {}, k = {}, parts = {};
constexpr i64 lhs_stride = {};
constexpr bool has_prologue = {};
__forceinline__ void prologue(const Args& args, Element* staged) {{
{}}}
__forceinline__ auto begin_epilogue(const Args& args, Index r, Index c, bool active, int shift = 0) {{
{}}}
{}{})",
      to_string(matmul.lhs.dtype), row_capacity(matmul), matmul.n(), matmul.k(), matmul.parts,
      lhs_stride(matmul), matmul.prologue.has_value(), prologue,
      ExprWriter(matmul.epilogue, 1, kernel).epilogue(), choices, kernel_text::tensor_cores);
}

}  // namespace warploom::cuda
