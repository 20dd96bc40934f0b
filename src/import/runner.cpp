#include <algorithm>
#include <list>
#include <mutex>
#include <random>

#include "base/fail.h"
#include "import/model_file.h"
#include "runtime/arguments.h"
#include "runtime/staged_graph.h"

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
  Import(imports::Trace trace, const Device& device, const CompileOptions& options)
      : axes_(std::move(trace.axes)),
        fixed_inputs_(std::move(trace.fixed_inputs)),
        assertions_(std::move(trace.assertions)),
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
    std::optional<NamedArrays> outputs = graph_(std::move(used), std::move(sizes), profile);
    if (!outputs) return outputs;
    for (const auto& [name, message] : assertions_) {
      if (!outputs->extract(name).mapped().values<bool>()[0]) reject("{}", message);
    }
    return outputs;
  }

  /// Notes how `inputs` differ from those that it serves.
  void find_changes(const NamedArrays& inputs, imports::Variation& variation) const {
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
  std::map<std::string, std::string> assertions_;
  runtime::StagedGraph graph_;
};

using Imports = std::list<std::shared_ptr<const Import>>;

}  // namespace

// The first import is for the first call's shapes alone, which is the fastest for those who have no
// others. An axis, or a setting, that is then seen to change is a named size from there on.
struct GraphRunner::State {
  State(std::shared_ptr<const GraphModel> model, Device device, CompileOptions options)
      : model(std::move(model)),
        device(std::move(device)),
        options(std::move(options)),
        buffers(this->model->buffers()) {}

  NamedArrays run_and_update(NamedArrays inputs) {
    const std::scoped_lock lock(buffer_mutex);
    inputs.insert(buffers.begin(), buffers.end());
    NamedArrays outputs = run(inputs, nullptr);
    for (auto& [name, array] : buffers) {
      array = outputs.at(name);
      if (std::ranges::count(model->outputs(), name, &ModelPort::name) == 0) outputs.erase(name);
    }
    return outputs;
  }

  NamedArrays run(const NamedArrays& given, runtime::Profile* profile) {
    if (latest_first().empty()) imports::require_supported(model->contents());
    NamedArrays inputs = imports::checked_inputs(model->contents(), given);
    if (!inputs.contains(random_key_input)) inputs.emplace(random_key_input, new_key());
    for (const auto& known : latest_first()) {
      if (std::optional<NamedArrays> outputs = known->run(inputs, profile)) {
        put_first(known);
        return std::move(*outputs);
      }
    }
    const imports::TraceOptions settings{variation_after(inputs), device, options};
    imports::Trace trace = model->contents().trace(inputs, &settings);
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
    return served;
  }

  void put_first(const std::shared_ptr<const Import>& used) {
    const std::scoped_lock lock(mutex);
    served.remove(used);
    served.push_front(used);
    if (served.size() > max_imports) served.pop_back();
  }

  imports::Variation variation_after(const NamedArrays& inputs) {
    const std::scoped_lock lock(mutex);
    for (const auto& known : served) known->find_changes(inputs, variation);
    return variation;
  }

  const std::shared_ptr<const GraphModel> model;
  const Device device;
  const CompileOptions options;
  std::mutex mutex;
  Imports served;
  imports::Variation variation;
  std::mutex buffer_mutex;
  NamedArrays buffers;
};

GraphRunner::GraphRunner(GraphModel model, Device device, CompileOptions options)
    : GraphRunner(std::make_shared<const GraphModel>(std::move(model)), std::move(device),
                  std::move(options)) {}

GraphRunner::GraphRunner(std::shared_ptr<const GraphModel> model, Device device,
                         CompileOptions options)
    : state_(std::make_shared<State>(std::move(model), std::move(device), std::move(options))) {}

const GraphModel& GraphRunner::model() const { return *state_->model; }

NamedArrays GraphRunner::operator()(const NamedArrays& inputs) const {
  return model().buffers().empty() ? state_->run(inputs, nullptr) : state_->run_and_update(inputs);
}

NamedArrays GraphRunner::buffers() const {
  const std::scoped_lock lock(state_->buffer_mutex);
  return state_->buffers;
}

void GraphRunner::reset() const {
  const std::scoped_lock lock(state_->buffer_mutex);
  state_->buffers = model().buffers();
}

std::vector<KernelProfile> GraphRunner::profile(const NamedArrays& inputs, int runs) const {
  // A first run finds the import that serves, so that no other's steps are counted.
  state_->run(inputs, nullptr);
  runtime::Profile profile{.runs = runs};
  state_->run(inputs, &profile);
  return std::move(profile.kernels);
}

FunctionCounts GraphRunner::counts() const {
  FunctionCounts total;
  for (const auto& known : state_->latest_first()) total += known->counts();
  return total;
}

}  // namespace warploom
