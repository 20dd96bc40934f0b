#include "formats/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <exception>
#include <utility>

#include "base/fail.h"
#include "base/parse.h"
#include "base/shared_library.h"

namespace warploom::formats {
namespace {

/// The system's libcurl needs many libraries of its own, which would slow every start. Packages
/// hold a small one.
struct Curl {
  static const Curl& get() {
    static const Curl curl;
    return curl;
  }

#ifdef CURL_STATICLIB
#define WARPLOOM_CURL_FUNCTION(name) &name
#else
#define WARPLOOM_CURL_FUNCTION(name) library.find<decltype(name)>(#name)
  SharedLibrary library = SharedLibrary::require({"libcurl.so.4", "libcurl-gnutls.so.4"},
                                                 ErrorKind::network, "downloading needs libcurl");
#endif
  decltype(&curl_easy_init) init = WARPLOOM_CURL_FUNCTION(curl_easy_init);
  decltype(&curl_easy_cleanup) cleanup = WARPLOOM_CURL_FUNCTION(curl_easy_cleanup);
  decltype(&curl_easy_reset) reset = WARPLOOM_CURL_FUNCTION(curl_easy_reset);
  decltype(&curl_easy_setopt) set = WARPLOOM_CURL_FUNCTION(curl_easy_setopt);
  decltype(&curl_easy_perform) perform = WARPLOOM_CURL_FUNCTION(curl_easy_perform);
  decltype(&curl_easy_getinfo) info = WARPLOOM_CURL_FUNCTION(curl_easy_getinfo);
  decltype(&curl_easy_strerror) describe = WARPLOOM_CURL_FUNCTION(curl_easy_strerror);

  Curl() {
    const CURLcode code = (WARPLOOM_CURL_FUNCTION(curl_global_init))(CURL_GLOBAL_DEFAULT);
    if (code != CURLE_OK) fail(ErrorKind::network, "libcurl did not start: {}", describe(code));
  }
};

/// Empty where libcurl knows them. That of a package for Linux cannot: it takes the system's, and
/// on a system that has none, the package's own.
std::string trusted_certificates() {
#if defined(CURL_STATICLIB) && !defined(_WIN32)
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem"}) {
    if (std::error_code error; std::filesystem::exists(file, error)) return file;
  }
  return library_path().replace_filename("cacert.pem");
#else
  return {};
#endif
}

struct Transfer {
  const HttpRequest& request;
  HttpResponse response;
  std::exception_ptr exception;  ///< Held here, as it cannot pass through libcurl's C frames.
  bool has_started = false;

  void add_header(std::string_view line) {
    if (line.starts_with("HTTP/")) {
      // A proxy's answer, or an interim one, may come before the real response.
      take_until(line, ' ');
      response = {.status = static_cast<int>(parse_count(line.substr(0, 3)).value_or(0))};
    } else {
      const std::string name = to_lower(take_until(line, ':'));
      response.headers[name] = trim(line);
    }
  }

  void add_body(std::string_view bytes) {
    if (response.status / 100 != 2 || !request.on_body) return;
    if (!std::exchange(has_started, true)) request.on_start(response);
    request.on_body(bytes);
  }
};

template <void (Transfer::*Add)(std::string_view)>
std::size_t receive(char* data, std::size_t size, std::size_t count, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  try {
    (transfer.*Add)({data, size * count});
    return size * count;
  } catch (...) {
    transfer.exception = std::current_exception();
    return 0;
  }
}

HttpFailure classify(CURLcode code, bool connected) {
  switch (code) {
    case CURLE_OK: return HttpFailure::none;
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT: return HttpFailure::unreachable;
    case CURLE_OPERATION_TIMEDOUT:
      return connected ? HttpFailure::interrupted : HttpFailure::unreachable;
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM: return HttpFailure::interrupted;
    default: return HttpFailure::refused;
  }
}

/// The list that libcurl reads; it points into `lines`.
std::vector<curl_slist> link_headers(const std::vector<std::string>& lines) {
  std::vector<curl_slist> list(lines.size());
  for (std::size_t i = 0; i < lines.size(); ++i) {
    list[i] = {const_cast<char*>(lines[i].c_str()), i + 1 < lines.size() ? &list[i + 1] : nullptr};
  }
  return list;
}

}  // namespace

