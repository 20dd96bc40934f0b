#include "formats/hub/client.h"

#include <algorithm>
#include <array>
#include <thread>

#include "base/fail.h"
#include "base/parse.h"
#include "base/utf8.h"
#include "warploom/config.h"

namespace warploom::formats {
namespace {

constexpr int max_redirects = 10;

/// What the hub says about a file on a redirect, and the redirect's target does not repeat.
constexpr std::array<const char*, 3> hub_headers{"x-repo-commit", "x-linked-etag", "x-linked-size"};

std::string read_token(const HubSettings& settings) {
  std::string text = settings.token;
  if (text.empty() && path_exists(settings.token_file)) text = read_text_file(settings.token_file);
  std::string token(trim(text));
  if (std::ranges::any_of(token, [](char c) { return c <= ' ' || c > '~'; })) {
    reject("the hub token in {} holds spaces or other characters that no token has",
           settings.token.empty() ? settings.token_file.string() : "HF_TOKEN");
  }
  return token;
}

/// The scheme, host and port, with the slash that ends them.
std::string origin_of(const std::string& url) {
  return url.substr(0, url.find('/', url.find("//") + 2)) + "/";
}

bool worth_retrying(const HttpResponse& response) {
  if (response.failure != HttpFailure::none) return response.failure == HttpFailure::interrupted;
  return response.status == 408 || response.status == 429 || response.status >= 500;
}

std::string describe(const HttpResponse& response) {
  if (response.failure != HttpFailure::none) return response.failure_message;
  const std::string_view reason = response.header("x-error-message");
  return fmt::format("HTTP status {}{}{}", response.status, reason.empty() ? "" : ", ",
                     repair_utf8(reason.substr(0, 200)));
}

std::string_view first_header(const HttpResponse& response, const char* name, const char* other) {
  return response.header(response.headers.contains(name) ? name : other);
}

std::string_view unquoted(std::string_view etag) {
  if (etag.starts_with("W/")) etag.remove_prefix(2);
  if (etag.starts_with('"')) etag.remove_prefix(1);
  if (etag.ends_with('"')) etag.remove_suffix(1);
  return etag;
}

/// Where in the file this response's body starts. It must run from there to the file's end, which
/// keeps a login page or another version of the file out of the cache.
std::int64_t body_offset(const HttpResponse& response, const HubFile& file, std::int64_t asked) {
  const std::int64_t offset = response.status == 206 ? asked : 0;
  const std::string range = fmt::format("bytes {}-{}/{}", offset, file.size - 1, file.size);
  if (response.status == 206 && response.header("content-range") != range) {
    fail(ErrorKind::network, "asked for {} of {}, the server sent \"{}\"", range, file.name,
         repair_utf8(response.header("content-range")));
  }
  const std::optional<std::int64_t> length = parse_count(response.header("content-length"));
  if (length && *length != file.size - offset) {
    fail(ErrorKind::network, "the server offers {} bytes of {}, where {} were announced", *length,
         file.name, file.size - offset);
  }
  return offset;
}

}  // namespace

HubClient::HubClient(HubId id, HubSettings settings, Reporter reporter)
    : id_(std::move(id)),
      settings_(std::move(settings)),
      reporter_(std::move(reporter)),
      token_(read_token(settings_)),
      http_(settings_.ca_bundle) {}

HubFile HubClient::query(const std::string& name, const std::string& revision) {
  const HttpRequest request{.url = url_of(name, revision), .timeout = settings_.query_timeout};
  HttpResponse response = follow(request);
  for (int failures = 1; worth_retrying(response); ++failures) {
    pause_or_give_up(response, name, failures);
    response = follow(request);
  }

  HubFile file{.name = name, .commit = std::string(response.header("x-repo-commit"))};
  const std::string_view code = response.header("x-error-code");
  if (response.status == 404 && (code.empty() || code == "EntryNotFound")) {
    if (!is_commit(file.commit)) file.commit.clear();
    return file;
  }
  if (response.failure != HttpFailure::none || response.status >= 400) fail_on(response, name);

  file.exists = true;
  file.etag = unquoted(first_header(response, "x-linked-etag", "etag"));
  file.size = parse_count(first_header(response, "x-linked-size", "content-length")).value_or(-1);
  if (!is_commit(file.commit) || !is_etag(file.etag) || file.size < 0) {
    fail(ErrorKind::network,
         "{} does not answer as a model hub does: it gave no valid commit, etag and size for {}; "
         "check HF_ENDPOINT and any proxy",
         settings_.endpoint, name);
  }
  return file;
}

std::vector<std::string> HubClient::list(const std::string& revision) {
  constexpr std::size_t longest_answer = 16 << 20;
  std::string body;
  const HttpResponse response = follow(
      {.url = fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint, id_.repository(),
                          url_escape(revision)),
       .timeout = settings_.query_timeout,
       .on_body = [&](const HttpResponse& /*response*/, std::string_view bytes) {
         body += bytes;
         if (body.size() <= longest_answer) return;
         fail(ErrorKind::network, "the list of the files of {} has no end", id_.repository());
       }});
  std::vector<std::string> names;
  if (response.failure != HttpFailure::none || response.status != 200) return names;
  const Config answer = Config::parse(body, "the hub's description of " + id_.repository());
  for (const Config& file : answer.objects("siblings")) names.push_back(file.string("rfilename"));
  return names;
}

