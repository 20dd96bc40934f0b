#pragma once

#include "compile/expr.h"
#include "compile/target.h"

namespace warploom::test {

/// A backend that takes every kernel or, like a matmul library, only affine epilogues.
struct TestTarget final : compile::Target {
  bool prefers_half() const override { return false; }
  bool mixes_operand_types() const override { return !is_library; }
  bool multiplies_fp8() const override { return true; }
  bool packs_weights() const override { return false; }
  bool accepts_attention(std::int64_t /*d*/, std::int64_t /*e*/, bool /*is_paged*/) const override {
    return true;
  }

  bool accepts(const compile::MatmulKernel& matmul,
               const compile::Program& /*program*/) const override {
    return !is_library || (!matmul.prologue && !is_quantised(matmul.rhs.dtype) &&
                           compile::match_affine(matmul.epilogue));
  }

  std::string implementation(const compile::Kernel& /*step*/,
                             const compile::Program& /*program*/) const override {
    return "test";
  }

  bool is_library = false;
};

}  // namespace warploom::test
