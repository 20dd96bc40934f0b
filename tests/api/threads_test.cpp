// What docs/guides/library.md promises about threads. The "threads" preset adds ThreadSanitizer.

#include <future>
#include <latch>

#include "support/flux2.h"
#include "support/speech.h"
#include "warploom/custom_op.h"
#include "warploom/decoder.h"
#include "warploom/flux2.h"
#include "warploom/onnx_runner.h"
#include "warploom/ops.h"
#include "warploom/sam3.h"
#include "warploom/whisper.h"

namespace warploom {
namespace {

constexpr int thread_count = 4;

std::string fixture_path(const std::string& name) {
  return test::source_path("tests/fixtures/" + name);
}

Device cpu() { return Device("cpu", {.threads = 2, .cache = {.limit_bytes = 0}}); }

using Work = std::function<std::vector<double>(int)>;

/// `open` makes objects, and gives work on them. Threads that share those from their first use must
/// get what one thread gets from objects of its own.
void expect_shareable(const std::function<Work()>& open) {
  const Work shared = open(), alone = open();
  std::latch start(thread_count);
  std::array<std::future<std::vector<double>>, thread_count> results;
  for (int i = 0; i < thread_count; ++i) {
    results[i] = std::async(std::launch::async, [&, i] {
      start.arrive_and_wait();
      shared(i + 1);
      return shared(i);
    });
  }
  for (int i = 0; i < thread_count; ++i) {
    const std::vector<double> expected = alone(i);
    EXPECT_FALSE(expected.empty());
    EXPECT_THAT(results[i].get(), testing::Pointwise(testing::DoubleNear(1e-4), expected));
  }
}

template <typename Range>
std::vector<double> numbers(const Range& values) {
  return {values.begin(), values.end()};
}

Graph layer(const Tensor& weight, std::int64_t rows) {
  const Tensor y = gelu(linear(input("x", DType::f32, {rows, 64}), weight));
  const auto reverse = [](const CustomCall& call) {
    std::ranges::reverse_copy(call.input<float>(0), call.output<float>(0).begin());
  };
  return Graph().output("y", softmax(custom_op("reverse", {y}, {y.type()}, reverse)[0]));
}

std::vector<double> run(const Executable& executable, std::int64_t rows, int seed) {
  return numbers(
      executable({{"x", test::random_floats({rows, 64}, seed)}}).at("y").values<float>());
}

TEST(Threads, ShareAnExecutable) {
  expect_shareable([] {
    const Executable executable(layer(constant(test::random_floats({96, 64}, 9, 0.1F)), 50), cpu());
    return [=](int i) { return run(executable, 50, i); };
  });
}

TEST(Threads, CompileOverTheSameWeightsAndDevice) {
  expect_shareable([] {
    return [weight = constant(test::random_floats({96, 64}, 9, 0.1F)), device = cpu()](int i) {
      return run(Executable(layer(weight, 1 + 20 * i), device), 1 + 20 * i, i);
    };
  });
}

TEST(Threads, ShareAnOnnxRunner) {
  expect_shareable([] {
    return
        [runner = OnnxRunner(OnnxModel(fixture_path("onnx/settings/model.onnx")), cpu())](int i) {
          const NamedArrays inputs{{"x", test::random_floats({6}, i)},
                                   {"rate", Array(Shape{}, std::vector<std::int64_t>{2 + i % 2})},
                                   {"shape", Array(Shape{2}, std::vector<std::int64_t>{-1, 2})}};
          return numbers(runner(inputs).at("../y").values<float>());
        };
  });
}

TEST(Threads, ShareWhisper) {
  expect_shareable([] {
    const Whisper model(Checkpoint(test::whisper_fixture()), cpu(), {Precision::f32, 2});
    return [=](int i) {
      const Array noise = test::random_floats({16000}, i, 0.1F);
      AudioReader audio({noise.values<float>().begin(), noise.values<float>().end()}, 16000, 16000);
      const TranscribeOptions options{
          .temperatures = {0}, .no_speech_threshold = 1, .voice = std::nullopt};
      std::vector<double> tokens;
      for (const Segment& segment : model.transcribe(audio, options).segments) {
        tokens.insert(tokens.end(), segment.tokens.begin(), segment.tokens.end());
      }
      return tokens;
    };
  });
}

TEST(Threads, ShareADecoder) {
  expect_shareable([] {
    return [model = Decoder(Checkpoint(fixture_path("decoder/chat")), cpu())](int i) {
      const std::array messages{ChatMessage{"user", std::string(1 + 5 * i, 'a')}};
      return numbers(model.chat(messages, {.max_tokens = 8, .temperature = 0}).tokens);
    };
  });
}

TEST(Threads, ShareFlux2) {
  expect_shareable([] {
    return [model = Flux2(Checkpoint(test::flux2_fixture("klein")), cpu())](int i) {
      const ImagineOptions options{
          .width = 32, .height = 16, .steps = 1, .seed = static_cast<std::uint64_t>(i)};
      return numbers(model.imagine("fox", options)[0].image.pixels());
    };
  });
}

TEST(Threads, ShareSam3AndAnEncodedImage) {
  expect_shareable([] {
    const Sam3 model(Checkpoint(fixture_path("sam3/published")), cpu());
    const Image photo = read_image(fixture_path("sam3/photo.jpg"));
    return [=, shared = model.encode(photo)](int i) {
      const Sam3::EncodedImage image = i == 3 ? model.encode(photo) : shared;
      return std::vector{model.detect(image, {{.text = "shoe"}}, {.threshold = 0}).at(0).score,
                         model.select(image, {.points = {{10.0 * i, 20}}}).at(0).score};
    };
  });
}

}  // namespace
}  // namespace warploom
