#pragma once

// Where sampling starts, and the noise levels that it passes.

#include <cstdint>
#include <optional>
#include <vector>

#include "warploom/array.h"
#include "warploom/config.h"

namespace warploom::flux2 {

class Schedule {
 public:
  /// That of every published model, whose shift depends on the size and on the steps.
  Schedule() = default;

  /// From diffusers' scheduler_config.json. Throws for a setting that cannot be honoured.
  explicit Schedule(const Config& config);

  /// `steps` + 1 levels, from 1 down to 0, for an image of so many tokens.
  std::vector<float> sigmas(std::int64_t steps, std::int64_t tokens) const;

 private:
  std::optional<double> fixed_shift_;
};

/// What torch.randn gives in f32 on the CPU, so that a seed means the same image as in diffusers.
Array normal_noise(const Shape& shape, std::uint64_t seed);

}  // namespace warploom::flux2
