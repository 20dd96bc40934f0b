#include "warploom/graph_model.h"
#include "capi/call.h"

using namespace warploom;
using namespace warploom::capi;

struct warploom_onnx {
  GraphRunner runner;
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

warploom_status warploom_model_open(const char* model, const warploom_device* device,
                                    const warploom_options* options, warploom_model** opened) {
  return produce(opened, [&] {
    const Call call(options, {"precision"});
    const Device& target = required(device, "device").device;
    const CompileOptions settings = CompileOptions::profile("encoder", call.precision());
    const GraphModel file(required_text(model, "model"), call.reporter());
    return Arena().release<warploom_model>(GraphRunner(file, target, settings));
  });
}

const char* warploom_model_input_name(const warploom_model* model, size_t index) {
  if (model == nullptr) return nullptr;
  const std::vector<ModelPort>& inputs = model->runner.model().inputs();
  return index < inputs.size() ? inputs[index].name.c_str() : nullptr;
}

warploom_status warploom_model_run(const warploom_model* model, const warploom_array* inputs,
                                   size_t count, const warploom_options* options,
                                   warploom_outputs** outputs) {
  return produce(outputs, [&] {
    const Call call(options, {});
    const GraphRunner& runner = required(model, "model").runner;
    NamedArrays arrays;
    for (const warploom_array& input : required_list(inputs, count, "inputs")) {
      const std::string name = required_text(input.name, "name");
      if (!arrays.emplace(name, import_array(input)).second) reject("'{}' is given twice", name);
    }
    return export_outputs(runner.model(), runner(arrays));
  });
}

void warploom_model_reset(const warploom_model* model) {
  if (model != nullptr) model->runner.reset();
}

warploom_status warploom_onnx_open(const char* model, const warploom_device* device,
                                   const warploom_options* options, warploom_onnx** onnx) {
  return warploom_model_open(model, device, options, onnx);
}

const char* warploom_onnx_input_name(const warploom_onnx* onnx, size_t index) {
  return warploom_model_input_name(onnx, index);
}

warploom_status warploom_onnx_run(const warploom_onnx* onnx, const warploom_array* inputs,
                                  size_t count, const warploom_options* options,
                                  warploom_outputs** outputs) {
  return warploom_model_run(onnx, inputs, count, options, outputs);
}
