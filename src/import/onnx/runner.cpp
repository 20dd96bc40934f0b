#include <algorithm>
#include <list>
#include <mutex>
#include <random>

#include "base/fail.h"
#include "import/onnx/importer.h"
#include "runtime/arguments.h"
#include "runtime/staged_graph.h"
#include "warploom/onnx_runner.h"

namespace warploom {
namespace {

constexpr std::size_t max_imports = 16;

Array new_key() {
  thread_local std::random_device entropy;
  return {Shape{}, std::vector{std::uniform_int_distribution<std::int64_t>()(entropy)}};
}

bool has_same_values(const Array& a, const Array& b) {
  return a.type() == b.type() && std::ranges::equal(a.bytes(), b.bytes());
}

/// The model as it was imported for some inputs, which serves all that pass its guards.
class Import {
 public:
  Import(onnx::Trace trace, const Device& device, const CompileOptions& options)
      : axes_(std::move(trace.axes)),
        fixed_inputs_(std::move(trace.fixed_inputs)),
        graph_(trace.graph, device, options, std::move(trace.guards)) {}

  /// Absent if it does not serve these inputs.
  std::optional<NamedArrays> run(const NamedArrays& inputs, runtime::Profile* profile) const {
    NamedSizes sizes;
    for (const auto& [name, dims] : axes_) {
      const Shape& shape = inputs.at(name).shape();
      if (dims.size() != shape.size()) return std::nullopt;
      runtime::read_sizes(dims, shape, sizes);
    }
    ir::SizeEvaluator evaluate(sizes);
    const auto has_shape = [&](const auto& port) {
      return evaluate(port.second) == inputs.at(port.first).shape();
    };
    const auto is_unchanged = [&](const auto& fixed) {
      return has_same_values(fixed.second, inputs.at(fixed.first));
    };
    if (!std::ranges::all_of(axes_, has_shape) ||
        !std::ranges::all_of(fixed_inputs_, is_unchanged)) {
      return std::nullopt;
    }
    NamedArrays used;
    for (const FunctionPort& port : graph_.ports()) {
      if (port.kind == PortKind::input) used.emplace(port.name, inputs.at(port.name));
    }
    return graph_(std::move(used), std::move(sizes), profile);
  }

  /// Notes how `inputs` differ from those that it serves.
  void find_changes(const NamedArrays& inputs, onnx::Variation& variation) const {
    for (const auto& [name, dims] : axes_) {
      const Shape& shape = inputs.at(name).shape();
      for (std::size_t axis = 0; axis < std::min(dims.size(), shape.size()); ++axis) {
        if (!ir::always_equal(dims[axis], shape[axis])) variation.axes.emplace(name, axis);
      }
    }
    for (const auto& [name, array] : fixed_inputs_) {
      if (!has_same_values(array, inputs.at(name))) variation.values.insert(name);
    }
  }

  FunctionCounts counts() const { return graph_.counts(); }

 private:
  std::map<std::string, Dims> axes_;
  NamedArrays fixed_inputs_;
  runtime::StagedGraph graph_;
};

using Imports = std::list<std::shared_ptr<const Import>>;

}  // namespace

// The first import is for the first call's shapes alone, which is the fastest for those who have no
// others. An axis, or a setting, that is then seen to change is a named size from there on.
struct OnnxRunner::State {
  State(OnnxModel model, Device device, CompileOptions options)
      : model(std::move(model)), device(std::move(device)), options(std::move(options)) {}

  NamedArrays run(const NamedArrays& given, runtime::Profile* profile) {
    if (latest_first().empty()) onnx::require_supported(model.contents());
    NamedArrays inputs = onnx::checked_inputs(model.contents(), given);
    if (!inputs.contains(random_key_input)) inputs.emplace(random_key_input, new_key());
    for (const auto& known : latest_first()) {
      if (std::optional<NamedArrays> outputs = known->run(inputs, profile)) {
        put_first(known);
        return std::move(*outputs);
      }
    }
    onnx::Trace trace =
        onnx::trace(model.contents(), inputs, {variation_after(inputs), device, options});
    const auto made = std::make_shared<Import>(std::move(trace), device, options);
    std::optional<NamedArrays> outputs = made->run(inputs, profile);
    if (!outputs) {
      fail(ErrorKind::unsupported,
           "a size in the model is so near a rounding boundary that two runs disagree on it; try "
           "f32");
    }
    put_first(made);
    return std::move(*outputs);
  }

  Imports latest_first() {
    const std::scoped_lock lock(mutex);
    return imports;
  }

  void put_first(const std::shared_ptr<const Import>& used) {
    const std::scoped_lock lock(mutex);
    imports.remove(used);
    imports.push_front(used);
    if (imports.size() > max_imports) imports.pop_back();
  }

  onnx::Variation variation_after(const NamedArrays& inputs) {
    const std::scoped_lock lock(mutex);
    for (const auto& known : imports) known->find_changes(inputs, variation);
    return variation;
  }

  const OnnxModel model;
  const Device device;
  const CompileOptions options;
  std::mutex mutex;
  Imports imports;
  onnx::Variation variation;
};

OnnxRunner::OnnxRunner(OnnxModel model, Device device, CompileOptions options)
    : state_(std::make_shared<State>(std::move(model), std::move(device), std::move(options))) {}

const OnnxModel& OnnxRunner::model() const { return state_->model; }

NamedArrays OnnxRunner::operator()(const NamedArrays& inputs) const {
  return state_->run(inputs, nullptr);
}

std::vector<KernelProfile> OnnxRunner::profile(const NamedArrays& inputs, int runs) const {
  // A first run finds the import that serves, so that no other's steps are counted.
  state_->run(inputs, nullptr);
  runtime::Profile profile{.runs = runs};
  state_->run(inputs, &profile);
  return std::move(profile.kernels);
}

FunctionCounts OnnxRunner::counts() const {
  FunctionCounts total;
  for (const auto& known : state_->latest_first()) total += known->counts();
  return total;
}

}  // namespace warploom
