#pragma once

#include <array>
#include <map>
#include <vector>

#include "generate/device_runner.h"
#include "models/common/functions.h"
#include "models/common/states.h"
#include "models/whisper/graphs.h"
#include "models/whisper/listener.h"

namespace warploom::whisper {

void check_beams(int beams);

/// A network on a device: its functions, the windows that it has heard, and the cache of their
/// text.
class Session final : public Listener {
 public:
  /// `batch` is as in WhisperOptions.
  Session(const WhisperNetwork& network, Vocabulary vocabulary, std::vector<Head> alignment_heads,
          const Device& device, Precision precision, int batch);

  /// Whether the device does many windows in little more time than one.
  bool is_wide() const { return runner_.sizes().is_accelerated(); }

  Capacity capacity() const override { return capacity_; }
  generate::DeviceRunner& runner() override { return runner_; }
  void hear(std::span<const Sound> sounds) override;
  std::span<const float> identify(std::int32_t window,
                                  std::span<const media::Span> phrases) override;
  std::vector<float> score(std::int32_t window, std::span<const TokenId> tokens) override;
  void ask(std::span<const Question> questions) override;
  std::span<const Choices> answers() override;
  Array align(std::int32_t window, std::span<const TokenId> tokens, std::int64_t frames) override;
  void reset() override;

  /// The three parts of `hear`, for one batch.
  void extract_features(std::span<const Sound> sounds);
  void encode(std::int64_t batch);
  void fill_cross_caches(std::span<const Sound> sounds);

  /// In place of `extract_features`.
  void set_features(const Array& features);

  /// Times the kernels of whichever of those three ran last.
  std::vector<KernelProfile> profile(int runs) { return last_->profile(runs); }

 private:
  /// The graph, with its sizes and its form.
  using Key = std::pair<const void*, std::array<std::int64_t, 5>>;

  template <typename... Form>
  Context& context(Functions<Form...>& graph, std::int64_t batch, std::int64_t tokens,
                   Form... form);
  void draw_noise(std::span<const Question> questions, std::int64_t rows);
  std::span<const TokenId> padded_ids(std::span<const TokenId> tokens);
  void run(Context& context);
  const WhisperConfig& config() const { return graphs_.network.config(); }

  Graphs graphs_;
  Capacity capacity_;
  Functions<> log_mel_, encoder_, cross_kv_, language_, score_, align_;
  Functions<std::int64_t, bool, bool> choice_;
  SharedStates states_;
  generate::DeviceRunner runner_;
  std::map<Key, Context> contexts_;
  Context *last_ = nullptr, *asked_ = nullptr;
  Buffer encoded_;

  std::vector<std::int32_t> integers_, tokens_;
  std::vector<float> samples_, noise_, chances_, scores_;
  std::vector<Choices> choices_;
};

}  // namespace warploom::whisper
