#pragma once

// Placing packets of sound on their container's clock.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <string>
#include <utility>

#include "base/files.h"
#include "base/parse.h"

namespace warploom::media {

/// In seconds: a packet may be this far from its time, as containers round times.
constexpr double jitter = 0.1;

/// In seconds: in a broadcast, a longer step is a change of clock, unless the picture went on.
constexpr double longest_step = 10;

/// A line of ffmpeg's framecrc muxer: "stream, dts, pts, duration, bytes, checksum".
struct PacketLine {
  explicit PacketLine(std::string_view line) {
    std::array<std::int64_t, 5> fields{};
    for (std::int64_t& field : fields) field = take_number(line, ',');
    time = fields[1];
    bytes = fields[4];
  }

  static std::int64_t take_number(std::string_view& text, char separator) {
    return std::strtoll(std::string(take_until(text, separator)).c_str(), nullptr, 10);
  }

  std::int64_t time = 0, bytes = 0;
};

/// The times of the picture, from a list of its packets that is still being written.
class VideoClock {
 public:
  /// For how long the picture ran between two times, in seconds. Later calls ask about later times.
  double running_time(const File& list, double from, double to) {
    double total = 0;
    std::string block(1 << 16, '\0');
    while (true) {
      std::string_view lines(block.data(), list.read_at(offset_, block.data(), block.size()));
      lines = lines.substr(0, lines.rfind('\n') + 1);
      if (lines.empty()) return total;
      offset_ += std::ssize(lines);
      while (!lines.empty()) {
        const double step = advance(take_until(lines, '\n'));
        if (time_ > from && time_ <= to && step > 0 && step < longest_step) total += step;
      }
    }
  }

 private:
  double advance(std::string_view line) {
    if (line.starts_with("#tb 0:")) {  // Such as "#tb 0: 1/90000".
      take_until(line, ':');
      tick_ = static_cast<double>(PacketLine::take_number(line, '/'));
      tick_ /= static_cast<double>(PacketLine::take_number(line, '/'));
    }
    if (line.empty() || line.starts_with('#')) return 0;
    const double before = std::exchange(time_, static_cast<double>(PacketLine(line).time) * tick_);
    return time_ - before;
  }

  std::int64_t offset_ = 0;
  double tick_ = 0, time_ = 0;
};

/// Decides where packets of sound go, in frames.
class Timeline {
 public:
  struct Packet {
    std::int64_t time = 0, frames = 0;
    std::optional<std::int64_t> next_time;
  };

  explicit Timeline(int rate) : rate_(rate) {}

  /// The silence to put before a packet or, if negative, how much of the packet comes too late.
  /// `video` lists the packets of the picture, if the clock may jump.
  std::int64_t place(const Packet& packet, const File* video) {
    const auto [time, frames, next_time] = packet;
    std::int64_t gap = time + shift_ - position_;
    // ffmpeg holds the time still where the clock went back, as at a join, and after a time that it
    // took in the wrong unit. Nothing is dropped.
    const bool is_held =
        last_time_ && (time <= *last_time_ + 1 || (next_time && *next_time <= time + 1));
    if (is_held || seconds(gap) < -1) rebase(gap, 0);
    if (last_time_) ignore_wrong_pace(gap, seconds(time - *last_time_ - last_frames_));
    if (video != nullptr && last_time_ && seconds(gap) > longest_step) {
      const double shown = video_clock_.running_time(*video, seconds(time - gap), seconds(time));
      if (seconds(gap) > shown + longest_step) rebase(gap, std::llround(shown * rate_));
    }
    if (last_time_ && std::abs(seconds(gap)) < jitter) gap = 0;
    gap = std::max(gap, -frames);
    position_ += gap + frames;
    last_time_ = time;
    last_frames_ = frames;
    return gap;
  }

 private:
  double seconds(std::int64_t frames) const { return static_cast<double>(frames) / rate_; }

  void rebase(std::int64_t& gap, std::int64_t true_gap) {
    shift_ += true_gap - std::exchange(gap, true_gap);
  }

  /// After a change of rate, ffmpeg may go on timing packets by the old one, so that each is off by
  /// the same `error`, in seconds. The container's next time may put that right.
  void ignore_wrong_pace(std::int64_t& gap, double error) {
    constexpr double rounding = 0.0015, longest_packet = 0.14;
    const bool is_on_time = std::abs(error) < rounding;
    const bool is_same = std::abs(error - std::exchange(last_error_, error)) < rounding;
    if (has_wrong_pace_ && is_on_time) rebase(gap, 0);
    has_wrong_pace_ = is_same && !is_on_time && std::abs(error) < longest_packet;
    if (has_wrong_pace_) gap = 0;
  }

  int rate_;
  std::int64_t position_ = 0, shift_ = 0, last_frames_ = 0;
  double last_error_ = 0;
  bool has_wrong_pace_ = false;
  std::optional<std::int64_t> last_time_;
  VideoClock video_clock_;
};

}  // namespace warploom::media
