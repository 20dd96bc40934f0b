#pragma once

#include <optional>
#include <string>
#include <vector>

#include "warploom/executable.h"

namespace warploom::cli {

struct Percentiles {
  double median = 0, p99 = 0;
};

/// All times are milliseconds.
struct StageTimes {
  std::string name;
  double first = 0;  ///< The first call, which compiles and prepares weights.
  double median = 0;
  double fastest = 0;
  std::size_t calls = 0;
  std::int64_t tokens = 0;  ///< Of one call, as are the bytes; 0 if the stage has no such rate.
  double weight_bytes = 0;
  double audio_seconds = 0;
  std::optional<Percentiles> to_first_token, between_tokens;
  std::vector<KernelProfile> kernels;  ///< In the order of execution.
};

struct BenchReport {
  std::string model;
  DeviceInfo device;
  std::string precision;
  int batch = 1;
  int beam_size = 1;
  double load = 0;
  std::vector<StageTimes> stages;
};

std::string format_text(const BenchReport& report);
std::string format_json(const BenchReport& report);

/// Chrome's trace format, which Perfetto opens: the stages in a row, with their kernels below.
std::string format_trace(const BenchReport& report);

}  // namespace warploom::cli
