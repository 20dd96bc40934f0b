#pragma once

#include <filesystem>

#include "base/files.h"
#include "formats/hub/repository.h"
#include "support/environment.h"
#include "support/mock_server.h"
#include "support/support.h"

namespace warploom::test {

/// Answers as the real hub does: a relative redirect for small files, and a CDN for large ones.
class HubTest : public testing::Test {
 protected:
  HubTest() {
    for (int i = 0; large.size() < 100'000; ++i) large += std::to_string(i);
    large.resize(100'000);
    environment.use_hub(hub.url() + "/", home.path());
    settings = formats::HubSettings::from_environment();
    settings.first_pause = {};
  }

  void serve_hub(const Request& request, Response& response) {
    const std::string name = std::filesystem::path(request.path).filename();
    if (request.path.starts_with("/api/")) {
      response.set_header("ETag", "W/\"" + etag_of(name) + "\"");
      return response.set_content(small_files.at(name), "text/plain");
    }
    response.set_header("X-Repo-Commit", commit);
    if (name.starts_with("large.")) {
      response.set_header("X-Linked-Etag", "\"" + etag_of("large") + "\"");
      response.set_header("X-Linked-Size", std::to_string(large.size()));
      response.set_redirect(cdn.url() + "/signed?key=1", 302);
    } else if (small_files.contains(name)) {
      response.set_redirect("/api/resolve-cache/" + name, 307);
    } else {
      status(404, {{"X-Error-Code", "EntryNotFound"}})(request, response);
    }
  }

  std::string etag_of(const std::string& name) const {
    return etags.contains(name) ? etags.at(name) : name + "-tag";
  }

  std::size_t requests() { return hub.seen("Host").size(); }

  /// Sends `count` bytes from where it is asked to, waits, and drops the connection.
  Handler cut_after(std::size_t count, const std::function<void()>& wait = [] {}) {
    return [=, this](const Request&, Response& response) {
      response.set_content_provider(
          large.size(), "text/plain",
          [=, this](std::size_t offset, std::size_t length, httplib::DataSink& sink) {
            sink.write(large.data() + offset, std::min(count, length));
            wait();
            return false;
          });
    };
  }

  formats::HubRepository open(std::string_view id = "acme/model") {
    return {*formats::parse_hub_id(id), settings, reporter};
  }
  std::string fetch(const std::string& name) { return read_text_file(open().fetch(name)); }
  std::string error(const std::string& name = "large.bin") {
    return error_of([&] { fetch(name); });
  }

  TemporaryFolder home;
  std::filesystem::path cached = home / "hub/models--acme--model";
  std::string commit = "0123456789abcdef0123456789abcdef01234567";
  std::map<std::string, std::string> etags;
  std::string large;
  std::map<std::string, std::string> small_files{{"config.json", R"({"width": 3})"}, {"empty", ""}};
  MockServer cdn{
      [this](const Request&, Response& response) { response.set_content(large, "text/plain"); }};
  MockServer hub{
      [this](const Request& request, Response& response) { serve_hub(request, response); }};
  Environment environment;
  formats::HubSettings settings;
  Reporter reporter;
};

}  // namespace warploom::test
