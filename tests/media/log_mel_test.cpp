#include "media/log_mel.h"

#include "support/support.h"
#include "warploom/audio.h"
#include "warploom/executable.h"
#include "warploom/npy.h"

namespace warploom::test {
namespace {

using testing::HasSubstr;

std::vector<float> speech() {
  return AudioReader(source_path("samples/hello.flac"), 16000).read_all();
}

/// The fixture, from tools/make_log_mel_fixture.py, holds every `step`th frame.
void expect_features(const Array& actual, const char* fixture, std::int64_t step) {
  const Array expected = read_npy(source_path("tests/fixtures/log_mel") / fixture);
  const std::int64_t frames = actual.shape()[1];
  const std::int64_t kept = (frames + step - 1) / step;
  ASSERT_EQ(expected.shape(), (Shape{actual.shape()[0], kept}));
  for (std::int64_t i = 0; i < expected.size(); ++i) {
    ASSERT_NEAR(actual.values<float>()[i / kept * frames + i % kept * step],
                expected.values<float>()[i], 1e-4)
        << "bin " << i / kept << ", frame " << i % kept * step;
  }
}

TEST(LogMel, MatchesTransformers) {
  const std::vector<float> samples = speech();
  expect_features(LogMel()(samples, 3000), "padded.npy", 37);
  expect_features(LogMel({.bins = 128})(std::span(samples).subspan(32000, 4800), 30), "full.npy",
                  1);
}

TEST(LogMel, AsAGraphMatchesTransformersOnEveryDevice) {
  std::vector<float> samples = speech();
  const std::vector<float> part(samples.begin() + 32000, samples.begin() + 36800);
  samples.resize(480000);
  for (const DeviceInfo& device : list_devices()) {
    if (!device.available) continue;
    const auto features = [&](const std::vector<float>& values, int bins) {
      const Shape shape = {1, std::ssize(values)};
      const Graph graph =
          Graph().output("mel", media::log_mel(input("x", DType::f32, shape), {bins}));
      const Executable run(graph, Device(device.name), {Precision::f32});
      return run({{"x", Array(shape, values)}}).at("mel").reshaped({bins, shape[1] / 160});
    };
    expect_features(features(samples, 80), "padded.npy", 37);
    expect_features(features(part, 128), "full.npy", 1);
  }
}

TEST(LogMel, HandlesSilenceAndWindowsShorterThanAFrame) {
  EXPECT_LT(relative_error(LogMel()({}, 2), Array({80, 2}, std::vector<float>(160, -1.5F))), 1e-6);
  // Mirroring continues a constant, so the length of the window must not matter.
  const std::vector<float> level(1600, 0.25F);
  EXPECT_EQ(LogMel()(std::span(level).first(160), 1).values<float>()[0],
            LogMel()(level, 10).values<float>()[5]);
}

TEST(LogMel, RejectsWhatItCannotCompute) {
  EXPECT_THAT(error_of([] { LogMel({.fft_size = 401}); }), HasSubstr("FFT size 401"));
  EXPECT_THAT(error_of([] { LogMel()(std::vector<float>(161), 1); }),
              HasSubstr("160 samples, got 161"));
  EXPECT_THAT(error_of([] { LogMel()(std::vector<float>(9, 1e30F), 1); }), HasSubstr("too large"));
}

}  // namespace
}  // namespace warploom::test
