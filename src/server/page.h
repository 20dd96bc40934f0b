#pragma once

#include "server/request.h"

namespace warploom::server {

/// The page for "/", and its other files for "/page/NAME".
Answer page_file(std::string_view path);

}  // namespace warploom::server
