#include <future>

#include "base/fail.h"
#include "base/files.h"
#include "formats/gguf_writer.h"
#include "formats/hub_fixture.h"
#include "formats/weight_store.h"
#include "support/file_bytes.h"
#include "warploom/checkpoint.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

std::string weights_file(const std::string& name) {
  return safetensors(
      fmt::format(R"({{"{}":{{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}}})", name), "x");
}

TEST_F(HubTest, FillsTheStandardCacheAndThenAsksOneQuestion) {
  double fraction = 0;
  reporter.on_progress = [&](const Progress& update) { fraction = update.done / update.total; };
  const auto use = [&] {
    const Checkpoint checkpoint("acme/model", reporter);
    EXPECT_FALSE(checkpoint.optional_file("absent.json"));
    EXPECT_EQ(checkpoint.config().integer("width"), 3);
    EXPECT_EQ(read_text_file(checkpoint.file("sub/large.bin")), large);
    EXPECT_EQ(fs::file_size(checkpoint.file("empty")), 0);
  };
  use();
  EXPECT_EQ(fraction, 1);
  EXPECT_EQ(read_text_file(cached / "refs/main"), commit);
  EXPECT_EQ(fs::read_symlink(cached / "snapshots" / commit / "config.json"),
            "../../blobs/config.json-tag");
  EXPECT_EQ(fs::read_symlink(cached / "snapshots" / commit / "sub/large.bin"),
            "../../../blobs/large-tag");
  EXPECT_TRUE(fs::exists(cached / ".no_exist" / commit / "absent.json"));
  EXPECT_TRUE(fs::exists(home / "hub/.locks/models--acme--model/large-tag.lock"));

  const std::size_t before = requests();
  use();
  EXPECT_EQ(requests(), before + 2) << "one question, and its redirect";
  EXPECT_EQ(Checkpoint("acme/model@" + commit).config().integer("width"), 3);
  EXPECT_EQ(requests(), before + 2) << "a commit cannot move";
}

TEST_F(HubTest, FindsAGgufFileByNameOrAsTheOnlyOne) {
  small_files.erase("config.json");
  small_files["a.gguf"] = read_text_file(source_path("tests/fixtures/gguf/types.gguf"));
  // The hub's description of the model is asked for under its commit.
  small_files[commit] = R"({"siblings": [{"rfilename": "q/a.gguf"}, {"rfilename": "b.gguf"}]})";
  EXPECT_THAT(error_of([] { Checkpoint("acme/model").weights(); }),
              HasSubstr("one of: b.gguf, q/a.gguf"));
  EXPECT_TRUE(Checkpoint("acme/model/q/a.gguf@main").weights().contains("Q4_0"));
  EXPECT_THAT(error_of([] { Checkpoint("acme/model/c.gguf").gguf(); }), HasSubstr("no c.gguf"));
  small_files[commit] = R"({"siblings": [{"rfilename": "q/a.gguf"}, {"rfilename": "README"}]})";
  EXPECT_TRUE(Checkpoint("acme/model").gguf());
  hub.stop();
  EXPECT_TRUE(Checkpoint("acme/model").gguf());
}

TEST_F(HubTest, FindsTheMmprojFileOfAGgufModel) {
  small_files.erase("config.json");
  small_files["a.gguf"] = small_files["mmproj-b-f16.gguf"] =
      read_text_file(source_path("tests/fixtures/gguf/types.gguf"));
  small_files[commit] =
      R"({"siblings": [{"rfilename": "q/a.gguf"}, {"rfilename": "mmproj-b-f16.gguf"}]})";
  const auto check = [](const char* model) {
    ASSERT_TRUE(Checkpoint(model).weights().contains("Q4_0"));
    const Checkpoint mmproj = Checkpoint(model).mmproj().value_or(Checkpoint(model));
    EXPECT_THAT(mmproj.name(), testing::EndsWith("mmproj-b-f16.gguf"));
    EXPECT_THAT(mmproj.weights().store().origin, testing::EndsWith("mmproj-b-f16.gguf"));
  };
  check("acme/model");
  check("acme/model/q/a.gguf");
  hub.stop();
  check("acme/model");
}

