#pragma once

#include <array>
#include <map>
#include <vector>

#include "models/common/states.h"
#include "models/whisper/engine.h"

namespace warploom::whisper {

/// The caches, and the contexts that work on them. A step allocates nothing once its size has run.
class Session final : public Listener {
 public:
  Session(Engine& engine, const Capacity& capacity);

  void hear(std::span<const Sound> sounds) override;
  std::span<const float> identify(std::int32_t window,
                                  std::span<const media::Span> phrases) override;
  float prefill(std::int32_t window, std::int32_t slot, std::span<const TokenId> prompt,
                std::size_t start) override;
  std::vector<float> score(std::int32_t window, std::span<const TokenId> tokens) override;
  std::span<const Choices> step(std::span<const Row> rows, int beams) override;
  Array align(std::int32_t window, std::span<const TokenId> tokens, std::int64_t frames) override;

  /// The three parts of `hear`, for one batch.
  void extract_features(std::span<const Sound> sounds);
  void encode(std::int64_t batch);
  void fill_cross_caches(std::span<const Sound> sounds);

  /// In place of `extract_features`.
  void set_features(const Array& features);

  /// Times the kernels of whatever ran last.
  std::vector<KernelProfile> profile(int runs) { return last_->profile(runs); }

 private:
  /// The graph, with its sizes and its form.
  using Key = std::pair<const void*, std::array<std::int64_t, 4>>;

  template <typename... Form>
  Context& context(Functions<Form...>& graph, std::int64_t batch, std::int64_t tokens,
                   Form... form);
  void describe_rows(std::span<const Row> rows, std::int64_t padded);
  void draw_noise(std::span<const Row> rows, std::int64_t padded);
  std::span<const TokenId> padded_ids(std::span<const TokenId> tokens);
  void run(Context& context);

  Engine& engine_;
  Capacity capacity_;
  std::int64_t positions_;
  SharedStates states_;
  std::map<Key, Context> contexts_;
  Context* last_ = nullptr;
  Buffer encoded_;

  std::vector<std::int32_t> integers_, tokens_;
  std::vector<float> samples_, noise_, chances_, scores_;
  std::vector<Choices> choices_;
};

}  // namespace warploom::whisper
