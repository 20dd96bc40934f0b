#include "formats/hub/client.h"

#include <algorithm>
#include <array>
#include <thread>

#include "base/fail.h"
#include "base/parse.h"
#include "base/utf8.h"
#include "formats/hub/content_hash.h"
#include "warploom/config.h"

namespace warploom::formats {
namespace {

using std::chrono::seconds;

constexpr int max_redirects = 10;

/// The hub counts requests in windows of five minutes.
constexpr seconds longest_pause{600};

/// The silence that ends a question of one try.
constexpr seconds short_timeout{5};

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

/// The hub's header lists its quotas as "api";r=0;t=20: r requests remain for the next t seconds.
seconds asked_pause(const HttpResponse& response) {
  seconds pause = response.retry_after;
  for (std::string_view quotas = response.header("ratelimit"); !quotas.empty();) {
    std::map<std::string_view, std::optional<std::int64_t>> fields;
    for (std::string_view quota = take_until(quotas, ','); !quota.empty();) {
      std::string_view field = take_until(quota, ';');
      const std::string_view key = trim(take_until(field, '='));
      fields[key] = parse_count(trim(field));
    }
    if (fields["r"] == 0) pause = std::max(pause, seconds(fields["t"].value_or(0)));
  }
  return pause;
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

/// Where in the file this response's body starts. It must be the part that was asked for or else
/// the whole file, which keeps a login page or another version of the file out of the cache.
std::int64_t body_offset(const HttpResponse& response, const HubFile& file, std::int64_t first,
                         std::int64_t last) {
  const std::int64_t offset = response.status == 206 ? first : 0;
  const std::int64_t end = response.status == 206 ? last : file.size;
  const std::string range = fmt::format("bytes {}-{}/{}", offset, end - 1, file.size);
  if (response.status == 206 && response.header("content-range") != range) {
    fail(ErrorKind::network, "asked for {} of {}, the server sent \"{}\"", range, file.name,
         repair_utf8(response.header("content-range")));
  }
  const std::optional<std::int64_t> length = parse_count(response.header("content-length"));
  if (length && *length != end - offset) {
    fail(ErrorKind::network, "the server offers {} bytes of {}, where {} were announced", *length,
         file.name, end - offset);
  }
  return offset;
}

ContentHash hash_so_far(const HubFile& file, const File& partial) {
  ContentHash hash(file.etag, file.size);
  std::string block(1 << 20, '\0');
  for (std::int64_t at = 0; at < partial.size(); at += std::ssize(block)) {
    hash.add({block.data(), partial.read_at(at, block.data(), block.size())});
  }
  return hash;
}

}  // namespace

HubClient::HubClient(HubId id, HubSettings settings, Reporter reporter)
    : id_(std::move(id)),
      settings_(std::move(settings)),
      reporter_(std::move(reporter)),
      token_(read_token(settings_)),
      http_(settings_.ca_bundle) {}

HubFile HubClient::query(const std::string& name, const std::string& revision, Patience patience) {
  const HttpResponse response = ask({.url = url_of(name, revision)}, name, patience);
  HubFile file{.name = name, .commit = std::string(response.header("x-repo-commit"))};
  const std::string_view code = response.header("x-error-code");
  if (response.status == 404 && (code.empty() || code == "EntryNotFound")) {
    if (!is_commit(file.commit)) file.commit.clear();
    file.is_known_absent = !code.empty();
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

std::vector<std::string> HubClient::list(const std::string& revision, Patience patience) {
  constexpr std::size_t longest_answer = 16 << 20;
  std::string body;
  HttpRequest request{.url = fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint,
                                         id_.repository(), url_escape(revision))};
  request.on_start = [&](const HttpResponse& /*response*/) { body.clear(); };
  request.on_body = [&](std::string_view bytes) {
    body += bytes;
    if (body.size() <= longest_answer) return;
    fail(ErrorKind::network, "the list of the files of {} has no end", id_.repository());
  };
  const HttpResponse response = ask(std::move(request), "the list of files", patience);
  std::vector<std::string> names;
  if (response.failure != HttpFailure::none || response.status != 200) return names;
  const Config answer = Config::parse(body, "the hub's description of " + id_.repository());
  for (const Config& file : answer.objects("siblings")) names.push_back(file.string("rfilename"));
  return names;
}

void HubClient::download(const HubFile& file, const File& partial) {
  // The fault may lie in what an earlier run left, or be the network's, so there is a second try.
  for (bool is_first = true;; is_first = false) {
    if (partial.size() > file.size) partial.truncate(0);
    ContentHash hash = hash_so_far(file, partial);
    transfer(file, partial, file.size, hash);
    if (hash.matches()) return;
    partial.truncate(0);
    const std::string fault = fmt::format("{} of {} arrived damaged: it does not have the hash {}",
                                          file.name, id_.repository(), file.etag);
    if (!is_first) {
      fail(ErrorKind::network, "{} that {} states; nothing was kept, so check any proxy or mirror",
           fault, settings_.endpoint);
    }
    reporter_.warn(fault + "; downloading it again");
  }
}

void HubClient::download_start(const HubFile& file, const File& partial, std::int64_t size) {
  ContentHash unused(file.etag, file.size);
  transfer(file, partial, std::min(size, file.size), unused);
}

void HubClient::transfer(const HubFile& file, const File& partial, std::int64_t end,
                         ContentHash& hash) {
  const std::string task = fmt::format("Downloading {}/{}", id_.repository(), file.name);
  std::int64_t done = partial.size();
  std::int64_t furthest = done;
  for (int failures = 0; done < end;) {
    HttpRequest request{.url = url_of(file.name, file.commit),
                        .timeout = settings_.download_timeout};
    if (done > 0 || end < file.size) {
      request.headers.push_back(
          fmt::format("Range: bytes={}-{}", done, end < file.size ? std::to_string(end - 1) : ""));
    }
    request.on_start = [&](const HttpResponse& response) {
      if (body_offset(response, file, done, end) == done) return;
      // A server that ignores the range starts again from the top.
      partial.truncate(done = 0);
      hash = ContentHash(file.etag, file.size);
    };
    request.on_body = [&](std::string_view bytes) {
      if (std::ssize(bytes) > file.size - done) {
        partial.truncate(0);
        fail(ErrorKind::network, "the server sent more than the {} bytes announced for {}",
             file.size, file.name);
      }
      partial.write(bytes);
      hash.add(bytes);
      done += std::ssize(bytes);
      reporter_.progress(
          {task, static_cast<double>(done), static_cast<double>(file.size), "bytes"});
    };

    HttpResponse response = follow(std::move(request));
    if (done >= end) break;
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

HttpResponse HubClient::ask(HttpRequest request, const std::string& name, Patience patience) {
  request.timeout = settings_.query_timeout;
  if (patience == Patience::one_try) request.timeout = std::min(request.timeout, short_timeout);
  HttpResponse response = follow(request);
  for (int failures = 1; patience == Patience::full && worth_retrying(response); ++failures) {
    pause_or_give_up(response, name, failures);
    response = follow(request);
  }
  return response;
}

void HubClient::pause_or_give_up(const HttpResponse& response, const std::string& name,
                                 int failures) const {
  const seconds asked = asked_pause(response);
  if (asked > longest_pause) {
    fail(ErrorKind::network, "cannot download {} of {}: {} asks to wait {} s ({}); run again then",
         name, id_.repository(), settings_.endpoint, asked.count(), describe(response));
  }
  if (failures >= settings_.attempts) {
    fail(ErrorKind::network, "cannot download {} of {} from {} in {} tries: {}; {}", name,
         id_.repository(), settings_.endpoint, failures, describe(response),
         response.status == 429 ? "wait a while, or set HF_TOKEN for a higher rate limit"
                                : "run again to resume");
  }
  // The backoff comes on top, as the server's figure is rounded down.
  const auto pause = asked + settings_.first_pause * (1 << (failures - 1));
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
    fail(ErrorKind::network,
         "cannot reach {} for {} of {}: {}; check the network and HF_ENDPOINT, or give a local "
         "folder",
         settings_.endpoint, name, model, describe(response));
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
