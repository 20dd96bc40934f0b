#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "formats/file_source.h"
#include "formats/hub/client.h"

namespace warploom::formats {

/// A model on the hub, kept in the cache that huggingface_hub uses:
///
///   models--OWNER--NAME/blobs/ETAG               a file's contents
///                       snapshots/COMMIT/FILE    a link to its blob
///                       refs/REVISION            the commit that a branch or tag meant
///                       .no_exist/COMMIT/FILE    marks a file that the commit lacks
///   .locks/models--OWNER--NAME/ETAG.lock         held while a blob is downloaded
///
/// The first commit that the cache or the hub names is kept, so that all files are of one version
/// and a cached model needs no network.
class HubRepository final : public FileSource {
 public:
  HubRepository(HubId id, HubSettings settings, Reporter reporter);

  std::optional<std::filesystem::path> find_local(const std::string& name) override;
  bool contains(const std::string& name) override;
  std::filesystem::path fetch(const std::string& name) override;
  std::vector<std::string> list() override;

 private:
  HubClient& client();
  const HubFile& query(const std::string& name);
  void record_absence(const HubFile& file);
  void store_blob(const HubFile& file);

  HubId id_;
  HubSettings settings_;
  Reporter reporter_;
  std::filesystem::path folder_;
  std::string commit_;  ///< Empty until known.
  std::optional<HubClient> client_;
  std::map<std::string, HubFile> answers_;
};

}  // namespace warploom::formats
