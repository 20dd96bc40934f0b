#include "server/page.h"

#include <algorithm>
#include <array>

#include "page_text.h"

namespace warploom::server {
namespace {

constexpr const char* html = "text/html; charset=utf-8";
constexpr const char* style = "text/css; charset=utf-8";
constexpr const char* script = "text/javascript; charset=utf-8";

struct File {
  std::string_view path;
  const char* type;
  const char* text;
};

constexpr std::array files{
    File{"/", html, page_text::index},
    File{"/page/icon.svg", "image/svg+xml", page_text::icon},
    File{"/page/base.css", style, page_text::base},
    File{"/page/tasks.css", style, page_text::tasks},
    File{"/page/api.js", script, page_text::api},
    File{"/page/app.js", script, page_text::app},
    File{"/page/attachments.js", script, page_text::attachments},
    File{"/page/chat.js", script, page_text::chat},
    File{"/page/dom.js", script, page_text::dom},
    File{"/page/imagine.js", script, page_text::imagine},
    File{"/page/markdown.js", script, page_text::markdown},
    File{"/page/marked.js", script, page_text::marked},
    File{"/page/masks.js", script, page_text::masks},
    File{"/page/panel.js", script, page_text::panel},
    File{"/page/recorder.js", script, page_text::recorder},
    File{"/page/segment.js", script, page_text::segment},
    File{"/page/transcribe.js", script, page_text::transcribe},
};

/// With trusted types and no policy for them, the browser refuses to parse any string as HTML.
constexpr const char* content_policy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data: blob:; media-src blob:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

}  // namespace

Answer page_file(std::string_view path) {
  const auto* file = std::ranges::find(files, path, &File::path);
  if (file == files.end()) throw ApiError(404, "the page has no such file", "unknown_url");
  return {.body = file->text,
          .content_type = file->type,
          .headers = {{"Content-Security-Policy", content_policy},
                      {"X-Content-Type-Options", "nosniff"},
                      {"Cross-Origin-Opener-Policy", "same-origin"},
                      {"Cross-Origin-Resource-Policy", "same-origin"},
                      // Or the browser would look up the host of each link that a model writes.
                      {"X-DNS-Prefetch-Control", "off"},
                      {"Cache-Control", "no-cache"}}};
}

}  // namespace warploom::server
