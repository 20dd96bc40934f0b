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
  using Labels = std::initializer_list<std::pair<std::string_view, std::string_view>>;

  void count(const std::string& name, Labels labels, double amount = 1);
  void set(const std::string& name, Labels labels, double value);
  void add_time(const std::string& name, Labels labels, double seconds);

  /// In Prometheus's text format.
  std::string text() const;

 private:
  static constexpr std::array bounds{0.001, 0.003, 0.01, 0.03, 0.1,   0.3,
                                     1.0,   3.0,   10.0, 30.0, 100.0, 300.0};

  struct Histogram {
    std::array<std::uint64_t, bounds.size()> within{};
    std::uint64_t count = 0;
    double seconds = 0;
  };

  /// By name, and then by labels.
  template <typename Value>
  using Table = std::map<std::string, std::map<std::string, Value>>;

  mutable std::mutex mutex_;
  Table<double> numbers_;
  Table<Histogram> histograms_;
};

}  // namespace warploom::server
