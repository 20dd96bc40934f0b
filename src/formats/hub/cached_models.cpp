#include "formats/hub/cached_models.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/files.h"
#include "formats/file_source.h"
#include "formats/gguf_file_names.h"
#include "formats/hub/id.h"

namespace warploom::formats {
namespace {

namespace fs = std::filesystem;

/// Sorted. A folder that is missing has none.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> paths(fs::directory_iterator(folder, error), {});
  std::ranges::sort(paths);
  return paths;
}

/// The files and links at any depth, by their names within the folder.
std::vector<std::string> files_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder, error)) {
    if (entry.is_symlink() || !entry.is_directory())
      names.push_back(entry.path().lexically_relative(folder).generic_string());
  }
  return names;
}

std::uint64_t size_of(const fs::path& file) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(file, error);
  return error ? 0 : size;
}

void list_snapshot(const std::string& id, const fs::path& snapshot,
                   std::vector<CachedModel>& models) {
  const std::vector<std::string> files = files_in(snapshot);
  const bool is_whole =
      std::ranges::any_of(files,
                          [](const std::string& name) {
                            return is_weights_file(name) && !name.ends_with(".gguf");
                          }) ||
      gguf_models_among(files).size() < 2;
  const auto add = [&](const std::string& file) {
    CachedModel model{file.empty() ? id : id + "/" + file, snapshot.filename().string(),
                      file.empty() ? snapshot : snapshot / file};
    for (const std::string& name : files) {
      if (file.empty() || without_shard_suffix(name) == without_shard_suffix(file))
        model.bytes += size_of(snapshot / name);
    }
    models.push_back(std::move(model));
  };
  if (is_whole && !files.empty()) add("");
  if (!is_whole) std::ranges::for_each(gguf_models_among(files), add);
}

/// They keep downloads of those blobs out until they are closed.
std::vector<File> lock_blobs(const HubId& id, const fs::path& cache) {
  std::vector<File> locks;
  for (const fs::path& blob : entries_of(cache / id.cache_name() / "blobs")) {
    const std::string name = blob.filename().string();
    const fs::path lock =
        cache / ".locks" / id.cache_name() / (name.substr(0, name.find('.')) + ".lock");
    if (blob.extension() != ".incomplete" || !path_exists(lock)) continue;
    if (!locks.emplace_back(lock, O_RDWR).try_lock())
      fail(ErrorKind::io, "another program is downloading {}; stop it, or wait", id.repository());
  }
  return locks;
}

void erase(const fs::path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (error) fail_on_file("remove", path, error.value());
}

/// With the branches that lead to it, since huggingface_hub takes those for damage.
void erase_snapshot(const fs::path& folder, const std::string& commit) {
  for (const std::string& ref : files_in(folder / "refs")) {
    if (trim(read_text_file(folder / "refs" / ref)) == commit) erase(folder / "refs" / ref);
  }
  erase(folder / ".no_exist" / commit);
  erase(folder / "snapshots" / commit);
}

std::string commit_of(const HubId& id, const fs::path& folder) {
  const fs::path ref = folder / "refs" / id.revision;
  return path_exists(ref) ? std::string(trim(read_text_file(ref))) : id.revision;
}

}  // namespace

std::vector<CachedModel> list_cached_models(const fs::path& cache) {
  constexpr std::string_view prefix = "models--";
  std::vector<CachedModel> models;
  for (const fs::path& folder : entries_of(cache)) {
    std::string id = folder.filename().string();
    const std::size_t divide = id.find("--", prefix.size());
    if (!id.starts_with(prefix)) continue;
    if (divide != std::string::npos) id.replace(divide, 2, "/");
    for (const fs::path& snapshot : entries_of(folder / "snapshots"))
      list_snapshot(id.substr(prefix.size()), snapshot, models);
  }
  return models;
}

Removal remove_cached_model(const std::string& model, const fs::path& cache) {
  // Some old repositories have no owner. A name without one is checked as if it had.
  const bool has_owner = model.find('/') != std::string::npos;
  std::optional<HubId> id = parse_hub_id(has_owner ? model : "any/" + model, "");
  if (!id) reject("'{}' is not a hub id, such as openai/whisper-base", model);
  const fs::path folder = cache / (has_owner ? id->cache_name() : "models--" + id->name);
  const bool has_revision = model.find('@') != std::string::npos;
  const bool has_all_files = id->file.empty() && id->tag.empty();
  const std::string commit = has_revision ? commit_of(*id, folder) : "";

  std::vector<fs::path> links;
  std::set<fs::path> doomed, kept;
  std::set<std::string> commits;
  for (const fs::path& snapshot : entries_of(folder / "snapshots")) {
    // As the list shows it, a commit is only the start of one.
    const bool is_chosen =
        !has_revision || (commit.size() >= 7 && snapshot.filename().string().starts_with(commit));
    if (is_chosen) commits.insert(snapshot.filename().string());
    const std::vector<std::string> files = files_in(snapshot);
    const auto is_tagged = [&](const std::string& name) { return has_tag(name, id->tag); };
    const std::string file =
        is_chosen && !id->tag.empty() && std::ranges::any_of(gguf_models_among(files), is_tagged)
            ? gguf_with_tag(files, id->tag, id->repository())
            : id->file;
    for (const std::string& name : files) {
      const bool goes =
          is_chosen && (has_all_files || without_shard_suffix(name) == without_shard_suffix(file));
      if (goes) links.push_back(snapshot / name);
      (goes ? doomed : kept).insert(fs::weakly_canonical(snapshot / name));
    }
  }
  const bool is_everything = has_all_files && !has_revision;
  if (is_everything ? !path_exists(folder) : links.empty())
    fail(ErrorKind::not_found, "{} is not in the cache at {}; 'warploom models list' shows what is",
         model, cache.string());
  const std::vector<File> locks = lock_blobs(*id, cache);
  if (kept.empty()) {
    for (const fs::path& blob : entries_of(folder / "blobs"))
      doomed.insert(fs::weakly_canonical(blob));
  }

  Removal removal;
  const std::string inside = (fs::weakly_canonical(folder) / "").string();
  for (const fs::path& file : doomed) {
    if (kept.contains(file)) continue;
    removal.files.push_back(file.string());
    // A link may lead to a file that is not this repository's to remove.
    if (!file.string().starts_with(inside)) continue;
    removal.bytes += size_of(file);
    links.push_back(file);
  }
  std::ranges::for_each(links, erase);
  for (const std::string& each : commits) {
    if (files_in(folder / "snapshots" / each).empty()) erase_snapshot(folder, each);
  }
  if (kept.empty()) erase(folder);
  return removal;
}

}  // namespace warploom::formats
