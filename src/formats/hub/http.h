#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace warploom::formats {

enum class HttpFailure {
  none,
  unreachable,  ///< No connection was made.
  interrupted,  ///< The connection was cut or went silent; another try may work.
  refused,      ///< A bad address or certificate, which another try will not mend.
};

struct HttpResponse {
  HttpFailure failure = HttpFailure::none;
  std::string failure_message;

  int status = 0;
  std::map<std::string, std::string, std::less<>> headers;  ///< The names are in lower case.
  std::string redirect;                                     ///< An absolute address, or empty.
  std::chrono::seconds retry_after{};

  /// Empty if absent.
  std::string_view header(std::string_view name) const;
};

struct HttpRequest {
  std::string url;
  std::vector<std::string> headers;
  std::chrono::seconds timeout{};  ///< For silence, not for the whole transfer.

  /// These receive a successful response before its first byte, and then its body in pieces. They
  /// may throw. Without them, the request is a HEAD.
  std::function<void(const HttpResponse&)> on_start;
  std::function<void(std::string_view)> on_body;
};

/// Makes one request at a time, keeps its connections open, and follows no redirect by itself.
///
/// Linking libcurl would load 30 libraries, about 8 ms, at every start of a program that seldom
/// downloads. So it is loaded when the first client is made.
class HttpClient {
 public:
  explicit HttpClient(std::string ca_bundle);

  HttpResponse send(const HttpRequest& request);

 private:
  std::string ca_bundle_;
  std::unique_ptr<void, void (*)(void*)> handle_;
};

/// Percent-encodes all but the unreserved characters and those in `keep`.
std::string url_escape(std::string_view text, std::string_view keep = {});

}  // namespace warploom::formats
