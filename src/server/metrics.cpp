#include "server/metrics.h"

#include <fmt/format.h>

namespace warploom::server {
namespace {

/// In the order of Metrics::Work.
constexpr std::array work_names{"prompt_tokens", "cached_tokens", "generated_tokens",
                                "audio_seconds", "images"};

std::string escaped(const std::string& label) {
  std::string text;
  for (const char c : label) {
    if (c == '\\' || c == '"' || c == '\n') text += '\\';
    text += c == '\n' ? 'n' : c;
  }
  return text;
}

}  // namespace

void Metrics::add_request(const std::string& route, int status, double seconds) {
  const std::scoped_lock lock(mutex_);
  Route& entry = routes_[route];
  ++entry.by_status[status];
  ++entry.count;
  entry.seconds += seconds;
  for (std::size_t i = 0; i < bounds.size(); ++i) entry.within[i] += seconds <= bounds[i] ? 1 : 0;
}

void Metrics::add_work(Work work, const std::string& model, double amount) {
  const std::scoped_lock lock(mutex_);
  work_[work][model] += amount;
}

std::string Metrics::text(int in_flight) const {
  const std::scoped_lock lock(mutex_);
  std::string text, name;
  const auto start = [&](std::string_view metric, std::string_view type) {
    name = fmt::format("warploom_{}", metric);
    text += fmt::format("# TYPE {} {}\n", name, type);
  };
  start("requests_in_flight", "gauge");
  text += fmt::format("{} {}\n", name, in_flight);

  start("requests_total", "counter");
  for (const auto& [route, entry] : routes_) {
    for (const auto& [status, count] : entry.by_status) {
      text += fmt::format("{}{{route=\"{}\",status=\"{}\"}} {}\n", name, route, status, count);
    }
  }
  start("request_duration_seconds", "histogram");
  for (const auto& [route, entry] : routes_) {
    for (std::size_t i = 0; i < bounds.size(); ++i) {
      text += fmt::format("{}_bucket{{route=\"{}\",le=\"{}\"}} {}\n", name, route, bounds[i],
                          entry.within[i]);
    }
    text += fmt::format("{}_bucket{{route=\"{}\",le=\"+Inf\"}} {}\n", name, route, entry.count);
    text += fmt::format("{}_sum{{route=\"{}\"}} {}\n", name, route, entry.seconds);
    text += fmt::format("{}_count{{route=\"{}\"}} {}\n", name, route, entry.count);
  }
  for (const auto& [work, by_model] : work_) {
    start(fmt::format("{}_total", work_names.at(static_cast<std::size_t>(work))), "counter");
    for (const auto& [model, amount] : by_model) {
      text += fmt::format("{}{{model=\"{}\"}} {}\n", name, escaped(model), amount);
    }
  }
  return text;
}

}  // namespace warploom::server
