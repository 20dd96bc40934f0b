#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/fail.h"
#include "base/finite.h"
#include "cli/graph_file.h"
#include "cli/graph_request.h"
#include "cli/outputs.h"
#include "warploom/debug.h"
#include "warploom/graph_model.h"
#include "warploom/npy.h"

namespace warploom::cli {
namespace {

struct RunArguments {
  GraphArguments graph;
  std::string output_dir = ".";
  std::vector<std::string> dump;
  bool check_finite = false;
};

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
  return is_integer(array.dtype()) && array.dtype() != DType::u64 ? array.to(DType::i64) : array;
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

std::filesystem::path file_of(const RunArguments& arguments, const std::string& name) {
  return std::filesystem::path(arguments.output_dir) / (file_stem(name) + ".npy");
}

bool is_finite(const Array& array) {
  if (!is_float(array.dtype())) return true;
  const Array floats = array.to(DType::f32);
  return all_finite(floats.values<float>());
}

void prepare_files(const std::vector<std::string>& names, const RunArguments& arguments) {
  prepare_outputs(names, [&](const std::string& name) { return file_of(arguments, name); });
}

void warn_of_overflow(const NamedArrays& results, const Device& device,
                      const CompileOptions& options, Console& console) {
  if (operand_type(device, options) != DType::f16) return;
  for (const auto& [name, array] : results) {
    // The automatic precision gives way to f32, but cannot widen a port.
    const bool is_f16 = options.precision == Precision::f16 || array.dtype() == DType::f16;
    if (!is_f16 || is_finite(array)) continue;
    console.warn(fmt::format(
        "'{}' has values that are not finite; f16 ends at 65504, so try --precision bf16 or f32",
        name));
    return;
  }
}

/// Gives the outputs, the states and the values of `dump`, once it is sure that all can be written.
NamedArrays execute(const GraphRequest& request, const std::vector<std::string>& dump,
                    const Device& device, const RunArguments& arguments, Console& console) {
  const Function function(with_outputs(request.graph, dump), device, request.options);
  std::vector<std::string> names;
  NamedArrays inputs;
  for (const auto& [name, kind, spec] : function.ports()) {
    if (kind != PortKind::input) names.push_back(name);
    if (kind != PortKind::output && request.inputs.contains(name))
      inputs[name] = request.inputs.at(name);
  }
  prepare_files(names, arguments);
  if (arguments.check_finite) {
    const auto found = first_not_finite(request.graph, inputs, device, request.options);
    if (found) fail(ErrorKind::bad_data, "{}", *found);
  }
  NamedArrays results = function(inputs);
  warn_of_overflow(results, device, request.options, console);
  return results;
}

NamedArrays run_file(const CommonArguments& common, const RunArguments& arguments,
                     const Device& device, Console& console) {
  FileRequest request = request_file(common, arguments.graph, std::nullopt, console);
  // Numbers are those of the imported graph, and names those of the file.
  std::vector<std::string> numbers, names;
  for (const std::string& name : arguments.dump)
    (name.starts_with('%') ? numbers : names).push_back(name);
  if (!numbers.empty() && !names.empty()) reject("--dump takes names or numbers, but not both");
  request.model = request.model.with_outputs(names);
  if (arguments.check_finite || !numbers.empty()) {
    return execute({request.graph(device), request.options, request.inputs}, numbers, device,
                   arguments, console);
  }
  std::vector<std::string> outputs;
  for (const ModelPort& port : request.model.outputs()) outputs.push_back(port.name);
  prepare_files(outputs, arguments);
  NamedArrays results = GraphRunner(request.model, device, request.options)(request.inputs);
  warn_of_overflow(results, device, request.options, console);
  return results;
}

NamedArrays run_named_graph(const CommonArguments& common, const RunArguments& arguments,
                            const Device& device, Console& console) {
  const Model model = load_model(common, {}, console);
  GraphRequest request = request_graph(model, device, common, arguments.graph, false);
  const NamedArrays files = std::exchange(request.inputs, {});
  for (const Port& port : ports_of(request.graph)) {
    if (port.kind == PortKind::output) continue;
    if (const auto given = files.find(port.name); given != files.end()) {
      request.inputs.emplace(port.name, to_port_type(given->second, port));
    } else {
      check_absent(port, files);
    }
  }
  NamedArrays results = execute(request, arguments.dump, device, arguments, console);
  for (auto& [name, array] : results) array = to_file_type(array);
  return results;
}

int run(const CommonArguments& common, const RunArguments& arguments, Console& console) {
  const Device device = open_device(common, console);
  const NamedArrays results = (names_graph_file(common.model) ? run_file : run_named_graph)(
      common, arguments, device, console);
  for (const auto& [name, array] : results) write_npy(file_of(arguments, name), array);
  console.note(results.size() == 1
                   ? "wrote " + file_of(arguments, results.begin()->first).string()
                   : fmt::format("wrote {} arrays to {}", results.size(), arguments.output_dir));
  return exit_done;
}

void declare(Flags& flags, CommonArguments& common, RunArguments& arguments) {
  const Flag model = add_graph_flags(flags, common, arguments.graph);
  flags.add("--output-dir", arguments.output_dir, "Gets NAME.npy for each output and state")
      .takes("DIR")
      .shows_default();
  const auto is_model = [](const std::string& word, bool has_model) {
    return !has_model && names_graph_file(word);
  };
  flags.add_list("--dump", arguments.dump, "Also writes these inner values", model, is_model)
      .takes("NAME");
  flags.add_switch("--check-finite", arguments.check_finite, true,
                   "Fails at the first op that is not finite");
}

}  // namespace

Action run_command(Flags& flags) { return make_action(flags, declare, run); }

}  // namespace warploom::cli
