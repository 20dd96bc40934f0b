#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "runtime/compiler.h"
#include "runtime/executable_state.h"
#include "warploom/function.h"

namespace warploom::runtime {

/// A straight-line graph's program at any sizes. It is compiled at the first sizes that are asked
/// for, and again only for sizes that fail that compilation's guards. Thread-safe.
class SizedPrograms : public std::enable_shared_from_this<SizedPrograms> {
 public:
  SizedPrograms(Graph graph, Device device, CompileOptions options);

  /// `sizes` may hold more than the graph has.
  std::shared_ptr<const ExecutableState> at(ir::SizeEvaluator& sizes);

  /// Compiled for these sizes alone, which lets a GPU tune its kernels for them. It is
  /// remembered as any other size is.
  std::shared_ptr<const ExecutableState> specialised(ir::SizeEvaluator& sizes);

  FunctionCounts counts();

 private:
  struct Loaded {
    Compilation compilation;
    SharedMemories weights;
    WeightSplits splits;
  };

  struct Recent {
    Shape values;
    std::shared_ptr<const ExecutableState> program;
    std::int64_t uses = 0;
    bool is_specialised = false;
  };

  Recent& recent(const Shape& values);
  void specialise(Recent& size);
  std::shared_ptr<const ExecutableState> reuse(const Shape& values);
  Compiled compile_to_fit(ir::SizeEvaluator& sizes, WeightSplits& splits);
  std::shared_ptr<const ExecutableState> compile(const Shape& values);
  std::shared_ptr<const ExecutableState> load(compile::Program program, SharedMemories weights,
                                              WeightSplits splits, const Shape& values);
  std::shared_ptr<const ExecutableState> in_f32(const Shape& values);
  ir::SizeEvaluator evaluator_of(const Shape& values) const;

  const Graph graph_;
  const Device device_;
  const CompileOptions options_;
  Dims symbols_;  ///< `values` above are theirs.

  std::recursive_mutex mutex_;
  // In both lists, the most recently used comes first.
  std::list<Loaded> compilations_;
  std::list<Recent> recent_;
  std::shared_ptr<SizedPrograms> in_f32_;
  bool weights_fit_ = true;
  FunctionCounts counts_;
};

}  // namespace warploom::runtime
