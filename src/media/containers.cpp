#include "media/containers.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <vector>

#include "base/fail.h"
#include "base/parse.h"
#include "media/decoder.h"

namespace warploom::media {
namespace {

constexpr std::int64_t chunk_header_bytes = 8;

std::int64_t field(std::string_view bytes, std::size_t offset, std::size_t size) {
  if (offset > bytes.size()) return 0;
  return static_cast<std::int64_t>(little_endian(bytes.substr(offset, size)));
}

std::int64_t big_endian_field(std::string_view bytes, std::size_t offset, std::size_t size) {
  const std::string_view part = bytes.substr(std::min(offset, bytes.size()), size);
  return field(std::string(part.rbegin(), part.rend()), 0, size);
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
         !is_named(stream.peek(end, 3)) && !is_named(stream.peek(end + size % 2, 3)) &&
         !has_signature(stream.peek(end, 16));
}

/// Discs and digital outputs carry DTS and AC-3 in place of 16-bit stereo samples.
bool is_bitstream(ByteStream& stream, std::string_view format, std::int64_t offset) {
  if (field(format, 2, 2) != 2 || field(format, 14, 2) != 16) return false;
  const std::string start = stream.peek(offset, 4096);
  // The sync words of DTS in 16 bits and in 14, and of IEC 61937.
  const std::int64_t sync = field(start, start.find_first_not_of('\0'), 4);
  return sync == 0x80017FFE || sync == 0xE8001FFF || sync == 0x4E1FF872;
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

/// The first place of `marker` that `accepts`. Headers are searched for, as the part before one may
/// be cut short.
std::optional<std::int64_t> find_first(ByteStream& stream, std::string_view marker,
                                       std::int64_t from,
                                       const std::function<bool(std::int64_t)>& accepts) {
  constexpr std::int64_t step = 1 << 16;
  for (std::int64_t offset = from; offset < stream.size().value_or(0); offset += step) {
    const std::string block = stream.peek(offset, step + marker.size() - 1);
    for (std::size_t at = 0; (at = block.find(marker, at)) != block.npos; ++at) {
      if (const auto place = offset + static_cast<std::int64_t>(at); accepts(place)) return place;
    }
  }
  return std::nullopt;
}

std::vector<std::int64_t> find_all(ByteStream& stream, std::string_view marker) {
  std::vector<std::int64_t> places;
  find_first(stream, marker, 0, [&](std::int64_t place) {
    places.push_back(place);
    return false;
  });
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

/// The length of an outermost box of a container, from its first bytes.
using BoxLength = std::int64_t (*)(std::string_view);

std::int64_t iff_length(std::string_view box) {
  if (!box.starts_with("RIFF") && !box.starts_with("FORM")) return 0;
  const std::int64_t size = box[0] == 'R' ? field(box, 4, 4) : big_endian_field(box, 4, 4);
  return chunk_header_bytes + size + size % 2;
}

std::int64_t mp4_length(std::string_view box) {
  const std::int64_t length = big_endian_field(box, 0, 4);
  return length == 1 ? big_endian_field(box, 8, 8) : length;
}

constexpr std::string_view matroska_start = "\x1A\x45\xDF\xA3";

/// An id of four bytes, and a size whose leading zeros count its further bytes.
std::int64_t matroska_length(std::string_view box) {
  const int bytes = std::countl_zero(static_cast<std::uint8_t>(field(box, 4, 1))) + 1;
  if (bytes > 8) return 0;
  const std::int64_t unknown = (std::int64_t{1} << 7 * bytes) - 1;
  const std::int64_t size = big_endian_field(box, 4, bytes) & unknown;
  return size == unknown ? 0 : 4 + bytes + size;
}

std::int64_t caf_length(std::string_view box) {
  if (box.starts_with("caff")) return 8;
  return box[0] != '\0' && field(box, 4, 1) == 0 ? 12 + big_endian_field(box, 4, 8) : 0;
}

/// Null unless `head` opens a container that states its length.
BoxLength box_length_for(std::string_view head) {
  if (head.size() < 12) return nullptr;
  if (head.substr(4, 4) == "ftyp") return mp4_length;
  if (head.starts_with(matroska_start)) return matroska_length;
  if (head.starts_with("caff")) return caf_length;
  // A long AVI goes on in chunks of the kind AVIX.
  if (iff_length(head) > 0 && head.substr(8, 4) != "AVIX") return iff_length;
  if (head.starts_with(".snd")) {
    return [](std::string_view box) {
      return big_endian_field(box, 4, 4) + big_endian_field(box, 8, 4);
    };
  }
  // ASF and Wave64.
  if (head.starts_with("\x30\x26\xB2\x75") || head.starts_with("riff\x2E\x91")) {
    return [](std::string_view box) { return field(box, 16, 8); };
  }
  return nullptr;
}

/// For Matroska that was written live, as by a browser, and so states no length.
std::optional<std::int64_t> find_matroska_header(ByteStream& stream, std::int64_t from) {
  return find_first(stream, matroska_start, from, [&](std::int64_t place) {
    const std::string header = stream.peek(place, 64);
    return header.find("\x42\x82\x84webm") != header.npos ||
           header.find("\x42\x82\x88matroska") != header.npos;
  });
}

/// Steps from box to box, as a film is too long to search.
std::vector<std::int64_t> find_containers(ByteStream& stream, std::int64_t start) {
  const std::int64_t size = stream.size().value_or(0);
  std::vector<std::int64_t> starts;
  for (BoxLength length_of = nullptr; start < size;) {
    const std::string box = stream.peek(start, 24);
    if (const BoxLength opened = box_length_for(box)) {
      length_of = opened;
      starts.push_back(start);
    } else if (length_of == nullptr) {
      break;
    } else if (ByteStream rest = stream.rest(start);
               box[0] != '\0' && iff_length(box) == 0 && starts_recording(rest)) {
      // Of another format. MP4's boxes and AVI's chunks are left out, as they may look like one.
      starts.push_back(start);
      break;
    }
    const std::int64_t length = length_of(box);
    if (length >= chunk_header_bytes && length <= size - start) {
      start += length;
    } else {
      start = length_of == matroska_length ? find_matroska_header(stream, start + 1).value_or(size)
                                           : size;
    }
  }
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
                   .is_bitstream = is_bitstream(stream, format, offset),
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
  std::vector<std::int64_t> ends = head == "OggS"   ? find_ogg_links(stream)
                                   : head == "fLaC" ? find_flac_streams(stream)
                                                    : find_containers(stream, start);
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
