#pragma once

// Making and editing images with FLUX.2. See docs/flux2.md.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/checkpoint.h"
#include "warploom/device.h"
#include "warploom/image.h"
#include "warploom/options.h"

namespace warploom {

struct Lora {
  std::filesystem::path file;
  double weight = 1;
};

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

/// A setting that is left out is the one that the model wants.
struct ImagineOptions {
  /// Give both or neither. By default, those of `latents`, or of the first reference, or 1024.
  int width = 0;
  int height = 0;

  std::optional<int> steps;
  std::optional<double> guidance;
  std::string negative_prompt;  ///< For base models.

  /// The images to edit or to draw on.
  std::vector<Image> references;

  /// Image i is made from seed + i.
  std::uint64_t seed = 0;
  int count = 1;

  /// The noise to start from, in place of the seed's: [count, 128, height / 16, width / 16].
  std::optional<Array> latents;

  /// Hears of each step, on the caller's thread. To cancel the call, throw from it.
  Reporter reporter;

  /// In place of the model's variant, for this call.
  std::string variant;
};

/// An image, and the settings that it was made with.
struct Picture {
  Image image;
  std::uint64_t seed = 0;
  int steps = 0;
  double guidance = 0;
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
