#include "warploom/checkpoint.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <mutex>

#include "base/fail.h"
#include "base/files.h"
#include "formats/file_source.h"
#include "formats/gguf_reader.h"
#include "formats/gguf_types.h"
#include "formats/hub/repository.h"
#include "formats/quantise_policy.h"
#include "formats/safetensors.h"
#include "formats/scaled_weights.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;
using formats::FileSource;
using formats::WeightStore;

constexpr const char* single_file = "model.safetensors";
constexpr const char* shard_index = "model.safetensors.index.json";
constexpr const char* diffusers_file = "diffusion_pytorch_model.safetensors";
constexpr const char* diffusers_index = "diffusion_pytorch_model.safetensors.index.json";

bool is_pickle(const fs::path& path) {
  return path.extension() == ".pt" || path.extension() == ".pth";
}

std::string pickle_remedy(const fs::path& path) {
  return fmt::format(
      "{} is a Python pickle, which Warploom does not read; use the {} and config.json "
      "that are published beside it",
      path.filename().string(), single_file);
}

class Folder final : public FileSource {
 public:
  explicit Folder(fs::path path) : path_(std::move(path)) {}

  std::optional<fs::path> find_local(const std::string& name) override {
    return contains(name) ? std::optional(path_ / name) : std::nullopt;
  }

  bool contains(const std::string& name) override { return path_exists(path_ / name); }

  fs::path fetch(const std::string& name) override {
    if (contains(name)) return path_ / name;
    fail(ErrorKind::not_found, "the folder {} has no {}; {}", path_.string(), name, remedy(name));
  }

  std::vector<std::string> list() override {
    std::vector<std::string> names;
    std::error_code error;
    for (fs::directory_iterator entry(path_, error), end; entry != end; entry.increment(error)) {
      names.push_back(entry->path().filename().string());
    }
    return names;
  }

 private:
  std::string remedy(const std::string& name) const {
    std::error_code error;
    if (fs::is_symlink(path_ / name, error)) {
      return "it is a link to a missing file, so copy the model again with `cp -rL`";
    }
    if (fs::is_directory(path_ / "snapshots", error)) {
      return "this is a hub cache, so give the model's hub id or a folder under snapshots/";
    }
    for (fs::directory_iterator entry(path_, error), end; name == single_file && entry != end;
         entry.increment(error)) {
      const fs::path& other = entry->path();
      if (other.extension() != ".safetensors") continue;
      if (other.filename().string().find("-of-") != std::string::npos) {
        return fmt::format("its shards need {} beside them", shard_index);
      }
      return fmt::format("to use {}, give the path of that file", other.filename().string());
    }
    for (fs::directory_iterator entry(path_, error), end; entry != end; entry.increment(error)) {
      const bool is_vital = name == single_file || name == "config.json";
      if (is_vital && is_pickle(entry->path())) return pickle_remedy(entry->path());
    }
    return "it needs the model's files, as downloaded from the hub";
  }

  fs::path path_;
};

class Subfolder final : public FileSource {
 public:
  Subfolder(std::shared_ptr<FileSource> parent, const std::string& name)
      : parent_(std::move(parent)), prefix_(name + "/") {}

  std::optional<fs::path> find_local(const std::string& name) override {
    return parent_->find_local(prefix_ + name);
  }
  bool contains(const std::string& name) override { return parent_->contains(prefix_ + name); }
  fs::path fetch(const std::string& name) override { return parent_->fetch(prefix_ + name); }

  /// Only GGUF files are searched for, and the folders of a pipeline have none.
  std::vector<std::string> list() override { return {}; }

 private:
  std::shared_ptr<FileSource> parent_;
  std::string prefix_;
};

bool names_a_file(std::string_view model) {
  for (const std::string_view extension : {".safetensors", ".gguf", ".bin", ".pt", ".json"}) {
    if (model.ends_with(extension)) return true;
  }
  return false;
}