TEST_F(HubTest, FindsShardsAndPyTorchsFiles) {
  small_files["pytorch_model.bin"] = read_text_file(source_path("tests/fixtures/torch/views.pt"));
  small_files["model.pt"] = small_files["pytorch_model.bin"];
  small_files[commit] = R"({"siblings": []})";
  EXPECT_TRUE(Checkpoint("acme/model").weights().contains("whole"));
  EXPECT_TRUE(Checkpoint("acme/model/model.pt").weights().contains("whole"));

  commit[0] = 'f';
  small_files["one.safetensors"] = weights_file("w");
  small_files["model.safetensors.index.json"] = R"({"weight_map": {"w": "one.safetensors"}})";
  EXPECT_TRUE(Checkpoint("acme/model").weights().contains("w"));
  fs::remove_all(cached / ".no_exist");
  const std::size_t before = requests();
  EXPECT_TRUE(Checkpoint("acme/model").weights().contains("w"));
  EXPECT_EQ(requests(), before + 2) << "one question, and its redirect";
}

TEST_F(HubTest, FollowsABranchThatHasMoved) {
  small_files["model.safetensors"] = weights_file("w");
  const std::string first = commit;
  EXPECT_FALSE(Checkpoint("acme/model").optional_file("new.json"));
  EXPECT_TRUE(Checkpoint("acme/model").weights().contains("w"));

  commit[0] = 'f';
  small_files["new.json"] = "{}";
  small_files["new.safetensors"] = weights_file("n");
  small_files["config.json"] = R"({"width": 4})";
  etags["config.json"] = "second";
  EXPECT_TRUE(Checkpoint("acme/model/new.safetensors").weights().contains("n"));
  EXPECT_TRUE(Checkpoint("acme/model").optional_file("new.json"));
  EXPECT_EQ(Checkpoint("acme/model").config().integer("width"), 4);
  EXPECT_EQ(read_text_file(cached / "refs/main"), commit);
  EXPECT_EQ(Checkpoint("acme/model@" + first).config().integer("width"), 3);
}

TEST_F(HubTest, AFailedUpdateLeavesTheCachedVersionInUse) {
  fetch("large.bin");
  commit[0] = 'f';
  etags["large"] = "second";
  cdn.answer(status(500), settings.attempts);
  EXPECT_THAT(error(), HasSubstr("status 500"));
  hub.stop();
  EXPECT_EQ(fetch("large.bin"), large);
}

TEST_F(HubTest, ACachedModelDoesNotWaitForAHubThatFails) {
  small_files["model.safetensors"] = weights_file("w");
  const auto use = [&] {
    const Checkpoint checkpoint("acme/model", reporter);
    EXPECT_EQ(checkpoint.config().integer("width"), 3);
    EXPECT_FALSE(checkpoint.optional_file("absent.json"));
    EXPECT_TRUE(checkpoint.weights().contains("w"));
  };
  use();
  std::vector<std::string> warnings;
  reporter.on_warning = [&](std::string_view message) { warnings.emplace_back(message); };
  const std::size_t before = requests();
  for (const int code : {503, 429, 401}) {
    hub.answer(status(code, {{"RateLimit", "\"api\";r=0;t=200"}}));
    use();
  }
  EXPECT_THAT(warnings, IsEmpty());
  fs::remove_all(cached / ".no_exist");
  hub.answer(status(503));
  use();
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("absent.json")));
  EXPECT_EQ(requests(), before + 4);
}

TEST_F(HubTest, NothingIsDownloadedAfterAFileWasTakenForAbsent) {
  fetch("config.json");
  hub.answer(status(503), settings.attempts);
  formats::HubRepository repository = open();
  EXPECT_FALSE(repository.contains("empty"));
  EXPECT_THAT(error_of([&] { repository.fetch("large.bin"); }), HasSubstr("status 503"));
}

TEST_F(HubTest, WaitsAsLongAsTheRateLimitSays) {
  hub.answer(status(429, {{"RateLimit", "\"api\";r=5;t=200, \"resolvers\"; r=0; t=1"}}));
  std::string warning;
  reporter.on_warning = [&](std::string_view message) { warning = message; };
  const auto start = std::chrono::steady_clock::now();
  EXPECT_EQ(fetch("large.bin"), large);
  EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::seconds(1));
  EXPECT_THAT(warning, HasSubstr("again in 1.0 s"));

  fs::remove_all(cached);
  hub.answer(status(429, {{"Retry-After", "3600"}}));
  EXPECT_THAT(error(), HasSubstr("asks to wait 3600 s"));
}

