#include "media/decoder.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/fail.h"
#include "base/parse.h"
#include "media/containers.h"

namespace warploom::media {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::size_t offset;
  std::string_view bytes;
  ForeignFormat format;
};

constexpr std::array<Signature, 11> foreign_formats{{
    {4, "ftyp", {"MP4, M4A or MOV", "mov"}},
    {0, "\x1A\x45\xDF\xA3", {"WebM or Matroska", "matroska"}},
    {8, "AVI ", {"AVI", "avi"}},
    {0, "\x30\x26\xB2\x75", {"WMA or WMV", "asf"}},
    {0, "FLV\x01", {"FLV", "flv"}},
    {0, "\x00\x00\x01\xBA"sv, {"MPEG video", "mpeg"}},
    {0, "\x47\x40", {"MPEG transport stream", "mpegts"}},
    {0, "\xFF\xF1", {"AAC", "aac"}},
    {0, "\xFF\xF9", {"AAC", "aac"}},
    {0, "\x0B\x77", {"AC-3", "ac3"}},
    {0, "#!AMR", {"AMR", "amr"}},
}};

/// Where the audio starts, after any ID3v2 tags.
std::int64_t skip_tags(ByteStream& stream) {
  std::int64_t offset = 0;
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

bool matches(const Signature& signature, std::string_view head) {
  return head.size() >= signature.offset &&
         head.substr(signature.offset).starts_with(signature.bytes);
}

bool is_container(std::string_view head) {
  for (const char* signature : {"RIFF", "RF64", "fLaC", "OggS", "FORM", "caff"}) {
    if (head.starts_with(signature)) return true;
  }
  return false;
}

}  // namespace

bool has_signature(std::string_view head) {
  const auto is_telling = [&](const Signature& signature) {
    return signature.bytes.size() >= 4 && matches(signature, head);
  };
  const bool has_tag = head.size() > 4 && head.starts_with("ID3") && head[4] == 0;
  return has_tag || is_container(head) || std::ranges::any_of(foreign_formats, is_telling);
}

std::unique_ptr<Decoder> open_decoder(ByteStream stream, const Reporter& reporter) {
  if (stream.peek(0, 1).empty()) {
    fail(ErrorKind::bad_data, "{} is empty (0 bytes), so it holds no audio", stream.name());
  }
  const std::int64_t start = skip_tags(stream);
  const std::string head = stream.peek(start, 16);
  for (const Signature& signature : foreign_formats) {
    if (matches(signature, head)) return open_ffmpeg(std::move(stream), signature.format, reporter);
  }
  // Padding, or the end of a frame in a capture from a stream, may come before the first frame.
  const bool said_to_be_mp3 = start > 0 || to_lower(stream.name()).ends_with(".mp3");
  if (is_mpeg_frame(head) || (said_to_be_mp3 && !is_container(head))) {
    return open_mp3(std::move(stream), start, reporter);
  }
  if (const std::optional<WavData> data = find_wav_data(stream); data && data->is_mp3) {
    return open_mp3(std::move(stream), data->offset, reporter);
  }
  return open_sndfile(std::move(stream), reporter);
}

}  // namespace warploom::media
