// One track of any container, through the ffmpeg program, on the container's clock. ffmpeg's own
// filter for filling gaps starts again from zero whenever the format changes, so ffmpeg only says
// when each packet is due.

#include <algorithm>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "media/decoder.h"
#include "media/ffmpeg_process.h"
#include "media/ffprobe.h"
#include "media/timeline.h"

namespace warploom::media {
namespace {

constexpr int most_channels = 1024;

/// Whether its layout starts with left, right and centre.
bool has_centre(const ProbedTrack& track) {
  const std::string_view layout = track.channel_layout;
  if (layout.empty()) return implies_centre(track.channels);
  if (layout.ends_with("(front)")) return layout.starts_with('7');
  return layout.find("(FL+FR+FC") != layout.npos || layout == "hexagonal" ||
         layout == "octagonal" || layout == "22.2" ||
         (layout.size() >= 3 && layout[0] >= '3' && layout[1] == '.' && layout != "3.0(back)");
}

bool is_mono_or_stereo(const ProbedTrack& track) {
  const std::string& layout = track.channel_layout;
  return layout == "mono" || layout == "stereo" || (layout.empty() && track.channels <= 2);
}

class FfmpegDecoder final : public Decoder {
 public:
  FfmpegDecoder(ByteStream input, DecodeOptions options)
      : input_(std::move(input)),
        options_(std::move(options)),
        file_(probe(input_)),
        track_(file_.tracks[std::min<std::size_t>(options_.track, file_.tracks.size() - 1)]),
        // Their clocks may jump, and ffmpeg starts them with the first stream that it is asked for.
        follows_video_(track_.video_stream && (file_.demuxer == "mpegts" ||
                                               file_.demuxer == "mpeg" || file_.demuxer == "ogg")),
        // The first format holds for all, and a programme in 5.1 may follow one in stereo.
        adds_centre_(!options_.keep_channels && is_mono_or_stereo(track_)),
        timeline_(track_.rate) {}

  AudioLayout layout() const override {
    if (track_.channels < 1 || track_.channels > most_channels || track_.rate < 1) {
      fail(ErrorKind::bad_data, "{} is damaged, or has no audio that ffmpeg can decode ({})",
           input_.name(), track_.description);
    }
    return {.rate = track_.rate,
            .channels = adds_centre_ ? 3 : track_.channels,
            .has_centre = adds_centre_ || has_centre(track_)};
  }

  std::vector<Track> tracks() const override { return {file_.tracks.begin(), file_.tracks.end()}; }
  std::optional<double> duration() const override { return file_.duration; }

  std::size_t read(std::span<float> samples) override {
    if (!ffmpeg_) start();
    std::size_t filled = 0;
    while (filled < samples.size() && (silence_ > 0 || !pending_.empty() || read_packet())) {
      const std::span<float> room = samples.subspan(filled);
      const std::size_t zeros = std::min(silence_, room.size());
      const std::size_t count = std::min(pending_.size(), room.size() - zeros);
      std::copy_n(pending_.begin(), count, std::fill_n(room.begin(), zeros, 0.0F));
      silence_ -= zeros;
      pending_ = pending_.subspan(count);
      filled += zeros + count;
    }
    return filled / layout().channels;
  }

 private:
  /// Two muxers share the pipe: for each packet, one writes a line and the other the samples.
  void start() {
    std::vector<std::string> before{"-nostdin"};
    std::vector<std::string> after{"-map", fmt::format("0:{}", track_.stream), "-c:a", "pcm_f32le",
                                   "-ar",  std::to_string(track_.rate)};
    if (adds_centre_) {
      after.insert(after.end(), {"-af", "aformat=channel_layouts=3.0"});
    } else if (track_.channel_layout.empty()) {
      after.insert(after.end(), {"-ac", std::to_string(track_.channels)});
    } else if (track_.channel_layout.find(' ') == std::string::npos) {
      after.insert(after.end(), {"-af", "aformat=channel_layouts=" + track_.channel_layout});
    }
    after.insert(
        after.end(),
        {"-f", "tee", "[f=framecrc:flush_packets=1]pipe\\:1|[f=f32le:flush_packets=1]pipe\\:1"});
    if (follows_video_) {
      before.insert(before.end(), {"-dts_delta_threshold", "1e6"});
      after.insert(after.end(),
                   {"-map", fmt::format("0:{}", track_.video_stream.value_or(0)), "-c:v", "copy",
                    "-copyinkf", "-flush_packets", "1", "-f", "framecrc", "pipe:3"});
    }
    ffmpeg_ = std::make_unique<FfmpegProcess>("ffmpeg", before, input_, after);
    next_ = read_line();
  }

  std::optional<PacketLine> read_line() {
    while (const std::optional<std::string> line = ffmpeg_->read_line()) {
      if (!line->starts_with('#')) return PacketLine(*line);
    }
    return std::nullopt;
  }

  bool read_packet() {
    if (!next_) {
      finish();
      return false;
    }
    const auto [time, bytes] = *next_;
    const std::int64_t channels = layout().channels;
    if (bytes < 0 || bytes > 1 << 30 || bytes % (channels * 4) != 0) fail_to_decode();
    packet_.resize(bytes / 4);
    if (std::cmp_less(ffmpeg_->read(packet_.data(), bytes), bytes)) fail_to_decode();
    const File* video = follows_video_ ? &ffmpeg_->side_output() : nullptr;
    next_ = read_line();
    const Timeline::Packet packet{time, std::ssize(packet_) / channels,
                                  next_ ? std::optional(next_->time) : std::nullopt};
    const std::int64_t gap = timeline_.place(packet, video) * channels;
    silence_ = std::max<std::int64_t>(gap, 0);
    pending_ = std::span(packet_).subspan(std::max<std::int64_t>(-gap, 0));
    return true;
  }

  void finish() {
    if (std::exchange(finished_, true)) return;
    const bool succeeded = ffmpeg_->succeeds();
    const std::string complaint = ffmpeg_->complaint();
    if (!succeeded || (packet_.empty() && !complaint.empty())) fail_to_decode();
    if (complaint.empty()) return;
    options_.reporter.warn(
        fmt::format("{} is damaged or cut short; ffmpeg says: {}", input_.name(), complaint));
  }

  [[noreturn]] void fail_to_decode() const {
    const std::string complaint = ffmpeg_->complaint();
    fail(ErrorKind::bad_data, "cannot decode {} ({}): it is damaged, or ffmpeg lacks its codec{}",
         input_.name(), track_.description,
         complaint.empty() ? "" : fmt::format(" (ffmpeg says: {})", complaint));
  }

  ByteStream input_;
  DecodeOptions options_;
  ProbedFile file_;
  ProbedTrack track_;
  bool follows_video_, adds_centre_;
  Timeline timeline_;
  std::unique_ptr<FfmpegProcess> ffmpeg_;
  std::optional<PacketLine> next_;
  std::vector<float> packet_;
  std::size_t silence_ = 0;  ///< Samples that come before `pending_`.
  std::span<const float> pending_;
  bool finished_ = false;
};

}  // namespace

std::unique_ptr<Decoder> open_ffmpeg(ByteStream stream, const DecodeOptions& options) {
  return std::make_unique<FfmpegDecoder>(std::move(stream), options);
}

}  // namespace warploom::media
