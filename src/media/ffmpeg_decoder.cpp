// The ffmpeg program, as a child process that turns a container into a stream of WAV. Linking its
// libraries would slow every start.

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <vector>

#include "base/fail.h"
#include "base/parse.h"
#include "base/utf8.h"
#include "media/decoder.h"

namespace warploom::media {
namespace {

/// The input is an open descriptor, so its name never reaches ffmpeg. The demuxer is fixed, so its
/// contents cannot be taken for a playlist of other files.
std::vector<std::string> command_line(std::string_view demuxer) {
  // clang-format off
  return {"ffmpeg", "-nostdin", "-loglevel", "error",
          "-protocol_whitelist", "file", "-f", std::string(demuxer), "-i", "file:/dev/stdin",
          "-vn", "-sn", "-dn", "-map_metadata", "-1",
          // Silence fills a late start and any gaps, so that times are those of the video.
          "-af", "aresample=async=1:first_pts=0",
          "-c:a", "pcm_f32le", "-f", "wav", "pipe:1"};
  // clang-format on
}

/// Ctrl-C reaches a whole process group. The child ignores it, so that a parent that goes on to
/// finish its work still gets all the output; one that dies closes the pipe.
class ShieldedSpawn {
 public:
  ShieldedSpawn() {
    sigset_t blocked;
    sigemptyset(&blocked);
    for (const int signal : {SIGINT, SIGTERM}) sigaddset(&blocked, signal);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &blocked);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  }
  ShieldedSpawn(const ShieldedSpawn&) = delete;
  ShieldedSpawn& operator=(const ShieldedSpawn&) = delete;
  ~ShieldedSpawn() { posix_spawnattr_destroy(&attributes); }

  posix_spawnattr_t attributes{};
};

/// A child that does not outlive the object.
class Process {
 public:
  Process() = default;
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() {
    if (id_ == 0) return;
    kill(id_, SIGKILL);
    succeeds();
  }

  /// `streams` become its standard input, output and error. Returns an errno code, or zero.
  int start(std::vector<std::string> words, const std::array<int, 3>& streams) {
    std::vector<char*> arguments(words.size() + 1);
    for (std::size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
    posix_spawn_file_actions_t actions;
    int code = posix_spawn_file_actions_init(&actions);
    if (code != 0) return code;
    for (int i = 0; i < 3 && code == 0; ++i) {
      code = posix_spawn_file_actions_adddup2(&actions, streams[i], i);
    }
    if (code == 0) {
      const ShieldedSpawn spawn;
      code =
          posix_spawnp(&id_, arguments[0], &actions, &spawn.attributes, arguments.data(), environ);
    }
    posix_spawn_file_actions_destroy(&actions);
    if (code != 0) id_ = 0;
    return code;
  }

  /// Waits for its end.
  bool succeeds() {
    int status = 0;
    while (id_ != 0 && waitpid(id_, &status, 0) < 0 && errno == EINTR) {
    }
    id_ = 0;
    return status == 0;
  }

 private:
  pid_t id_ = 0;
};

struct Pipe {
  Pipe() {
    if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_on_file("create", "a pipe to ffmpeg", errno);
  }
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe() {
    for (const int end : ends) close(end);
  }

  std::array<int, 2> ends{};
};

class FfmpegDecoder final : public Decoder {
 public:
  FfmpegDecoder(ByteStream input, const ForeignFormat& format, Reporter reporter)
      : name_(input.name()), format_(format), reporter_(std::move(reporter)) {
    input.make_seekable();  // The index of an MP4 file may come last.
    ByteStream output = start(input);
    if (output.peek(0, 1).empty()) fail_to_decode();
    wav_ = open_sndfile(std::move(output), reporter_);
  }

  AudioLayout layout() const override { return wav_->layout(); }

  std::size_t read(std::span<float> samples) override {
    const std::size_t frames = wav_->read(samples);
    if (frames * layout().channels == samples.size()) return frames;
    if (!process_.succeeds()) fail_to_decode();
    if (const std::string message = complaint(); !message.empty()) {
      reporter_.warn(fmt::format("{} is damaged or cut short; ffmpeg says: {}", name_, message));
    }
    return frames;
  }

 private:
  ByteStream start(const ByteStream& input) {
    const Pipe pipe;
    const int code = process_.start(command_line(format_.demuxer),
                                    {input.descriptor(), pipe.ends[1], log_.descriptor()});
    if (code != 0) {
      fail(ErrorKind::unsupported,
           "{} is in the {} format, which needs the ffmpeg program ({}); install ffmpeg, or "
           "convert the file elsewhere with `ffmpeg -i FILE audio.flac`",
           name_, format_.name, std::strerror(code));
    }
    return ByteStream::duplicate(pipe.ends[0], name_);
  }

  /// Its first line, which gives the cause; later ones give the consequences.
  std::string complaint() const {
    std::string text(300, '\0');
    text.resize(log_.read_at(0, text.data(), text.size()));
    return repair_utf8(trim(std::string_view(text).substr(0, text.find('\n'))));
  }

  [[noreturn]] void fail_to_decode() const {
    const std::string message = complaint();
    fail(ErrorKind::bad_data,
         "cannot decode {} as {}: it is damaged, has no audio, or uses a codec that ffmpeg lacks{}",
         name_, format_.name, message.empty() ? "" : fmt::format(" (ffmpeg says: {})", message));
  }

  std::string name_;
  ForeignFormat format_;
  Reporter reporter_;
  File log_ = File::scratch();
  Process process_;
  std::unique_ptr<Decoder> wav_;
};

}  // namespace

std::unique_ptr<Decoder> open_ffmpeg(ByteStream stream, const ForeignFormat& format,
                                     const Reporter& reporter) {
  return std::make_unique<FfmpegDecoder>(std::move(stream), format, reporter);
}

}  // namespace warploom::media
