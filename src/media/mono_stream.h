#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "media/decoder.h"
#include "media/downmix.h"
#include "warploom/error.h"

struct soxr;

namespace warploom::media {

/// Throws an error of that kind unless it is a rate that can be resampled.
void require_rate(int rate, ErrorKind kind, std::string_view subject);

struct MonoOptions {
  std::string name;  ///< For messages.
  int rate = 0;
  std::optional<int> channel;  ///< The only one to take.
  bool favours_centre = true;
  Reporter reporter;
  std::size_t block_frames = 8192;
};

/// Pulls one block at a time through decoding, checking, mixing and resampling.
class MonoStream {
 public:
  MonoStream(std::unique_ptr<Decoder> decoder, MonoOptions options);

  int rate() const { return options_.rate; }
  std::optional<double> duration() const { return duration_; }

  /// Fills `samples` and returns how many it wrote, which is fewer only at the end.
  std::size_t read(std::span<float> samples);

 private:
  double seconds(std::int64_t frames) const { return static_cast<double>(frames) / layout_.rate; }

  void start_part();
  void decode_block();
  void check_length() const;
  void check_resampler(const char* error) const;
  std::size_t convert(std::span<float> output);

  std::unique_ptr<Decoder> decoder_;
  MonoOptions options_;
  std::optional<double> duration_;
  AudioLayout layout_;
  Downmix downmix_{layout_};
  std::unique_ptr<soxr, void (*)(soxr*)> resampler_;
  std::vector<float> stored_;
  std::vector<float> mono_;
  std::span<float> pending_;  ///< The part of `mono_` that is still to be resampled.
  double earlier_parts_ = 0;  ///< In seconds.
  std::int64_t decoded_ = 0;
  bool part_ended_ = false;
  bool ended_ = false;
  bool warned_ = false;
};

}  // namespace warploom::media
