#pragma once

// ffmpeg and ffprobe run as child processes. Linking their libraries would slow every start.

#include <sys/types.h>

#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <vector>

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

  /// For video. `arguments` are all of them, and `input` is the descriptor that it reads.
  FfmpegProcess(const std::vector<std::string>& arguments, int input);
  FfmpegProcess(const FfmpegProcess&) = delete;
  FfmpegProcess& operator=(const FfmpegProcess&) = delete;
  ~FfmpegProcess();

  /// From its standard output. Fewer than `count` bytes come only at the end.
  std::size_t read(void* buffer, std::size_t count);

  /// Without the line break. Nothing at the end.
  std::optional<std::string> read_line();

  /// What it has written to "pipe:3" so far.
  const File& side_output() const { return side_output_; }

  /// Waits for its end.
  bool succeeds();

  /// The first line of its errors, which gives the cause; later ones give the consequences.
  std::string complaint() const;

 private:
  /// Returns whether the program was found.
  bool start(std::vector<std::string> words, int input);

  File log_ = File::scratch(), side_output_ = File::scratch();
  std::unique_ptr<FILE, int (*)(FILE*)> output_;
  pid_t id_ = 0;
  int status_ = 0;
};

}  // namespace warploom::media
