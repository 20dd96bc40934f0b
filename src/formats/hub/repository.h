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
/// The hub is asked once what a branch means, so that all files are of one commit. If it does not
/// answer, the cache's commit is used.
class HubRepository final : public FileSource {
 public:
  HubRepository(HubId id, HubSettings settings, Reporter reporter);

  void refresh() override;
  std::optional<std::filesystem::path> find_local(const std::string& name) override;
  bool contains(const std::string& name) override;
  std::filesystem::path fetch(const std::string& name) override;
  std::optional<std::string> peek(const std::string& name, std::int64_t size) override;
  std::vector<std::string> list() override;

 private:
  HubClient& client();
  std::vector<std::string> cached_files() const;
  bool has_weights() const;
  Patience patience() const;
  const HubFile& query(const std::string& name, Patience patience);
  const HubFile& query_present(const std::string& name);
  void adopt(const std::string& commit);
  void point_ref_at(const std::string& commit);
  void record(const HubFile& file);
  File lock_blob(const HubFile& file);
  void store_blob(const HubFile& file);

  HubId id_;
  HubSettings settings_;
  Reporter reporter_;
  std::filesystem::path folder_;
  std::string commit_;         ///< Empty until known.
  std::string former_commit_;  ///< What the cache had, if the branch has moved since.
  bool is_refreshed_ = false;
  bool is_downloading_ = false;
  std::optional<HubClient> client_;
  std::map<std::string, HubFile> answers_;

  std::optional<Error> outage_;  ///< Why the hub gives no answers.
  bool has_guessed_ = false;     ///< In the outage, a file was taken for absent.
};

}  // namespace warploom::formats
