// The picture of any container, through the ffmpeg program, which also turns it upright.

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/parse.h"
#include "media/ffmpeg_process.h"
#include "media/timeline.h"
#include "media/video/frame_source.h"

namespace warploom::media {
namespace {

using nlohmann::json;

constexpr int ticks_a_second = 1'000'000;

std::string with_complaint(const FfmpegProcess& process) {
  const std::string complaint = process.complaint();
  return complaint.empty() ? "" : fmt::format(" (ffmpeg says: {})", complaint);
}

/// ffprobe writes numbers as strings, and rates as fractions.
double number_in(const json& object, const char* key) {
  const std::string text = object.value(key, "");
  double top = 0, bottom = 1;
  const char* end = text.data() + text.size();
  const char* rest = std::from_chars(text.data(), end, top).ptr;
  if (rest != end) std::from_chars(rest + 1, end, bottom);
  return bottom > 0 && top > 0 ? top / bottom : 0;
}

/// What ffprobe says of the first picture that is not a cover, and of the file's duration.
json probe_picture(ByteStream& input) {
  const std::string entries =
      "format=duration:stream=index,codec_name,width,height,nb_frames,"
      "avg_frame_rate,color_space,color_transfer";
  FfmpegProcess ffprobe("ffprobe", {}, input,
                        {"-of", "json", "-select_streams", "V", "-show_entries", entries},
                        Content::video);
  std::string text;
  while (const std::optional<std::string> line = ffprobe.read_line()) text += *line;
  const json report = json::parse(text, nullptr, false);
  if (!ffprobe.succeeds() || !report.is_object()) {
    fail(ErrorKind::bad_data, "{} is not video in a known format, or is damaged{}", input.name(),
         with_complaint(ffprobe));
  }
  for (json stream : report.value("streams", json::array())) {
    if (stream.value("width", 0) <= 0) continue;
    stream["duration"] = report.value("/format/duration"_json_pointer, "");
    return stream;
  }
  fail(ErrorKind::bad_data, "{} has no video track", input.name());
}

class VideoFile final : public FrameSource {
 public:
  VideoFile(const std::filesystem::path& path, Reporter reporter)
      : input_(path), reporter_(std::move(reporter)), picture_(probe_picture(input_)) {
    check_size(picture_.value("width", 0), picture_.value("height", 0));
    filters_ = colour_filters();
  }

  std::optional<VideoFrame> read() override {
    if (has_ended_) return std::nullopt;
    if (!ffmpeg_) start();
    while (const std::optional<std::string> line = ffmpeg_->read_line()) {
      if (!line->starts_with('#')) return read_frame(PacketLine(*line));
      if (!line->starts_with("#dimensions")) continue;
      std::string_view size = std::string_view(*line).substr(line->rfind(' '));
      width_ = PacketLine::take_number(size, 'x');
      height_ = PacketLine::take_number(size, 'x');
      check_size(width_, height_);
    }
    finish();
    return std::nullopt;
  }

  void seek(double time) override {
    ffmpeg_.reset();
    has_ended_ = false;
    start_ = time;
  }

  std::int64_t expected_frames() const override {
    const double stated = number_in(picture_, "nb_frames");
    const double count =
        stated > 0 ? stated
                   : number_in(picture_, "duration") * number_in(picture_, "avg_frame_rate");
    return std::llround(std::min(count, 1e15));
  }

 private:
  void check_size(std::int64_t width, std::int64_t height) const {
    if (width * height <= ImageReadOptions().max_pixels) return;
    fail(ErrorKind::unsupported, "{} has frames of {}x{} pixels, and the limit is {}",
         input_.name(), width, height, ImageReadOptions().max_pixels);
  }

