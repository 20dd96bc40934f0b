#include "warploom/checkpoint.h"

#include <mutex>

#include "base/fail.h"
#include "base/files.h"
#include "formats/file_source.h"
#include "formats/hub/repository.h"
#include "formats/safetensors.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;
using formats::FileSource;
using formats::WeightStore;

constexpr const char* single_file = "model.safetensors";
constexpr const char* shard_index = "model.safetensors.index.json";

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
      if (other.extension() == ".gguf") return "its GGUF files are not supported yet";
      if (other.extension() != ".safetensors") continue;
      if (other.filename().string().find("-of-") != std::string::npos) {
        return fmt::format("its shards need {} beside them", shard_index);
      }
      return fmt::format("to use {}, give the path of that file", other.filename().string());
    }
    return "it needs the model's files, as downloaded from the hub";
  }

  fs::path path_;
};

bool names_a_file(std::string_view model) {
  for (const std::string_view extension : {".safetensors", ".gguf", ".bin", ".pt", ".json"}) {
    if (model.ends_with(extension)) return true;
  }
  return false;
}

void require_safetensors(const std::string& model) {
  if (model.ends_with(".safetensors")) return;
  if (model.ends_with(".gguf")) {
    fail(ErrorKind::unsupported,
         "{} is a GGUF file, which is not supported yet; use the model's safetensors", model);
  }
  fail(ErrorKind::unsupported,
       "{} is not a model that Warploom reads; give a folder, a .safetensors file or a hub id",
       model);
}

std::unique_ptr<FileSource> open_on_hub(const std::string& model, Reporter reporter) {
  std::optional<formats::HubId> id = formats::parse_hub_id(model);
  if (!id || names_a_file(model)) {
    fail(ErrorKind::not_found,
         "the model \"{}\" does not exist as a file or folder, and is not a hub id such as "
         "openai/whisper-base",
         model);
  }
  std::error_code error;
  if (fs::is_directory(id->owner, error)) {
    reporter.warn(fmt::format("the folder {} has no {}, so \"{}\" is taken as a hub id", id->owner,
                              id->name, model));
  }
  return std::make_unique<formats::HubRepository>(
      std::move(*id), formats::HubSettings::from_environment(), std::move(reporter));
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
  // Looking at the local files first spares a cached, sharded model a question to the hub.
  const bool local_shards = !source.find_local(single_file) && source.find_local(shard_index);
  if (local_shards || !source.contains(single_file)) {
    if (source.contains(shard_index)) return map_shards(source, source.fetch(shard_index));
    if (source.contains("pytorch_model.bin") || source.contains("pytorch_model.bin.index.json")) {
      fail(ErrorKind::unsupported,
           "{} has its weights only as pytorch_model.bin, a Python pickle, which Warploom does not "
           "read; load it in transformers and call save_pretrained to get {}",
           model, single_file);
    }
  }
  return formats::map_safetensors(source.fetch(single_file));
}

std::string checked_name(std::string_view name) {
  if (!formats::stays_inside(name)) reject("\"{}\" is not a name inside a model's folder", name);
  return std::string(name);
}

}  // namespace

struct Checkpoint::State {
  std::string name;
  bool is_one_file = false;

  std::mutex mutex;  ///< Guards the members below.
  std::unique_ptr<FileSource> source;
  std::shared_ptr<const WeightStore> weights;
};

Checkpoint::Checkpoint(std::string model, Reporter reporter) : state_(std::make_shared<State>()) {
  std::error_code error;
  if (!path_exists(model)) {
    state_->source = open_on_hub(model, std::move(reporter));
  } else if (fs::is_directory(model, error)) {
    state_->source = std::make_unique<Folder>(model);
  } else {
    require_safetensors(model);
    // Links stay unresolved: in a hub cache, the config lies beside the link and not its target.
    const fs::path folder = fs::path(model).parent_path();
    state_->source = std::make_unique<Folder>(folder.empty() ? "." : folder);
    state_->is_one_file = true;
  }
  state_->name = std::move(model);
}

const std::string& Checkpoint::name() const { return state_->name; }

fs::path Checkpoint::file(std::string_view name) const {
  const std::scoped_lock lock(state_->mutex);
  return state_->source->fetch(checked_name(name));
}

std::optional<fs::path> Checkpoint::optional_file(std::string_view name) const {
  const std::string checked = checked_name(name);
  const std::scoped_lock lock(state_->mutex);
  if (!state_->source->contains(checked)) return std::nullopt;
  return state_->source->fetch(checked);
}

Config Checkpoint::config(std::string_view name) const { return Config::read(file(name)); }

std::optional<Config> Checkpoint::optional_config(std::string_view name) const {
  const std::optional<fs::path> path = optional_file(name);
  return path ? std::optional(Config::read(*path)) : std::nullopt;
}

Weights Checkpoint::weights() const {
  const std::scoped_lock lock(state_->mutex);
  if (!state_->weights) {
    state_->weights = std::make_shared<const WeightStore>(
        state_->is_one_file ? formats::map_safetensors(state_->name)
                            : map_weights(*state_->source, state_->name));
  }
  return Weights(state_->weights);
}

}  // namespace warploom
