#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/files.h"
#include "runtime/disk_cache.h"
#include "support/speech.h"
#include "support/support.h"
#include "warploom/executable.h"
#include "warploom/ops.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using runtime::CacheKind;
using runtime::DiskCache;
using testing::ElementsAre;
using testing::HasSubstr;

class Cache : public testing::Test {
 protected:
  DiskCache open() {
    return {options, {.on_warning = [this](auto text) { warnings.emplace_back(text); }}};
  }

  static void store(DiskCache& cache, const std::string& key, const std::string& contents) {
    cache.store(CacheKind::weights, key, std::as_bytes(std::span(contents)));
  }

  std::string find(const std::string& key) {
    const std::optional<Array> entry = open().find(CacheKind::weights, key);
    if (!entry) return "absent";
    return {reinterpret_cast<const char*>(entry->bytes().data()), entry->bytes().size()};
  }

  fs::path only_entry() const { return fs::directory_iterator(folder / "weights")->path(); }
  std::uint64_t weight_entries() const { return cache_usage(options)[1].entries; }

  TemporaryFolder folder;
  CacheOptions options{folder.path().string()};
  std::vector<std::string> warnings;
};

TEST_F(Cache, DamagedEntriesAreMissesAndAreRebuilt) {
  DiskCache cache = open();
  store(cache, "key", "contents");
  EXPECT_EQ(find("key"), "contents");
  EXPECT_EQ(find("other"), "absent");
  const std::string whole = read_text_file(only_entry());
  const std::string cut = whole.substr(0, whole.size() - 1);
  for (const std::string& damaged : {cut, cut + "!", whole.substr(0, 10), std::string()}) {
    write_file(only_entry(), damaged);
    EXPECT_EQ(find("key"), "absent");
    store(cache, "key", "contents");
    EXPECT_EQ(find("key"), "contents");
  }
}

TEST_F(Cache, TheEntryUsedLongestAgoGoesFirst) {
  options.limit_bytes = 2500;
  DiskCache cache = open();
  const std::string kilobyte(1000, 'x');
  store(cache, "first", kilobyte);
  store(cache, "second", kilobyte);
  for (const auto& file : fs::directory_iterator(folder / "weights")) {
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::minutes(1));
  }
  EXPECT_EQ(find("first"), kilobyte);
  store(cache, "third", kilobyte);
  store(cache, "too large", std::string(2500, 'x'));
  EXPECT_THAT((std::vector{find("first"), find("second"), find("third"), find("too large")}),
              ElementsAre(kilobyte, "absent", kilobyte, "absent"));
}

TEST_F(Cache, AFolderThatCannotBeWrittenCostsOneWarning) {
  write_file(folder / "weights", "a file, where a folder should be");
  DiskCache cache = open();
  store(cache, "a", "1");
  store(cache, "b", "2");
  EXPECT_THAT(warnings, ElementsAre(HasSubstr(folder.path().string())));
  EXPECT_EQ(find("a"), "absent");
}

TEST_F(Cache, AFullDiskLeavesNothingBehind) {
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{100, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  DiskCache cache = open();
  store(cache, "key", std::string(1000, 'x'));
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("File too large")));
  EXPECT_TRUE(fs::is_empty(folder / "weights"));
}

TEST_F(Cache, AKillInTheMiddleOfAnEntryLeavesNothingBehind) {
  const std::string contents(100'000, 'x');
  DiskCache cache = open();
  const auto die_midway = [&] {
    const rlimit half{50'000, 50'000};
    setrlimit(RLIMIT_FSIZE, &half);
    std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
    store(cache, "key", contents);
  };
  for (int i = 0; i < 2; ++i) EXPECT_EXIT(die_midway(), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(find("key"), "absent");
  store(cache, "key", contents);
  EXPECT_EQ(find("key"), contents);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / "weights"), {}), 1);
}

TEST_F(Cache, TwoProcessesFillItAtOnce) {
  options.limit_bytes = 500'000;
  const pid_t child = fork();
  DiskCache cache = open();
  bool right = true;
  for (int i = 0; i < 60; ++i) {
    const std::string key = std::to_string(i % 7), contents(100'000, key[0]);
    store(cache, key, contents);
    const std::string found = find(key);
    right = right && (found == contents || found == "absent");
  }
  right = right && warnings.empty();
  if (child == 0) _exit(right ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_TRUE(right);
  EXPECT_EQ(status, 0);
  EXPECT_GT(weight_entries(), 0);
}

TEST_F(Cache, ClearingLeavesOtherFiles) {
  DiskCache cache = open();
  store(cache, "key", "contents");
  write_file(folder / "weights" / "notes.txt", "mine");
  EXPECT_EQ(weight_entries(), 1);
  clear_cache(options);
  EXPECT_EQ(only_entry().filename(), "notes.txt");
  EXPECT_EQ(weight_entries(), 0);
}

TEST_F(Cache, QuantisedWeightsAreKeyedByContentsTypeAndShape) {
  const auto stored_as = [&](const Array& weight, DType dtype) {
    const Graph graph = Graph().output("y", quantise(constant(weight, "w"), dtype));
    const Array result = Executable(graph, Device("cpu", {.cache = options}))({}).at("y");
    EXPECT_EQ(relative_error(result, weight.to(dtype)), 0);
    return weight_entries();
  };
  Array weight = random_floats({4, 64}, 1);
  EXPECT_EQ(stored_as(weight, DType::q8_0), 1);
  EXPECT_EQ(stored_as(random_floats({4, 64}, 1), DType::q8_0), 1);
  EXPECT_EQ(stored_as(weight, DType::q4_0), 2);
  EXPECT_EQ(stored_as(weight.reshaped({8, 32}), DType::q4_0), 3);
  weight.mutable_values<float>()[100] += 1;
  EXPECT_EQ(stored_as(weight, DType::q8_0), 4);
}

TEST_F(Cache, ASecondStartCompilesNoGpuKernel) {
  if (usable_devices().empty() || usable_devices().back() == "cpu")
    GTEST_SKIP() << "there is no GPU";
  const auto start = [&](std::int64_t features, Precision precision, int& compilations) {
    const Reporter reporter{.on_progress = [&](const Progress&) { ++compilations; }};
    const Device device(usable_devices().back(), {.cache = options, .reporter = reporter});
    const Tensor x = tanh(input("x", DType::f32, {1, 2, 100, features}));
    const Executable executable(Graph().output("y", attention(x, x, x)), device, {precision});
    return executable({{"x", random_floats(x.shape(), 1)}}).at("y");
  };
  int first = 0, second = 0, other_shape = 0, other_options = 0;
  const Array cold = start(64, Precision::f16, first);
  EXPECT_EQ(relative_error(start(64, Precision::f16, second), cold), 0);
  start(32, Precision::f16, other_shape);
  start(64, Precision::bf16, other_options);
  EXPECT_EQ(second, 0);
  EXPECT_THAT((std::vector{first, other_shape, other_options}), testing::Each(testing::Gt(0)));
}

}  // namespace
}  // namespace warploom::test