formats::HubId to_hub_id(const std::string& model, const Reporter& reporter) {
  std::optional<formats::HubId> id = formats::parse_hub_id(model);
  if (!id) id = formats::parse_hub_id(model, ".safetensors");
  if (!id || names_a_file(id->name)) {
    fail(ErrorKind::not_found,
         "the model \"{}\" does not exist as a file or folder, and is not a hub id such as "
         "openai/whisper-base",
         model);
  }
  std::error_code error;
  if (fs::is_directory(id->owner, error)) {
    reporter.warn(fmt::format("the folder {} has no {}, so \"{}\" is taken as a hub id", id->owner,
                              model.substr(id->owner.size() + 1), model));
  }
  return std::move(*id);
}

WeightStore map_shards(FileSource& source, const fs::path& index_path) {
  const Config index = Config::read(index_path).object("weight_map");
  std::map<std::string, std::vector<std::string>> shards;
  for (const std::string& weight : index.keys()) shards[index.string(weight)].push_back(weight);

  WeightStore store{.origin = index.origin()};
  for (const auto& [name, weights] : shards) {
    if (!formats::stays_inside(name)) {
      fail(ErrorKind::bad_data, "{} names the shard \"{}\", which is outside the model's folder",
           index.origin(), name);
    }
    WeightStore shard = formats::map_safetensors(source.fetch(name));
    for (const std::string& weight : weights) {
      if (!store.weights.insert(shard.weights.extract(weight)).inserted) {
        fail(ErrorKind::bad_data, "{} places \"{}\" in the shard {}, which does not hold it",
             index.origin(), weight, name);
      }
    }
  }
  return store;
}

WeightStore map_weights(FileSource& source, const std::string& model) {
  if (const auto file = source.find_local(diffusers_file)) return formats::map_safetensors(*file);
  if (const auto index = source.find_local(diffusers_index)) return map_shards(source, *index);
  // Looking at the local files first spares a cached, sharded model a question to the hub.
  const bool local_shards = !source.find_local(single_file) && source.find_local(shard_index);
  if (local_shards || !source.contains(single_file)) {
    if (source.contains(shard_index)) return map_shards(source, source.fetch(shard_index));
    if (source.contains(diffusers_index)) return map_shards(source, source.fetch(diffusers_index));
    if (source.contains(diffusers_file)) {
      return formats::map_safetensors(source.fetch(diffusers_file));
    }
    if (source.contains("pytorch_model.bin") || source.contains("pytorch_model.bin.index.json")) {
      fail(ErrorKind::unsupported,
           "{} has its weights only as pytorch_model.bin, a Python pickle, which Warploom does not "
           "read; load it in transformers and call save_pretrained to get {}",
           model, single_file);
    }
  }
  return formats::map_safetensors(source.fetch(single_file));
}

/// NVIDIA's ModelOpt gives NVFP4 the same names as ComfyUI, and orders it differently.
void refuse_modelopt(const WeightStore& store, FileSource& source) {
  const auto is_nvfp4 = [](const auto& entry) { return entry.second.type().dtype == DType::nvfp4; };
  if (std::ranges::any_of(store.weights, is_nvfp4) && source.contains("hf_quant_config.json")) {
    fail(ErrorKind::unsupported,
         "{} has NVFP4 in ModelOpt's layout, as its hf_quant_config.json shows, and Warploom reads "
         "only ComfyUI's; use the model's floats with --quantize nvfp4",
         store.origin);
  }
}

/// Empty if the model has safetensors, or no GGUF file.
std::string find_only_gguf(FileSource& source, const std::string& model) {
  if (source.find_local(single_file) || source.find_local(shard_index) ||
      source.find_local(diffusers_file) || source.find_local(diffusers_index) ||
      source.find_local("model_index.json") || source.contains(single_file) ||
      source.contains(shard_index) || source.contains("model_index.json")) {
    return {};
  }
  const std::vector<std::string> models = formats::gguf_models_among(source.list());
  if (models.size() > 1) {
    reject("{} holds several GGUF models; add /FILE to its name to choose one of: {}", model,
           fmt::join(models, ", "));
  }
  return models.empty() ? "" : models[0];
}

