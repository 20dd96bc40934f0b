#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "compile/stages.h"
#include "ir/polynomial.h"
#include "runtime/context_pool.h"
#include "runtime/sized_programs.h"

namespace warploom::runtime {

/// What a Function is a handle to: a graph's stages, and the host's work between them. Thread-safe.
class StagedGraph {
 public:
  /// `guards` are for a graph that is right only at some sizes, such as an imported one.
  StagedGraph(const Graph& graph, Device device, const CompileOptions& options,
              ir::Guards guards = {});

  /// Absent if a guard fails, which for a size that depends on data is found on the way.
  std::optional<NamedArrays> operator()(NamedArrays inputs, NamedSizes sizes,
                                        Profile* profile = nullptr) const;

  bool depends_on_data() const { return steps_.size() != 1; }
  std::vector<Port> ports_at(const NamedSizes& sizes) const;
  Event submit(std::span<void* const> addresses, const NamedSizes& sizes, void* stream) const;
  /// Throws if there are several, or if the sizes are not valid.
  SizedPrograms& sole_stage(const NamedSizes& sizes) const;

  const Device& device() const { return device_; }
  const std::vector<FunctionPort>& ports() const { return ports_; }
  FunctionCounts counts() const;

 private:
  struct Step;
  using Steps = std::vector<Step>;
  /// The parts of a stage that has compile::SizeWork.
  struct Split {
    std::shared_ptr<SizedPrograms> once, rest;
    Dim cost;
  };
  struct Step {
    compile::Stage stage;
    std::shared_ptr<SizedPrograms> programs;  ///< For straight-line work.
    std::optional<Split> split;
    std::vector<Steps> subgraphs;  ///< A branch's two, or a loop's one.
  };

  void require_sole_stage(const NamedSizes& sizes) const;
  static Work work_of(const Step& step, ir::SizeEvaluator& sizes);
  Steps plan(const Graph& graph, const compile::Given& given, const Dims& wanted,
             const CompileOptions& options);
  std::optional<NamedArrays> run(const Steps& steps, NamedArrays values, NamedSizes sizes,
                                 const ir::Guards& guards, Profile* profile) const;
  void run_control(const Step& step, NamedArrays& values, NamedSizes& sizes,
                   Profile* profile) const;
  std::vector<Array> call(const Steps& steps, const ir::Subgraph& subgraph,
                          const std::vector<Array>& arguments, NamedSizes sizes,
                          Profile* profile) const;

  Device device_;
  ir::Guards guards_;
  std::vector<FunctionPort> ports_;
  std::vector<std::shared_ptr<SizedPrograms>> programs_;  ///< Those of subgraphs too.
  Steps steps_;
  mutable ContextPool contexts_;
};

}  // namespace warploom::runtime
