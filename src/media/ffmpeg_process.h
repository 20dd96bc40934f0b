#pragma once

// ffmpeg and ffprobe run as child processes. Linking their libraries would slow every start.

#include <optional>
#include <string>
#include <vector>

#include "base/process.h"
#include "media/byte_stream.h"

namespace warploom::media {

enum class Content { audio, video };

/// One run on one input. It does not outlive the object.
class FfmpegProcess {
 public:
  /// `before` and `after` are the arguments on either side of the input's. Throws
  /// ErrorKind::unsupported if the program is missing.
  FfmpegProcess(const std::string& program, const std::vector<std::string>& before,
                ByteStream& input, const std::vector<std::string>& after,
                Content content = Content::audio);

  /// For video. `arguments` are all of them, and `input` is what it reads.
  FfmpegProcess(const std::vector<std::string>& arguments, const File& input);

  /// From its standard output. Fewer than `count` bytes come only at the end.
  std::size_t read(void* buffer, std::size_t count);

  /// Without the line break. Nothing at the end.
  std::optional<std::string> read_line();

  /// What it has written to "pipe:3" so far.
  const File& side_output() const { return side_output_; }

  /// Waits for its end.
  bool succeeds() { return process_.succeeds(); }

  /// The first line of its errors, which gives the cause; later ones give the consequences.
  std::string complaint() const;

 private:
  /// Returns whether the program was found.
  bool start(std::vector<std::string> words, const File& input);

  File log_ = File::scratch(), side_output_ = File::scratch();
  std::optional<File> output_;
  std::string ahead_;  ///< Read from that, and given out up to `taken_`.
  std::size_t taken_ = 0;
  Process process_;
};

}  // namespace warploom::media