/// What the copies of a checkpoint share, quantised or not. The caller holds `mutex`.
class ModelFiles {
 public:
  ModelFiles(std::string name, const Reporter& reporter) : name_(std::move(name)) {
    const std::string& model = name_;
    std::error_code error;
    if (is_pickle(model) && !fs::is_directory(model, error)) {
      fail(ErrorKind::unsupported, "{}", pickle_remedy(model));
    }
    if (!path_exists(model)) {
      const formats::HubId id = to_hub_id(model, reporter);
      is_on_hub_ = true;
      if (!id.file.empty()) choose_file(id.file);
      source_ = std::make_unique<formats::HubRepository>(
          id, formats::HubSettings::from_environment(), reporter);
    } else if (fs::is_directory(model, error)) {
      source_ = std::make_unique<Folder>(model);
    } else {
      open_file(model);
    }
  }

  ModelFiles(const ModelFiles& whole, const std::string& folder)
      : mutex(whole.mutex),
        name_((whole.folder_name() / folder).string()),
        source_(std::make_shared<Subfolder>(whole.source_, folder)),
        gguf_name_("") {}

  const std::string& name() const { return name_; }

  std::shared_ptr<ModelFiles> part(const std::string& folder) {
    if (!formats::stays_inside(folder)) reject("\"{}\" is not a folder inside a model's", folder);
    std::shared_ptr<ModelFiles>& known = parts_[folder];
    if (!known) known = std::make_shared<ModelFiles>(*this, folder);
    return known;
  }

  const std::optional<formats::GgufModel>& gguf() {
    if (!gguf_name_) gguf_name_ = find_only_gguf(*source_, name_);
    if (!gguf_ && !gguf_name_->empty()) gguf_ = formats::map_gguf(*source_, *gguf_name_);
    return gguf_;
  }

  bool contains(const std::string& file) {
    const Config* carrier = carrier_of(file);
    return carrier != nullptr ? carrier->contains(key_of(file)) : source_->contains(file);
  }

  fs::path fetch(const std::string& file) {
    const Config* carrier = carrier_of(file);
    if (carrier == nullptr) return source_->fetch(file);
    if (!unpacked_.contains(file)) {
      File copy = File::scratch();
      copy.write(carried(*carrier, file));
      unpacked_.emplace(file, std::move(copy));
    }
    return fmt::format("/proc/self/fd/{}", unpacked_.at(file).descriptor());
  }

  Config config(const std::string& file) {
    const Config* carrier = carrier_of(file);
    if (carrier == nullptr) return Config::read(source_->fetch(file));
    return Config::parse(carried(*carrier, file),
                         fmt::format("the {} in {}", file, carrier->origin()));
  }

  Weights weights() {
    if (weights_) return Weights(weights_);
    if (const std::optional<formats::GgufModel>& model = gguf()) {
      return Weights(weights_ = std::make_shared<const WeightStore>(model->tensors));
    }
    WeightStore store =
        one_file_.empty()
            ? map_weights(*source_, name_)
            : formats::map_safetensors(is_on_hub_ ? source_->fetch(one_file_) : fs::path(name_));
    formats::attach_scales(store);
    refuse_modelopt(store, *source_);
    return Weights(weights_ = std::make_shared<const WeightStore>(std::move(store)));
  }

  /// Parts share it with their whole, as they share its source.
  std::shared_ptr<std::mutex> mutex = std::make_shared<std::mutex>();

 private:
  fs::path folder_name() const {
    return one_file_.empty() ? fs::path(name_) : fs::path(name_).parent_path();
  }

  void open_file(const fs::path& path) {
    if (path.extension() != ".gguf" && path.extension() != ".safetensors") {
      fail(ErrorKind::unsupported,
           "{} is not a model that Warploom reads; give a folder, a .safetensors or .gguf file, or "
           "a hub id",
           name_);
    }
    // Links stay unresolved: in a hub cache, the config lies beside the link and not its target.
    source_ = std::make_unique<Folder>(path.has_parent_path() ? path.parent_path() : ".");
    choose_file(path.filename().string());
  }

  void choose_file(const std::string& file) {
    one_file_ = file;
    gguf_name_ = file.ends_with(".gguf") ? file : "";
  }

