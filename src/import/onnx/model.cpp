#include "import/onnx/model.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.h"
#include "base/files.h"
#include "formats/hub/repository.h"
#include "import/onnx/importer.h"
#include "import/onnx/reader.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;

bool is_below(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// A link may not lead out of the model's folder. In a hub cache the model is itself a link, into
/// a folder of blobs, and so its data may be there too.
fs::path find_beside(const fs::path& model, const std::string& name) {
  const fs::path folder = fs::absolute(model).parent_path();
  std::error_code error;
  fs::path file = fs::canonical(folder / name, error);
  if (error) fail_on_file("find its external data,", folder / name, error.value());
  if (!is_below(file, fs::canonical(folder, error)) &&
      file.parent_path() != fs::canonical(model, error).parent_path()) {
    fail(ErrorKind::bad_data, "its external data \"{}\" is a link to outside the model's folder",
         name);
  }
  return file;
}

onnx::Model open_model(const std::string& model, const Reporter& reporter) {
  if (path_exists(model)) {
    return onnx::read_model(model,
                            [&](const std::string& name) { return find_beside(model, name); });
  }
  const std::optional<formats::HubId> id = formats::parse_hub_id(model, ".onnx");
  if (!id || id->file.empty()) {
    fail(ErrorKind::not_found,
         "the model \"{}\" does not exist as a file, and is not one on the hub such as "
         "Xenova/all-MiniLM-L6-v2/onnx/model.onnx",
         model);
  }
  formats::HubRepository hub(*id, formats::HubSettings::from_environment(), reporter);
  return onnx::read_model(hub.fetch(id->file), [&](const std::string& name) {
    return hub.fetch(fs::path(id->file).replace_filename(name).string());
  });
}

std::string list_ports(const std::vector<OnnxPort>& ports) {
  std::string text;
  for (const OnnxPort& port : ports) {
    text += fmt::format("  {}  {}\n", port.name, onnx::declared_type(port));
  }
  return text;
}

}  // namespace

OnnxModel::OnnxModel(const std::string& model, const Reporter& reporter) {
  onnx::Model opened = open_model(model, reporter);
  opened.origin = model;
  model_ = std::make_shared<const onnx::Model>(std::move(opened));
}

const std::vector<OnnxPort>& OnnxModel::inputs() const { return model_->inputs; }

const std::vector<OnnxPort>& OnnxModel::outputs() const { return model_->outputs; }

OnnxGraph OnnxModel::specialise(const NamedArrays& inputs) const {
  return onnx::specialise(*model_, inputs);
}

OnnxModel OnnxModel::with_outputs(const std::vector<std::string>& names) const {
  if (names.empty()) return *this;
  onnx::Model wider = *model_;
  for (const std::string& name : names) {
    if (std::ranges::count(wider.body.outputs, name) > 0) continue;
    const auto makes_it = [&](const onnx::Node& node) {
      return std::ranges::count(node.outputs, name) > 0;
    };
    if (name.empty() || std::ranges::none_of(wider.body.nodes, makes_it)) {
      fail(ErrorKind::not_found, "no node of {} has the output '{}'", wider.origin, name);
    }
    wider.body.outputs.push_back(name);
    wider.outputs.push_back({name});
  }
  OnnxModel result = *this;
  result.model_ = std::make_shared<const onnx::Model>(std::move(wider));
  return result;
}

std::string OnnxModel::summary() const {
  std::map<std::string, int> ops;
  double parameters = 0, bytes = 0;
  const auto weigh = [&](const Array& array) {
    parameters += static_cast<double>(array.size());
    bytes += static_cast<double>(array.bytes().size());
  };
  for (const onnx::Body* body : onnx::bodies_of(*model_)) {
    for (const auto& [name, array] : body->initialisers) weigh(array);
    for (const onnx::Node& node : body->nodes) {
      ++ops[node.op];
      for (const auto& [name, given] : node.attributes) weigh(given.array.value_or(Array()));
    }
  }
  std::string text = fmt::format(
      "{}: ONNX opset {}, {:.2f} million parameters, {:.2f} "
      "MB\n\ninputs:\n{}\noutputs:\n{}\nops:\n",
      model_->origin, model_->opset, parameters / 1e6, bytes / 1e6, list_ports(inputs()),
      list_ports(outputs()));
  for (const auto& [op, count] : ops) text += fmt::format("  {:>5}  {}\n", count, op);
  const std::string lacking = onnx::list_unsupported(*model_);
  return lacking.empty() ? text : fmt::format("{}\nnot supported: {}\n", text, lacking);
}

}  // namespace warploom
