#include "formats/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <optional>

#include "base/fail.h"
#include "base/parse.h"

namespace warploom::formats {
namespace {

namespace fs = std::filesystem;

/// The first of these variables that is set and not empty.
std::optional<std::string> variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return std::nullopt;
}

bool is_on(const char* name) {
  const std::string value = to_lower(variable({name}).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

fs::path home_folder() {
  if (const auto home = variable({"HOME"})) return *home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> storage{};
  getpwuid_r(getuid(), &entry, storage.data(), storage.size(), &found);
  if (found == nullptr) {
    fail(ErrorKind::io, "there is no home folder to hold the model cache; set HF_HOME");
  }
  return found->pw_dir;
}

std::optional<fs::path> path_variable(std::initializer_list<const char*> names) {
  const std::optional<std::string> value = variable(names);
  if (value && value->starts_with("~/")) return home_folder() / value->substr(2);
  return value;
}

fs::path hub_home() {
  if (const auto home = path_variable({"HF_HOME"})) return *home;
  const std::optional<fs::path> caches = path_variable({"XDG_CACHE_HOME"});
  return (caches ? *caches : home_folder() / ".cache") / "huggingface";
}

std::chrono::seconds timeout_variable(const char* name, std::chrono::seconds fallback) {
  const std::optional<std::string> value = variable({name});
  if (!value) return fallback;
  const std::optional<std::int64_t> seconds = parse_count(*value);
  if (!seconds) reject("{} must be a whole number of seconds, but is \"{}\"", name, *value);
  return std::chrono::seconds(*seconds);
}

}  // namespace

HubSettings HubSettings::from_environment() {
  HubSettings settings;
  settings.endpoint = variable({"HF_ENDPOINT"}).value_or(settings.endpoint);
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  settings.cache =
      path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}).value_or(hub_home() / "hub");
  if (!is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
    settings.token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}).value_or("");
    settings.token_file = path_variable({"HF_TOKEN_PATH"}).value_or(hub_home() / "token");
  }
  settings.ca_bundle = variable({"SSL_CERT_FILE", "CURL_CA_BUNDLE"}).value_or("");
  settings.offline = is_on("HF_HUB_OFFLINE");
  settings.query_timeout = timeout_variable("HF_HUB_ETAG_TIMEOUT", settings.query_timeout);
  settings.download_timeout =
      timeout_variable("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout);
  return settings;
}

}  // namespace warploom::formats
