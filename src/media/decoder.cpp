#include "media/decoder.h"

#include <algorithm>
#include <deque>
#include <string_view>

#include "base/fail.h"
#include "base/parse.h"
#include "media/containers.h"

namespace warploom::media {
namespace {

/// Where the audio starts, after any ID3v2 tags.
std::int64_t skip_tags(ByteStream& stream, std::int64_t offset = 0) {
  for (int tags = 0; tags < most_headers; ++tags) {
    const std::string tag = stream.peek(offset, 10);
    if (tag.size() < 10 || !tag.starts_with("ID3")) return offset;
    std::int64_t size = 0;
    for (const char byte : tag.substr(6)) size = size << 7 | (byte & 0x7F);
    const bool has_footer = (tag[5] & 0x10) != 0;
    offset += size + (has_footer ? 20 : 10);
  }
  fail(ErrorKind::bad_data, "{} is damaged: it starts with {} ID3 tags or more", stream.name(),
       most_headers);
}

/// Eleven set bits, then a version, layer, bit rate and sample rate that all exist.
bool is_mpeg_frame(std::string_view head) {
  if (head.size() < 4 || head[0] != '\xFF') return false;
  const auto second = static_cast<unsigned char>(head[1]);
  const auto third = static_cast<unsigned char>(head[2]);
  const int layer_bits = second >> 1 & 3;
  // Layer I is left out: it is long obsolete, and UTF-16 text starts with the same two bytes.
  return second >= 0xE0 && (second >> 3 & 3) != 1 && (layer_bits == 1 || layer_bits == 2) &&
         third >> 4 != 15 && (third >> 2 & 3) != 3;
}

bool is_aac(std::string_view head) {
  return head.starts_with("\xFF\xF1") || head.starts_with("\xFF\xF9");
}

/// MP3 may start with padding, or with the end of a frame if it was captured from a stream.
bool is_said_to_be_mp3(ByteStream& stream, std::int64_t start) {
  const std::string head = stream.peek(start, 16);
  return (start > 0 || to_lower(stream.name()).ends_with(".mp3")) && !has_signature(head) &&
         !is_aac(head);
}

/// One recording, in a stream that can seek.
std::unique_ptr<Decoder> open_recording(ByteStream stream, const DecodeOptions& options) {
  const std::int64_t start = skip_tags(stream);
  if (is_said_to_be_mp3(stream, start)) {
    try {
      return open_ffmpeg(stream, options);
    } catch (const Error&) {
      return open_mp3(std::move(stream), start, options.reporter);
    }
  }
  if (const std::optional<WavData> wav = find_wav_data(stream); wav && wav->is_bitstream) {
    return open_ffmpeg(std::move(stream), options);
  }
  // Of several streams in one Ogg file, libsndfile would show only the first.
  std::unique_ptr<Decoder> decoder = is_multiplexed_ogg(stream) ? nullptr : open_sndfile(stream);
  if (!decoder) return open_ffmpeg(std::move(stream), options);
  check_ogg_ending(stream, options.reporter);
  return decoder;
}

/// Recordings one after another. Each has its own headers, and may have its own codec.
class JoinedDecoder final : public Decoder {
 public:
  JoinedDecoder(ByteStream& stream, DecodeOptions options) : options_(std::move(options)) {
    open(stream);
  }

  AudioLayout layout() const override { return current_->layout(); }
  std::size_t read(std::span<float> samples) override { return current_->read(samples); }
  std::vector<Track> tracks() const override { return current_->tracks(); }

  std::optional<double> duration() const override {
    return later_.empty() ? current_->duration() : std::nullopt;
  }

  bool next_part() override {
    if (current_->next_part()) return true;
    if (std::optional<ByteStream> remainder = current_->remainder()) {
      open(*remainder);
      return true;
    }
    constexpr int most_skipped_in_a_row = 16;
    for (int skipped = 0; !later_.empty();) {
      ByteStream part = std::move(later_.front());
      later_.pop_front();
      try {
        open(part);
        return true;
      } catch (const Error& error) {
        // A capture may stop inside the headers of its last part.
        if (error.kind() != ErrorKind::bad_data || ++skipped > most_skipped_in_a_row) throw;
        options_.reporter.warn(fmt::format("skipping a part of a joined file: {}", error.what()));
      }
    }
    return false;
  }

 private:
  void open(ByteStream& stream) {
    const std::int64_t start = skip_tags(stream);
    const std::optional<WavData> wav = find_wav_data(stream);
    if (is_mpeg_frame(stream.peek(start, 4)) || (wav && wav->is_mp3)) {
      current_ = open_mp3(stream, wav ? wav->offset : start, options_.reporter);
    } else if (wav && wav->frame_bytes > 0 && !wav->is_bitstream) {
      current_ = open_wav(stream, *wav);
    } else {
      stream.make_seekable();
      const std::deque<ByteStream> parts = split_recordings(stream, start);
      later_.insert(later_.begin(), parts.begin() + 1, parts.end());
      current_ = open_recording(parts.front(), options_);
    }
  }

  DecodeOptions options_;
  std::unique_ptr<Decoder> current_;
  std::deque<ByteStream> later_;
};

}  // namespace

bool has_signature(std::string_view head) {
  using namespace std::string_view_literals;
  const auto has = [&](std::size_t offset, std::string_view bytes) {
    return head.size() >= offset && head.substr(offset).starts_with(bytes);
  };
  for (const std::string_view bytes :
       {"RIFF"sv, "RF64"sv, "fLaC"sv, "OggS"sv, "FORM"sv, "caff"sv, "wvpk"sv, "FLV\x01"sv,
        "#!AMR"sv, "\x1A\x45\xDF\xA3"sv, "\x30\x26\xB2\x75"sv, "\0\0\x01\xBA"sv,
        "\x06\x0E\x2B\x34"sv}) {
    if (has(0, bytes)) return true;
  }
  return has(4, "ftyp") || (has(0, "ID3") && has(4, "\0"sv));
}

bool starts_recording(ByteStream& stream) {
  const std::int64_t start = skip_tags(stream);
  const std::string head = stream.peek(start, 48);
  // Encoders put a length tag in the first frame.
  const bool is_tagged =
      start > 0 || head.find("Xing") != head.npos || head.find("Info") != head.npos;
  return has_signature(head) || (is_tagged && is_mpeg_frame(head));
}

std::optional<std::int64_t> find_file_after_mp3(ByteStream& stream, std::int64_t offset) {
  if (const std::string ape = stream.peek(offset, 16);
      ape.size() == 16 && ape.starts_with("APETAGEX")) {
    offset += 32 + static_cast<std::int64_t>(little_endian(ape.substr(12)));
  }
  if (stream.peek(offset, 3) == "TAG") offset += 128;
  const std::string head = stream.peek(skip_tags(stream, offset), 16);
  return has_signature(head) || is_aac(head) ? std::optional(offset) : std::nullopt;
}

std::unique_ptr<Decoder> open_decoder(ByteStream& stream, const DecodeOptions& options) {
  if (stream.peek(0, 1).empty()) {
    fail(ErrorKind::bad_data, "{} is empty (0 bytes), so it holds no audio", stream.name());
  }
  return std::make_unique<JoinedDecoder>(stream, options);
}

}  // namespace warploom::media
