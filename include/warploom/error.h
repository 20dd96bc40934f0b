#pragma once

#include <stdexcept>
#include <string>

namespace warploom {

enum class ErrorKind {
  invalid_argument,  ///< The caller broke a rule of the call.
  not_found,         ///< A file, model or weight does not exist.
  bad_data,          ///< A file exists but is damaged or of the wrong kind.
  unsupported,       ///< The input is valid, and Warploom does not handle it.
  io,
  network,
  device,
  out_of_memory,
  internal,  ///< A bug in Warploom.
};

/// Every failure of the library. The message names the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace warploom
