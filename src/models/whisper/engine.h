#pragma once

#include <functional>
#include <string>
#include <vector>

#include "models/common/executables.h"
#include "models/whisper/listener.h"
#include "models/whisper/network.h"

namespace warploom::whisper {

/// A network on a device, with the executables made so far. Thread-safe.
class Engine final : public Model {
 public:
  /// `batch` is as in WhisperOptions.
  Engine(WhisperNetwork network, Vocabulary vocabulary, std::vector<Head> alignment_heads,
         Device device, Precision precision, int batch);

  const WhisperNetwork& network() const { return network_; }
  const WhisperConfig& config() const { return network_.config(); }
  const Vocabulary& vocabulary() const { return vocabulary_; }
  const std::vector<Head>& alignment_heads() const { return alignment_heads_; }
  CompileOptions options(std::string_view profile) const;
  DType cache_dtype() const;

  /// Whether the device does many windows in little more time than one.
  bool is_wide() const;

  Capacity capacity(int beams) const override;
  std::unique_ptr<Listener> open(const Capacity& capacity) override;

  /// Compiles the graph that `build` gives, unless one was compiled under this key before.
  Executable executable(const std::string& key, const CompileOptions& options,
                        const std::function<Graph()>& build);

 private:
  WhisperNetwork network_;
  Vocabulary vocabulary_;
  std::vector<Head> alignment_heads_;
  Device device_;
  Precision precision_;
  int batch_;
  ExecutableCache executables_;
};

void check_beams(int beams);

}  // namespace warploom::whisper
