// What only Vulkan has: limits to stay within, a choice of drivers, and its own maths functions.

#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "backends/backend_test.h"
#include "backends/vulkan/submissions.h"
#include "support/devices.h"
#include "warploom/error.h"

namespace warploom::test {
namespace {

using testing::HasSubstr;

constexpr const char* limits_variable = "WARPLOOM_VULKAN_LIMITS";

/// The first Vulkan device, with these limits on top of any that the environment sets.
Device limited_device(const std::string& limits) {
  struct Restore {
    ~Restore() { setenv(limits_variable, before.c_str(), 1); }
    std::string before;
  };
  const char* outer = std::getenv(limits_variable);
  const Restore restore{outer != nullptr ? outer : ""};
  const std::string all = restore.before.empty() ? limits : restore.before + "," + limits;
  setenv(limits_variable, all.c_str(), 1);
  return Device("vulkan", {.cache = {.limit_bytes = 0}});
}

class Vulkan : public BackendTest {
 protected:
  /// Every kind of shader, on weights, states and scratch values of more than 64 KiB.
  Graph small_model(std::int64_t tokens) {
    const Tensor table = constant(random_floats({700, 256}, 1, 0.1).to(DType::q8_0));
    const Tensor x = gather(table, integers({1, tokens}, 600, 699));
    const Tensor h = rms_norm(x + flip(floats({256}), 0), weight({256}), 1e-6);
    const auto heads = [&](const Tensor& y) {
      return swap_axes(reshape(y, {1, tokens, 4, 64}), 1, 2);
    };
    const Tensor start = ints({static_cast<int>(600 - tokens)});
    const Tensor keys = cache_write(cache({1, 4, 600, 64}), heads(x), start);
    const Tensor mixed = attention(heads(linear(h, weight({256, 256}))), keys, keys);
    const Tensor y = reshape(swap_axes(mixed, 1, 2), {1, tokens, 256});
    return Graph().output("y", linear(y, table)).output("h", exp(x));
  }

  void check_small_model(const CompileOptions& options) {
    for (const std::int64_t tokens : {1, 70}) check(small_model(tokens), options);
  }

  /// Each element by itself, where an L2 error would hear only the largest.
  void expect_close(const Tensor& x, const std::vector<double>& expected, double tolerance) {
    const Array results = run(x);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const double got = results.values<float>()[i], wanted = static_cast<float>(expected[i]);
      EXPECT_TRUE(got == wanted || (std::isnan(got) && std::isnan(wanted)) ||
                  std::abs(got - wanted) <= tolerance * std::abs(wanted))
          << "element " << i << " is " << got << ", not " << wanted;
    }
  }

  Tensor values(const std::vector<float>& numbers) {
    const std::string name = "v" + std::to_string(inputs_.size());
    inputs_[name] = Array({std::ssize(numbers)}, numbers);
    return input(name, DType::f32, {std::ssize(numbers)});
  }

  /// On the values given since the last run.
  Array run(const Tensor& x) {
    return Executable(Graph().output("y", x), device())(std::exchange(inputs_, {})).at("y");
  }

