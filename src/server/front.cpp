#include "server/front.h"

#include <fmt/format.h>

#include <atomic>
#include <chrono>

#include "base/parse.h"
#include "server/connection.h"
#include "server/event_stream.h"
#include "warploom/error.h"

namespace warploom::server {
namespace {

using Clock = std::chrono::steady_clock;

struct Route {
  std::string_view path;
  Answer (*answer)(Service&, const Request&) = nullptr;  ///< Null for a route that takes GET.
};

constexpr std::string_view one_model = "/v1/models/";
constexpr auto routes = std::to_array<Route>({
    {"/v1/chat/completions", complete_chat},
    {"/v1/completions", complete_text},
    {"/v1/audio/transcriptions", transcribe_audio},
    {"/v1/audio/translations", translate_audio},
    {"/v1/images/generations", generate_images},
    {"/v1/images/edits", edit_images},
    {"/v1/segment", segment_image},
    {"/v1/models"},
    {"/health"},
    {"/metrics"},
});

const Route* find_route(std::string_view path) {
  if (path.starts_with(one_model)) path = "/v1/models";
  const auto found = std::ranges::find(routes, path, &Route::path);
  return found == routes.end() ? nullptr : &*found;
}

/// The time that it takes tells nothing of how much was right.
bool is_key(std::string_view given, std::string_view key) {
  std::size_t difference = given.size() ^ key.size();
  for (std::size_t i = 0; i < given.size(); ++i) {
    difference |= static_cast<unsigned char>(given[i] ^ key[i % key.size()]);
  }
  return difference == 0;
}

void check_access(const httplib::Request& in, const std::string& key) {
  if (key.empty()) {
    // Any page that a browser on this machine shows could otherwise use the server.
    if (!in.has_header("Origin")) return;
    throw ApiError(403, "requests from web pages need a server that has an API key");
  }
  const std::string header = in.get_header_value("Authorization");
  std::string_view given = header;
  if (to_lower(take_until(given, ' ')) != "bearer" || !is_key(given, key)) {
    throw ApiError(401, "the API key is missing or wrong; send 'Authorization: Bearer KEY'",
                   "invalid_api_key");
  }
}

/// Damaged data is the client's fault only if the client sent a file.
int status_of(ErrorKind kind, bool has_files) {
  switch (kind) {
    case ErrorKind::invalid_argument:
    case ErrorKind::unsupported: return 400;
    case ErrorKind::bad_data: return has_files ? 400 : 500;
    case ErrorKind::out_of_memory: return 503;
    default: return 500;
  }
}

void send_error(httplib::Response& out, const ApiError& error) {
  out.status = error.status;
  out.set_content(error.body(), "application/json");
  if (error.status == 429) out.set_header("Retry-After", "1");
  if (error.status == 401) out.set_header("WWW-Authenticate", "Bearer");
}

/// One request and its response. It lives until the last event of a stream has been sent.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(Front& front, const httplib::Request& in)
      : front_(front), in_(in), route_(find_route(in.path)) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() {
    is_dropped_ = true;
    events_.reset();
  }

  /// `reader` is null unless the method is POST.
  void respond(httplib::Response& out, const httplib::ContentReader* reader) {
    try {
      Answer answer = reader ? post(out, *reader) : get();
      out.status = 200;
      if (answer.events) return stream(out, std::move(answer.events));
      out.set_content(answer.body, answer.content_type);
    } catch (...) {
      send_error(out, current_error());
    }
    finish(out.status);
  }

 private:
  void check_route(bool is_post) const {
    if (in_.headers.size() > most_headers) {
      throw ApiError(431, fmt::format("a request may have {} headers", most_headers));
    }
    if (in_.path != "/health") check_access(in_, front_.settings.api_key);
    if (!route_) throw ApiError(404, fmt::format("there is no route {}", in_.path), "unknown_url");
    if (route_->answer ? !is_post : in_.method != "GET" && in_.method != "HEAD") {
      throw ApiError(
          405, fmt::format("{} takes only {}", route_->path, route_->answer ? "POST" : "GET"));
    }
  }

  Answer get() const {
    check_route(false);
    if (in_.path == "/health") {
      front_.admission.throw_if_closed();
      return {R"({"status":"ok"})"};
    }
    if (in_.path == "/metrics") {
      return {front_.service.metrics.text(front_.admission.in_flight()),
              "text/plain; version=0.0.4; charset=utf-8"};
    }
    return in_.path.starts_with(one_model)
               ? front_.service.describe_model(in_.path.substr(one_model.size()))
               : front_.service.list_models();
  }

  Answer post(const httplib::Response& out, const httplib::ContentReader& reader) {
    try {
      check_route(true);
      place_.emplace(front_.admission);
    } catch (const ApiError&) {
      read_parts(reader, false);  // A client that is still writing might not read the refusal.
      throw;
    }
    std::optional<std::vector<FormPart>> parts = read_parts(reader, true);
    if (!parts && (is_too_large_ || out.status == 413)) {
      throw ApiError(413,
                     fmt::format("the body may have at most {} bytes and {} parts",
                                 front_.settings.max_body, most_parts),
                     "request_too_large");
    }
    if (!parts) throw ApiError(400, "the body is incomplete, or not what its headers say");
    const int connection = current_connection();
    const auto client_left = [this, connection] { return is_dropped_ || has_hung_up(connection); };
    if (in_.is_multipart_form_data()) {
      request_.emplace(std::move(*parts), client_left);
    } else {
      request_.emplace(parts->front().content, client_left);
    }
    return route_->answer(front_.service, *request_);
  }

