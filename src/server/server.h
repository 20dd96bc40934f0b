#pragma once

// What `warploom serve` and the server's plug-in share. See docs/server.md.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "warploom/decoder.h"
#include "warploom/flux2.h"
#include "warploom/sam3.h"
#include "warploom/whisper.h"

namespace warploom::server {

struct Transcriber {
  Whisper whisper;
  std::optional<VoiceDetector> voice;
};

struct Model {
  std::string name;
  std::variant<Decoder, Transcriber, Flux2, Sam3> pipeline;
};

struct Settings {
  std::string host = "127.0.0.1";
  int port = 8000;  ///< 0 takes any that is free.
  std::string api_key;
  std::uint64_t max_body = 32 << 20;
  int queue = 128;  ///< The most requests that may run or wait at once.

  /// Called once the address is secured, so that a mistake in it does not cost a download.
  std::function<std::vector<Model>()> load_models;
  std::function<void(const std::string& url)> on_listening;
  Reporter reporter;
};

}  // namespace warploom::server

/// Serves until SIGTERM or SIGINT, and then finishes the requests under way. Throws if it cannot
/// start.
extern "C" void warploom_serve(const warploom::server::Settings& settings);
