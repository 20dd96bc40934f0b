#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace warploom::server {

/// What /metrics shows. Labels never come from a client, so its size is bounded. Thread-safe.
class Metrics {
 public:
  enum class Work { prompt_tokens, cached_tokens, generated_tokens, audio_seconds, images };

  void add_request(const std::string& route, int status, double seconds);
  void add_work(Work work, const std::string& model, double amount);

  /// In Prometheus's text format.
  std::string text(int in_flight) const;

 private:
  static constexpr std::array bounds{0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0};

  struct Route {
    std::map<int, std::uint64_t> by_status;
    std::array<std::uint64_t, bounds.size()> within{};
    std::uint64_t count = 0;
    double seconds = 0;
  };

  mutable std::mutex mutex_;
  std::map<std::string, Route> routes_;
  std::map<Work, std::map<std::string, double>> work_;
};

}  // namespace warploom::server