 private:
  NamedArrays inputs_;
};
INSTANTIATE_TEST_SUITE_P(Backends, Vulkan, testing::Values("vulkan"),
                         [](const auto& backend) { return backend.param; });

CompileOptions exact() { return CompileOptions::profile("decode", Precision::f32); }

TEST_P(Vulkan, MemoryLargerThanOneAllocationIsPaged) {
  use(limited_device("allocation=65536"));
  check_small_model(exact());
  check(small_model(70), CompileOptions::profile("decode", Precision::f16));
}

TEST_P(Vulkan, CopiesAreStagedWhereMemoryCannotBeMapped) {
  use(limited_device("allocation=65536,mapping=0"));
  CompileOptions options = exact();
  options.on_host = {"attention", "exp"};
  check_small_model(options);
}

TEST_P(Vulkan, AStagedInputMayBeReplacedBeforeTheRun) {
  const Device staging = limited_device("mapping=0");
  const Tensor x = input("x", DType::f32, {5'000'000});
  const Executable executable(Graph().output("y", slice(x, 0, 4'999'000, 5'000'000)), staging);
  Array ramp(DType::f32, x.shape());
  std::iota(ramp.mutable_values<float>().begin(), ramp.mutable_values<float>().end(), 0.F);
  Context context(executable);
  context.set("x", Array(DType::f32, x.shape()));
  context.bind("x", Buffer(staging, ramp));
  context.run();
  EXPECT_EQ(context.read("y").values<float>().back(), 4'999'999);
}

TEST_P(Vulkan, DispatchesWrapAndOffsetsWiden) {
  use(limited_device("groups=3,offsets=0"));
  check_small_model(exact());
}

TEST_P(Vulkan, AProgramRunsInManySubmissions) {
  use(limited_device("work=3000000,groups=3"));
  check_small_model(exact());
  const Tensor x = input("x", DType::f32, {70, 256});
  Context context{
      Executable(Graph().output("y", softmax(linear(x, weight({256, 256})))), device())};
  context.set("x", random_floats(x.shape(), 1));
  for (const KernelProfile& kernel : context.profile(1)) EXPECT_LT(kernel.milliseconds, 1e6);
}

TEST(VulkanSubmissions, NoneExceedsTheLimitAndEachGroupRunsOnce) {
  const std::vector<vulkan::DispatchWork> dispatches{
      {4, 30}, {9, 0}, {2, 50}, {1000, 950}, {1, 40}};
  std::vector<std::int64_t> done(dispatches.size());
  const std::vector<vulkan::Submission> plan = vulkan::plan_submissions(dispatches, 100);
  for (const vulkan::Submission& submission : plan) {
    double operations = 0;
    for (const auto& [dispatch, begin, end] : submission) {
      EXPECT_EQ(std::exchange(done[dispatch], end), begin);
      operations += dispatches[dispatch].operations * (end - begin) / dispatches[dispatch].groups;
    }
    EXPECT_LE(operations, 100);
  }
  EXPECT_THAT(done, testing::ElementsAre(4, 9, 2, 1000, 1));
  EXPECT_EQ(plan.size(), 12);
}

TEST_P(Vulkan, TheTilingsOfHardwareRunOnEveryDriver) {
  use(limited_device("software=0,matrices=0"));
  const CompileOptions options = CompileOptions::profile("decode", Precision::f16);
  check(small_model(1), options);
  const Tensor x = layer_norm(floats({2, 320}), {}, {}, 1e-5);
  check(Graph().output("y", linear(x, weight({30001, 320}))), options);
  check(Graph().output("y", linear(floats({1600, 40}), weight({516, 40}))), options);
}

TEST_P(Vulkan, ATableLargerThanADescriptorsRange) {
  constexpr std::int64_t rows = 34000, width = 1024;
  Array table(DType::f32, {rows, width});
  const Array row = random_floats({rows + width}, 1, 0.03);
  for (std::int64_t r = 0; r < rows; ++r) {
    std::copy_n(&row.values<float>()[r], width, &table.mutable_values<float>()[r * width]);
  }
  ASSERT_GT(table.bytes().size(), 128 << 20);
  const Tensor found = gather(constant(table), input("id", DType::i32, {1}));
  const Graph graph = Graph().output("y", linear(found, constant(table)));
  const NamedArrays inputs{{"id", Array({1}, std::vector<std::int32_t>{rows - 1})}};
  EXPECT_LT(relative_error(Executable(graph, device(), exact())(inputs).at("y"),
                           Executable(graph, Device("cpu"))(inputs).at("y")),
            f32_tolerance);
}

TEST_P(Vulkan, AStateOfMoreThanFourGibibytes) {
  if (device().free_memory() < std::size_t{12} << 30 || is_software("vulkan")) {
    GTEST_SKIP() << "it needs a GPU with 12 GiB free";
  }
  constexpr std::int32_t places = 1'200'000;
  const Tensor x = input("x", DType::f32, {1, 1, 1, 1024}), at = input("at", DType::i32, {1});
  const Tensor written = cache_write(state("s", DType::f32, {1, 1, places, 1024}), x, at);
  const Executable executable(Graph().output("y", sum(written, {2}, true)), device());
  Context context(executable);
  const Array row = random_floats(x.shape(), 1);
  context.set("x", row);
  context.set("at", Array({1}, std::vector{places - 1}));
  context.run();
  EXPECT_EQ(relative_error(context.read("y"), row), 0);
}

TEST_P(Vulkan, AShaderMayHaveMoreOperandsThanFitInItsArguments) {
  Tensor total = floats({3, 8});
  for (int term = 0; term < 14; ++term) total = total + floats({3, 8});
  check(total);
}

TEST_P(Vulkan, VeryLongLoopsRunToTheirEnd) {
  const Tensor ones = cast(integers({17, 300'000}, 0, 1), DType::f32);
  check(Graph().output("y", linear(ones, slice(ones, 0, 0, 2))), exact());
}

TEST_P(Vulkan, RunningOutOfMemoryIsAnErrorThatTheDeviceSurvives) {
  const auto too_many = static_cast<std::int64_t>(device().info().memory_bytes) + 1;
  try {
    const Buffer buffer(device(), TensorType{DType::u8, {too_many}});
    FAIL() << "no error";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::out_of_memory);
    EXPECT_THAT(error.what(), HasSubstr("MiB"));
  }
  check(floats({4}) + 1);
}

TEST_P(Vulkan, FreedMemoryIsUsedAgainAndComesBackAsZeros) {
  const Array ones = Array({1000}, std::vector(1000, 1.F));
  const Buffer before(device(), ones);
  std::optional<Buffer> between(std::in_place, device(), ones);
  const Buffer after(device(), ones);
  between.reset();
  const Buffer again(device(), ones.type());
  EXPECT_EQ(std::ranges::count(again.read().values<float>(), 0), 1000);
  EXPECT_EQ(relative_error(before.read(), ones) + relative_error(after.read(), ones), 0);
}

TEST_P(Vulkan, AutoNeverPicksASoftwareDriver) {
  EXPECT_FALSE(is_software(Device("auto").info().name));
}

// Without the fixture, whose open device would keep the driver loaded.
TEST(VulkanDriver, ADeviceCanBeOpenedAndClosedManyTimes) {
  if (const auto reason = why_untested("vulkan")) GTEST_SKIP() << *reason;
  for (int i = 0; i < 50; ++i) ASSERT_NO_THROW(Device("vulkan")) << "after " << i << " times";
}

TEST_P(Vulkan, BadRequestsNameTheirCause) {
  EXPECT_THAT(error_of([] { Device{"vulkan:99"}; }), HasSubstr("the last Vulkan device is"));
  for (const char* limits : {"allocation=1", "groups", "groups=2x", "colour=0"}) {
    EXPECT_THAT(error_of([&] { limited_device(limits); }), HasSubstr(limits));
  }
}

TEST_P(Vulkan, TheValidationLayerIsListening) {
  if (std::getenv("VK_INSTANCE_LAYERS") == nullptr) GTEST_SKIP() << "`make test` turns it on";
  void* layer = dlopen("libVkLayer_khronos_validation.so", RTLD_NOW | RTLD_NOLOAD);
  ASSERT_NE(layer, nullptr) << "install Vulkan's validation layers";
  dlclose(layer);
}

TEST_P(Vulkan, SinesKeepTheirAccuracyAtAnyAngle) {
  const std::vector angles{0.F,    1e-20F,   -0.7F,     0.8F,  3.F,   -100.5F,
                           4097.F, 131071.F, -3.25e12F, 1e30F, 3e38F, INFINITY};
  std::vector<double> sines, cosines;
  for (const double angle : angles) {
    sines.push_back(std::sin(angle));
    cosines.push_back(std::cos(angle));
  }
  expect_close(sin(values(angles)), sines, 1e-6);
  expect_close(cos(values(angles)), cosines, 1e-6);
}

TEST_P(Vulkan, DivisionAndPowersHaveTheEdgesOfC) {
  std::vector<float> a, b;
  std::vector<double> quotients, remainders, powers;
  for (const float x : {0.F, 1.F, -2.F, 21.F, -7.5F, 1e9F, INFINITY, NAN}) {
    for (const float y : {0.F, 3.F, -2.F, 0.5F, 7.F, -INFINITY}) {
      a.push_back(x);
      b.push_back(y);
      quotients.push_back(x / y);
      remainders.push_back(std::fmod(x, y));
      powers.push_back(std::pow(x, y));
    }
  }
  expect_close(values(a) / values(b), quotients, 2e-7);
  expect_close(values(a) % values(b), remainders, 0);
  expect_close(pow(values(a), values(b)), powers, 2e-5);
  expect_close(floor(values({21, 49, 3e6}) / values({7, 49, 3})), {3, 1, 1e6}, 0);
}

TEST_P(Vulkan, CastsRoundToEven) {
  const std::vector numbers{1.F + 0x1p-11F, 1.F + 0x3p-11F, 1.F + 0x1p-8F, -1.F - 0x3p-8F,
                            0x3p-25F,       65519.F,        -65520.F,      3.4e38F};
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const Array expected = Array({std::ssize(numbers)}, numbers).to(dtype);
    EXPECT_TRUE(std::ranges::equal(run(cast(values(numbers), dtype)).bytes(), expected.bytes()));
  }
}

}  // namespace
}  // namespace warploom::test
