#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace warploom::formats {

/// How to reach the Hugging Face hub, and where to keep its files.
struct HubSettings {
  std::string endpoint = "https://huggingface.co";
  std::filesystem::path cache;
  std::string token;
  std::filesystem::path token_file;  ///< Read only if `token` is empty and a request is made.
  std::string ca_bundle;
  bool offline = false;

  /// How long the server may stay silent, when asked about a file and when sending one.
  std::chrono::seconds query_timeout{15};
  std::chrono::seconds download_timeout{30};

  /// Failures in a row that end a request. The pause between them doubles each time.
  int attempts = 5;
  std::chrono::milliseconds first_pause{500};

  /// From the variables that huggingface_hub reads, so that both share one login and one cache.
  static HubSettings from_environment();
};

}  // namespace warploom::formats
