#include "server/body.h"

#include <brotli/decode.h>
#include <fmt/core.h>
#include <zlib.h>

#include <array>
#include <climits>
#include <memory>

#include "base/parse.h"
#include "server/api_error.h"

namespace warploom::server {
namespace {

using OnGrowth = std::function<void(std::size_t)>;
using Block = std::array<std::uint8_t, 16 << 10>;

[[noreturn]] void refuse_as_damaged(std::string_view format) {
  throw ApiError(400, fmt::format("the body is incomplete, or is not {}", format));
}

void append(std::string& text, const Block& block, std::size_t unused, const OnGrowth& on_growth) {
  on_growth(text.size() + block.size() - unused);
  text.append(reinterpret_cast<const char*>(block.data()), block.size() - unused);
}

std::string from_gzip(std::string& packed, const OnGrowth& on_growth) {
  check_body_size(packed.size(), UINT_MAX);
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(packed.data()),
                  .avail_in = static_cast<uInt>(packed.size())};
  constexpr int either_header = 32;
  if (inflateInit2(&stream, MAX_WBITS + either_header) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, inflateEnd);
  std::string text;
  for (Block block;;) {
    stream.next_out = block.data();
    stream.avail_out = block.size();
    const int result = inflate(&stream, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END) refuse_as_damaged("gzip or deflate");
    append(text, block, stream.avail_out, on_growth);
    if (result == Z_OK) continue;
    if (stream.avail_in == 0) return text;
    inflateReset(&stream);  // A gzip file may have several members.
  }
}

std::string from_brotli(const std::string& packed, const OnGrowth& on_growth) {
  const std::unique_ptr<BrotliDecoderState, void (*)(BrotliDecoderState*)> state(
      BrotliDecoderCreateInstance(nullptr, nullptr, nullptr), BrotliDecoderDestroyInstance);
  if (!state) throw std::bad_alloc();
  const auto* in = reinterpret_cast<const std::uint8_t*>(packed.data());
  std::size_t unread = packed.size();
  std::string text;
  for (Block block;;) {
    std::uint8_t* out = block.data();
    std::size_t unused = block.size();
    const BrotliDecoderResult result =
        BrotliDecoderDecompressStream(state.get(), &unread, &in, &unused, &out, nullptr);
    append(text, block, unused, on_growth);
    if (result == BROTLI_DECODER_RESULT_SUCCESS) return text;
    if (result != BROTLI_DECODER_RESULT_NEEDS_MORE_OUTPUT) refuse_as_damaged("Brotli");
  }
}

}  // namespace

void check_body_size(std::uint64_t bytes, std::uint64_t limit) {
  if (bytes <= limit) return;
  throw ApiError(413, fmt::format("the body may have at most {} bytes", limit),
                 "request_too_large");
}

std::string decompress(std::string_view content_encoding, std::string body,
                       const OnGrowth& on_growth) {
  const std::string encoding = to_lower(trim(content_encoding));
  if (encoding == "gzip" || encoding == "deflate") return from_gzip(body, on_growth);
  if (encoding == "br") return from_brotli(body, on_growth);
  return body;
}

}  // namespace warploom::server
