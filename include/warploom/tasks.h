#pragma once

// What a model can do, whatever its kind. Each task has a header with its interface. See
// docs/guides/library.md.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/checkpoint.h"
#include "warploom/device.h"
#include "warploom/options.h"

namespace warploom {

enum class Task : std::uint8_t {
  transcribe,  ///< warploom/transcriber.h
  generate,    ///< warploom/text_generator.h
  imagine,     ///< warploom/image_generator.h
  segment,     ///< warploom/segmenter.h
  embed,       ///< warploom/embedder.h
  rerank,      ///< Likewise.
};

std::string_view to_string(Task task);

/// Throws if Warploom has no such model.
std::vector<Task> tasks_of(const Checkpoint& checkpoint);

/// The hub id of the model to use if none is named.
std::string_view default_model(Task task);

/// The hub id that a short name such as "turbo" stands for. Any other name is given back.
std::string model_id(Task task, std::string_view name);

struct Lora {
  std::filesystem::path file;
  double weight = 1;
};

/// How a language model keeps its keys and values, and guesses ahead. See docs/guides/generate.md.
struct TokenLoopOptions {
  /// The most bytes that the cache may grow to; 0 leaves it to the free memory.
  std::size_t cache_memory = 0;
  bool quantize_cache = false;  ///< Stores keys and values in 8 bits.

  bool speculate = true;  ///< Checks guessed tokens in one step, where that is likely to save time.
  std::optional<Checkpoint> draft;  ///< A small model that makes the guesses; else n-grams do.
};

/// How to open a model. Each kind follows those that apply to it, as its own header describes.
struct ModelOptions {
  Precision precision = Precision::automatic;
  Reporter reporter;
  int batch = 0;  ///< The most that runs at once; 0 leaves it to the model.

  // For text.
  std::int64_t context = 0;
  bool reproducible = false;

  // For making images.
  std::optional<Checkpoint> text_encoder, vae;
  std::vector<Lora> loras;
  std::string variant;
  std::size_t memory_limit = 0;
  bool keep_loaded = true;
  bool variant_per_call = false;

  TokenLoopOptions token_loop;
  std::optional<Checkpoint> mmproj{};  ///< See DecoderOptions.
};

}  // namespace warploom