  /// A body that is no form is one part. The bytes are counted here, as cpp-httplib's own limit
  /// misses bodies that are chunked or compressed.
  std::optional<std::vector<FormPart>> read_parts(const httplib::ContentReader& reader, bool keep) {
    std::vector<FormPart> parts;
    std::uint64_t bytes = 0;
    const auto fits = [&](std::size_t more) {
      bytes += more;
      is_too_large_ = bytes > front_.settings.max_body || parts.size() > most_parts;
      return !is_too_large_;
    };
    const auto add_part = [&](const auto& part) {
      parts.push_back({part.name, part.filename, {}});
      return fits(part.name.size() + part.filename.size());
    };
    const auto add_bytes = [&](const char* data, std::size_t size) {
      if (keep) parts.back().content.append(data, size);
      return fits(size);
    };
    if (!in_.is_multipart_form_data()) parts.emplace_back();
    const bool has_body = in_.has_header("Content-Length") || in_.has_header("Transfer-Encoding");
    if (has_body && !(parts.empty() ? reader(add_part, add_bytes) : reader(add_bytes)))
      return std::nullopt;
    return parts;
  }

  void stream(httplib::Response& out, std::function<void(const Emit&)> work) {
    events_.emplace([this, work = std::move(work)](EventStream& events) { produce(events, work); });
    const std::string first = events_->take();
    if (first.empty() && early_error_) return send_error(out, *early_error_);
    out.set_header("Cache-Control", "no-cache");
    out.set_chunked_content_provider(
        "text/event-stream",
        [self = shared_from_this(), first](std::size_t, httplib::DataSink& sink) {
          for (std::string text = first; !text.empty(); text = self->events_->take()) {
            if (!sink.write(text.data(), text.size())) return false;
          }
          sink.done();
          return true;
        });
  }

  void produce(EventStream& events, const std::function<void(const Emit&)>& work) {
    // Clients go on at this event, so it is held back until their place is free again.
    constexpr std::string_view done = "[DONE]";
    bool has_begun = false, has_done = false;
    try {
      work([&](std::string_view data) {
        has_begun = true;
        has_done = data == done;
        if (!has_done) events.add(data);
      });
      finish(200);
      if (has_done) events.add(done);
    } catch (...) {
      const ApiError error = current_error();
      finish(error.status);
      if (has_begun) return events.add(error.body());
      early_error_ = error;
    }
  }

  ApiError current_error() const {
    try {
      throw;
    } catch (const ApiError& error) {
      return error;
    } catch (const Error& error) {
      return logged({status_of(error.kind(), request_ && request_->has_files()), error.what()});
    } catch (const std::bad_alloc&) {
      return logged({503, "the server is out of memory"});
    } catch (const std::exception& error) {
      return logged({500, error.what()});
    }
  }

  ApiError logged(ApiError error) const {
    if (error.status >= 500) front_.service.log.warn(fmt::format("{}: {}", label(), error.what()));
    return error;
  }

  std::string label() const { return std::string(route_ ? route_->path : "other"); }

  void finish(int status) {
    const std::chrono::duration<double> time = Clock::now() - start_;
    front_.service.metrics.add_request(label(), status, time.count());
    if (place_) place_->vacate();
  }

  static constexpr std::size_t most_parts = 256;

  Front& front_;
  const httplib::Request& in_;  ///< Valid only during `respond`.
  const Route* route_;
  Clock::time_point start_ = Clock::now();
  std::optional<Admission::Place> place_;
  bool is_too_large_ = false;
  std::atomic<bool> is_dropped_ = false;
  std::optional<Request> request_;
  std::optional<ApiError> early_error_;
  std::optional<EventStream> events_;
};

}  // namespace

void add_handlers(httplib::Server& http, Front& front) {
  using Handled = httplib::Server::HandlerResponse;
  http.set_pre_routing_handler([&front](const httplib::Request& in, httplib::Response& out) {
    // Compression would hold events back, and takes longer than it saves. Nothing here has ranges.
    auto& changeable = const_cast<httplib::Request&>(in);
    changeable.headers.erase("Accept-Encoding");
    changeable.ranges.clear();
    if (in.method == "POST") return Handled::Unhandled;
    std::make_shared<Exchange>(front, in)->respond(out, nullptr);
    return Handled::Handled;
  });
  http.Post("[\\s\\S]*", [&front](const httplib::Request& in, httplib::Response& out,
                                  const httplib::ContentReader& reader) {
    std::make_shared<Exchange>(front, in)->respond(out, &reader);
  });
  http.set_error_handler(
      httplib::Server::HandlerWithResponse([](const httplib::Request&, httplib::Response& out) {
        if (!out.body.empty()) return Handled::Unhandled;
        send_error(out, {out.status, "the request is not valid HTTP, or is too long"});
        return Handled::Handled;
      }));
}

}  // namespace warploom::server
