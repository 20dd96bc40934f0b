#pragma once

#include <algorithm>
#include <memory>

#include "generate/device_runner.h"
#include "generate/sampler.h"

namespace warploom::generate {

/// A job of one sequence, whose tokens are sampled.
class TextJob : public Job {
 public:
  std::span<Sequence> sequences() final { return {&sequence, 1}; }

  /// Takes the choices of its row.
  virtual void take(const Row& row, const Sampler& sampler) = 0;

  Sequence sequence;
  Sampling sampling;
  LogitRules rules;
};

/// Adds guesses to sequences, which one step then checks. See speculation.h.
class Speculator {
 public:
  virtual ~Speculator() = default;

  /// Hears of each step's tokens, once their jobs have them.
  virtual void observe(const Step& step) = 0;
  virtual void guess(std::span<Job* const> jobs) = 0;
  virtual void leave(Job& job) = 0;
  virtual void reset() {}
};

/// A network and a sampler, for TextJobs.
class LanguageModel final : public Model {
 public:
  /// `batch` is the most jobs that run at once. See PoolMemory for `cache_limit`.
  LanguageModel(Network network, const Device& device, int batch, std::size_t cache_limit = 0)
      : runner_(std::move(network), device, batch, cache_limit),
        sampler_(device, runner_.vocabulary()),
        batch_(std::min(batch, runner_.fit_to_device())) {}

  void speculate_with(std::unique_ptr<Speculator> speculator) {
    speculator_ = std::move(speculator);
  }

  DeviceRunner& runner() override { return runner_; }
  bool admits(std::size_t running, std::size_t /*joining*/) const override {
    return running < batch_;
  }
  void leave(Job& job) override;
  void guess(std::span<Job* const> jobs) override;
  void choose(const Step& step) override;
  void deliver(const Step& step) override;
  void reset() override;

 private:
  DeviceRunner runner_;
  Sampler sampler_;
  std::size_t batch_;
  std::unique_ptr<Speculator> speculator_;
  bool is_choosing_ = false;
};

}  // namespace warploom::generate
