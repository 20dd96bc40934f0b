#include "import/onnx/wire.h"

#include <google/protobuf/arena.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

#include <climits>

#include "base/fail.h"
#include "formats/limits.h"

namespace warploom::onnx {
namespace {

using Wire = google::protobuf::internal::WireFormatLite;

/// Two bytes of a file can become an object of two hundred. A real node takes about a thousand.
constexpr std::size_t max_structure_bytes = 256 << 20;

google::protobuf::io::CodedInputStream stream_of(std::string_view bytes) {
  if (bytes.size() > INT_MAX) fail(ErrorKind::bad_data, "it is over protobuf's limit of 2 GiB");
  return google::protobuf::io::CodedInputStream(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
}

/// Feeds protobuf a block at a time, and ends early once the objects in its arena are too large.
class MeteredInput final : public google::protobuf::io::ZeroCopyInputStream {
 public:
  MeteredInput(std::string_view bytes, const google::protobuf::Arena* arena)
      : blocks_(bytes.data(), static_cast<int>(bytes.size()), 1 << 16), arena_(arena) {}

  bool is_spent() const {
    return arena_ != nullptr && arena_->SpaceAllocated() > max_structure_bytes;
  }

  bool Next(const void** data, int* size) override {
    return !is_spent() && blocks_.Next(data, size);
  }
  void BackUp(int count) override { blocks_.BackUp(count); }
  bool Skip(int count) override { return blocks_.Skip(count); }
  std::int64_t ByteCount() const override { return blocks_.ByteCount(); }

 private:
  google::protobuf::io::ArrayInputStream blocks_;
  const google::protobuf::Arena* arena_;
};

void parse(google::protobuf::MessageLite& message, std::string_view bytes) {
  MeteredInput input(bytes, message.GetArena());
  const bool parsed = message.ParseFromZeroCopyStream(&input);
  if (input.is_spent()) {
    fail(ErrorKind::unsupported, "its nodes and ports take more than {} MiB, which is the limit",
         max_structure_bytes >> 20);
  }
  if (!parsed) fail(ErrorKind::bad_data, "it is damaged, or nests more than 100 levels deep");
}

}  // namespace

void fail_to_parse() { fail(ErrorKind::bad_data, "it is not an ONNX file, or is incomplete"); }

std::vector<std::string_view> parse_except(google::protobuf::MessageLite& message,
                                           std::string_view bytes, int field) {
  google::protobuf::io::CodedInputStream stream = stream_of(bytes);
  std::vector<std::string_view> kept;
  std::string rest;
  std::size_t parts = 0;
  for (int start = 0; start < std::ssize(bytes); start = stream.CurrentPosition()) {
    const std::uint32_t tag = stream.ReadTag();
    int size = 0;
    if (Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED) {
      if (!stream.ReadVarintSizeAsInt(&size) || !stream.Skip(size)) fail_to_parse();
      if (++parts > formats::max_entries) {
        fail(ErrorKind::unsupported,
             "it has more than {} nodes, tensors or other parts, which is the limit",
             formats::max_entries);
      }
    } else if (!Wire::SkipField(&stream, tag)) {
      fail_to_parse();
    }
    if (tag == Wire::MakeTag(field, Wire::WIRETYPE_LENGTH_DELIMITED)) {
      kept.push_back(bytes.substr(stream.CurrentPosition() - size, size));
    } else {
      rest += bytes.substr(start, stream.CurrentPosition() - start);
    }
  }
  parse(message, rest);
  return kept;
}

void refuse_cut_file(std::string_view bytes) {
  if (!bytes.starts_with('\x08')) return;
  google::protobuf::io::CodedInputStream stream = stream_of(bytes);
  for (std::size_t part = 0; part < formats::max_entries; ++part) {
    const std::uint32_t tag = stream.ReadTag();
    int size = 0;
    if (Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
      if (!Wire::SkipField(&stream, tag)) return;
    } else if (!stream.ReadVarintSizeAsInt(&size)) {
      return;
    } else if (const std::int64_t start = stream.CurrentPosition(); !stream.Skip(size)) {
      fail(ErrorKind::bad_data,
           "it is incomplete: it has {} bytes and should have at least {}; delete it and download "
           "it again",
           bytes.size(), start + size);
    }
  }
}

}  // namespace warploom::onnx
