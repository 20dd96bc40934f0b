#pragma once

// Protobuf's encoding, read within limits and without copying the weights.

#include <string_view>
#include <vector>

namespace google::protobuf {
class MessageLite;
}

namespace warploom::onnx {

[[noreturn]] void fail_to_parse();

/// Parses all of a message but one field, whose occurrences are returned where they lie. Protobuf
/// would copy them, and they hold the weights. If the message is in an arena, the size of that is
/// limited.
std::vector<std::string_view> parse_except(google::protobuf::MessageLite& message,
                                           std::string_view bytes, int field);

/// Throws if the file begins as a model does, and ends inside a part that states its length.
void refuse_cut_file(std::string_view bytes);

}  // namespace warploom::onnx
