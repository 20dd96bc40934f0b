#include "server/page.h"

namespace warploom::server {

Answer page_file(std::string_view /*path*/) {
  throw ApiError(404, "there is no such page", "unknown_url");
}

}  // namespace warploom::server
