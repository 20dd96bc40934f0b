// The program on machines that differ from the one that built it.

#include <sched.h>

#include <nlohmann/json.hpp>

#include "base/utf8.h"
#include "cli/program.h"
#include "support/devices.h"
#include "support/flux2.h"
#include "support/speech.h"
#include "warploom/executable.h"
#include "warploom/ops.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Platform : public ProgramTest {
 protected:
  Arguments compile_on(const std::string& device) const {
    return {"inspect", whisper, "--graph=cross_kv", "--device", device};
  }

  const std::string whisper = whisper_fixture();
  const std::string sample = source_path("samples/hello.flac");
};

TEST_F(Platform, AnyNameWillDoForEveryPathInAnyLocale) {
  auto expected = nlohmann::json::parse(
      succeed({"transcribe", sample, "--model", whisper, "--device=cpu", "--quantize=q8_0",
               "--format=json", "--temperature=0", "--cache-limit=0"}));
  environment.set("LC_ALL", "C");
  for (const std::string name : {"测试 é", "caf\xE9 {0}%s\"'$(x)\n"}) {
    const fs::path home = folder / name, audio = home / (name + ".flac");
    fs::copy(whisper, home);
    fs::copy(sample, audio);
    succeed({"transcribe", audio, "--model", home, "--device=cpu", "--quantize=q8_0",
             "--format=json", "--temperature=0", "--output-dir", home / "out", "--cache-dir",
             home});
    expected["file"] = repair_utf8(audio.string());
    EXPECT_EQ(nlohmann::json::parse(read_text_file(home / "out" / (name + ".json"))), expected);
    EXPECT_THAT(succeed({"cache", "--cache-dir", home, "--format=json"}), HasSubstr("folder"));
    EXPECT_FALSE(fs::is_empty(home / "weights"));
  }
}

TEST_F(Platform, ThreadsFollowTheAffinityMask) {
  command.insert(command.begin(), {"taskset", "-c", std::to_string(sched_getcpu())});
  EXPECT_THAT(succeed({"devices"}), HasSubstr(", 1 thread,"));
}

TEST_F(Platform, AHiddenGpuIsAnErrorByNameAndIsPassedOverByAuto) {
  environment.set("CUDA_VISIBLE_DEVICES", "");
  EXPECT_THAT(refuse(compile_on("cuda")), HasSubstr("device 'cuda' is not available: "));
  const Outcome outcome = warploom(compile_on("auto"));
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("using "), Not(HasSubstr("using cuda"))));
  EXPECT_THAT(succeed({"devices"}), HasSubstr("cuda     unavailable: "));
}

TEST_F(Platform, ADriverWithoutTheOtherLibrariesIsReportedAtTheStart) {
  // A copy of the program, in which the server's plug-in stands in for the driver, and a CUDA
  // plug-in needs a library that is not there.
  const fs::path built = program_path().parent_path().parent_path() / "lib", lib = folder / "lib";
  create_folder(lib);
  fs::copy(built / "libwarploom.so", lib);
  fs::copy(built / "libwarploom-server.so", lib / "libcuda.so.1");
  std::string plugin = read_text_file(built / "libwarploom-server.so");
  write_file(lib / "libwarploom-cuda.so",
             plugin.replace(plugin.find("libstdc++.so.6"), 14, "libnvrtc.so.99"));
  create_folder(folder / "bin");
  fs::copy(program_path(), folder / "bin");
  command.back() = folder / "bin/warploom";
  environment.set("LD_LIBRARY_PATH", lib.c_str());

  EXPECT_THAT(refuse(compile_on("cuda")), HasSubstr("libnvrtc.so.99"));
  EXPECT_THAT(warploom(compile_on("auto")).err,
              AllOf(HasSubstr("there is an NVIDIA driver"), HasSubstr("libnvrtc.so.99"),
                    HasSubstr("using cpu")));
}

/// A Vulkan device that is made to look small.
class SmallGpu : public ProgramTest {
 protected:
  void SetUp() override {
    if (const auto reason = why_untested("vulkan")) GTEST_SKIP() << *reason;
  }

  void limit(const char* limits) { environment.set("WARPLOOM_VULKAN_LIMITS", limits); }
};

TEST_F(SmallGpu, DecodingAnImageNeedsNoAllocationAsLargeAsItsTensors) {
  limit("allocation=65536");
  const std::string latents = input("z", random_floats({1, 3, 12, 20}, 1));
  const auto decode = [&](const char* device) {
    succeed({"run", flux2_fixture("klein"), "--graph=vae_decoder", "--input", latents, "--device",
             device, "--precision=f32", "--strict", "--output-dir", out});
    return read_npy(out + "/sample.npy");
  };
  const Array expected = decode("cpu");
  ASSERT_GT(expected.bytes().size(), 2 * 65536);
  EXPECT_LT(relative_error(decode("vulkan"), expected), 1e-4);
}

TEST_F(SmallGpu, RunningOutOfMemoryAtAnyPointFreesWhatWasTakenAndTheNextRunWorks) {
  limit("allocation=65536,memory=4000000");
  const Device device("vulkan", {.cache = {.limit_bytes = 0}});
  const Array weight = random_floats({8, 256}, 1);
  const auto run = [&](std::int64_t rows, const Array& matrix) {
    const Tensor x = warploom::input("x", DType::f32, {rows, 256});
    const Graph graph = Graph().output("y", linear(x, constant(matrix)));
    return Executable(graph, device, {Precision::f32})({{"x", random_floats(x.shape(), 2)}})
        .at("y");
  };
  const Array expected = run(1, weight);
  const std::size_t free = device.free_memory();
  // The input and the output are too large in turn.
  for (const auto& [rows, columns] : {std::pair(4096, 8), {1024, 1024}}) {
    EXPECT_THAT(error_of([&] { run(rows, random_floats({columns, 256}, 1)); }),
                testing::ContainsRegex("out of memory while allocating [0-9.]+ MiB"));
    EXPECT_EQ(device.free_memory(), free);
  }
  EXPECT_EQ(relative_error(run(1, weight), expected), 0);
  EXPECT_EQ(run(1, random_floats({4096, 256}, 1)).shape()[1], 4096);  // This stays on the CPU.
}

TEST_F(SmallGpu, AModelIsSplitToFitTheMemoryThatIsAllowed) {
  const auto inspect = [&](const char* flag) {
    return warploom({"inspect", source_path("tests/fixtures/decoder/qwen3_moe"), "--graph=step",
                     "--stage=fused", "--device=vulkan", "--gpu-memory=32KiB", flag});
  };
  const Outcome split = inspect("--precision=f32");
  EXPECT_THAT(split.err, HasSubstr("stay on the CPU"));
  EXPECT_THAT(split.out, HasSubstr("host fallback"));
  EXPECT_THAT(inspect("--strict").err, HasSubstr("strict placement forbids"));
}

TEST_F(SmallGpu, TheProgramReportsItAndWritesNothing) {
  limit("allocation=65536,memory=100000");
  EXPECT_THAT(refuse({"transcribe", source_path("samples/hello.flac"), "--model", whisper_fixture(),
                      "--device=vulkan", "--output-dir", out}),
              HasSubstr("out of memory while allocating"));
  EXPECT_TRUE(fs::is_empty(out));
}

}  // namespace
}  // namespace warploom::test
