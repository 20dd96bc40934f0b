#include <algorithm>
#include <list>
#include <mutex>
#include <random>

#include "base/fail.h"
#include "warploom/onnx_runner.h"

namespace warploom {
namespace {

constexpr std::size_t max_idle = 16;

Array new_key() {
  thread_local std::random_device entropy;
  return {Shape{}, std::vector{std::uniform_int_distribution<std::int64_t>()(entropy)}};
}

/// The model, compiled for some inputs.
class Specialisation {
 public:
  Specialisation(OnnxGraph graph, const NamedArrays& inputs, const Device& device,
                 const CompileOptions& options)
      : fixed_inputs_(std::move(graph.fixed_inputs)),
        empty_outputs_(std::move(graph.empty_outputs)) {
    for (const auto& [name, array] : inputs) types_.emplace_back(name, array.type());
    if (graph.graph.outputs().empty()) return;
    const Executable executable(graph.graph, device, options);
    ports_ = executable.ports();
    context_.emplace(executable);
  }

  bool suits(const NamedArrays& inputs) const {
    const auto is_alike = [](const auto& input, const auto& type) {
      return input.first == type.first && input.second.type() == type.second;
    };
    const auto is_unchanged = [&](const auto& fixed) {
      const auto given = inputs.find(fixed.first);
      return given == inputs.end() ||
             std::ranges::equal(given->second.to(fixed.second.dtype()).bytes(),
                                fixed.second.bytes());
    };
    return std::ranges::equal(inputs, types_, is_alike) &&
           std::ranges::all_of(fixed_inputs_, is_unchanged);
  }

  NamedArrays run(const NamedArrays& inputs) {
    NamedArrays outputs = empty_outputs_;
    if (!context_) return outputs;
    for (const Port& port : ports_) {
      if (port.kind != PortKind::input) continue;
      try {
        const bool is_new_key = port.name == random_key_input && !inputs.contains(port.name);
        context_->set(port.name, is_new_key ? new_key() : inputs.at(port.name).to(port.type.dtype));
      } catch (const Error& error) {
        fail(error.kind(), "the input '{}': {}", port.name, error.what());
      }
    }
    context_->run();
    for (const Port& port : ports_) {
      if (port.kind == PortKind::output) outputs.emplace(port.name, context_->read(port.name));
    }
    return outputs;
  }

 private:
  NamedArrays fixed_inputs_, empty_outputs_;
  std::vector<std::pair<std::string, TensorType>> types_;
  std::vector<Port> ports_;
  std::optional<Context> context_;
};

using Specialisations = std::list<Specialisation>;

}  // namespace

struct OnnxRunner::State {
  State(OnnxModel model, Device device, CompileOptions options)
      : model(std::move(model)), device(std::move(device)), options(std::move(options)) {}

  /// One that suits, or none.
  Specialisations take(const NamedArrays& inputs) {
    const std::lock_guard lock(mutex);
    Specialisations taken;
    const auto found = std::ranges::find_if(idle, [&](auto& each) { return each.suits(inputs); });
    if (found != idle.end()) taken.splice(taken.end(), idle, found);
    return taken;
  }

  void give_back(Specialisations& taken) {
    const std::lock_guard lock(mutex);
    idle.splice(idle.begin(), taken);
    if (idle.size() > max_idle) idle.pop_back();
  }

  const OnnxModel model;
  const Device device;
  const CompileOptions options;
  std::mutex mutex;
  Specialisations idle;  ///< The most recently used first.
};

OnnxRunner::OnnxRunner(OnnxModel model, Device device, CompileOptions options)
    : state_(std::make_shared<State>(std::move(model), std::move(device), std::move(options))) {}

const OnnxModel& OnnxRunner::model() const { return state_->model; }

NamedArrays OnnxRunner::operator()(const NamedArrays& inputs) const {
  Specialisations taken = state_->take(inputs);
  if (taken.empty()) {
    taken.emplace_back(state_->model.specialise(inputs), inputs, state_->device, state_->options);
  }
  NamedArrays outputs = taken.front().run(inputs);
  state_->give_back(taken);
  return outputs;
}

}  // namespace warploom
