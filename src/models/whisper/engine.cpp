#include "models/whisper/engine.h"

#include <algorithm>

#include "base/fail.h"
#include "models/whisper/session.h"

namespace warploom::whisper {
namespace {

constexpr int max_beams = 64;
constexpr int max_batch = 4096;

/// Past these, a larger batch gains little.
constexpr std::size_t wide_windows = 32, narrow_windows = 8;
constexpr int wide_encoder_batch = 4;

/// The caches may take this part of the memory, which other models share.
constexpr std::size_t memory_parts = 8;

constexpr auto options = CompileOptions::profile;

}  // namespace

void check_beams(int beams) {
  if (beams < 1 || beams > max_beams) {
    reject("the beam size must be from 1 to {}, not {}", max_beams, beams);
  }
}

Engine::Engine(const WhisperNetwork& network, Vocabulary vocabulary,
               std::vector<Head> alignment_heads, const Device& device, Precision precision,
               int batch)
    : log_mel([this] { return graphs_.log_mel(); }, device, {.precision = Precision::f32}),
      encoder([this] { return graphs_.encoder(); }, device, options("encoder", precision)),
      cross_kv([this] { return graphs_.cross_kv(); }, device, options("encoder", precision)),
      language([this] { return graphs_.language(); }, device, options("prefill", precision)),
      prefill([this] { return graphs_.prefill(); }, device, options("prefill", precision)),
      score([this] { return graphs_.score(); }, device, options("prefill", precision)),
      align([this] { return graphs_.align(); }, device, options("prefill", precision)),
      step([this](std::int64_t count, bool samples) { return graphs_.step(count, samples); },
           device, options("decode", precision)),
      graphs_(network, std::move(vocabulary), std::move(alignment_heads),
              choose_cache_type(device, options("decode", precision), network.matrix_type())),
      device_(device),
      batch_(batch) {
  if (batch < 0 || batch > max_batch) {
    reject("the batch must be from 1 to {}, or 0 to have it chosen, not {}", max_batch, batch);
  }
}

// The automatic precision is f32 on CPUs alone.
bool Engine::is_wide() const { return operand_type(device_, {}) != DType::f32; }

Capacity Engine::capacity(int beams) const {
  check_beams(beams);
  const WhisperConfig& c = config();
  const std::size_t window_bytes = 2 * c.decoder.layers * c.width * size_of(graphs_.caches.dtype) *
                                   (c.encoder.positions + beams * c.decoder.positions);
  const std::size_t fitting = device_.info().memory_bytes / memory_parts / window_bytes;
  const int windows = batch_ > 0 ? batch_
                                 : static_cast<int>(std::clamp<std::size_t>(
                                       fitting, 1, is_wide() ? wide_windows : narrow_windows));
  return {.windows = windows,
          .rows = windows * beams,
          .beams = beams,
          .heard_at_once = is_wide() ? std::min(windows, wide_encoder_batch) : 1};
}

std::unique_ptr<Listener> Engine::open(const Capacity& capacity) {
  return std::make_unique<Session>(*this, capacity);
}

}  // namespace warploom::whisper
