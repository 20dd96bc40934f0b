#pragma once

#include <vector>

#include "models/common/functions.h"
#include "models/whisper/graphs.h"
#include "models/whisper/listener.h"

namespace warploom::whisper {

/// A network's functions on a device. Thread-safe.
class Engine final : public Model {
 public:
  /// `batch` is as in WhisperOptions.
  Engine(const WhisperNetwork& network, Vocabulary vocabulary, std::vector<Head> alignment_heads,
         const Device& device, Precision precision, int batch);

  const WhisperNetwork& network() const { return graphs_.network; }
  const WhisperConfig& config() const { return network().config(); }
  const Vocabulary& vocabulary() const { return graphs_.vocabulary; }

  /// Whether the device does many windows in little more time than one.
  bool is_wide() const;

  Capacity capacity(int beams) const override;
  std::unique_ptr<Listener> open(const Capacity& capacity) override;

  Functions<> log_mel, encoder, cross_kv, language, prefill, score, align;
  Functions<std::int64_t, bool> step;

 private:
  Graphs graphs_;
  Device device_;
  int batch_;
};

void check_beams(int beams);

}  // namespace warploom::whisper
