#include "media/containers.h"

#include <algorithm>
#include <vector>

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
  const auto is_named = [](std::string_view chunk) {
    return std::ranges::all_of(chunk.substr(0, 3), [](char c) { return c >= ' ' && c <= '~'; });
  };
  // Others put zero. That is the true size if another chunk follows, and not samples.
  if (size == 0) {
    const std::string next = stream.peek(offset, chunk_header_bytes);
    return !is_named(next) || offset + chunk_header_bytes + field(next, 4, 4) > riff_end;
  }
  // A recorder that was killed leaves a size that is out of date, and past 4 GiB the size wraps.
  constexpr std::int64_t most_padding = 4096;
  const std::int64_t end = offset + size;
  return stream.size().value_or(0) > end + most_padding && riff_end <= end + 1 &&
         !is_named(stream.peek(end, 3)) && !is_named(stream.peek(end + size % 2, 3));
}

constexpr std::string_view ogg_page_start("OggS\0", 5);
constexpr std::size_t ogg_header_bytes = 27, most_ogg_segments = 255;
constexpr std::int64_t first_page_flag = 2, last_page_flag = 4;

/// The length of the Ogg page that `bytes` starts with, which may be more than is there.
std::int64_t ogg_page_length(std::string_view bytes) {
  const std::int64_t segments = field(bytes, ogg_header_bytes - 1, 1);
  std::int64_t length = static_cast<std::int64_t>(ogg_header_bytes) + segments;
  for (std::int64_t i = 0; i < segments; ++i) length += field(bytes, ogg_header_bytes + i, 1);
  return length;
}

std::string ogg_header_at(ByteStream& stream, std::int64_t offset) {
  return stream.peek(offset, ogg_header_bytes + most_ogg_segments);
}

bool is_first_page(std::string_view header) {
  return header.starts_with(ogg_page_start) && (field(header, 5, 1) & first_page_flag) != 0;
}

/// Where `marker` occurs. Headers are searched for, as the part before one may be cut short.
std::vector<std::int64_t> find_all(ByteStream& stream, std::string_view marker) {
  constexpr std::int64_t step = 1 << 20;
  std::vector<std::int64_t> places;
  for (std::int64_t offset = 0; offset < stream.size().value_or(0); offset += step) {
    const std::string block = stream.peek(offset, step + marker.size() - 1);
    for (std::size_t at = 0; (at = block.find(marker, at)) != block.npos; ++at) {
      places.push_back(offset + static_cast<std::int64_t>(at));
    }
  }
  return places;
}

/// A link opens with the first page of each of its streams, one directly after another.
std::vector<std::int64_t> find_ogg_links(ByteStream& stream) {
  const std::string marker = std::string(ogg_page_start) + static_cast<char>(first_page_flag);
  std::vector<std::int64_t> starts;
  std::int64_t end_of_last = -1;
  for (const std::int64_t page : find_all(stream, marker)) {
    if (page != end_of_last) starts.push_back(page);
    end_of_last = page + ogg_page_length(ogg_header_at(stream, page));
  }
  return starts;
}

/// Each opens with a block of 34 bytes, which may be marked as the last.
std::vector<std::int64_t> find_flac_streams(ByteStream& stream) {
  std::vector<std::int64_t> starts = find_all(stream, "fLaC");
  std::erase_if(starts, [&](std::int64_t start) {
    return (field(stream.peek(start, 8), 4, 4) & ~0x80) != 34 << 24;
  });
  return starts;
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
                   .is_mp3 = field(format, 0, 2) == mp3,
                   .file_end = riff_end};
      if (!is_placeholder(stream, size, offset, riff_end)) data.bytes = size;
      return data;
    }
    offset += size + size % 2;  // Chunks start at even offsets.
  }
  fail(ErrorKind::bad_data, "{} is damaged: it has no sound in its first {} chunks", stream.name(),
       most_headers);
}

std::deque<ByteStream> split_recordings(ByteStream& stream, std::int64_t start) {
  const std::string head = stream.peek(start, 4);
  std::vector<std::int64_t> ends;
  if (head == "OggS") ends = find_ogg_links(stream);
  if (head == "fLaC") ends = find_flac_streams(stream);
  std::erase_if(ends, [&](std::int64_t end) { return end <= start; });
  ends.push_back(stream.size().value_or(0));
  std::deque<ByteStream> parts;
  std::int64_t begin = 0;
  for (const std::int64_t end : ends) parts.push_back(stream.slice(std::exchange(begin, end), end));
  return parts;
}

bool is_multiplexed_ogg(ByteStream& stream) {
  const std::string first = ogg_header_at(stream, 0);
  return is_first_page(first) && is_first_page(ogg_header_at(stream, ogg_page_length(first)));
}

bool has_vorbis_order(ByteStream& stream) {
  constexpr std::size_t opus_mapping = 18;
  if (!is_first_page(ogg_header_at(stream, 0))) return false;
  // The first page has one segment.
  const std::string packet = stream.peek(ogg_header_bytes + 1, opus_mapping + 1);
  return !packet.starts_with("OpusHead") || field(packet, opus_mapping, 1) == 1;
}

void check_ogg_ending(ByteStream& stream, const Reporter& reporter) {
  constexpr std::int64_t longest_page = 65307;
  if (stream.peek(0, ogg_page_start.size()) != ogg_page_start) return;
  const std::string tail = stream.peek(
      std::max<std::int64_t>(stream.size().value_or(0) - longest_page, 0), longest_page);
  const std::string_view last =
      std::string_view(tail).substr(std::min(tail.rfind(ogg_page_start), tail.size()));
  if (ogg_page_length(last) > std::ssize(last) || (field(last, 5, 1) & last_page_flag) == 0) {
    reporter.warn(fmt::format("{} is cut short: its Ogg stream has no end", stream.name()));
  }
}

}  // namespace warploom::media