  /// The metadata in which to look for `file`; null to look in the folder. A GGUF file that is
  /// complete in itself ignores its neighbours, which may well belong to another model.
  const Config* carrier_of(const std::string& file) {
    if (!formats::stays_inside(file)) reject("\"{}\" is not a name inside a model's folder", file);
    // A config spares the hub the questions that finding the weights takes.
    if (is_on_hub_ && !gguf_name_ &&
        (source_->find_local(file) || source_->contains("config.json") ||
         source_->contains("model_index.json"))) {
      return nullptr;
    }
    const std::optional<formats::GgufModel>& model = gguf();
    const bool is_complete = model && (model->metadata.contains(formats::gguf_version_key) ||
                                       model->metadata.contains("tokenizer.ggml.tokens"));
    return is_complete ? &model->metadata : nullptr;
  }

  static std::string key_of(const std::string& file) {
    return std::string(formats::gguf_file_prefix) + file;
  }

  static std::string carried(const Config& metadata, const std::string& file) {
    if (metadata.contains(key_of(file))) return metadata.string(key_of(file));
    fail(ErrorKind::not_found, "{} is a GGUF file of the architecture '{}', and carries no {}",
         metadata.origin(), metadata.string("general.architecture", ""), file);
  }

  std::string name_;
  std::string one_file_;  ///< Empty unless the model was named by its file.
  bool is_on_hub_ = false;
  std::shared_ptr<FileSource> source_;
  std::optional<std::string> gguf_name_;  ///< Absent until known; empty for other formats.
  std::optional<formats::GgufModel> gguf_;
  std::map<std::string, File> unpacked_;
  std::shared_ptr<const WeightStore> weights_;
  std::map<std::string, std::shared_ptr<ModelFiles>> parts_;
};

}  // namespace

struct Checkpoint::State {
  std::shared_ptr<ModelFiles> files;
  Reporter reporter;
  std::optional<DType> quantise_to;
  std::optional<Weights> quantised;  ///< Guarded by the mutex of `files`.
};

Checkpoint::Checkpoint(std::string model, Reporter reporter) : state_(std::make_shared<State>()) {
  state_->files = std::make_shared<ModelFiles>(std::move(model), reporter);
  state_->reporter = std::move(reporter);
}

const std::string& Checkpoint::name() const { return state_->files->name(); }

fs::path Checkpoint::file(std::string_view name) const {
  const std::scoped_lock lock(*state_->files->mutex);
  return state_->files->fetch(std::string(name));
}

std::optional<fs::path> Checkpoint::optional_file(std::string_view name) const {
  const std::scoped_lock lock(*state_->files->mutex);
  if (!state_->files->contains(std::string(name))) return std::nullopt;
  return state_->files->fetch(std::string(name));
}

Config Checkpoint::config(std::string_view name) const {
  const std::scoped_lock lock(*state_->files->mutex);
  return state_->files->config(std::string(name));
}

std::optional<Config> Checkpoint::optional_config(std::string_view name) const {
  const std::scoped_lock lock(*state_->files->mutex);
  if (!state_->files->contains(std::string(name))) return std::nullopt;
  return state_->files->config(std::string(name));
}

std::optional<Config> Checkpoint::gguf() const {
  const std::scoped_lock lock(*state_->files->mutex);
  const std::optional<formats::GgufModel>& model = state_->files->gguf();
  return model ? std::optional(model->metadata) : std::nullopt;
}

Weights Checkpoint::weights() const {
  const std::scoped_lock lock(*state_->files->mutex);
  State& state = *state_;
  if (!state.quantise_to) return state.files->weights();
  if (!state.quantised) {
    state.quantised = state.files->weights().quantised(*state.quantise_to, state.reporter);
  }
  return *state.quantised;
}

Checkpoint Checkpoint::part(std::string_view folder) const {
  const std::scoped_lock lock(*state_->files->mutex);
  Checkpoint view = *this;
  view.state_ = std::make_shared<State>(
      State{state_->files->part(std::string(folder)), state_->reporter, state_->quantise_to});
  return view;
}

Checkpoint Checkpoint::quantised(DType type) const {
  const formats::QuantisePolicy refuses_other_types(type);
  Checkpoint view = *this;
  view.state_ = std::make_shared<State>(State{state_->files, state_->reporter, type});
  return view;
}

}  // namespace warploom
