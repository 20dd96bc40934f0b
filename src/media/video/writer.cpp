// Frames reach ffmpeg as IVF, the simplest container that gives each a time of its own.

#include <cmath>

#include "base/fail.h"
#include "media/ffmpeg_process.h"
#include "media/video/frame_source.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;

constexpr int written_ticks_a_second = 90'000, max_side = 16'384;

std::string little_endian_bytes(std::uint64_t value, int count) {
  std::string bytes;
  for (int i = 0; i < count; ++i) bytes += static_cast<char>(value >> (8 * i));
  return bytes;
}

std::string ivf_header(const Image& image) {
  return "DKIF" + little_endian_bytes(0, 2) + little_endian_bytes(32, 2) + "RGB\x18" +
         little_endian_bytes(image.width(), 2) + little_endian_bytes(image.height(), 2) +
         little_endian_bytes(written_ticks_a_second, 4) + little_endian_bytes(1, 4) +
         little_endian_bytes(0, 8);
}

std::vector<std::string> arguments_for(const fs::path& file) {
  std::vector<std::string> words{"-f", "ivf", "-c:v", "rawvideo", "-i", "pipe:0"};
  const std::vector<std::string> times = media::keeping_times(written_ticks_a_second);
  words.insert(words.end(), times.begin(), times.end());
  if (media::ffmpeg_lists({"-encoders"}, " libx264 ")) {
    words.insert(words.end(), {"-c:v", "libx264", "-preset", "veryfast", "-crf", "20"});
  } else {
    // Every build has this one. Its clock has 16 bits.
    words.insert(words.end(), {"-c:v", "mpeg4", "-q:v", "3", "-enc_time_base", "1/60000"});
  }
  // With frames out of order, ffmpeg misstates the duration of a video whose rate varies.
  words.insert(words.end(),
               {"-bf", "0", "-vf",
                "pad=ceil(iw/2)*2:ceil(ih/2)*2,scale=out_color_matrix=bt709,format=yuv420p",
                "-colorspace", "bt709", "-color_primaries", "bt709", "-color_trc", "bt709", "-f",
                "mp4", "-y", "file:" + file.string()});
  return words;
}

}  // namespace

struct VideoWriter::State {
  explicit State(fs::path target) : path(std::move(target)), partial(temporary_sibling(path)) {
    Pipe pipe = Pipe::create_for_sending();
    ffmpeg.emplace(arguments_for(partial), pipe.reader);
    input = std::move(pipe.writer);
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    ffmpeg.reset();
    std::error_code error;
    fs::remove(partial, error);
  }

  void send_all(std::string_view bytes) {
    if (input && warploom::send_all(*input, bytes)) return;
    end_input();
    fail_to_write();
  }

  bool end_input() {
    input.reset();
    return ffmpeg->succeeds();
  }

  [[noreturn]] void fail_to_write() const {
    fail(ErrorKind::io, "cannot write {} (ffmpeg says: {})", path.string(), ffmpeg->complaint());
  }

  fs::path path, partial;
  std::optional<File> input;
  std::optional<media::FfmpegProcess> ffmpeg;
  Shape shape;
  std::int64_t last_tick = -2;
  bool is_finished = false;
};

VideoWriter::VideoWriter(const fs::path& path) : state_(std::make_unique<State>(path)) {}
VideoWriter::VideoWriter(VideoWriter&&) noexcept = default;
VideoWriter& VideoWriter::operator=(VideoWriter&&) noexcept = default;
VideoWriter::~VideoWriter() = default;

void VideoWriter::write(const VideoFrame& frame) {
  State& s = *state_;
  const Image image = to_rgb(frame.image);
  if (s.is_finished) reject("{} is finished", s.path.string());
  if (!(std::abs(frame.time) < 1e9)) reject("a frame cannot be at {} seconds", frame.time);
  if (s.shape.empty()) {
    if (std::max(image.width(), image.height()) > max_side)
      reject("a video cannot have {}x{} pixels", image.width(), image.height());
    s.shape = image.array().shape();
    s.send_all(ivf_header(image));
  } else if (s.shape != image.array().shape()) {
    reject("a frame of {}x{} pixels cannot join a video of {}x{}", image.width(), image.height(),
           s.shape[1], s.shape[0]);
  }
  s.last_tick =
      std::max<std::int64_t>(s.last_tick + 2, std::llround(frame.time * written_ticks_a_second));
  const std::span pixels = image.pixels();
  s.send_all(little_endian_bytes(pixels.size(), 4) + little_endian_bytes(s.last_tick, 8));
  s.send_all({reinterpret_cast<const char*>(pixels.data()), pixels.size()});
}

void VideoWriter::finish() {
  State& s = *state_;
  if (s.shape.empty()) reject("{} has no frames", s.path.string());
  if (std::exchange(s.is_finished, true)) return;
  if (!s.end_input() || !s.ffmpeg->complaint().empty()) s.fail_to_write();
  std::error_code error;
  fs::rename(s.partial, s.path, error);
  if (error) fail_on_file("write", s.path, error.value());
}

}  // namespace warploom
