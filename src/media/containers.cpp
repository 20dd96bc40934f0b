#include "media/containers.h"

#include <algorithm>

#include "base/fail.h"
#include "base/parse.h"

namespace warploom::media {
namespace {

constexpr std::int64_t chunk_header_bytes = 8;

std::int64_t field(std::string_view bytes, std::size_t offset, std::size_t size) {
  if (offset > bytes.size()) return 0;
  return static_cast<std::int64_t>(little_endian(bytes.substr(offset, size)));
}

/// The size of a frame, or zero if the format chunk describes a compressed encoding.
int plain_frame_bytes(std::string_view format) {
  constexpr std::int64_t pcm = 1, ieee_float = 3, a_law = 6, mu_law = 7, extensible = 0xFFFE;
  const std::int64_t tag = field(format, field(format, 0, 2) == extensible ? 24 : 0, 2);
  const bool plain = tag == pcm || tag == ieee_float || tag == a_law || tag == mu_law;
  // Some programs state too small a size, which the channels and the bits then correct.
  const std::int64_t least = field(format, 2, 2) * (field(format, 14, 2) / 8);
  return plain ? static_cast<int>(std::max(field(format, 12, 2), least)) : 0;
}

bool is_placeholder(ByteStream& stream, std::int64_t size, std::int64_t offset,
                    std::int64_t riff_end) {
  // Writers that cannot seek back put a number at or just under 2^31 or 2^32.
  for (const std::int64_t limit : {std::int64_t{1} << 31, std::int64_t{1} << 32}) {
    if (size <= limit && size >= limit - (1 << 17)) return true;
  }
  if (size != 0) return false;
  // Others put zero. That is the true size if another chunk follows, and not samples.
  const std::string next = stream.peek(offset, chunk_header_bytes);
  const bool named =
      std::ranges::all_of(next.substr(0, 4), [](char c) { return c >= ' ' && c <= '~'; });
  return !named || offset + chunk_header_bytes + field(next, 4, 4) > riff_end;
}

/// The length of the Ogg page that `bytes` starts with, which may be more than is there.
std::size_t ogg_page_length(std::string_view bytes) {
  constexpr std::size_t header_bytes = 27;
  const auto segments = static_cast<std::size_t>(field(bytes, header_bytes - 1, 1));
  std::size_t length = header_bytes + segments;
  for (std::size_t i = 0; i < segments; ++i) length += field(bytes, header_bytes + i, 1);
  return length;
}

}  // namespace

std::optional<WavData> find_wav_data(ByteStream& stream) {
  const std::string riff = stream.peek(0, 12);
  if (!riff.starts_with("RIFF") || !riff.ends_with("WAVE")) return std::nullopt;
  const std::int64_t riff_end = chunk_header_bytes + field(riff, 4, 4);
  std::string format;
  std::int64_t offset = std::ssize(riff);
  for (int chunks = 0; chunks < most_headers; ++chunks) {
    const std::string chunk = stream.peek(offset, chunk_header_bytes);
    if (std::ssize(chunk) < chunk_header_bytes || chunk[0] == '\0') return std::nullopt;
    const std::int64_t size = field(chunk, 4, 4);
    offset += chunk_header_bytes;
    if (chunk.starts_with("fmt ")) {
      format = stream.peek(offset, std::min<std::int64_t>(size, 40));
    } else if (chunk.starts_with("data")) {
      constexpr std::int64_t mp3 = 0x55;
      WavData data{.offset = offset,
                   .frame_bytes = plain_frame_bytes(format),
                   .is_mp3 = field(format, 0, 2) == mp3};
      if (!is_placeholder(stream, size, offset, riff_end)) data.bytes = size;
      return data;
    }
    offset += size + size % 2;  // Chunks start at even offsets.
  }
  fail(ErrorKind::bad_data, "{} is damaged: it has no sound in its first {} chunks", stream.name(),
       most_headers);
}

void check_ogg_ending(ByteStream& stream, const Reporter& reporter) {
  constexpr std::string_view page_start("OggS\0", 5);
  constexpr std::int64_t longest_page = 65307;
  constexpr std::int64_t last_page_flag = 4;
  const std::string first = stream.peek(0, 27);
  if (!first.starts_with(page_start)) return;
  const std::string tail =
      stream.peek(std::max<std::int64_t>(*stream.size() - longest_page, 0), longest_page);
  const std::string_view last =
      std::string_view(tail).substr(std::min(tail.rfind(page_start), tail.size()));
  if (ogg_page_length(last) > last.size() || (field(last, 5, 1) & last_page_flag) == 0) {
    reporter.warn(fmt::format("{} is cut short: its Ogg stream has no end", stream.name()));
  } else if (field(last, 14, 4) != field(first, 14, 4)) {
    reporter.warn(fmt::format(
        "{0} holds several Ogg streams, and only the first is read; join them with `ffmpeg -i "
        "\"{0}\" audio.flac`",
        stream.name()));
  }
}

}  // namespace warploom::media
