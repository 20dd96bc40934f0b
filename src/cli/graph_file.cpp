#include "cli/graph_file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <random>

#include "base/fail.h"
#include "base/parse.h"
#include "import/model_file.h"
#include "warploom/graph_model.h"

namespace warploom::cli {
namespace {

constexpr std::int64_t made_up_size = 128;

bool is_batch(const std::vector<ModelAxis>& axes, std::size_t index) {
  return !axes[index].size && (index == 0 || axes[index].name.starts_with("batch"));
}

bool has_batch(const std::vector<ModelAxis>& axes) {
  for (std::size_t index = 0; index < axes.size(); ++index) {
    if (is_batch(axes, index)) return true;
  }
  return false;
}

/// The shapes of --shape, by input.
std::map<std::string, Shape> parse_shapes(const std::vector<std::string>& assignments) {
  std::map<std::string, Shape> shapes;
  for (const std::string& text : assignments) {
    const std::size_t equals = text.rfind('=');
    Shape& shape = shapes[text.substr(0, equals)] = {};
    std::string_view rest = std::string_view(text).substr(equals + 1);
    do {
      const std::optional<std::int64_t> size = parse_count(take_until(rest, 'x'));
      if (!size || text.ends_with('x')) reject("--shape: '{}' is not like NAME=1x3x224x224", text);
      shape.push_back(*size);
    } while (!rest.empty());
  }
  return shapes;
}

Shape usual_shape(const GraphModel& model, const ModelPort& port, std::int64_t batch) {
  if (!port.axes)
    reject("'{0}' has no declared shape; give it with --shape or --input {0}=FILE.npy", port.name);
  const auto traced = model.contents().traced_shapes.find(port.name);
  const bool is_traced = traced != model.contents().traced_shapes.end();
  Shape shape = is_traced ? traced->second : Shape(port.axes->size(), made_up_size);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (is_batch(*port.axes, axis) && (!is_traced || batch > 1)) shape[axis] = batch;
    shape[axis] = (*port.axes)[axis].size.value_or(shape[axis]);
  }
  return shape;
}

/// Floats are random, and the rest are ones, which suit token ids and masks alike.
Array make_up(const ModelPort& port, const Shape& shape, std::uint64_t seed) {
  Array array(DType::f32, shape);
  std::mt19937_64 generator(seed);
  std::normal_distribution<float> normal;
  for (float& value : array.mutable_values<float>()) {
    value = is_float(port.dtype) ? normal(generator) : 1;
  }
  return array.to(port.dtype);
}

void check_names(const GraphModel& model, const GraphArguments& arguments) {
  if (!arguments.name.empty()) reject("an ONNX or .pt2 file has one graph; leave out --graph");
  std::vector<std::string> names;
  for (const ModelPort& port : model.inputs()) names.push_back(port.name);
  for (const auto& [name, array] : model.buffers()) names.push_back(name);
  std::vector<std::string> assignments = arguments.inputs;
  assignments.insert(assignments.end(), arguments.shapes.begin(), arguments.shapes.end());
  for (const std::string& assignment : assignments) {
    const std::string name = name_of(assignment);
    if (std::ranges::count(names, name) == 0) {
      reject("the model has no input '{}'; its inputs are: {}", name, fmt::join(names, ", "));
    }
  }
}

NamedArrays gather_inputs(const GraphModel& model, const CommonArguments& common,
                          const GraphArguments& arguments,
                          std::optional<std::int64_t> made_up_batch, Console& console) {
  const std::map<std::string, Shape> shapes = parse_shapes(arguments.shapes);
  check_names(model, arguments);
  const NamedArrays files = read_inputs(arguments);
  NamedArrays inputs;
  bool follows_batch = false;
  for (const ModelPort& port : model.inputs()) {
    const auto file = files.find(files.contains(port.name) ? port.name : file_stem(port.name));
    if (file != files.end()) {
      if (shapes.contains(port.name)) reject("'{}' has both a file and --shape", port.name);
      inputs.emplace(port.name, file->second);
    } else if (made_up_batch) {
      const bool is_sized = shapes.contains(port.name);
      const Shape shape =
          is_sized ? shapes.at(port.name) : usual_shape(model, port, *made_up_batch);
      const auto& integers = model.contents().traced_integers;
      const Array& array = inputs[port.name] =
          integers.contains(port.name) ? Array(Shape{}, std::vector{integers.at(port.name)})
                                       : make_up(port, shape, common.seed);
      console.note(fmt::format("made up '{}' as {}", port.name, to_string(array.type())));
      follows_batch = follows_batch || (!is_sized && has_batch(*port.axes));
    }
  }
  for (const auto& [name, array] : files) {
    if (model.buffers().contains(name)) inputs.emplace(name, array);
  }
  if (made_up_batch.value_or(1) > 1 && !follows_batch) {
    reject("--batch does not apply: every input is given as a file or has a fixed batch");
  }
  return inputs;
}

}  // namespace

std::string file_stem(std::string name) {
  std::ranges::replace_if(name, [](char c) { return c == '/' || c == '\0'; }, '_');
  return name;
}

FileRequest request_file(const CommonArguments& common, const GraphArguments& arguments,
                         std::optional<std::int64_t> made_up_batch, Console& console) {
  const GraphModel model(common.model, console.reporter());
  imports::require_supported(model.contents());
  NamedArrays given = gather_inputs(model, common, arguments, made_up_batch, console);
  given.emplace(random_key_input,
                Array(Shape{}, std::vector{static_cast<std::int64_t>(common.seed)}));
  CompileOptions options = CompileOptions::profile(
      arguments.profile.empty() ? "encoder" : arguments.profile, parse_precision(common.precision));
  if (!common.quantize.empty()) options.quantize = parse_dtype(common.quantize);
  return {model, with_overrides(options, arguments),
          imports::checked_inputs(model.contents(), given)};
}

Graph FileRequest::graph(const Device& device) const {
  return imports::graph_at(model.contents(), inputs, {.device = device, .compile = options});
}

Workload file_workload(const FileRequest& request, const Device& device) {
  const GraphRunner runner(request.model, device, request.options);
  return {.name = "run",
          .run = [=] { runner(request.inputs); },
          .profile = [=](int runs) { return runner.profile(request.inputs, runs); }};
}

}  // namespace warploom::cli
