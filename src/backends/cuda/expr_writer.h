#pragma once

#include <string>
#include <vector>

#include "backends/cuda/generated_kernel.h"
#include "backends/gpu_common/expr_writer.h"

namespace warploom::cuda {

/// "i32" if every offset and index of the expression fits in it, else "i64".
std::string_view index_type(const compile::Expr& expr);

/// The most consecutive columns, up to 8, that one thread can take at a time.
int lanes_for(const compile::Expr& expr);

/// The dialect of CUDA. Its statements also use the variables `args` and `active` (whether to
/// store). A store with no storage goes to `staged`.
class ExprWriter final : private gpu::ExprWriter {
 public:
  /// Its arguments are added to `kernel`.
  ExprWriter(const compile::Expr& expr, int lanes, GeneratedKernel& kernel);

  /// For the columns from `c` on, of an expression with no reductions.
  std::string columns();

  /// Like columns(), as the body of a function that only loads. It returns a closure that takes the
  /// matmul's `results[part][lane]` and does the rest. Calls whose `c` differ only by their
  /// constant `shift` share their address registers.
  std::string epilogue();

  /// Asks L2 for what differs from row to row, at column `c`.
  std::string prefetches();

  /// For a whole row, shared by a team of threads.
  std::string row(std::int64_t team);

 private:
  std::string value(int index, Lane lane) const override;
  std::string size(const Dim& dim, std::string_view type) override;
  std::string load(const compile::Instr& instr, Lane lane) override;
  std::string iota(const compile::Access& access, Lane lane) override;
  std::string converted(int index, Lane lane, DType dtype) const override;
  void each_lane(const std::function<std::string(Lane)>& statement) override;
  void define_lanes(int index) override;
  void write_store(const compile::Store& store) override;
  std::string begin_loop(const Dim& extent, const Dim& trips) override;
  void combine_across(int index, std::int64_t team) override;

  bool define_vector_load(int index);
  void preload(std::int64_t team);
  bool depends_on_results(int index) const;
  /// A Vector of `count` consecutive stored elements.
  std::string elements(const compile::Access& access, std::int64_t count, std::string_view column);
  std::string pointer(const compile::View& view);
  std::string address(const compile::Access& access, std::string_view column);

  bool is_epilogue_ = false;
  GeneratedKernel& kernel_;
  std::vector<bool> preloaded_;
};

}  // namespace warploom::cuda
