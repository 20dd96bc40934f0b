#include "server/metrics.h"

#include <fmt/format.h>

namespace warploom::server {
namespace {

std::string spelled(Metrics::Labels labels) {
  std::string text;
  for (const auto& [name, value] : labels) {
    text += fmt::format("{}{}=\"", text.empty() ? "" : ",", name);
    for (const char c : value) {
      if (c == '\\' || c == '"' || c == '\n') text += '\\';
      text += c == '\n' ? 'n' : c;
    }
    text += '"';
  }
  return text;
}

}  // namespace

void Metrics::count(const std::string& name, Labels labels, double amount) {
  const std::scoped_lock lock(mutex_);
  numbers_[name][spelled(labels)] += amount;
}

void Metrics::set(const std::string& name, Labels labels, double value) {
  const std::scoped_lock lock(mutex_);
  numbers_[name][spelled(labels)] = value;
}

void Metrics::add_time(const std::string& name, Labels labels, double seconds) {
  const std::string key = spelled(labels);
  const std::scoped_lock lock(mutex_);
  Histogram& times = histograms_[name][key];
  ++times.count;
  times.seconds += seconds;
  for (std::size_t i = 0; i < bounds.size(); ++i) times.within[i] += seconds <= bounds[i] ? 1 : 0;
}

std::string Metrics::text() const {
  const std::scoped_lock lock(mutex_);
  std::string text;
  const auto add = [&](const std::string& name, const std::string& labels, auto value) {
    text +=
        fmt::format("warploom_{}{} {}\n", name, labels.empty() ? "" : "{" + labels + "}", value);
  };
  for (const auto& [name, series] : numbers_) {
    text += fmt::format("# TYPE warploom_{} {}\n", name,
                        name.ends_with("_total") ? "counter" : "gauge");
    for (const auto& [labels, value] : series) add(name, labels, value);
  }
  for (const auto& [name, series] : histograms_) {
    text += fmt::format("# TYPE warploom_{} histogram\n", name);
    for (const auto& [labels, times] : series) {
      for (std::size_t i = 0; i < bounds.size(); ++i)
        add(name + "_bucket", fmt::format("{},le=\"{}\"", labels, bounds[i]), times.within[i]);
      add(name + "_bucket", labels + ",le=\"+Inf\"", times.count);
      add(name + "_sum", labels, times.seconds);
      add(name + "_count", labels, times.count);
    }
  }
  return text;
}

}  // namespace warploom::server
