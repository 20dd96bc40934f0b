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

/// What the hub says about one file.
struct HubFile {
  std::string name;
  bool exists = false;
  std::string commit;  ///< For an absent file, empty unless the hub vouches for the absence.
  std::string etag;
  std::int64_t size = 0;
};

/// No connection could be made, as on a machine without a network.
class HubUnreachable : public Error {
 public:
  explicit HubUnreachable(const std::string& message) : Error(ErrorKind::network, message) {}
};

/// The hub's protocol, for one model: redirects, the token, retries, and the meaning of refusals.
class HubClient {
 public:
  HubClient(HubId id, HubSettings settings, Reporter reporter);

  HubFile query(const std::string& name, const std::string& revision);

  /// The names of the model's files. Empty if the server will not say, as many mirrors do not.
  std::vector<std::string> list(const std::string& revision);

  /// Completes `partial`, which is open for appending and holds the start of `file`, or nothing.
  void download(const HubFile& file, const File& partial);

 private:
  std::string url_of(const std::string& name, const std::string& revision) const;
  HttpResponse follow(HttpRequest request);
  void pause_or_give_up(const HttpResponse& response, const std::string& name, int failures) const;
  [[noreturn]] void fail_on(const HttpResponse& response, const std::string& name) const;

  HubId id_;
  HubSettings settings_;
  Reporter reporter_;
  std::string token_;
  HttpClient http_;
};

}  // namespace warploom::formats
