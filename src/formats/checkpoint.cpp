#include "warploom/checkpoint.h"

#include <algorithm>
#include <mutex>

#include "base/fail.h"
#include "base/files.h"
#include "formats/folder.h"
#include "formats/gguf_file_names.h"
#include "formats/gguf_reader.h"
#include "formats/gguf_types.h"
#include "formats/hub/repository.h"
#include "formats/integer_weights.h"
#include "formats/mmproj_file.h"
#include "formats/quantise_policy.h"
#include "formats/scaled_weights.h"
#include "formats/weight_files.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;
using formats::FileSource;
using formats::WeightStore;

formats::HubId to_hub_id(const std::string& model, const Reporter& reporter) {
  std::optional<formats::HubId> id = formats::parse_hub_id(model, "");
  if (!id || formats::is_weights_file(id->name) || id->name.ends_with(".json") ||
      !(id->file.empty() || formats::is_weights_file(id->file))) {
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

/// What the copies of a checkpoint share, quantised or not. The caller holds `mutex`.
class ModelFiles {
 public:
  ModelFiles(std::string name, const Reporter& reporter) : name_(std::move(name)) {
    const std::string& model = name_;
    std::error_code error;
    if (!path_exists(model)) {
      const formats::HubId id = to_hub_id(model, reporter);
      is_on_hub_ = true;
      if (!id.file.empty()) choose_file(id.file);
      source_ = std::make_unique<formats::HubRepository>(
          id, formats::HubSettings::from_environment(), reporter);
      if (!id.tag.empty())
        choose_file(formats::gguf_with_tag(source_->list(), id.tag, id.repository()));
    } else if (fs::is_directory(model, error)) {
      source_ = formats::open_folder(model);
    } else {
      open_file(model);
    }
  }

  ModelFiles(const ModelFiles& whole, const std::string& folder)
      : mutex(whole.mutex),
        name_((whole.folder_name() / folder).string()),
        is_on_hub_(whole.is_on_hub_),
        source_(formats::open_subfolder(whole.source_, folder)),
        gguf_name_("") {}

  const std::string& name() const { return name_; }

  std::shared_ptr<ModelFiles> part(const std::string& folder) {
    if (!formats::stays_inside(folder)) reject("\"{}\" is not a folder inside a model's", folder);
    std::shared_ptr<ModelFiles>& known = parts_[folder];
    if (!known) known = std::make_shared<ModelFiles>(*this, folder);
    return known;
  }

  /// Null if there is none.
  std::shared_ptr<ModelFiles> mmproj() {
    if (!gguf()) return nullptr;
    const std::string file = formats::mmproj_for(gguf_name_.value(), source_->list(), is_on_hub_);
    if (file.empty()) return nullptr;
    const auto files = std::make_shared<ModelFiles>(*this, file);
    files->source_ = source_;
    files->choose_file(file);
    return files;
  }

  /// A GGUF file that is not here yet is fetched only as far as its metadata go.
  const std::optional<formats::GgufModel>& gguf() {
    source_->refresh();
    if (!gguf_name_) gguf_name_ = formats::find_only_gguf(*source_, name_);
    if (gguf_ || gguf_name_->empty()) return gguf_;
    gguf_ = formats::peek_gguf(*source_, *gguf_name_, name_);
    is_peeked_ = gguf_.has_value();
    if (!gguf_) gguf_ = formats::map_gguf(*source_, *gguf_name_);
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
    return unpacked_.at(file).location();
  }

  Config config(const std::string& file) {
    const Config* carrier = carrier_of(file);
    if (carrier == nullptr) return Config::read(source_->fetch(file));
    return Config::parse(carried(*carrier, file),
                         fmt::format("the {} in {}", file, carrier->origin()));
  }

  Weights weights() {
    if (!weights_)
      weights_ = std::make_shared<const WeightStore>(gguf() ? map_gguf() : map_plain());
    return Weights(weights_);
  }

  /// Parts share it with their whole, as they share its source.
  std::shared_ptr<std::mutex> mutex = std::make_shared<std::mutex>();

 private:
  fs::path folder_name() const {
    return one_file_.empty() ? fs::path(name_) : fs::path(name_).parent_path();
  }

  WeightStore map_gguf() {
    if (is_peeked_) {
      const WeightStore& names = gguf_.value().tensors;
      for (const auto& entry : names.weights) names.at(entry.first);  // Refuses an unknown type.
      gguf_ = formats::map_gguf(*source_, gguf_name_.value());
      is_peeked_ = false;
    }
    return gguf_.value().tensors;
  }

  formats::Packing stated_packing() {
    return source_->contains("config.json") ? formats::read_packing(config("config.json"))
                                            : formats::Packing();
  }

  WeightStore map_plain() {
    // A file that is named by itself need not be the one that the config describes.
    formats::Packing packing = one_file_.empty() ? stated_packing() : formats::Packing();
    const auto is_hopeless = [&] {
      return packing.alters_activations || (is_on_hub_ && !formats::has_local_weights(*source_));
    };
    if (!packing.refusal.empty() && is_hopeless())
      throw Error(ErrorKind::unsupported, packing.refusal);
    WeightStore store =
        one_file_.empty()
            ? formats::map_weights(*source_)
            : formats::map_weights_file(is_on_hub_ ? source_->fetch(one_file_) : fs::path(name_));
    if (!one_file_.empty() && formats::has_integer_weights(store)) packing = stated_packing();
    store.foreign_packing = packing.refusal;
    if (!packing.refusal.empty()) return store;
    formats::join_integer_weights(store, packing);
    formats::attach_scales(store, packing);
    refuse_modelopt(store, *source_);
    return store;
  }

  void open_file(const fs::path& path) {
    if (!formats::is_weights_file(path.string())) {
      fail(ErrorKind::unsupported,
           "{} is not a model that Warploom reads; give a folder, a .safetensors, .gguf, .bin or "
           ".pt file, or a hub id",
           name_);
    }
    // Links stay unresolved: in a hub cache, the config lies beside the link and not its target.
    source_ = formats::open_folder(path.has_parent_path() ? path.parent_path() : ".");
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
    source_->refresh();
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
  bool is_peeked_ = false;  ///< The tensors of `gguf_` have no contents.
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

std::optional<Checkpoint> Checkpoint::mmproj() const {
  const std::scoped_lock lock(*state_->files->mutex);
  Checkpoint view = *this;
  view.state_ = std::make_shared<State>(State{state_->files->mmproj(), state_->reporter});
  return view.state_->files ? std::optional(view) : std::nullopt;
}

Checkpoint Checkpoint::quantised(DType type) const {
  const formats::QuantisePolicy refuses_other_types(type);
  Checkpoint view = *this;
  view.state_ = std::make_shared<State>(State{state_->files, state_->reporter, type});
  return view;
}

}  // namespace warploom
