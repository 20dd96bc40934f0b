// libmicrohttpd has a reader of forms, but it refuses those of common clients: .NET writes names
// without quotes, and Apache's HttpClient puts a charset after the boundary.

#include "server/form.h"

#include <fmt/core.h>

#include <optional>

#include "base/parse.h"
#include "server/api_error.h"

namespace warploom::server {
namespace {

constexpr std::size_t most_parts = 256, longest_boundary = 256, longest_headers = 16 << 10;

/// From a header such as `form-data; name="a;b"; filename=c`.
std::optional<std::string> parameter(std::string_view header, std::string_view name) {
  take_until(header, ';');
  while (!header.empty()) {
    const bool is_wanted = to_lower(trim(take_until(header, '='))) == name;
    std::string value;
    if (header.starts_with('"')) {
      for (header.remove_prefix(1); !header.empty() && header[0] != '"'; header.remove_prefix(1)) {
        if (header.starts_with("\\\"")) header.remove_prefix(1);
        value += header[0];
      }
      take_until(header, ';');
    } else {
      value = trim(take_until(header, ';'));
    }
    if (is_wanted) return value;
  }
  return std::nullopt;
}

/// `text` starts with the rest of its boundary's line.
FormPart parse_part(std::string_view text) {
  const std::size_t end = text.substr(0, longest_headers).find("\r\n\r\n");
  for (std::string_view headers = text.substr(0, end == text.npos ? 0 : end); !headers.empty();) {
    std::string_view line = take_until(headers, '\n');
    if (to_lower(take_until(line, ':')) != "content-disposition") continue;
    if (const std::optional<std::string> name = parameter(line, "name")) {
      return {*name, parameter(line, "filename").value_or(""), std::string(text.substr(end + 4))};
    }
  }
  throw ApiError(400, "each part of a form needs a Content-Disposition with a name");
}

}  // namespace

bool is_form(std::string_view content_type) {
  return to_lower(content_type).starts_with("multipart/form-data");
}

std::vector<FormPart> parse_form(std::string_view content_type, std::string_view body) {
  const std::string boundary = parameter(content_type, "boundary").value_or("");
  if (boundary.empty() || boundary.size() > longest_boundary) {
    throw ApiError(400, "the Content-Type of a form needs a valid boundary");
  }
  const std::string delimiter = "\r\n--" + boundary;
  const auto take_part = [&] {
    const std::size_t end = body.find(delimiter);
    if (end == body.npos) throw ApiError(400, "the form is incomplete, or has another boundary");
    const std::string_view part = body.substr(0, end);
    body.remove_prefix(end + delimiter.size());
    return part;
  };
  if (body.starts_with("--" + boundary)) {
    body.remove_prefix(boundary.size() + 2);
  } else {
    take_part();  // A preamble.
  }
  std::vector<FormPart> parts;
  while (!body.starts_with("--")) {
    if (parts.size() == most_parts) {
      throw ApiError(413, fmt::format("a form may have at most {} parts", most_parts),
                     "request_too_large");
    }
    parts.push_back(parse_part(take_part()));
  }
  return parts;
}

}  // namespace warploom::server
