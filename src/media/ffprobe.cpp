#include "media/ffprobe.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "media/ffmpeg_process.h"
#include "media/script.h"

namespace warploom::media {
namespace {

using nlohmann::json;

/// Of 100. Below it, ffmpeg is guessing from a few bytes that chance may give.
constexpr int least_score = 25;

/// ffprobe writes some numbers as strings.
double number_in(const json& object, const char* key) {
  const std::string text = object.value(key, "");
  double value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

json ask_ffprobe(ByteStream& stream) {
  FfmpegProcess ffprobe("ffprobe", {}, stream,
                        {"-of", "json", "-show_entries",
                         "format=format_name,probe_score,duration:stream=index,codec_type,"
                         "codec_name,width,sample_rate,channels,channel_layout:stream_disposition="
                         "default,attached_pic:stream_tags=language,title"});
  std::string text;
  while (const std::optional<std::string> line = ffprobe.read_line()) text += *line;
  json report = json::parse(text, nullptr, false);
  if (ffprobe.succeeds() && report.is_object() &&
      report.value("/format/probe_score"_json_pointer, 0) >= least_score) {
    return report;
  }
  std::string complaint = ffprobe.complaint();
  if (complaint.find("not on whitelist") != std::string::npos) {
    fail(ErrorKind::bad_data,
         "{} is not audio or video, but a playlist or another file with no sound of its own ({})",
         stream.name(), complaint.substr(1, complaint.find(' ') - 1));
  }
  if (!complaint.empty()) complaint = fmt::format(" (ffmpeg says: {})", complaint);
  fail(ErrorKind::bad_data, "{} is not audio in a known format, or is damaged{}", stream.name(),
       complaint);
}

/// Each programme of a broadcast has a picture and a clock of its own.
std::optional<int> video_of(const json& report, int audio) {
  json streams = report.at("streams");
  for (const json& programme : report.value("programs", json::array())) {
    const json members = programme.value("streams", json::array());
    const auto is_audio = [&](const json& member) { return member.value("index", -1) == audio; };
    if (std::any_of(members.begin(), members.end(), is_audio)) streams = members;
  }
  for (const json& stream : streams) {
    if (stream.value("codec_type", "") == "video" && stream.value("width", 0) > 0 &&
        stream.value("/disposition/attached_pic"_json_pointer, 0) == 0) {
      return stream.value("index", 0);
    }
  }
  return std::nullopt;
}

ProbedTrack read_track(const json& report, const json& stream) {
  ProbedTrack track;
  track.stream = stream.value("index", 0);
  track.channels = stream.value("channels", 0);
  track.rate = static_cast<int>(number_in(stream, "sample_rate"));
  track.is_default = stream.value("/disposition/default"_json_pointer, 0) != 0;
  track.channel_layout = stream.value("channel_layout", "");
  if (track.channel_layout == "unknown") track.channel_layout.clear();
  track.video_stream = video_of(report, track.stream);

  track.description = fmt::format("{}, {} channel{}", stream.value("codec_name", "unknown codec"),
                                  track.channels, track.channels == 1 ? "" : "s");
  for (const json& tag : stream.value("tags", json::object())) {
    if (tag != "und") track.description += ", " + one_line(tag.get<std::string>().substr(0, 80));
  }
  return track;
}

}  // namespace

ProbedFile probe(ByteStream& stream) {
  const json report = ask_ffprobe(stream);
  const json& format = report.at("format");
  ProbedFile file{.demuxer = format.value("format_name", "")};
  if (const double seconds = number_in(format, "duration"); seconds > 0) file.duration = seconds;
  for (const json& each : report.value("streams", json::array())) {
    if (each.value("codec_type", "") == "audio") file.tracks.push_back(read_track(report, each));
  }
  if (file.tracks.empty()) fail(ErrorKind::bad_data, "{} has no audio track", stream.name());
  return file;
}

}  // namespace warploom::media
