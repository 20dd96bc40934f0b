#include "cli/graph_request.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "base/files.h"
#include "cli/graph_file.h"
#include "warploom/npy.h"

namespace warploom::cli {
namespace {

const NamedGraph& find_graph(const Config& config, const std::string& name) {
  std::vector<std::string_view> names;
  for (const NamedGraph& graph : registry::kind_of(config).graphs) {
    if (graph.name == name) return graph;
    names.push_back(graph.name);
  }
  reject("{}; --graph for a {} model takes: {}",
         name.empty() ? "no graph is named" : fmt::format("there is no graph '{}'", name),
         config.string("model_type"), fmt::join(names, ", "));
}

void check_names(const Graph& graph, const GraphArguments& arguments) {
  std::vector<std::string> inputs;
  std::vector<std::string> states;
  for (const Port& port : ports_of(graph)) {
    if (port.kind == PortKind::input) inputs.push_back(port.name);
    if (port.kind == PortKind::state) states.push_back(port.name);
  }
  for (const std::string& assignment : arguments.inputs) {
    const std::string name = name_of(assignment);
    if (std::ranges::count(inputs, name) + std::ranges::count(states, name) == 0) {
      reject("the graph '{}' has no input or state '{}'; its inputs are: {}", arguments.name, name,
             fmt::join(inputs, ", "));
    }
  }
}

bool is_model(const std::string& word, bool has_model) {
  return !has_model && word.find('=') == word.npos;
}

std::string input_problem(const std::vector<std::string>& inputs) {
  for (const std::string& text : inputs) {
    const std::string name = name_of(text);
    if (name.empty() || name == text)
      return fmt::format("--input: '{}' is not NAME=FILE.npy", text);
  }
  return "";
}

std::string usage_problem(const Flags& flags, const CommonArguments& common,
                          const GraphArguments& arguments) {
  // An ONNX or .pt2 file has one graph, which needs no name.
  if (!arguments.name.empty() || names_graph_file(common.model)) return "";
  for (const char* flag : {"--input", "--input-dir", "--profile", "--fusion", "--on-host"}) {
    if (flags.given(flag)) return fmt::format("{} needs --graph", flag);
  }
  return "";
}

}  // namespace

Flag add_input_flags(Flags& flags, CommonArguments& common, std::vector<std::string>& inputs,
                     std::vector<std::string>& input_dirs) {
  const Flag model = add_model_argument(flags, common);
  flags.add_list("--input", inputs, "An input or a state", model, is_model).takes("NAME=FILE.npy");
  flags.add("--input-dir", input_dirs, "Takes the other ports from DIR/NAME.npy").takes("DIR");
  flags.finish_with([&] { return input_problem(inputs); });
  return model;
}

Flag add_graph_flags(Flags& flags, CommonArguments& common, GraphArguments& arguments) {
  const Flag model = add_input_flags(flags, common, arguments.inputs, arguments.input_dirs);
  flags.add("--graph", arguments.name, "One of the model's named graphs");
  flags.add("--profile", arguments.profile, "Replaces the graph's own compile profile")
      .one_of({"encoder", "prefill", "decode", "diffusion"});
  flags.add("--fusion", arguments.fusion, "Replaces the profile's fusion policy")
      .one_of({"none", "regions", "full"});
  flags.add("--on-host", arguments.on_host, "Runs steps of this kind or op on the CPU")
      .takes("NAME");
  flags.finish_with([&] { return usage_problem(flags, common, arguments); });
  return model;
}

CompileOptions with_overrides(CompileOptions options, const GraphArguments& arguments) {
  if (!arguments.fusion.empty()) options.fusion = FusionPolicy::named(arguments.fusion);
  options.on_host = arguments.on_host;
  return options;
}

std::string name_of(const std::string& assignment) {
  return assignment.substr(0, assignment.find('='));
}

NamedArrays read_inputs(const GraphArguments& arguments) {
  std::map<std::string, std::filesystem::path> files;
  for (const std::string& folder : arguments.input_dirs) {
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
      if (entry.path().extension() == ".npy") files[entry.path().stem().string()] = entry.path();
    }
    if (error) fail_on_file("read the folder", folder, error.value());
  }
  for (const std::string& assignment : arguments.inputs) {
    files[name_of(assignment)] = assignment.substr(assignment.find('=') + 1);
  }
  NamedArrays inputs;
  for (const auto& [name, path] : files) inputs.emplace(name, read_npy(path));
  return inputs;
}

GraphRequest request_graph(const Model& model, const Device& device, const CommonArguments& common,
                           const GraphArguments& arguments, bool allow_example) {
  const NamedGraph& named = find_graph(model.config, arguments.name);
  GraphRequest request;
  const std::string_view profile = arguments.profile.empty() ? named.profile : arguments.profile;
  request.options = with_overrides(
      registry::options_for(model, profile, parse_precision(common.precision)), arguments);
  request.inputs = read_inputs(arguments);
  if (request.inputs.empty() && allow_example) request.inputs = named.example(model.config);
  request.graph = named.build(model, request.inputs, operand_type(device, request.options));
  check_names(request.graph, arguments);
  return request;
}

}  // namespace warploom::cli
