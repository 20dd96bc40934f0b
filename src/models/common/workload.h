#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "warploom/executable.h"

namespace warploom {

/// What each call waited, in milliseconds.
struct Latencies {
  std::vector<double> to_first_token, between_tokens;
};

/// One stage of a model's pipeline on made-up input, ready to be timed. A model lists its workloads
/// in order, and each needs those before it to have run.
struct Workload {
  std::string name;

  /// Does the work as the pipeline does it, and waits for the result. The first call compiles.
  std::function<void()> run;

  /// Times the kernels of the last `run`; see Context::profile. Empty for work on the host.
  std::function<std::vector<KernelProfile>(int runs)> profile;

  /// To be called, untimed, before each `run`. May be empty.
  std::function<void()> prepare;

  /// How many calls it takes to see the typical range of costs.
  int calls_per_round = 1;

  /// For rates: the tokens that one call handles, and the bytes of weights that it reads. The
  /// function may be empty, and is called after `run`.
  std::int64_t tokens = 0;
  std::function<double()> weight_bytes;

  double audio_seconds = 0;  ///< That one call handles.

  std::function<Latencies()> latencies;  ///< Of the last `run`. May be empty.
};

}  // namespace warploom
