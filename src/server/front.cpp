#include "server/front.h"

#include <fmt/chrono.h>

#include <system_error>

#include "base/parse.h"
#include "server/access.h"
#include "server/body.h"
#include "server/page.h"
#include "warploom/error.h"

namespace warploom::server {
namespace {

constexpr int most_headers = 100;
constexpr std::chrono::seconds longest_silence{5};

struct Route {
  std::string_view path;
  Answer (*answer)(Service&, const Request&) = nullptr;  ///< Null for a route that takes GET.
  Dialect dialect = Dialect::openai;
};

constexpr std::string_view one_model = "/v1/models/";
constexpr auto routes = std::to_array<Route>({
    {"/v1/chat/completions", complete_chat},
    {"/v1/completions", complete_text},
    {"/v1/responses", create_response, Dialect::responses},
    {"/v1/messages", create_message, Dialect::anthropic},
    {"/v1/messages/count_tokens", count_message_tokens, Dialect::anthropic},
    {"/v1/embeddings", create_embeddings},
    {"/v1/rerank", rerank_documents},
    {"/v2/rerank", rerank_documents},
    {"/v1/audio/transcriptions", transcribe_audio},
    {"/v1/audio/translations", translate_audio},
    {"/v1/images/generations", generate_images},
    {"/v1/images/edits", edit_images},
    {"/v1/segment", segment_image},
    {"/v1/models"},
    {"/health"},
    {"/metrics"},
    {"/"},
});

const Route* find_route(std::string_view path) {
  if (path.starts_with(one_model)) path = "/v1/models";
  if (path.starts_with("/page/")) path = "/";
  const auto found = std::ranges::find(routes, path, &Route::path);
  return found == routes.end() ? nullptr : &*found;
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

Response response_to(const ApiError& error, std::string body) {
  Response response{error.status, {{"Content-Type", "application/json"}}, std::move(body)};
  if (error.status == 429) response.headers.emplace_back("Retry-After", "1");
  if (error.status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

/// One request. The event loop receives it, and a worker answers it if it is a POST.
class Call final : public Handler, public std::enable_shared_from_this<Call> {
 public:
  Call(Front& front, std::shared_ptr<Exchange> exchange)
      : front_(front),
        exchange_(std::move(exchange)),
        route_(find_route(exchange_->path)),
        cors_(cors_headers(*exchange_, front.settings)) {
    record_.client_left = [this] { return exchange_->client_left(); };
    attempt([&] {
      if (exchange_->method == "OPTIONS")
        return respond({.headers = preflight_headers(*exchange_, front_.settings)});
      check_route();
      if (!route_->answer) return respond(get());
      check_body_size(parse_count(exchange_->header("Content-Length").value_or("")).value_or(0),
                      front_.settings.max_body);
      ticket_.emplace(front_.admission);
    });
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() override { finish(status_client_left); }

  bool on_body(std::string_view bytes) override {
    if (is_finished_) return false;
    attempt([&] {
      check_body_size(body_.size() + bytes.size(), front_.settings.max_body);
      ticket_->hold_bytes(bytes.size());
      body_ += bytes;
    });
    return true;
  }

  void on_end() override {
    if (is_finished_) return;
    attempt([&] {
      ticket_->take_place();
      front_.workers.run([self = shared_from_this()] { self->attempt([&] { self->post(); }); });
    });
  }

 private:
  void check_route() const {
    const std::string &method = exchange_->method, &path = exchange_->path;
    if (exchange_->header_count() > most_headers) {
      throw ApiError(431, fmt::format("a request may have {} headers", most_headers));
    }
    if (path != "/health" && label() != "/") check_access(*exchange_, front_.settings);
    if (!route_) throw ApiError(404, fmt::format("there is no route {}", path), "unknown_url");
    if (route_->answer ? method != "POST" : method != "GET" && method != "HEAD") {
      throw ApiError(
          405, fmt::format("{} takes only {}", route_->path, route_->answer ? "POST" : "GET"));
    }
  }

  Answer get() const {
    const std::string& path = exchange_->path;
    if (path == "/health") {
      front_.admission.throw_if_closed();
      return {R"({"status":"ok"})"};
    }
    if (path == "/metrics") {
      front_.service.metrics.set("requests_in_flight", {}, front_.admission.in_flight());
      return {front_.service.metrics_text(), "text/plain; version=0.0.4; charset=utf-8"};
    }
    if (route_->path == "/") return page_file(path);
    return path.starts_with(one_model)
               ? front_.service.describe_model(path.substr(one_model.size()))
               : front_.service.list_models();
  }

  Request read_request() {
    std::size_t held = body_.size();
    std::string body = decompress(exchange_->header("Content-Encoding").value_or(""),
                                  std::move(body_), [&](std::size_t size) {
                                    check_body_size(size, front_.settings.max_body);
                                    ticket_->hold_bytes(std::max(size, held) - held);
                                    held = std::max(size, held);
                                  });
    const std::string_view type = exchange_->header("Content-Type").value_or("");
    if (is_form(type)) return {parse_form(type, body), record_};
    return {std::move(body), record_};
  }

  void post() {
    const Request request = read_request();
    has_files_ = request.has_files();
    request.throw_if_client_left();
    Answer answer = route_->answer(front_.service, request);
    if (answer.events) return stream(answer.events);
    respond(std::move(answer));
  }

  void respond(Answer answer) {
    finish(200);
    answer.headers.emplace_back("Content-Type", answer.content_type);
    send({200, std::move(answer.headers), std::move(answer.body)});
  }

  void send(Response response) {
    response.headers.insert(response.headers.end(), cors_.begin(), cors_.end());
    exchange_->respond(std::move(response));
  }

  void stream(const std::function<void(const Emit&)>& work) {
    // Clients and proxies give up on silence, as during a long prompt or a long call.
    record_.keep_alive = [this] {
      if (Clock::now() - last_write_ >= longest_silence) write(": working\n\n");
    };
    std::optional<StreamEvent> last;
    work([&](StreamEvent event) {
      if (!event.is_last) return send_event(event);
      last = std::move(event);
    });
    finish(200);
    if (last) send_event(*last);
    begin_stream();
    exchange_->end();
  }

  /// As late as it can be, so that an error before the first event still gets its HTTP status.
  void begin_stream() {
    if (std::exchange(is_streaming_, true)) return;
    send({.headers = {{"Content-Type", "text/event-stream"}, {"Cache-Control", "no-cache"}},
          .is_stream = true});
  }

  void write(std::string_view bytes) {
    begin_stream();
    exchange_->write(bytes);
    last_write_ = Clock::now();
  }

  void send_event(const StreamEvent& event) {
    const std::string name = event.name.empty() ? "" : fmt::format("event: {}\n", event.name);
    write(fmt::format("{}data: {}\n\n", name, event.data));
  }

  /// Tells the client of whatever `step` throws.
  void attempt(const std::function<void()>& step) {
    try {
      step();
    } catch (...) {
      const ApiError error = current_error();
      finish(error.status);
      const StreamEvent event = error_event(error, route_ ? route_->dialect : Dialect::openai);
      if (!is_streaming_) return send(response_to(error, event.data));
      send_event(event);
      exchange_->end();
    }
  }

  ApiError current_error() const {
    try {
      throw;
    } catch (const ApiError& error) {
      return error;
    } catch (const ContextFull& error) {
      return {400, error.what(), "context_length_exceeded"};
    } catch (const Error& error) {
      return logged({status_of(error.kind(), has_files_), error.what()});
    } catch (const std::bad_alloc&) {
      return logged({503, "the server is out of memory"});
    } catch (const std::system_error& error) {
      if (error.code() != std::errc::resource_unavailable_try_again) {
        return logged({500, error.what()});
      }
      return logged({503, "the server cannot start a thread; its limit on processes is too low"});
    } catch (const std::exception& error) {
      return logged({500, error.what()});
    }
  }

  ApiError logged(ApiError error) const {
    if (error.status >= 500) front_.service.log.warn(fmt::format("{}: {}", label(), error.what()));
    return error;
  }

  std::string label() const { return std::string(route_ ? route_->path : "other"); }

  void log(int status, double seconds) const {
    const auto now = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
    const auto midnight = std::chrono::floor<std::chrono::days>(now);
    const std::chrono::year_month_day date(midnight);
    std::string line = fmt::format("{}-{:02}-{:02}T{:%T}Z route={} status={} seconds={:.3f}",
                                   int{date.year()}, unsigned{date.month()}, unsigned{date.day()},
                                   now - midnight, label(), status, seconds);
    if (!record_.model.empty()) line += " model=" + record_.model;
    for (const auto& [name, amount] : record_.work)
      line += fmt::format(" {}={:.10g}", name, amount);
    front_.settings.on_request(line);
  }

  void finish(int status) {
    if (std::exchange(is_finished_, true)) return;
    const double seconds = seconds_since(record_.start);
    Metrics& metrics = front_.service.metrics;
    metrics.count("requests_total", {{"route", label()}, {"status", std::to_string(status)}});
    metrics.add_time("request_duration_seconds", {{"route", label()}}, seconds);
    // Probes would drown the rest.
    if (status != 200 || route_ == nullptr || route_->answer) log(status, seconds);
    std::string().swap(body_);
    if (ticket_) ticket_->release();
  }

  Front& front_;
  std::shared_ptr<Exchange> exchange_;
  const Route* route_;
  Headers cors_;
  Record record_;
  Clock::time_point last_write_ = record_.start;
  std::optional<Admission::Ticket> ticket_;
  std::string body_;
  bool has_files_ = false, is_streaming_ = false, is_finished_ = false;
};

}  // namespace

std::shared_ptr<Handler> make_handler(Front& front, std::shared_ptr<Exchange> exchange) {
  return std::make_shared<Call>(front, std::move(exchange));
}

}  // namespace warploom::server