void HubClient::download(const HubFile& file, const File& partial) {
  const std::string task = fmt::format("Downloading {}/{}", id_.repository(), file.name);
  if (partial.size() > file.size) partial.truncate(0);
  std::int64_t done = partial.size();
  std::int64_t furthest = done;
  for (int failures = 0; done < file.size;) {
    HttpRequest request{.url = url_of(file.name, file.commit),
                        .timeout = settings_.download_timeout};
    if (done > 0) request.headers.push_back(fmt::format("Range: bytes={}-", done));
    bool started = false;
    request.on_body = [&](const HttpResponse& response, std::string_view bytes) {
      // A server that ignores the range starts again from the top.
      if (!std::exchange(started, true)) partial.truncate(done = body_offset(response, file, done));
      if (std::ssize(bytes) > file.size - done) {
        partial.truncate(0);
        fail(ErrorKind::network, "the server sent more than the {} bytes announced for {}",
             file.size, file.name);
      }
      partial.write(bytes);
      done += std::ssize(bytes);
      reporter_.progress(
          {task, static_cast<double>(done), static_cast<double>(file.size), "bytes"});
    };

    HttpResponse response = follow(std::move(request));
    if (done == file.size) break;
    if (response.failure == HttpFailure::none && response.status < 300) {
      response.failure = HttpFailure::interrupted;
      response.failure_message = fmt::format("it ended after {} of {} bytes", done, file.size);
    }
    // The hub answered a moment ago, so a lost network is worth waiting for too.
    if (!worth_retrying(response) && response.failure != HttpFailure::unreachable) {
      fail_on(response, file.name);
    }
    // A poor connection may take any number of tries, as long as each gets further.
    failures = done > furthest ? 1 : failures + 1;
    furthest = std::max(furthest, done);
    pause_or_give_up(response, file.name, failures);
  }
}

std::string HubClient::url_of(const std::string& name, const std::string& revision) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, id_.repository(),
                     url_escape(revision), url_escape(name, "/"));
}

HttpResponse HubClient::follow(HttpRequest request) {
  HttpResponse earlier;
  for (int hops = 0; hops <= max_redirects; ++hops) {
    HttpRequest hop = request;
    hop.headers.emplace_back("Accept-Encoding: identity");
    if (!token_.empty() && hop.url.starts_with(origin_of(settings_.endpoint))) {
      hop.headers.push_back("Authorization: Bearer " + token_);
    }
    HttpResponse response = http_.send(hop);
    for (const char* name : hub_headers) {
      if (earlier.headers.contains(name)) response.headers[name] = earlier.header(name);
    }
    // A query that has its answer need not go on to the CDN.
    const bool answered = !request.on_body && std::ranges::all_of(hub_headers, [&](auto* name) {
      return response.headers.contains(name);
    });
    if (response.redirect.empty() || answered) return response;
    if (hop.url.starts_with("https://") && !response.redirect.starts_with("https://")) {
      return {HttpFailure::refused, "it redirects to an address without encryption"};
    }
    request.url = response.redirect;
    earlier = std::move(response);
  }
  return {HttpFailure::refused, "it redirects without end"};
}

void HubClient::pause_or_give_up(const HttpResponse& response, const std::string& name,
                                 int failures) const {
  if (failures >= settings_.attempts) {
    fail(ErrorKind::network, "cannot download {} of {} from {} in {} tries: {}; {}", name,
         id_.repository(), settings_.endpoint, failures, describe(response),
         response.status == 429 ? "wait a while, or set HF_TOKEN for a higher rate limit"
                                : "run again to resume");
  }
  const std::chrono::milliseconds asked = std::chrono::seconds(
      std::min<std::int64_t>(parse_count(response.header("retry-after")).value_or(0), 60));
  const auto pause = std::max(asked, settings_.first_pause * (1 << (failures - 1)));
  reporter_.warn(fmt::format("downloading {} failed ({}); trying again in {:.1f} s", name,
                             describe(response), std::chrono::duration<double>(pause).count()));
  std::this_thread::sleep_for(pause);
}

void HubClient::fail_on(const HttpResponse& response, const std::string& name) const {
  const std::string model = id_.repository();
  const std::string_view code = response.header("x-error-code");
  const std::string_view about_token = token_.empty()
                                           ? "set HF_TOKEN to a token of an account with access"
                                           : "check that your token is valid and has access";
  if (response.failure == HttpFailure::unreachable) {
    throw HubUnreachable(
        fmt::format("cannot reach {} for {} of {}: {}; check the network and HF_ENDPOINT, or give "
                    "a local folder",
                    settings_.endpoint, name, model, describe(response)));
  }
  if (code == "GatedRepo") {
    fail(ErrorKind::network, "the model {} is gated: accept its terms at {}/{}, and {}", model,
         settings_.endpoint, model, about_token);
  }
  if (code == "RevisionNotFound") {
    fail(ErrorKind::not_found, "the model {} has no branch, tag or commit \"{}\"", model,
         id_.revision);
  }
  // The hub does not tell strangers whether a model is private or absent.
  if (code == "RepoNotFound" || response.status == 401 || response.status == 403) {
    fail(ErrorKind::not_found,
         "the model \"{}\" is not a local path, and was not found at {} ({}); check the spelling, "
         "and if it is private or gated, {}",
         model, settings_.endpoint, describe(response), about_token);
  }
  fail(ErrorKind::network, "cannot download {} of {} from {}: {}", name, model, settings_.endpoint,
       describe(response));
}

}  // namespace warploom::formats
