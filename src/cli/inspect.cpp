#include <fmt/format.h>

#include <algorithm>

#include "base/fail.h"
#include "cli/graph_file.h"
#include "cli/graph_request.h"
#include "formats/weight_store.h"

namespace warploom::cli {
namespace {

struct InspectArguments {
  GraphArguments graph;
  std::string stage;  ///< Empty means "fused".
  std::string format = "text";
  bool random_weights = false;
};

std::string list_tensors(const Weights& weights) {
  const std::vector<std::string> names = weights.names();
  std::size_t column = 0;
  for (const std::string& name : names) column = std::max(column, name.size());
  std::string text;
  double parameters = 0;
  double bytes = 0;
  for (const std::string& name : names) {
    const formats::StoredWeight& weight = weights.store().weights.at(name);
    if (!weight.unsupported_type.empty()) {
      text += fmt::format("  {:<{}}  {}, not supported\n", name, column, weight.unsupported_type);
      continue;
    }
    const TensorType type = weight.loaded_type();
    text += fmt::format("  {:<{}}  {}\n", name, column, to_string(type));
    parameters += static_cast<double>(element_count(weight.type().shape));
    bytes += static_cast<double>(type.bytes());
  }
  return fmt::format("{} tensors, {:.2f} million parameters, {:.2f} MB:\n{}", names.size(),
                     parameters / 1e6, bytes / 1e6, text);
}

std::string summarise(const Model& model) {
  std::string text;
  if (!model.config.keys().empty()) {
    text = fmt::format("{}:\n{}\n\n", model.config.origin(), model.config.summary());
  }
  text += list_tensors(model.weights);
  if (const ModelKind* kind = registry::find_kind(model.config)) {
    std::vector<std::string_view> names;
    names.reserve(kind->graphs.size());
    for (const NamedGraph& graph : kind->graphs) names.push_back(graph.name);
    text += fmt::format("\ngraphs: {}\n", fmt::join(names, ", "));
  }
  return text;
}

CompileStage parse_stage(std::string_view name) {
  if (name == "hir") return CompileStage::hir;
  if (name == "mir") return CompileStage::mir;
  return name == "plan" ? CompileStage::plan : CompileStage::fused;
}

std::string describe_stage(const Graph& graph, const Device& device, const CompileOptions& options,
                           const InspectArguments& arguments) {
  return describe(graph, device, options, parse_stage(arguments.stage),
                  arguments.format == "svg" ? DescriptionFormat::svg : DescriptionFormat::text);
}

/// With no graph to name, any flag that concerns a graph asks for it.
std::string inspect_file(const CommonArguments& common, const InspectArguments& arguments,
                         Console& console) {
  if (arguments.random_weights) reject("--random-weights does not apply to an ONNX or .pt2 file");
  const GraphArguments& graph = arguments.graph;
  if (arguments.stage.empty() && arguments.format == "text" && graph.name.empty() &&
      graph.inputs.empty() && graph.input_dirs.empty() && graph.profile.empty() &&
      graph.fusion.empty() && graph.on_host.empty() && common.quantize.empty()) {
    return GraphModel(common.model, console.reporter()).summary();
  }
  const FileRequest request = request_file(common, graph, 1, console);
  const Device device = open_device(common, console);
  return describe_stage(request.graph(device), device, request.options, arguments);
}

int inspect(const CommonArguments& common, const InspectArguments& arguments, Console& console) {
  if (names_graph_file(common.model)) {
    console.result(inspect_file(common, arguments, console));
    return exit_done;
  }
  const bool whole_model = arguments.graph.name.empty();
  const Model model = load_model(
      common,
      {.random_weights = arguments.random_weights, .any_kind = whole_model, .never_run = true},
      console);
  if (whole_model) {
    console.result(summarise(model));
    return exit_done;
  }
  const Device device = open_device(common, console);
  const GraphRequest request = request_graph(model, device, common, arguments.graph, true);
  console.result(describe_stage(request.graph, device, request.options, arguments));
  return exit_done;
}

void declare(Flags& flags, CommonArguments& common, InspectArguments& arguments) {
  add_graph_flags(flags, common, arguments.graph);
  flags.add("--stage", arguments.stage, "How far to compile")
      .one_of({"hir", "mir", "fused", "plan"});
  flags.add("--format", arguments.format, "The form of the graph").one_of({"text", "svg"});
  flags.add_switch("--random-weights", arguments.random_weights, true,
                   "Needs only the model's config");
  flags.finish_with([&]() -> std::string {
    if (!arguments.graph.name.empty() || names_graph_file(common.model)) return "";
    if (!arguments.stage.empty()) return "--stage needs --graph";
    return arguments.format == "svg" ? "--format svg needs --graph" : "";
  });
}

}  // namespace

Action inspect_command(Flags& flags) { return make_action(flags, declare, inspect); }

}  // namespace warploom::cli
