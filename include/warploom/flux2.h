#pragma once

// Making and editing images with FLUX.2. See docs/guides/imagine.md.

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/image_generator.h"

namespace warploom {

struct Flux2Options {
  Precision precision = Precision::automatic;

  /// Each is that part, or a pipeline to take it from. A denoiser in one file needs both.
  std::optional<Checkpoint> text_encoder, vae;

  std::vector<Lora> loras;

  /// "distilled", "base" or "kv"; empty for what model_index.json says. Without that file, a klein
  /// model needs it.
  std::string variant;

  /// The bytes of the device's memory to stay within; 0 is nine tenths of what is free at first.
  std::size_t memory_limit = 0;

  /// If false, or if they do not fit together, the parts are loaded in turn by every call.
  bool keep_loaded = true;

  Reporter reporter;

  /// Opens a klein model even if its variant is unknown. Each call must then give one.
  bool variant_per_call = false;
};

/// Graphs are compiled on first use and kept. Copies are cheap, and may be used from several
/// threads, whose calls take turns.
class Flux2 {
 public:
  static constexpr std::string_view default_model = "black-forest-labs/FLUX.2-klein-4B";

  Flux2(const Checkpoint& checkpoint, const Device& device, const Flux2Options& options = {});

  /// Throws before any work if a setting is wrong or the memory would not do.
  std::vector<Picture> imagine(std::string_view prompt, const ImagineOptions& options = {}) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace warploom