  std::string colour_filters() const {
    const std::string transfer = picture_.value("color_transfer", "");
    std::string filters;
    if (transfer == "smpte2084" || transfer == "arib-std-b67") {
      if (ffmpeg_lists({"-filters"}, " zscale ")) {
        filters =
            "zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt709,tonemap=mobius:desat=0,"
            "zscale=t=bt709,format=gbrp,";
      } else {
        reporter_.warn(
            fmt::format("{} is HDR, and will look pale, as this ffmpeg lacks the filter zscale",
                        input_.name()));
      }
    }
    // Where a file does not name its matrix, players go by its size, and ffmpeg does not.
    const bool is_large = picture_.value("width", 0) >= 1280 || picture_.value("height", 0) > 576;
    const bool is_unnamed = picture_.value("color_space", "unknown") == "unknown";
    return fmt::format(
        "{}scale=w='round(iw*max(sar,1))':h='round(ih/"
        "min(sar,1))':in_color_matrix={}:flags=bicubic+"
        "accurate_rnd+full_chroma_int,format=rgb24",
        filters, is_large && is_unnamed ? "bt709" : "auto");
  }

  /// Two muxers share the pipe: for each frame, one writes a line and the other the pixels.
  void start() {
    const std::string skip =
        start_ > 0 ? fmt::format("select='gte(t,{:.6f})',", start_ - 2.0 / ticks_a_second) : "";
    std::vector<std::string> after = keeping_times(ticks_a_second);
    after.insert(after.end(),
                 {"-map", fmt::format("0:{}", picture_.value("index", 0)), "-vf", skip + filters_,
                  "-c:v", "rawvideo", "-threads", "1", "-f", "tee",
                  "[f=framecrc:flush_packets=1]pipe\\:1|[f=rawvideo:flush_packets=1]pipe\\:1"});
    ffmpeg_ = std::make_unique<FfmpegProcess>("ffmpeg", std::vector<std::string>{"-nostdin"},
                                              input_, after, Content::video);
  }

  VideoFrame read_frame(const PacketLine& packet) {
    if (packet.bytes <= 0 || packet.bytes != 3 * width_ * height_) fail_to_decode();
    Image image(static_cast<int>(width_), static_cast<int>(height_));
    if (std::cmp_less(ffmpeg_->read(image.mutable_pixels().data(), packet.bytes), packet.bytes))
      fail_to_decode();
    has_frames_ = true;
    return {static_cast<double>(packet.time) / ticks_a_second, std::move(image)};
  }

  void finish() {
    has_ended_ = true;
    if (!ffmpeg_->succeeds() || (!has_frames_ && start_ <= 0)) fail_to_decode();
    if (ffmpeg_->complaint().empty() || std::exchange(has_warned_, true)) return;
    reporter_.warn(
        fmt::format("{} is damaged or cut short{}", input_.name(), with_complaint(*ffmpeg_)));
  }

  [[noreturn]] void fail_to_decode() const {
    fail(ErrorKind::bad_data, "cannot decode {} ({}): it is damaged, or ffmpeg lacks its codec{}",
         input_.name(), picture_.value("codec_name", "unknown codec"), with_complaint(*ffmpeg_));
  }

  ByteStream input_;
  Reporter reporter_;
  json picture_;
  std::string filters_;
  std::unique_ptr<FfmpegProcess> ffmpeg_;
  double start_ = 0;
  std::int64_t width_ = 0, height_ = 0;
  bool has_frames_ = false, has_ended_ = false, has_warned_ = false;
};

}  // namespace

std::unique_ptr<FrameSource> open_video_file(const std::filesystem::path& path, Reporter reporter) {
  return std::make_unique<VideoFile>(path, std::move(reporter));
}

bool ffmpeg_lists(const std::vector<std::string>& request, std::string_view word) {
  FfmpegProcess ffmpeg(request, File::empty());
  while (const std::optional<std::string> line = ffmpeg.read_line()) {
    if (line->find(word) != std::string::npos) return true;
  }
  return false;
}

std::vector<std::string> keeping_times(int ticks) {
  // The flag was renamed in ffmpeg 5.1.
  static const bool is_renamed = ffmpeg_lists({"-h", "long"}, "-fps_mode");
  return {is_renamed ? "-fps_mode" : "-vsync", "passthrough", "-enc_time_base",
          fmt::format("1/{}", ticks)};
}

}  // namespace warploom::media
