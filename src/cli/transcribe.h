#pragma once

// What the two modes of `warploom transcribe`, and the server, share.

#include <functional>
#include <optional>

#include "cli/commands.h"
#include "warploom/whisper.h"

namespace warploom::cli {

struct TranscribeArguments {
  std::vector<std::string> audio;
  std::string task = "transcribe";
  std::string format = "txt";
  std::string output_dir;
  TranscribeOptions options;
  SubtitleLayout layout;
  std::string vad = "auto";
  std::optional<double> duration;
  int batch = 0;

  std::string pcm;  ///< The encoding of raw audio; empty for files with headers.
  PcmFormat pcm_format;
  bool live = false;
  LiveOptions live_options;
};

/// --vad, and what its value stands for.
void add_detector_flag(Flags& flags, std::string& name);
std::optional<VoiceDetector> open_detector(const std::string& name, const Reporter& reporter);

AudioReader open_audio(const std::string& name, const TranscribeArguments& arguments,
                       const Reporter& reporter);

std::filesystem::path output_path(const TranscribeArguments& arguments,
                                  const std::filesystem::path& audio);

/// `at_once` files run together. `load` is called once some audio has opened. Returns how many
/// failed.
std::size_t transcribe_files(const std::function<Whisper()>& load, std::size_t at_once,
                             const TranscribeOptions& options, const TranscribeArguments& arguments,
                             Console& console);

void transcribe_live(const Whisper& whisper, AudioReader audio, TranscribeOptions options,
                     const TranscribeArguments& arguments, Console& console);

}  // namespace warploom::cli
