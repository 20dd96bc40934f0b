#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "models/common/executables.h"
#include "models/whisper/listener.h"
#include "warploom/executable.h"
#include "warploom/whisper.h"

namespace warploom::whisper {

/// A network on a device, with the executables made so far. Thread-safe.
class Engine {
 public:
  Engine(WhisperNetwork network, Device device, Precision precision)
      : network_(std::move(network)), device_(std::move(device)), precision_(precision) {}

  const WhisperNetwork& network() const { return network_; }
  const WhisperConfig& config() const { return network_.config(); }
  DType cache_dtype() const;

  /// Compiles the graph that `build` gives, unless one was compiled under this key before.
  Executable executable(const std::string& key, std::string_view profile,
                        const std::function<Graph()>& build);

 private:
  WhisperNetwork network_;
  Device device_;
  Precision precision_;
  ExecutableCache executables_;
};

/// The contexts and caches for decoding `windows` windows side by side, each with one row or with
/// `beams` rows. A window's rows are adjacent, and `parents` count from its first row.
class Session final : public Listener {
 public:
  Session(Engine& engine, int windows, int beams);

  int beams() const { return beams_; }

  void hear(const Array& features) override;

  /// The two halves of `hear`.
  void encode(const Array& features);
  void fill_cross_caches();

  /// Every window gets the same prompt. Returns the first one's logits; see `opening`.
  Opening prefill(std::span<const TokenId> prompt, std::size_t start) override;
  Opening opening(int window);

  std::span<float> step(std::span<const TokenId> tokens,
                        std::span<const std::int32_t> parents) override;

  /// Times the kernels of whatever ran last.
  std::vector<KernelProfile> profile(int runs) { return last_->profile(runs); }

 private:
  Context make_context(std::string_view name, std::string_view profile,
                       const std::function<Graph()>& build);
  Context& prefill_context(std::int64_t tokens);
  Context& step_context(int rows_per_window);
  void assign_slots(Context& context, int rows_per_window) const;
  void set_length(Context& context, std::size_t rows);
  void follow_parents(std::span<const std::int32_t> parents);
  void run(Context& context);

  Engine& engine_;
  int windows_;
  int beams_;
  WhisperCaches caches_;
  SharedStates states_;

  std::optional<Context> encoder_, cross_kv_, single_step_, beam_step_;
  std::map<std::int64_t, Context> prefills_;
  Context* last_ = nullptr;

  std::int32_t length_ = 0;  ///< Tokens in the self caches.
  std::vector<std::int32_t> lengths_;
  std::vector<std::int32_t> key_slots_, previous_key_slots_;
  std::vector<float> logits_;
};

}  // namespace warploom::whisper
