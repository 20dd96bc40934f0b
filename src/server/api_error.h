#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace warploom::server {

/// As nginx has it. The client never sees it, but the metrics do.
constexpr int status_client_left = 499;

struct ApiError : std::runtime_error {
  ApiError(int status, const std::string& message, std::string code = {}, std::string param = {})
      : std::runtime_error(message),
        status(status),
        code(std::move(code)),
        param(std::move(param)) {}

  int status;
  std::string code, param;
};

}  // namespace warploom::server
