#include "warploom/graph_model.h"

#include <algorithm>

#include "base/fail.h"
#include "base/files.h"
#include "formats/hub/repository.h"
#include "import/onnx/reader.h"
#include "import/torch/model.h"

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

std::shared_ptr<const imports::ModelFile> open_model(const std::string& model,
                                                     const Reporter& reporter) {
  const bool is_local = path_exists(model);
  const bool is_torch = model.ends_with(".pt2") || (!is_local && model.find(".pt2@") != model.npos);
  const auto read = [&](const fs::path& path,
                        const std::function<fs::path(const std::string&)>& find_data) {
    if (is_torch) return torch::open_model(path, model);
    onnx::Model opened = onnx::read_model(path, find_data);
    opened.origin = model;
    return std::shared_ptr<const imports::ModelFile>(
        std::make_shared<onnx::Model>(std::move(opened)));
  };
  if (is_local)
    return read(model, [&](const std::string& name) { return find_beside(model, name); });
  const std::optional<formats::HubId> id =
      formats::parse_hub_id(model, is_torch ? ".pt2" : ".onnx");
  if (!id || id->file.empty()) {
    fail(ErrorKind::not_found,
         "the model \"{}\" does not exist as a file, and is not one on the hub such as "
         "Xenova/all-MiniLM-L6-v2/onnx/model.onnx",
         model);
  }
  formats::HubRepository hub(*id, formats::HubSettings::from_environment(), reporter);
  return read(hub.fetch(id->file), [&](const std::string& name) {
    return hub.fetch(fs::path(id->file).replace_filename(name).string());
  });
}

std::string list_ports(const std::vector<ModelPort>& ports) {
  std::string text;
  for (const ModelPort& port : ports) {
    text += fmt::format("  {}  {}\n", port.name, imports::declared_type(port));
  }
  return text;
}

}  // namespace

GraphModel::GraphModel(const std::string& model, const Reporter& reporter)
    : file_(open_model(model, reporter)) {}

const std::vector<ModelPort>& GraphModel::inputs() const { return file_->inputs; }

const std::vector<ModelPort>& GraphModel::outputs() const { return file_->outputs; }

const NamedArrays& GraphModel::buffers() const { return file_->buffers; }

SpecialisedGraph GraphModel::specialise(const NamedArrays& inputs) const {
  require_supported(*file_);
  imports::Trace made = file_->trace(checked_inputs(*file_, inputs), nullptr);
  return {std::move(made.graph), std::move(made.fixed_inputs)};
}

GraphModel GraphModel::with_outputs(const std::vector<std::string>& names) const {
  GraphModel wider = *this;
  if (!names.empty()) wider.file_ = file_->with_outputs(names);
  return wider;
}

std::string GraphModel::summary() const {
  const auto [format, ops, parameters, bytes] = file_->inventory();
  std::string text = fmt::format(
      "{}: {}, {:.2f} million parameters, {:.2f} MB\n\ninputs:\n{}\noutputs:\n{}\n", file_->origin,
      format, parameters / 1e6, bytes / 1e6, list_ports(inputs()), list_ports(outputs()));
  if (!buffers().empty()) {
    text += "buffers that it updates:\n";
    for (const auto& [name, array] : buffers())
      text += fmt::format("  {}  {}\n", name, to_string(array.type()));
    text += '\n';
  }
  text += "ops:\n";
  for (const auto& [op, count] : ops) text += fmt::format("  {:>5}  {}\n", count, op);
  const std::string lacking = file_->lacking();
  return lacking.empty() ? text : fmt::format("{}\nnot supported: {}\n", text, lacking);
}

}  // namespace warploom
