#include "models/flux2/schedule.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <random>

#include "base/fail.h"
#include "models/common/loading.h"

namespace warploom::flux2 {
namespace {

/// The authors fitted a line in the tokens for 10 steps, and another for 200.
double log_shift(double steps, double tokens) {
  const double at_200 = 0.00016927 * tokens + 0.45666666;
  const double at_10 = 8.73809524e-5 * tokens + 1.89833333;
  return tokens > 4300 ? at_200 : at_200 + (steps - 200) * (at_200 - at_10) / 190;
}

constexpr std::size_t noise_run = 16;

/// Box and Muller's transform, on pairs that lie half a run apart.
void draw_run(std::mt19937& bits, std::span<float> run) {
  for (float& value : run) value = static_cast<float>(bits() & 0xFFFFFF) * 0x1p-24F;
  for (std::size_t i = 0, j = noise_run / 2; j < noise_run; ++i, ++j) {
    const float radius = std::sqrt(-2 * std::log(1 - run[i]));
    const float angle = 2 * std::numbers::pi_v<float> * run[j];
    run[i] = radius * std::cos(angle);
    run[j] = radius * std::sin(angle);
  }
}

}  // namespace

Schedule::Schedule(const Config& config) {
  for (const char* key : {"invert_sigmas", "stochastic_sampling", "use_beta_sigmas",
                          "use_exponential_sigmas", "use_karras_sigmas"}) {
    refuse_if(config.boolean(key, false), config, key);
  }
  refuse_if(config.string("_class_name") != "FlowMatchEulerDiscreteScheduler", config,
            "_class_name");
  refuse_if(config.string("time_shift_type", "exponential") != "exponential", config,
            "time_shift_type");
  refuse_if(config.number("shift_terminal", 0) != 0, config, "shift_terminal");
  refuse_if(config.integer("num_train_timesteps", 1000) != 1000, config, "num_train_timesteps");
  refuse_if(config.number("shift", 1) <= 0, config, "shift");
  if (!config.boolean("use_dynamic_shifting", false)) fixed_shift_ = config.number("shift", 1);
}

std::vector<float> Schedule::sigmas(std::int64_t steps, std::int64_t tokens) const {
  const auto count = static_cast<double>(steps);
  const double shift =
      fixed_shift_.value_or(std::exp(log_shift(count, static_cast<double>(tokens))));
  std::vector<float> levels(steps + 1);
  for (std::int64_t i = 0; i < steps; ++i) {
    const double t = 1 - static_cast<double>(i) / count;
    levels[i] = static_cast<float>(shift / (shift + (1 / t - 1)));
  }
  return levels;
}

Array normal_noise(const Shape& shape, std::uint64_t seed) {
  Array noise(DType::f32, shape);
  std::mt19937 bits(static_cast<std::uint32_t>(seed));
  std::span<float> rest = noise.mutable_values<float>();
  for (; rest.size() >= noise_run; rest = rest.subspan(noise_run))
    draw_run(bits, rest.first(noise_run));
  if (rest.empty()) return noise;

  // torch draws a short last run, and then draws a whole one over the end.
  bits.discard(rest.size());
  std::array<float, noise_run> run{};
  draw_run(bits, run);
  const std::size_t count = std::min<std::size_t>(noise_run, noise.size());
  std::copy_n(run.begin(), count, noise.mutable_values<float>().last(count).begin());
  return noise;
}

}  // namespace warploom::flux2