std::string_view HttpResponse::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view() : found->second;
}

HttpClient::HttpClient(std::string ca_bundle)
    : ca_bundle_(ca_bundle.empty() ? trusted_certificates() : std::move(ca_bundle)),
      handle_(Curl::get().init(), Curl::get().cleanup) {
  if (!handle_) fail(ErrorKind::network, "libcurl could not make a client");
}

HttpResponse HttpClient::send(const HttpRequest& request) {
  if (!request.url.starts_with("https://") && !request.url.starts_with("http://")) {
    return {HttpFailure::refused, "the address does not start with https:// or http://"};
  }
  const Curl& curl = Curl::get();
  CURL* handle = handle_.get();
  Transfer transfer{request};
  std::vector<curl_slist> headers = link_headers(request.headers);
  std::array<char, CURL_ERROR_SIZE> message{};
  const long timeout =
      std::min<long>(request.timeout.count(), 0xFFFF);  // As long as libcurl takes.

  curl.set(handle, CURLOPT_URL, request.url.c_str());
  curl.set(handle, CURLOPT_NOBODY, request.on_body ? 0L : 1L);
  curl.set(handle, CURLOPT_HTTPHEADER, headers.empty() ? nullptr : headers.data());
  curl.set(handle, CURLOPT_USERAGENT, "warploom/" WARPLOOM_VERSION);
  curl.set(handle, CURLOPT_NOSIGNAL, 1L);
  curl.set(handle, CURLOPT_BUFFERSIZE, 1L << 18);
  curl.set(handle, CURLOPT_CONNECTTIMEOUT, timeout);
  curl.set(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl.set(handle, CURLOPT_LOW_SPEED_TIME, timeout);
  curl.set(handle, CURLOPT_ERRORBUFFER, message.data());
  curl.set(handle, CURLOPT_HEADERFUNCTION, &receive<&Transfer::add_header>);
  curl.set(handle, CURLOPT_HEADERDATA, &transfer);
  curl.set(handle, CURLOPT_WRITEFUNCTION, &receive<&Transfer::add_body>);
  curl.set(handle, CURLOPT_WRITEDATA, &transfer);
  if (!ca_bundle_.empty()) curl.set(handle, CURLOPT_CAINFO, ca_bundle_.c_str());
  const CURLcode code = curl.perform(handle);

  HttpResponse& response = transfer.response;
  const char* redirect = nullptr;
  long bytes_sent = 0;
  curl.info(handle, CURLINFO_REDIRECT_URL, &redirect);
  curl.info(handle, CURLINFO_REQUEST_SIZE, &bytes_sent);
  curl_off_t retry_after = 0;
  curl.info(handle, CURLINFO_RETRY_AFTER, &retry_after);
  response.retry_after = std::chrono::seconds(retry_after);
  if (redirect != nullptr) response.redirect = redirect;
  curl.reset(handle);  // Forgets the pointers to these locals, and keeps the connections.
  if (transfer.exception) std::rethrow_exception(transfer.exception);
  response.failure = classify(code, bytes_sent > 0);
  if (code != CURLE_OK)
    response.failure_message = message[0] ? message.data() : curl.describe(code);
  return std::move(response);
}

std::string url_escape(std::string_view text, std::string_view keep) {
  std::string escaped;
  for (const char c : text) {
    const bool unreserved = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
                            (c >= '0' && c <= '9') || c == '-' || c == '.' || c == '_' || c == '~';
    if (unreserved || keep.find(c) != keep.npos) {
      escaped += c;
    } else {
      escaped += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return escaped;
}

}  // namespace warploom::formats
