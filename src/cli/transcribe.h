#pragma once

// What the two modes of `warploom transcribe`, and the server, share.

#include <functional>
#include <optional>

#include "cli/commands.h"
#include "warploom/transcriber.h"

namespace warploom::cli {

struct TranscribeArguments {
  std::vector<std::string> audio;
  std::string task;  ///< Empty for the checkpoint's own.
  std::vector<std::string> format_names;
  std::vector<TranscriptFormat> formats;  ///< From those, or from the extension of `output`.
  std::string output, output_dir;
  bool overwrite = false, skip_existing = false;
  AudioOptions source;
  TranscribeOptions options;
  SubtitleLayout layout;
  std::string vad = "auto";
  std::optional<double> duration;
  int batch = 0;
  bool times_subtitle_words = true;

  std::string pcm;  ///< The encoding of raw audio; empty for files with headers.
  PcmFormat pcm_format;
  bool live = false;
  LiveOptions live_options;
};

/// --vad, and what its value stands for.
void add_detector_flag(Flags& flags, std::string& name);
std::optional<VoiceDetector> open_detector(const std::string& name, const Reporter& reporter);

AudioReader open_audio(const std::string& name, const TranscribeArguments& arguments,
                       const TranscribeOptions& options);

/// The layout, if it applies to the format.
SubtitleLayout layout_for(const TranscribeArguments& arguments, TranscriptFormat format);

/// Works out the formats and the place of the output, and gives what is wrong with them, or
/// nothing.
std::string settle_outputs(TranscribeArguments& arguments);

struct Recording {
  explicit Recording(std::string name) : name(std::move(name)) {}

  std::string name;
  /// Empty for standard output.
  std::vector<std::pair<TranscriptFormat, std::filesystem::path>> outputs;
};

/// The work to do. It throws if a file could not be written, or should not be.
std::vector<Recording> plan_recordings(const TranscribeArguments& arguments, Console& console);

using LoadTranscriber = std::function<std::shared_ptr<Transcriber>()>;

/// `at_once` files run together. `load` is called once some audio has opened. Returns how many
/// failed.
std::size_t transcribe_files(const std::vector<Recording>& recordings, const LoadTranscriber& load,
                             std::size_t at_once, const TranscribeOptions& options,
                             const TranscribeArguments& arguments, Console& console);

void transcribe_live(const Transcriber& model, AudioReader audio, TranscribeOptions options,
                     const TranscribeArguments& arguments, Console& console);

}  // namespace warploom::cli
