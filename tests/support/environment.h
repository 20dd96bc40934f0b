#pragma once

#include <cstdlib>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace warploom::test {

/// Sets environment variables, and restores them at its end. Null removes one.
class Environment {
 public:
  ~Environment() {
    for (const auto& [name, value] : saved_) put(name, value ? value->c_str() : nullptr);
  }

  void set(const std::string& name, const char* value) {
    const char* old = std::getenv(name.c_str());
    saved_.try_emplace(name, old != nullptr ? std::optional<std::string>(old) : std::nullopt);
    put(name, value);
  }

  /// Makes a mock on loopback the hub, with no token and no other setting of the user's.
  void use_hub(const std::string& url, const std::filesystem::path& home) {
    for (const char* name :
         {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH",
          "HUGGING_FACE_HUB_TOKEN", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_ETAG_TIMEOUT",
          "HF_HUB_DOWNLOAD_TIMEOUT", "XDG_CACHE_HOME"}) {
      set(name, nullptr);
    }
    set("no_proxy", "127.0.0.1");
    set("HF_HOME", home.c_str());
    set("HF_ENDPOINT", url.c_str());
  }

 private:
  static void put(const std::string& name, const char* value) {
    value != nullptr ? setenv(name.c_str(), value, 1) : unsetenv(name.c_str());
  }

  std::map<std::string, std::optional<std::string>> saved_;
};

}  // namespace warploom::test
