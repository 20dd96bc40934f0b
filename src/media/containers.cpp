#include "media/containers.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <set>
#include <vector>

#include "base/fail.h"
#include "base/parse.h"
#include "media/decoder.h"

namespace warploom::media {
namespace {

using namespace std::string_view_literals;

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

/// The first place of one of `markers` that `accepts`. Headers are searched for, as the part before
/// one may be cut short.
std::optional<std::int64_t> find_first(ByteStream& stream,
                                       std::initializer_list<std::string_view> markers,
                                       std::int64_t from,
                                       const std::function<bool(std::int64_t)>& accepts) {
  constexpr std::int64_t step = 1 << 16, longest_marker = 16;
  for (std::int64_t offset = from; offset < stream.size().value_or(0); offset += step) {
    const std::string block = stream.peek(offset, step + longest_marker);
    std::set<std::int64_t> places;
    for (const std::string_view marker : markers) {
      for (std::size_t at = 0; (at = block.find(marker, at)) < step; ++at) {
        places.insert(offset + static_cast<std::int64_t>(at));
      }
    }
    if (const auto found = std::ranges::find_if(places, accepts); found != places.end()) {
      return *found;
    }
  }
  return std::nullopt;
}

/// A link opens with the first page of each of its streams, one directly after another. A file of
/// another format may follow a last page.
std::vector<std::int64_t> find_ogg_links(ByteStream& stream) {
  std::vector<std::int64_t> starts;
  std::int64_t end_of_last = -1;
  find_first(stream, {"OggS\0\2"sv, "OggS\0\4"sv, "OggS\0\5"sv}, 0, [&](std::int64_t page) {
    const std::string header = ogg_header_at(stream, page);
    const std::int64_t end = page + ogg_page_length(header);
    if (is_first_page(header)) {
      if (page != std::exchange(end_of_last, end)) starts.push_back(page);
      return false;
    }
    ByteStream rest = stream.rest(end);
    const bool is_foreign = rest.peek(0, 4) != "OggS" && starts_recording(rest);
    if (is_foreign) starts.push_back(end);
    return is_foreign;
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

/// Whether a file starts here, by more bytes than any length of compressed sound gives by chance.
bool surely_starts_file(ByteStream rest) {
  const std::string head = rest.peek(0, 64);
  const auto has = [&](std::string_view bytes) { return head.find(bytes) != head.npos; };
  if (head.starts_with("ID3")) return field(head, 3, 2) <= 4 && starts_recording(rest);
  if (head.starts_with("fLaC")) return (field(head, 4, 4) & ~0x80) == 34 << 24;
  if (head.starts_with("RIFF")) return has("WAVE") || has("AVI ");
  if (head.starts_with("FORM")) return has("AIF");
  if (head.starts_with(matroska_start))
    return has("\x42\x82\x84webm") || has("\x42\x82\x88matroska");
  // The version, and a block that is the first of its channels and has the first sample.
  if (head.starts_with("wvpk")) {
    return field(head, 9, 1) == 4 && field(head, 16, 4) == 0 && (field(head, 24, 4) & 0x800) != 0;
  }
  return head.starts_with("OggS\0\2"sv) || head.starts_with("caff\0\1"sv) ||
         (head.starts_with("\0\0\0"sv) && has("ftyp"));
}

/// For a format that states no length, such as FLAC, or Matroska that a browser wrote live.
std::optional<std::int64_t> find_next_file(ByteStream& stream, std::int64_t from) {
  std::int64_t start = 0;
  const auto accepts = [&](std::int64_t place) {
    start = stream.peek(place, 4) == "ftyp" ? place - 4 : place;
    return start >= from && surely_starts_file(stream.rest(start));
  };
  return find_first(stream,
                    {"ID3", "fLaC", "RIFF", "FORM", matroska_start, "wvpk", "OggS", "caff", "ftyp"},
                    from, accepts)
             ? std::optional(start)
             : std::nullopt;
}

/// Its metadata may hold the header of the file that it was made from.
std::int64_t end_of_flac_metadata(ByteStream& stream, std::int64_t start) {
  std::int64_t offset = start + 4;
  for (int blocks = 0; blocks < most_headers; ++blocks) {
    const std::string block = stream.peek(offset, 4);
    offset += 4 + big_endian_field(block, 1, 3);
    if (block.empty() || (block[0] & 0x80) != 0) break;
  }
  return offset;
}

/// Its blocks may hold such a header too. Those of a joined file count samples from 0 again.
std::int64_t end_of_wavpack(ByteStream& stream, std::int64_t offset) {
  for (bool has_sound = false;;) {
    const std::string block = stream.peek(offset, 32);
    if (!block.starts_with("wvpk")) return offset;
    if (field(block, 20, 4) > 0) {
      if (has_sound && field(block, 16, 4) == 0 && surely_starts_file(stream.rest(offset)))
        return offset;
      has_sound = true;
    }
    offset += chunk_header_bytes + field(block, 4, 4);
  }
}

/// Where the search for a file after this one begins, if it is sound alone and states no length.
std::optional<std::int64_t> end_of_headers(ByteStream& stream, std::int64_t start) {
  const std::string head = stream.peek(start, 8);
  if (head.starts_with("fLaC")) return end_of_flac_metadata(stream, start);
  if (head.starts_with("wvpk")) return end_of_wavpack(stream, start);
  // AAC, AC-3 and AMR.
  for (const std::string_view sync : {"\xFF\xF1", "\xFF\xF9", "\x0B\x77", "#!AMR"}) {
    if (head.starts_with(sync)) return start + 1;
  }
  return std::nullopt;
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
      const auto next =
          length_of == matroska_length ? find_next_file(stream, start + 1) : std::nullopt;
      start = next.value_or(size);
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
  std::vector<std::int64_t> ends;
  if (stream.peek(start, 4) == "OggS") {
    ends = find_ogg_links(stream);
  } else if (const std::optional<std::int64_t> from = end_of_headers(stream, start)) {
    if (const auto next = find_next_file(stream, *from)) ends.push_back(*next);
  } else {
    ends = find_containers(stream, start);
  }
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
