#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/files.h"
#include "formats/hub/http.h"
#include "formats/hub/id.h"
#include "formats/hub/settings.h"
#include "warploom/error.h"
#include "warploom/reporter.h"

namespace warploom::formats {

class ContentHash;

/// What the hub says about one file.
struct HubFile {
  std::string name;
  bool exists = false;
  bool is_known_absent = false;  ///< By the hub's own error code; a proxy's 404 may be a mistake.
  std::string commit;            ///< May be empty for an absent file.
  std::string etag;
  std::int64_t size = 0;
};

/// A question whose answer the cache can stand in for gets one short try.
enum class Patience : std::uint8_t { one_try, full };

/// The hub's protocol, for one model: redirects, the token, retries, and the meaning of refusals.
class HubClient {
 public:
  HubClient(HubId id, HubSettings settings, Reporter reporter);

  HubFile query(const std::string& name, const std::string& revision, Patience patience);

  /// The names of the model's files. Empty if the server will not say, as many mirrors do not.
  std::vector<std::string> list(const std::string& revision, Patience patience);

  /// Completes `partial`, which is open for reading and appending and holds the start of `file`, or
  /// nothing. The result has the hub's hash.
  void download(const HubFile& file, const File& partial);

  /// Brings `partial` to at least `size` bytes, which no hash vouches for yet.
  void download_start(const HubFile& file, const File& partial, std::int64_t size);

 private:
  std::string url_of(const std::string& name, const std::string& revision) const;
  HttpResponse follow(HttpRequest request);
  HttpResponse ask(HttpRequest request, const std::string& name, Patience patience);
  void transfer(const HubFile& file, const File& partial, std::int64_t end, ContentHash& hash);
  void pause_or_give_up(const HttpResponse& response, const std::string& name, int failures) const;
  [[noreturn]] void fail_on(const HttpResponse& response, const std::string& name) const;

  HubId id_;
  HubSettings settings_;
  Reporter reporter_;
  std::string token_;
  HttpClient http_;
};

}  // namespace warploom::formats