TEST_F(HubTest, ChecksDownloadsAgainstTheHubsHashes) {
  // From sha256sum and git hash-object.
  etags["large"] = "6fa80754289fb7c2f8afc8c71ef0f41541c301d7222489cdd20842f674812358";
  etags["config.json"] = "0654c763ae9afa95b5819dfa91982ea57b2b2dd0";
  const std::string clean = large;
  large[70'000] = small_files["config.json"][10] = 'x';
  for (const char* name : {"large.bin", "config.json"}) {
    EXPECT_THAT(error(name), AllOf(HasSubstr(name), HasSubstr("arrived damaged")));
    EXPECT_FALSE(open().find_local(name));
  }
  EXPECT_FALSE(fs::exists(cached / "blobs" / etags["large"]));

  small_files["config.json"][10] = '3';
  EXPECT_EQ(fetch("config.json"), R"({"width": 3})");
  write_file(cached / "blobs" / (etags["large"] + ".incomplete"), large.substr(0, 80'000));
  large = clean;
  EXPECT_EQ(fetch("large.bin"), clean);
  EXPECT_THAT(cdn.seen("Range"), ElementsAre("", "", "bytes=80000-", ""));

  fs::remove_all(cached);
  cdn.answer(cut_after(40'000));
  EXPECT_EQ(fetch("large.bin"), clean);
  EXPECT_EQ(cdn.seen("Range").back(), "bytes=40000-");
}

TEST_F(HubTest, AForeignQuantisationIsRefusedBeforeTheWeightsDownload) {
  small_files["model.safetensors"] = weights_file("w");
  const auto error_with = [&](const std::string& settings) {
    fs::remove_all(cached);
    small_files["config.json"] = "{" + settings + "}";
    return error_of([] { Checkpoint("acme/model").weights(); });
  };
  for (const auto& [name, json] : std::map<std::string, std::string>{
           {"GPTQ in the marlin", R"({"quant_method": "gptq", "checkpoint_format": "marlin"})"},
           {"AWQ in the gemv", R"({"quant_method": "AWQ", "version": "GEMV"})"},
           {"bitsandbytes", R"({"load_in_4bit": true})"},
           {"MLX", R"({"group_size": 64, "bits": 4})"},
           {"hqq", R"({"quant_method": "hqq"})"},
           {"compressed-tensors in the sparse-24-bitmask", R"({"quant_method": "compressed-tensors",
               "sparsity_config": {"format": "sparse-24-bitmask"}})"}}) {
    EXPECT_THAT(error_with("\"quantization_config\": " + json), HasSubstr("quantised as " + name));
    EXPECT_FALSE(open().find_local("model.safetensors"));
  }
  EXPECT_EQ(error_with(R"("quantization_config": {"quant_method": "fp8"})"), "no error");
  EXPECT_EQ(error_with(R"("quantization": false)"), "no error");
}

TEST_F(HubTest, AGgufFileIsJudgedByItsStart) {
  formats::GgufContents contents;
  contents.metadata.set("general.architecture", std::string("other"));
  contents.metadata.set("tokenizer.ggml.tokens", std::vector<std::string>(200'000, "a"));
  contents.tensors.push_back({"w", {.array = Array(DType::f32, {1 << 20})}});
  formats::write_gguf(home / "m.gguf", contents);
  large = read_text_file(home / "m.gguf");
  const Checkpoint checkpoint("acme/model/large.gguf");
  EXPECT_EQ(checkpoint.gguf()->string("general.architecture"), "other");
  EXPECT_THAT(cdn.seen("Range"), ElementsAre("bytes=0-1048575", "bytes=1048576-4194303"));
  EXPECT_EQ(checkpoint.weights().array("w").size(), 1 << 20);
  EXPECT_EQ(cdn.seen("Range").back(), "bytes=4194304-");

  fs::remove_all(cached);
  large.at(large.find(bytes_of('w', 1, std::int64_t{1} << 20)) + 13) = 4;
  EXPECT_THAT(error_of([] { Checkpoint("acme/model/large.gguf").weights(); }),
              HasSubstr("type number 4"));
  EXPECT_EQ(cdn.seen("Range").back(), "bytes=1048576-4194303");
}

TEST_F(HubTest, FetchesAPipelinesPartsAndSingleFiles) {
  small_files["diffusion_pytorch_model.safetensors"] = small_files["ae.safetensors"] =
      weights_file("w");
  small_files["config.json"] = R"({"latent_channels": 3})";
  const auto check = [] {
    const Checkpoint vae = Checkpoint("acme/model").part("vae");
    EXPECT_EQ(vae.name(), "acme/model/vae");
    EXPECT_EQ(vae.config().integer("latent_channels"), 3);
    EXPECT_TRUE(vae.weights().contains("w"));
    EXPECT_TRUE(Checkpoint("acme/model/ae.safetensors").weights().contains("w"));
  };
  check();
  hub.stop();
  check();
  EXPECT_THAT(error_of([] { Checkpoint("acme/model").part("../vae"); }), HasSubstr("inside"));
}

TEST_F(HubTest, AsksForARevisionOnceAndThenForItsCommit) {
  std::vector<std::string> targets;
  hub.answer(
      [&](const Request& request, Response& response) {
        targets.push_back(request.target);
        serve_hub(request, response);
      },
      2);
  open("acme/model@refs/pr/7").fetch("large.bin");
  EXPECT_THAT(targets, ElementsAre("/acme/model/resolve/refs%2Fpr%2F7/large.bin",
                                   fmt::format("/acme/model/resolve/{}/large.bin", commit)));
  EXPECT_EQ(read_text_file(cached / "refs/refs/pr/7"), commit);
  EXPECT_FALSE(formats::parse_hub_id("acme/model@../x"));
}

TEST_F(HubTest, TheTokenGoesToTheHubAlone) {
  write_file(home / "token", "hf_saved\n");
  fetch("config.json");
  fetch("large.bin");
  EXPECT_THAT(hub.seen("Authorization"), Each("Bearer hf_saved"));
  EXPECT_THAT(cdn.seen("Authorization"), ElementsAre(""));

  environment.set("HF_TOKEN", "hf_given");
  Checkpoint("acme/model").file("empty");
  EXPECT_EQ(hub.seen("Authorization").back(), "Bearer hf_given");
  settings.token = "two\nlines";
  EXPECT_THAT(error("other"), HasSubstr("token in HF_TOKEN"));
}

TEST_F(HubTest, RetriesAndResumes) {
  hub.answer(status(429, {{"Retry-After", "0"}}));
  cdn.answer(status(503));
  cdn.answer(cut_after(15'000), 6);
  EXPECT_EQ(fetch("large.bin"), large);
  EXPECT_EQ(cdn.seen("Range").at(2), "bytes=15000-");
  EXPECT_EQ(cdn.seen("Range").back(), "bytes=90000-");
}

TEST_F(HubTest, AFailedDownloadIsNeverUsedAndResumesInTheNextRun) {
  cdn.answer(cut_after(40'000));
  cdn.answer(status(500), settings.attempts - 1);
  EXPECT_THAT(error(), AllOf(HasSubstr("status 500"), HasSubstr("run again to resume")));
  EXPECT_FALSE(open().find_local("large.bin"));
  EXPECT_FALSE(fs::exists(cached / "blobs/large-tag"));
  EXPECT_EQ(fetch("large.bin"), large);
  EXPECT_EQ(cdn.seen("Range").back(), "bytes=40000-");
}

TEST_F(HubTest, StartsAgainIfTheServerIgnoresTheRange) {
  cdn.answer(cut_after(40'000));
  cdn.answer([&](const Request& request, Response& response) {
    const_cast<Request&>(request).ranges.clear();
    response.set_content(large, "text/plain");
  });
  EXPECT_EQ(fetch("large.bin"), large);
  EXPECT_EQ(cdn.seen("Range").size(), 2);
}

TEST_F(HubTest, LeavesAStalledConnection) {
  std::promise<void> finished;
  const std::shared_future<void> released = finished.get_future();
  settings.download_timeout = std::chrono::seconds(1);
  cdn.answer(cut_after(0, [released] { released.wait(); }));
  EXPECT_EQ(error(), "no error");
  finished.set_value();
}

TEST_F(HubTest, RefusesABodyOfAnotherSize) {
  cdn.answer(
      [](const Request&, Response& response) { response.set_content("log in", "text/html"); });
  EXPECT_THAT(error(), HasSubstr("offers 6 bytes of large.bin, where 100000 were announced"));
  EXPECT_EQ(fetch("large.bin"), large);
}

TEST_F(HubTest, KeepsBadEtagsAndCommitsOutOfPaths) {
  hub.answer(status(200, {{"X-Repo-Commit", commit}, {"ETag", "\"../../out\""}}));
  EXPECT_THAT(error(), HasSubstr("no valid commit, etag and size"));
  hub.answer(status(200, {{"X-Repo-Commit", "../../out"}, {"ETag", "\"tag\""}}));
  EXPECT_THAT(error(), HasSubstr("no valid commit, etag and size"));
  EXPECT_TRUE(fs::is_empty(home.path()));
}

TEST_F(HubTest, ASecondDownloaderWaitsForTheFirst) {
  std::promise<void> waiting;
  reporter.on_warning = [&](std::string_view) { waiting.set_value(); };
  cdn.answer([&](const Request&, Response& response) {
    waiting.get_future().wait();
    response.set_content(large, "text/plain");
  });
  auto other = std::async(std::launch::async, [&] { return fetch("large.bin"); });
  EXPECT_EQ(fetch("large.bin"), large);
  EXPECT_EQ(other.get(), large);
  EXPECT_EQ(cdn.seen("Host").size(), 1);
}

TEST_F(HubTest, RefusalsComeWithARemedy) {
  hub.answer(status(401, {{"X-Error-Code", "GatedRepo"}}));
  EXPECT_THAT(error(), AllOf(HasSubstr("gated"), HasSubstr("/acme/model"), HasSubstr("HF_TOKEN")));
  hub.answer(status(401, {{"X-Error-Code", "RepoNotFound"}}));
  EXPECT_THAT(error(),
              AllOf(HasSubstr("not a local path"), HasSubstr("spelling"), HasSubstr("HF_TOKEN")));
  hub.answer(status(404, {{"X-Error-Code", "RevisionNotFound"}}));
  EXPECT_THAT(error(), HasSubstr("no branch, tag or commit \"main\""));
  hub.answer(status(404));
  EXPECT_THAT(error(), HasSubstr("not a local path"));
  hub.answer(status(302, {{"Location", "/again"}}), 11);
  EXPECT_THAT(error(), HasSubstr("redirects without end"));
  EXPECT_THAT(error("absent"), HasSubstr("acme/model has no absent"));
}

TEST_F(HubTest, OnlyTheHubsOwnErrorCodeMarksAFileAsAbsent) {
  formats::HubRepository repository = open();
  repository.fetch("config.json");
  hub.answer(status(404));
  EXPECT_FALSE(repository.contains("empty"));
  hub.answer(status(404, {{"X-Repo-Commit", commit}}));
  EXPECT_FALSE(repository.contains("large.bin"));
  EXPECT_FALSE(fs::exists(cached / ".no_exist"));
  EXPECT_TRUE(open().contains("empty"));
  EXPECT_FALSE(open().contains("absent"));
  EXPECT_TRUE(fs::exists(cached / ".no_exist" / commit / "absent"));
}

TEST_F(HubTest, OfflineModeUsesTheCacheAlone) {
  environment.set("HF_HUB_OFFLINE", "True");
  EXPECT_THAT(error_of([] { Checkpoint("acme/model").weights(); }), HasSubstr("HF_HUB_OFFLINE"));
  EXPECT_THAT(hub.seen("Host"), IsEmpty());
  fetch("config.json");
  EXPECT_EQ(Checkpoint("acme/model").config().integer("width"), 3);
  EXPECT_FALSE(Checkpoint("acme/model").optional_file("large.bin"));
}

TEST_F(HubTest, ACachedModelOpensWhenTheHubIsGone) {
  fetch("config.json");
  hub.stop();
  std::string warning;
  reporter.on_warning = [&](std::string_view message) { warning = message; };
  EXPECT_FALSE(open().contains("extra.json"));
  EXPECT_THAT(warning, HasSubstr("extra.json"));
  EXPECT_THAT(error(), HasSubstr("cannot reach " + hub.url()));
}

TEST_F(HubTest, FindsTheCacheAsTheStandardClientDoes) {
  const auto cache = [] { return formats::HubSettings::from_environment().cache; };
  environment.set("HF_HOME", "");
  environment.set("HOME", "/h");
  EXPECT_EQ(cache(), "/h/.cache/huggingface/hub");
  environment.set("XDG_CACHE_HOME", "/x");
  EXPECT_EQ(cache(), "/x/huggingface/hub");
  environment.set("HF_HOME", "~/hf");
  EXPECT_EQ(cache(), "/h/hf/hub");
  environment.set("HF_HUB_CACHE", "/c");
  EXPECT_EQ(cache(), "/c");
}

}  // namespace
}  // namespace warploom::test
