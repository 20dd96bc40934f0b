#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "warploom/config.h"
#include "warploom/reporter.h"
#include "warploom/weights.h"

namespace warploom {

/// The files of a published model. Nothing is read or downloaded until it is asked for.
/// Copies are cheap, and may be used from several threads.
class Checkpoint {
 public:
  /// `model` is a folder, a .gguf file, a .safetensors file with its config beside it, or a Hugging
  /// Face hub id such as "openai/whisper-base" or "owner/repo/file.gguf", with an optional
  /// "@revision". A path that exists comes first.
  explicit Checkpoint(std::string model, Reporter reporter = {});

  /// As given to the constructor.
  const std::string& name() const;

  /// The local path of one of the model's files, such as "tokenizer.json".
  std::filesystem::path file(std::string_view name) const;
  std::optional<std::filesystem::path> optional_file(std::string_view name) const;

  Config config(std::string_view name = "config.json") const;
  std::optional<Config> optional_config(std::string_view name) const;

  /// The metadata of a GGUF model, under flat keys such as "general.architecture". Absent for a
  /// model in any other format.
  std::optional<Config> gguf() const;

  /// Maps the weights' file or its shards. Every call returns the same arrays.
  Weights weights() const;

  /// A folder inside the model's, such as the "vae" of a diffusers pipeline, as a model of its own.
  Checkpoint part(std::string_view folder) const;

  /// The file with the image encoder of a GGUF model, if one beside it has a name that fits.
  std::optional<Checkpoint> mmproj() const;

  /// The same model, with `weights().quantised(type)` for its weights.
  Checkpoint quantised(DType type) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace warploom
