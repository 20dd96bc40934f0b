#include "ir/quantise.h"

#include <cmath>

#include "ir/block_formats.h"
#include "support/support.h"

namespace warploom::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

struct Case {
  DType dtype;
  double peer_error;  ///< Of ggml's quantiser on normal values; see tools/gguf_parity.py.
};

class Quantiser : public testing::TestWithParam<Case> {
 protected:
  double round_trip_error(const Array& values) const {
    return relative_error(values.to(dtype).to(DType::f32), values);
  }

  const DType dtype = GetParam().dtype;
  const double bound = 1.02 * GetParam().peer_error;
};

TEST_P(Quantiser, IsAsAccurateAsGgml) {
  for (const float deviation : {0.02F, 1.0F, 300.0F}) {
    EXPECT_LT(round_trip_error(random_floats({64, 1024}, 1, deviation)), bound) << deviation;
  }
}

TEST_P(Quantiser, KeepsZerosConstantsAndOutliers) {
  const Array zeros = Array(DType::f32, {1, 256}).to(dtype).to(DType::f32);
  EXPECT_THAT(zeros.values<float>(), Each(0));
  for (const float constant : {0.37F, -0.37F}) {
    EXPECT_LT(round_trip_error(Array({1, 256}, std::vector(256, constant))), 0.01) << constant;
  }
  Array spiked = random_floats({4, 256}, 2, 0.01F);
  for (const int i : {3, 300, 767, 768}) spiked.mutable_values<float>()[i] = i % 2 == 0 ? 9 : -9;
  EXPECT_LT(round_trip_error(spiked), 0.05);
  const Array vanishing = random_floats({1, 256}, 3, 1e-39F).to(dtype).to(DType::f32);
  EXPECT_THAT(vanishing.values<float>(), Each(0));
}

TEST_P(Quantiser, DependsOnNeitherThreadsNorTheSourceType) {
  for (const DType source : {DType::f16, DType::bf16, DType::q8_0}) {
    if (source == dtype) continue;
    const Array values = random_floats({131, 768}, 4).to(source);
    EXPECT_TRUE(std::ranges::equal(ir::quantise(values, dtype, 3).bytes(),
                                   values.to(DType::f32).to(dtype).bytes()));
  }
}

TEST_P(Quantiser, RefusesWhatItCannotHold) {
  const auto error_with = [&](float value) {
    Array values = random_floats({512, 256}, 5);
    values.mutable_values<float>().back() = value;
    return error_of([&] { ir::quantise(values, dtype, 2); });
  };
  EXPECT_THAT(error_with(NAN), AllOf(HasSubstr("nan"), HasSubstr(to_string(dtype))));
  EXPECT_THAT(error_with(-INFINITY), HasSubstr("-inf"));
  EXPECT_THAT(error_with(1e10F), HasSubstr("65504"));
  EXPECT_THAT(error_of([&] { random_floats({4, 48}, 6).to(dtype); }), HasSubstr("whole blocks"));
  EXPECT_THAT(error_of([&] { Array(DType::i32, {256}).to(dtype); }), HasSubstr("floats only"));
}

INSTANTIATE_TEST_SUITE_P(Gguf, Quantiser,
                         testing::Values(Case{DType::q4_0, 0.0859}, Case{DType::q4_1, 0.0782},
                                         Case{DType::q5_0, 0.0427}, Case{DType::q5_1, 0.0378},
                                         Case{DType::q8_0, 0.00535}, Case{DType::q2_k, 0.296},
                                         Case{DType::q3_k, 0.151}, Case{DType::q4_k, 0.0713},
                                         Case{DType::q5_k, 0.0361}, Case{DType::q6_k, 0.0177},
                                         Case{DType::iq4_nl, 0.0761}, Case{DType::iq4_xs, 0.0767}),
                         [](const auto& info) { return std::string(to_string(info.param.dtype)); });

TEST(Fp8, KeepsEveryValueOfItsOwnAndRoundsTiesToEven) {
  std::vector<float> values(256);
  for (unsigned byte = 0; byte < 256; ++byte) {
    if (byte % 128 != 127) values[byte] = ir::blocks::e4m3_to_float(byte);
  }
  EXPECT_EQ(values[1], 0x1p-9F);
  EXPECT_EQ(values[0xFE], -448);
  const Array exact({256}, values);
  EXPECT_EQ(relative_error(exact.to(DType::fp8).to(DType::f32), exact), 0);

  const auto rounded = [](float value) {
    return Array({16}, std::vector(16, value)).to(DType::fp8).to(DType::f32).values<float>()[0];
  };
  EXPECT_EQ(rounded(17), 16);
  EXPECT_EQ(rounded(19), 20);
  EXPECT_EQ(rounded(31.5F), 32);
  EXPECT_THAT(error_of([&] { rounded(480); }), HasSubstr("448"));
}

TEST(Mxfp4, KeepsValuesOfItsOwnAndZeros) {
  std::vector<float> values;
  for (const float scale : {0x1p-20F, 0.0F, 0x1p9F}) {
    for (const float level : {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F}) {
      values.insert(values.end(), {level * scale, -level * scale, level * scale, 0});
    }
  }
  const Array restored = Array({96}, values).to(DType::mxfp4).to(DType::f32);
  EXPECT_THAT(restored.values<float>(), testing::ElementsAreArray(values));
}

TEST(Nvfp4, KeepsValuesOfItsOwn) {
  std::vector<float> values;
  for (const float scale : {0.25F, 22.0F}) {
    for (const float level : {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F}) {
      values.insert(values.end(), {level * scale, -level * scale});
    }
  }
  const Array exact({32}, values);
  EXPECT_EQ(relative_error(exact.to(DType::nvfp4).to(DType::f32), exact), 0);
}

}  // namespace
}  // namespace warploom::test
