#include "capi/call.h"
#include "warploom/graph_model.h"

using namespace warploom;
using namespace warploom::capi;

struct warploom_onnx {
  GraphRunner runner;
  std::vector<warploom_port> inputs, outputs;
};

namespace {

/// A copy, as a specialised graph may keep an input.
Array import_array(const warploom_array& given) {
  const std::span shape = required_list(given.shape, given.rank, "shape");
  const TensorType type{parse_dtype(required_text(given.dtype, "dtype")),
                        {shape.begin(), shape.end()}};
  if (type.bytes() != given.bytes) {
    reject("the input '{}' is {}, which takes {} bytes, not {}", given.name, to_string(type),
           type.bytes(), given.bytes);
  }
  const std::span data =
      required_list(static_cast<const std::byte*>(given.data), given.bytes, "data");
  Array array(type.dtype, type.shape);
  std::ranges::copy(data, array.mutable_bytes().begin());
  return array;
}

std::vector<warploom_port> export_ports(const std::vector<ModelPort>& ports, Arena& arena) {
  std::vector<warploom_port> exported;
  for (const auto& [name, dtype, axes] : ports) {
    auto& shape = arena.keep(Shape());
    auto& size_names = arena.keep(std::vector<const char*>());
    for (const ModelAxis& axis : axes.value_or(std::vector<ModelAxis>())) {
      shape.push_back(axis.size.value_or(-1));
      size_names.push_back(arena.keep(axis.name).c_str());
    }
    exported.push_back({arena.keep(name).c_str(), arena.keep(std::string(to_string(dtype))).c_str(),
                        axes ? static_cast<int>(axes->size()) : -1, shape.data(),
                        size_names.data()});
  }
  return exported;
}

warploom_outputs* export_outputs(const GraphModel& model, const NamedArrays& results) {
  Arena arena;
  auto& arrays = arena.keep(std::vector<warploom_array>());
  for (const ModelPort& port : model.outputs()) {
    const Array& array = arena.keep(results.at(port.name));
    arrays.push_back(
        {arena.keep(port.name).c_str(), arena.keep(std::string(to_string(array.dtype()))).c_str(),
         array.shape().size(), array.shape().data(), array.bytes().data(), array.bytes().size()});
  }
  return arena.release<warploom_outputs>(arrays.size(), arrays.data());
}

}  // namespace

warploom_status warploom_function_open(const char* model, const warploom_device* device,
                                       const warploom_options* options,
                                       warploom_function** function) {
  return produce(function, [&] {
    const Call call(options, {"precision", "quantize"});
    const Device& target = required(device, "device").device;
    CompileOptions settings = CompileOptions::profile("encoder", call.precision());
    if (call.has("quantize"))
      settings.quantize = parse_dtype(call.get<std::string>("quantize", ""));
    const GraphModel file(required_text(model, "model"), call.reporter());
    Arena arena;
    return arena.release<warploom_function>(GraphRunner(file, target, settings),
                                            export_ports(file.inputs(), arena),
                                            export_ports(file.outputs(), arena));
  });
}

const warploom_port* warploom_function_input(const warploom_function* function, size_t index) {
  return function != nullptr && index < function->inputs.size() ? &function->inputs[index]
                                                                : nullptr;
}

const warploom_port* warploom_function_output(const warploom_function* function, size_t index) {
  return function != nullptr && index < function->outputs.size() ? &function->outputs[index]
                                                                 : nullptr;
}

warploom_status warploom_function_call(const warploom_function* function,
                                       const warploom_array* inputs, size_t count,
                                       const warploom_options* options,
                                       warploom_outputs** outputs) {
  return produce(outputs, [&] {
    const Call call(options, {});
    const GraphRunner& runner = required(function, "function").runner;
    NamedArrays arrays;
    for (const warploom_array& input : required_list(inputs, count, "inputs")) {
      const std::string name = required_text(input.name, "name");
      if (!arrays.emplace(name, import_array(input)).second) reject("'{}' is given twice", name);
    }
    return export_outputs(runner.model(), runner(arrays));
  });
}

warploom_status warploom_function_reset(const warploom_function* function) {
  return guarded([&] { required(function, "function").runner.reset(); });
}

size_t warploom_function_compilations(const warploom_function* function) {
  return function == nullptr ? 0 : function->runner.counts().compilations;
}

warploom_status warploom_onnx_open(const char* model, const warploom_device* device,
                                   const warploom_options* options, warploom_onnx** onnx) {
  return warploom_function_open(model, device, options, onnx);
}

const char* warploom_onnx_input_name(const warploom_onnx* onnx, size_t index) {
  const warploom_port* port = warploom_function_input(onnx, index);
  return port == nullptr ? nullptr : port->name;
}

warploom_status warploom_onnx_run(const warploom_onnx* onnx, const warploom_array* inputs,
                                  size_t count, const warploom_options* options,
                                  warploom_outputs** outputs) {
  return warploom_function_call(onnx, inputs, count, options, outputs);
}
