#include "formats/folder.h"

#include "base/fail.h"
#include "base/files.h"

namespace warploom::formats {
namespace {

namespace fs = std::filesystem;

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
    for (fs::directory_iterator entry(path_, error), end; entry != end; entry.increment(error)) {
      const std::string other = entry->path().filename().string();
      const bool is_safetensors = other.ends_with(".safetensors");
      if (name == "config.json" && is_torch_file(other) && !other.ends_with(".bin")) {
        return fmt::format("{} needs its config beside it, or for SAM 3 the path of that file",
                           other);
      }
      if (name != "model.safetensors" || !(is_safetensors || is_torch_file(other))) continue;
      if (other == "training_args.bin") continue;
      if (other.find("-of-") == std::string::npos) {
        return fmt::format("to use {}, give the path of that file", other);
      }
      return fmt::format("its shards need {}.index.json beside them",
                         is_safetensors ? "model.safetensors" : "pytorch_model.bin");
    }
    return "it needs the model's files, as downloaded from the hub";
  }

  fs::path path_;
};

class Subfolder final : public FileSource {
 public:
  Subfolder(std::shared_ptr<FileSource> parent, const std::string& name)
      : parent_(std::move(parent)), prefix_(name + "/") {}

  void refresh() override { parent_->refresh(); }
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

}  // namespace

std::shared_ptr<FileSource> open_folder(fs::path path) {
  return std::make_shared<Folder>(std::move(path));
}

std::shared_ptr<FileSource> open_subfolder(std::shared_ptr<FileSource> parent,
                                           const std::string& name) {
  return std::make_shared<Subfolder>(std::move(parent), name);
}

}  // namespace warploom::formats
