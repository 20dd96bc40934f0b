#include "base/base64.h"

#include <google/protobuf/stubs/strutil.h>

namespace warploom {

std::string to_base64(std::string_view bytes) {
  std::string text;
  google::protobuf::Base64Escape({bytes.data(), bytes.size()}, &text);
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  std::string bytes;
  if (!google::protobuf::Base64Unescape({text.data(), text.size()}, &bytes)) return std::nullopt;
  return bytes;
}

}  // namespace warploom
