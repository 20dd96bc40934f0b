#include "formats/hub/settings.h"

#include <optional>

#include "base/environment.h"
#include "base/fail.h"
#include "base/parse.h"

namespace warploom::formats {
namespace {

namespace fs = std::filesystem;

bool is_on(const char* name) {
  const std::string value = to_lower(variable({name}).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

fs::path required_home() {
  if (const std::optional<fs::path> home = home_folder()) return *home;
  fail(ErrorKind::io, "there is no home folder to hold the model cache; set HF_HOME");
}

std::optional<fs::path> path_variable(std::initializer_list<const char*> names) {
  const std::optional<std::string> value = variable(names);
  if (value && value->starts_with("~/")) return required_home() / value->substr(2);
  return value;
}

fs::path hub_home() {
  if (const auto home = path_variable({"HF_HOME"})) return *home;
  const std::optional<fs::path> caches = path_variable({"XDG_CACHE_HOME"});
  return (caches ? *caches : required_home() / ".cache") / "huggingface";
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
