#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace warploom::server {

/// One part of a multipart form.
struct FormPart {
  std::string name, filename, content;
};

bool is_form(std::string_view content_type);

/// Throws ApiError for a form that is damaged or has too many parts.
std::vector<FormPart> parse_form(std::string_view content_type, std::string_view body);

}  // namespace warploom::server
