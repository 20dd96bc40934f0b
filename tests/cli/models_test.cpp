// `warploom models`, on a mock of the hub.

#include <fcntl.h>
#include <sys/file.h>

#include <nlohmann/json.hpp>

#include "base/digest.h"
#include "cli/program.h"
#include "cli/transfer_rate.h"
#include "support/decoder.h"
#include "support/mock_server.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::HasSubstr;

class ModelsCli : public ProgramTest {
 protected:
  ModelsCli() {
    environment.use_hub(hub.url(), folder / "hf");
    for (const fs::path& file : fs::directory_iterator(decoder_fixture("chat"))) {
      if (fs::is_regular_file(file)) files[file.filename()] = read_text_file(file);
    }
    files["README.md"] = "Not needed.";
  }

  void serve(const Request& request, Response& response) const {
    if (request.path.starts_with("/api/")) {
      json list;
      for (const auto& entry : files) list["siblings"].push_back({{"rfilename", entry.first}});
      return response.set_content(list.dump(), "application/json");
    }
    response.set_header("X-Repo-Commit", commit);
    const auto file = files.find(fs::path(request.path).filename());
    if (file == files.end())
      return status(404, {{"X-Error-Code", "EntryNotFound"}})(request, response);
    response.set_header("ETag", "\"" + etag_of(file->second) + "\"");
    response.set_content(file->second, "application/octet-stream");
  }

  static std::string etag_of(const std::string& bytes) {
    return to_hex(digest_of(std::as_bytes(std::span(bytes))));
  }
  json list() const { return json::parse(succeed({"models", "list", "--format=json"})); }
  json prepared() const {
    return json::parse(succeed({"cache", "--format=json"}))["weights"]["entries"];
  }
  Outcome generate(const std::string& model, const std::string& flag = "--seed=0") const {
    return warploom({"generate", "Hi", "--model", model, "--max-tokens=2", "--device=cpu", flag});
  }

  std::map<std::string, std::string> files;
  std::string commit = std::string(40, 'a');
  const fs::path cached = folder / "hf/hub/models--acme--chat";
  MockServer hub{[this](const Request& request, Response& response) { serve(request, response); }};
};

TEST_F(ModelsCli, PullsJustWhatAModelNeedsAndRemovesItWithItsPreparedWeights) {
  EXPECT_EQ(list(), json::array());
  succeed({"models", "pull", "acme/chat"});
  EXPECT_FALSE(fs::exists(cached / "snapshots" / commit / "README.md"));
  const json listed = list().at(0);
  EXPECT_EQ(listed["id"], "acme/chat");
  EXPECT_EQ(listed["revision"], commit);
  EXPECT_EQ(listed["tasks"], json::array({"generate"}));
  EXPECT_GT(listed["bytes"], files["model.safetensors"].size());

  environment.set("HF_HUB_OFFLINE", "1");
  EXPECT_EQ(generate(decoder_fixture("chat"), "--quantize=q4_0").status, 0);
  const json of_others = prepared();
  EXPECT_EQ(generate("acme/chat", "--quantize=q8_0").status, 0);
  EXPECT_GT(prepared(), of_others);
  EXPECT_THAT(warploom({"models", "rm", "acme/chat"}).err, HasSubstr("of prepared weights"));
  EXPECT_EQ(prepared(), of_others);
  EXPECT_FALSE(fs::exists(cached));
  EXPECT_THAT(refuse({"models", "rm", "acme/chat"}), HasSubstr("is not in the cache"));
}

TEST_F(ModelsCli, RemovingARevisionKeepsTheBlobsOfAnother) {
  succeed({"models", "pull", "acme/chat"});
  const std::string old_config = files["config.json"];
  commit = std::string(40, 'b');
  files["config.json"] += "\n";
  succeed({"models", "pull", "acme/chat"});
  ASSERT_EQ(list().size(), 2);
  succeed({"models", "rm", "acme/chat@aaaaaaa"});
  EXPECT_EQ(list().at(0)["revision"], commit);
  EXPECT_FALSE(fs::exists(cached / "blobs" / etag_of(old_config)));
  environment.set("HF_HUB_OFFLINE", "1");
  EXPECT_EQ(generate("acme/chat").status, 0);
  succeed({"models", "rm", "acme/chat@main"});
  EXPECT_FALSE(fs::exists(cached));
}

TEST_F(ModelsCli, ATagPicksAGgufFile) {
  files.clear();
  for (const auto& [type, name] : {std::pair("q8_0", "chat.Q8_0.gguf"),
                                   {"f16", "chat-f16.gguf"},
                                   {"bf16", "chat-BF16.gguf"}}) {
    succeed({"quantize", decoder_fixture("chat"), "--type", type, "-o", folder / name});
    files[name] = read_text_file(folder / name);
  }
  succeed({"models", "pull", "acme/chat:q8_0", "acme/chat:F16"});
  EXPECT_EQ(list().at(0)["id"], "acme/chat/chat-f16.gguf");
  EXPECT_EQ(list().at(1)["bytes"], files["chat.Q8_0.gguf"].size());
  EXPECT_THAT(refuse({"models", "pull", "acme/chat:Q8"}),
              HasSubstr("it has: chat-BF16.gguf, chat-f16.gguf"));
  EXPECT_THAT(refuse({"models", "rm", "acme/chat:BF16"}), HasSubstr("is not in the cache"));
  succeed({"models", "rm", "acme/chat:F16"});
  EXPECT_FALSE(fs::exists(cached / "blobs" / etag_of(files["chat-f16.gguf"])));
  environment.set("HF_HUB_OFFLINE", "1");
  EXPECT_EQ(generate("acme/chat:Q8_0").status, 0);
}

TEST_F(ModelsCli, RemovesNothingThatIsElsewhereOrBeingDownloaded) {
  succeed({"models", "pull", "acme/chat"});
  write_file(folder / "mine", "Mine");
  fs::create_symlink(folder / "mine", cached / "snapshots" / commit / "link");
  write_file(cached / "blobs/next.incomplete", "");
  {
    const File lock(folder / "hf/hub/.locks/models--acme--chat/next.lock", O_RDWR | O_CREAT);
    ASSERT_EQ(flock(lock.descriptor(), LOCK_EX), 0);
    EXPECT_THAT(refuse({"models", "rm", "acme/chat"}), HasSubstr("is downloading"));
    EXPECT_EQ(list().size(), 1);
  }
  EXPECT_THAT(refuse({"models", "rm", "acme/../.."}), HasSubstr("is not a hub id"));
  EXPECT_THAT(refuse({"models", "rm"}, 2), HasSubstr("needs a MODEL"));
  succeed({"models", "rm", "acme/chat"});
  EXPECT_EQ(read_text_file(folder / "mine"), "Mine");
}

TEST(TransferRate, CountsOnlyRecentBytesOfThisRun) {
  cli::TransferRate rate;
  EXPECT_EQ(rate.add("a", 9000, 100), std::nullopt);
  EXPECT_EQ(rate.add("a", 9100, 101), 100);
  for (int second = 1; second < 20; ++second) rate.add("a", 9100 + 10 * second, 101 + second);
  EXPECT_EQ(rate.add("a", 9300, 121), 10);
  EXPECT_EQ(rate.add("b", 9400, 122), std::nullopt);
}

}  // namespace
}  // namespace warploom::test
