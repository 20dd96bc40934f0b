#include "cli/onnx.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <random>

#include "base/fail.h"

namespace warploom::cli {
namespace {

constexpr std::int64_t made_up_size = 128;

bool is_batch(const std::vector<OnnxAxis>& axes, std::size_t index) {
  return !axes[index].size && (index == 0 || axes[index].name.starts_with("batch"));
}

bool has_batch(const std::vector<OnnxAxis>& axes) {
  for (std::size_t index = 0; index < axes.size(); ++index) {
    if (is_batch(axes, index)) return true;
  }
  return false;
}

/// Floats are random, and the rest are ones, which suit token ids and masks alike.
Array make_up(const OnnxPort& port, std::int64_t batch, std::uint64_t seed) {
  if (!port.axes)
    reject("'{0}' has no declared shape; give it with --input {0}=FILE.npy", port.name);
  Shape shape;
  for (const OnnxAxis& axis : *port.axes) {
    shape.push_back(axis.size.value_or(is_batch(*port.axes, shape.size()) ? batch : made_up_size));
  }
  Array array(DType::f32, shape);
  std::mt19937_64 generator(seed);
  std::normal_distribution<float> normal;
  for (float& value : array.mutable_values<float>()) {
    value = is_float(port.dtype) ? normal(generator) : 1;
  }
  return array.to(port.dtype);
}

void check_names(const OnnxModel& model, const GraphArguments& arguments) {
  if (!arguments.name.empty()) reject("an ONNX file has one graph; leave out --graph");
  std::vector<std::string> names;
  names.reserve(model.inputs().size());
  for (const OnnxPort& port : model.inputs()) names.push_back(port.name);
  for (const std::string& assignment : arguments.inputs) {
    const std::string name = name_of(assignment);
    if (std::ranges::count(names, name) == 0) {
      reject("the model has no input '{}'; its inputs are: {}", name, fmt::join(names, ", "));
    }
  }
}

NamedArrays gather_inputs(const OnnxModel& model, const CommonArguments& common,
                          const GraphArguments& arguments,
                          std::optional<std::int64_t> made_up_batch, Console& console) {
  check_names(model, arguments);
  const NamedArrays files = read_inputs(arguments);
  NamedArrays inputs;
  bool follows_batch = false;
  for (const OnnxPort& port : model.inputs()) {
    const auto file = files.find(files.contains(port.name) ? port.name : file_stem(port.name));
    if (file != files.end()) {
      inputs.emplace(port.name, file->second);
    } else if (made_up_batch) {
      const Array& array = inputs[port.name] = make_up(port, *made_up_batch, common.seed);
      console.note(fmt::format("made up '{}' as {}", port.name, to_string(array.type())));
      follows_batch = follows_batch || has_batch(*port.axes);
    }
  }
  if (made_up_batch.value_or(1) > 1 && !follows_batch) {
    reject("--batch does not apply: every input is given as a file or has a fixed batch");
  }
  return inputs;
}

}  // namespace

bool names_onnx(std::string_view model) {
  return model.ends_with(".onnx") || model.find(".onnx@") != model.npos;
}

std::string file_stem(std::string name) {
  std::ranges::replace_if(name, [](char c) { return c == '/' || c == '\0'; }, '_');
  return name;
}

OnnxRequest request_onnx(const CommonArguments& common, const GraphArguments& arguments,
                         std::optional<std::int64_t> made_up_batch, Console& console) {
  if (!common.quantize.empty()) reject("--quantize does not apply to an ONNX file");
  const OnnxModel model(common.model, console.reporter());
  NamedArrays given = gather_inputs(model, common, arguments, made_up_batch, console);
  given.emplace(random_key_input,
                Array(Shape{}, std::vector{static_cast<std::int64_t>(common.seed)}));
  const CompileOptions options = CompileOptions::profile(
      arguments.profile.empty() ? "encoder" : arguments.profile, parse_precision(common.precision));
  OnnxRequest request{model.specialise(given), with_overrides(options, arguments)};
  for (const Port& port : ports_of(request.specialised.graph)) {
    if (port.kind != PortKind::input) continue;
    try {
      request.inputs.emplace(port.name, given.at(port.name).to(port.type.dtype));
    } catch (const Error& error) {
      reject("the input '{}': {}", port.name, error.what());
    }
  }
  return request;
}

Workload onnx_workload(const OnnxRequest& request, const Device& device) {
  const auto context = std::make_shared<std::optional<Context>>();
  const auto run = [=] {
    const Graph& graph = request.specialised.graph;
    if (!*context) context->emplace(Executable(graph, device, request.options));
    for (const auto& [name, array] : request.inputs) (*context)->set(name, array);
    (*context)->run();
    for (const NamedTensor& output : graph.outputs()) (*context)->read(output.name);
  };
  return {
      .name = "run", .run = run, .profile = [=](int runs) { return (*context)->profile(runs); }};
}

}  // namespace warploom::cli
