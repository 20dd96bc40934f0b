#pragma once

// What `warploom serve` and the server's plug-in share. See docs/reference/server.md.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "warploom/embedder.h"
#include "warploom/image_generator.h"
#include "warploom/segmenter.h"
#include "warploom/text_generator.h"
#include "warploom/transcriber.h"

namespace warploom::server {

struct Model {
  std::string name;
  std::vector<Task> tasks;

  // Null but for its tasks.
  std::shared_ptr<Transcriber> transcriber;
  std::shared_ptr<TextGenerator> text_generator;
  std::shared_ptr<ImageGenerator> image_generator;
  std::shared_ptr<Segmenter> segmenter;
  std::shared_ptr<Embedder> embedder;
  std::shared_ptr<Reranker> reranker;

  std::optional<VoiceDetector> voice;  ///< For `transcriber`.
  bool truncates = false;  ///< Texts to embed or rerank, unless a request says otherwise.
};

struct Settings {
  std::string host = "127.0.0.1";
  int port = 8000;  ///< 0 takes any that is free.
  std::string api_key;
  std::vector<std::string> origins;  ///< Of the web pages that may use it.
  std::uint64_t max_body = 256 << 20;
  std::uint64_t body_memory =
      0;            ///< For all bodies together; 0 is 1 GiB, or `max_body` if that is more.
  int queue = 512;  ///< The most requests that may run or wait at once.
  int max_connections = 4096;

  /// Called once the address is secured, so that a mistake in it does not cost a download.
  std::function<std::vector<Model>()> load_models;
  std::function<void(const std::string& url)> on_listening;
  std::function<void(const std::string& line)> on_request;  ///< When one has ended.
  Reporter reporter;
};

}  // namespace warploom::server

/// Serves until SIGTERM or SIGINT, and then finishes the requests under way. Throws if it cannot
/// start.
extern "C" void warploom_serve(const warploom::server::Settings& settings);
