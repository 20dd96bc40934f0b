#pragma once

#include "models/whisper/listener.h"
#include "models/whisper/vocabulary.h"

namespace warploom::whisper {

/// The parts of a model that live on the host.
struct Frontend {
  explicit Frontend(const Checkpoint& checkpoint);

  WhisperConfig config;
  Tokenizer tokenizer;
  Vocabulary vocabulary;
  LogMel log_mel;
};

/// Slides a window along the audio. Each one starts where the last finished segment ended.
Transcript transcribe(const Frontend& frontend, Listener& listener, AudioReader& audio,
                      const TranscribeOptions& options);

}  // namespace warploom::whisper
