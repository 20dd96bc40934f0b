#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "base/files.h"
#include "cli/graph_request.h"
#include "cli/onnx.h"
#include "warploom/npy.h"

namespace warploom::cli {
namespace {

/// Files hold f32 and int64, whatever narrower types the graph uses.
Array to_port_type(const Array& array, const Port& port) {
  const bool floats = is_float(port.type.dtype);
  if (array.shape() != port.type.shape || is_float(array.dtype()) != floats) {
    reject("'{}' must be {} {} to match the model and the other inputs, and is {}", port.name,
           floats ? "floats" : "integers", to_string(port.type.shape), to_string(array.type()));
  }
  try {
    return array.to(port.type.dtype);
  } catch (const Error& error) {
    reject("'{}': {}", port.name, error.what());
  }
}

Array to_file_type(const Array& array) {
  if (is_float(array.dtype())) return array.to(DType::f32);
  return is_integer(array.dtype()) ? array.to(DType::i64) : array;
}

/// States that are not given start as zeros; but a group, such as "cross.*", comes whole or not at
/// all, since a lost file would otherwise go unnoticed.
void check_absent(const Port& port, const NamedArrays& given) {
  const std::string group = port.name.substr(0, port.name.find('.')) + ".";
  const auto in_group = [&](const auto& entry) { return entry.first.starts_with(group); };
  if (port.kind == PortKind::input || std::ranges::any_of(given, in_group)) {
    reject("the graph needs '{0}' {1}; give it with --input {0}=FILE.npy", port.name,
           to_string(port.type.shape));
  }
}

}  // namespace

int run(const CommonArguments& common, const RunArguments& arguments, Console& console) {
  if (names_onnx(common.model)) return run_onnx(common, arguments, console);
  const Device device = open_device(common, console);
  const Model model = load_model(common, {}, console);
  const GraphRequest request = request_graph(model, device, common, arguments.graph, false);

  NamedArrays inputs;
  for (const Port& port : ports_of(request.graph)) {
    if (port.kind == PortKind::output) continue;
    if (const auto given = request.inputs.find(port.name); given != request.inputs.end()) {
      inputs.emplace(port.name, to_port_type(given->second, port));
    } else {
      check_absent(port, request.inputs);
    }
  }

  const std::filesystem::path folder = arguments.output_dir;
  create_folder(folder);
  const NamedArrays results = Executable(request.graph, device, request.options)(inputs);
  for (const auto& [name, array] : results) {
    write_npy(folder / (name + ".npy"), to_file_type(array));
  }
  console.note(results.size() == 1
                   ? "wrote " + (folder / (results.begin()->first + ".npy")).string()
                   : fmt::format("wrote {} arrays to {}", results.size(), folder.string()));
  return exit_done;
}

}  // namespace warploom::cli
