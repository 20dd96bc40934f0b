#include "warploom/image.h"

#include <fmt/core.h>

#include <cstdlib>
#include <numeric>

#include "base/files.h"
#include "support/support.h"
#include "warploom/npy.h"

namespace warploom::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

std::filesystem::path path_of(const std::string& name) {
  return source_path("tests/fixtures/images") / name;
}

Image fixture(const std::string& name, const ImageReadOptions& options = {}) {
  return read_image(path_of(name), options);
}

/// The largest difference of any byte, or 256 if the sizes differ.
int distance(const Image& a, const Image& b) {
  if (a.array().shape() != b.array().shape()) return 256;
  return std::inner_product(
      a.pixels().begin(), a.pixels().end(), b.pixels().begin(), 0,
      [](int x, int y) { return std::max(x, y); }, [](int x, int y) { return std::abs(x - y); });
}

TEST(Image, ReadsEightAndSixteenBitsAlike) {
  const Image expected(read_npy(path_of("expected/picture.npy")));
  EXPECT_EQ(distance(fixture("picture.png"), expected), 0);
  EXPECT_EQ(distance(fixture("16_bit.png"), expected), 0);
}

TEST(Image, ReadsEachFormAsPillowShowsItOnWhite) {
  for (const std::string name :
       {"baseline.jpg", "progressive.jpg",   "grey.jpg",     "cmyk.jpg",  "grey.png",
        "one_bit.png",  "grey_alpha.png",    "palette.png",  "alpha.png", "lossy.webp",
        "alpha.webp",   "animated.webp",     "animated.gif", "clear.gif", "one_bit.bmp",
        "palette.bmp",  "runs.bmp",          "alpha.bmp",    "alpha.tif", "fax.tif",
        "palette.tif",  "palette_alpha.tif", "cmyk.tif",     "jpeg.tif"}) {
    EXPECT_EQ(distance(fixture(name), fixture("expected/" + name + ".png")), 0) << name;
  }
  EXPECT_LE(distance(fixture("cmyk.jpg"), fixture("picture.png")), 6);
  EXPECT_LE(distance(fixture("ycck.jpg"), fixture("picture.png")), 6);
}

TEST(Image, EveryFormatGivesThePictureUpright) {
  for (const char* name : {"picture.bmp", "tiles.tif", "planes_16_bit.tif", "floats.tif",
                           "doubles.tif", "turned_6.tif"}) {
    EXPECT_EQ(distance(fixture(name), fixture("picture.png")), 0) << name;
  }
  // They pass through YCbCr.
  for (const char* name : {"turned_6.heic", "turned_6.avif", "10_bit.heic"}) {
    EXPECT_LE(distance(fixture(name), fixture("picture.png")), 3) << name;
  }
  EXPECT_LE(distance(fixture("alpha.avif"), fixture("alpha.png")), 3);
}

TEST(Image, ConvertsEveryKindOfProfileToSrgb) {
  for (const char* name : {"p3.png", "p3.webp", "p3.tif", "p3.bmp"}) {
    EXPECT_EQ(distance(fixture(name), fixture("expected/p3.png")), 0) << name;
  }
  // A codec's rounding is magnified at the edge of sRGB's gamut, so these are judged by the mean.
  const auto error = [](const std::string& name, const std::string& space) {
    const Image a = fixture(name), b = fixture("expected/" + space + ".png");
    const double sum =
        std::inner_product(a.pixels().begin(), a.pixels().end(), b.pixels().begin(), 0.0,
                           std::plus(), [](int x, int y) { return std::abs(x - y); });
    return sum / static_cast<double>(a.pixels().size());
  };
  for (const char* name : {"p3.jpg", "p3.heic", "p3.avif", "p3_cicp.png", "p3_nclx.heic"}) {
    EXPECT_LT(error(name, "p3"), 1) << name;
  }
  for (const char* name : {"adobe_exif.jpg", "adobe_chrm.png"})
    EXPECT_LT(error(name, "adobe"), 1) << name;
  for (const char* space : {"p3", "adobe"}) EXPECT_GT(error("picture.png", space), 5);
  EXPECT_LT(error("lab.tif", "lab"), 1);
  EXPECT_LE(distance(fixture("linear_16_bit.png"), fixture("picture.png")), 1);
  EXPECT_LE(distance(fixture("linear_grey.png"), fixture("expected/linear_grey.png")), 1);
  for (const char* name : {"press.jpg", "press.tif"}) {
    EXPECT_LE(distance(fixture(name), fixture("expected/press.png")), 3) << name;
  }
}

TEST(Image, AProfileChangesNeitherAlphaNorSrgb) {
  EXPECT_EQ(distance(fixture("srgb.png"), fixture("picture.png")), 0);
  EXPECT_EQ(distance(fixture("damaged_profile.webp"), fixture("picture.png")), 0);
  const Image converted = fixture("p3_alpha.png", {.keep_alpha = true});
  const Image plain = fixture("alpha.png", {.keep_alpha = true});
  ASSERT_EQ(converted.channels(), 4);
  for (std::size_t i = 3; i < plain.pixels().size(); i += 4) {
    ASSERT_EQ(converted.pixels()[i], plain.pixels()[i]);
  }
}

TEST(Image, TurnsEachOrientationUpright) {
  const Image picture = fixture("picture.png");
  for (int orientation = 2; orientation <= 8; ++orientation) {
    const std::string name = fmt::format("turned_{}.jpg", orientation);
    EXPECT_EQ(distance(fixture(name), fixture("expected/" + name + ".png")), 0) << name;
  }
  EXPECT_EQ(distance(fixture("turned_6.png"), picture), 0);
  EXPECT_EQ(distance(fixture("turned_6.webp"), picture), 0);
}

TEST(Image, KeepsAlphaOnlyWhenAskedAndPresent) {
  EXPECT_EQ(fixture("alpha.png", {.keep_alpha = true}).channels(), 4);
  EXPECT_EQ(fixture("palette.png", {.keep_alpha = true}).channels(), 4);
  EXPECT_EQ(fixture("grey.png", {.keep_alpha = true}).channels(), 3);
  EXPECT_EQ(fixture("lossy.webp", {.keep_alpha = true}).channels(), 3);
}

TEST(Image, RefusesFilesThatAreCutShortOrTooLarge) {
  for (const std::string name :
       {"baseline.jpg", "progressive.jpg", "picture.png", "lossy.webp", "picture.bmp", "runs.bmp",
        "clear.gif", "tiles.tif", "10_bit.heic", "alpha.avif"}) {
    const std::string bytes = read_text_file(path_of(name));
    for (const std::size_t size : {std::size_t{20}, bytes.size() / 2, bytes.size() - 30}) {
      EXPECT_THAT(error_of([&] { decode_image(bytes.substr(0, size)); }), HasSubstr("cut short"))
          << name << " at " << size;
    }
    EXPECT_THAT(error_of([&] { fixture(name, {.max_pixels = 37 * 26 - 1}); }),
                AllOf(HasSubstr(name), HasSubstr("37x26"), HasSubstr("961")));
  }
}

TEST(Image, ReadsAJpegThatLacksOnlyItsEndMarker) {
  const std::string bytes = read_text_file(path_of("baseline.jpg"));
  EXPECT_EQ(distance(decode_image(bytes.substr(0, bytes.size() - 2)), decode_image(bytes)), 0);
}

// Past the end of arithmetic codes, libjpeg reads zeros and says nothing.
TEST(Image, AnArithmeticJpegNeedsItsEndMarker) {
  std::string bytes = read_text_file(path_of("baseline.jpg"));
  bytes.replace(bytes.find("\xFF\xC0"), 2, "\xFF\xC9");
  EXPECT_THAT(error_of([&] { decode_image(bytes.substr(0, bytes.find("\xFF\xDA") + 15)); }),
              HasSubstr("cut short"));
}

TEST(Image, SaysWhatAnUnreadableFileIs) {
  EXPECT_THAT(error_of([] { decode_image(""); }), HasSubstr("empty"));
  EXPECT_THAT(error_of([] { decode_image("GIF89a"); }), HasSubstr("GIF data is damaged"));
  EXPECT_THAT(error_of([] { decode_image("....ftypheic"); }), HasSubstr("HEIC"));
  EXPECT_THAT(error_of([] { fixture("expected/picture.npy"); }),
              HasSubstr("picture.npy: it is not a JPEG, PNG, WebP"));
  EXPECT_THAT(error_of([] { fixture("heights.tif"); }), HasSubstr("0 is black and 1 is white"));
  EXPECT_THAT(error_of([] { Image(0, 5); }), HasSubstr("at least one pixel"));
  EXPECT_THAT(error_of([] { Image(Array(DType::f32, {2, 2, 3})); }), HasSubstr("u8"));
}

TEST(Image, WritesEachFormatAndChannelCount) {
  const TemporaryFolder folder;
  const Image source = fixture("alpha.png", {.keep_alpha = true});
  for (int channels = 1; channels <= 4; ++channels) {
    Image image(source.width(), source.height(), channels);
    for (std::size_t i = 0; i < image.pixels().size(); ++i) {
      image.mutable_pixels()[i] = source.pixels()[i / channels * 4 + i % channels];
    }
    const auto loss = [&](const std::string& name, int quality) {
      write_image(folder / name, image, {.quality = quality});
      return distance(read_image(folder / name), to_rgb(image));
    };
    EXPECT_EQ(loss("a.png", 1), 0) << channels;
    EXPECT_EQ(loss("a.webp", 100), 0) << channels;
    EXPECT_LE(loss("a.webp", 92), 24) << channels;
    EXPECT_LE(loss("a.JPG", 92), 12) << channels;
  }
  EXPECT_EQ(
      distance(decode_image(encode_image(source, ImageFormat::png), {.keep_alpha = true}), source),
      0);
  EXPECT_THAT(error_of([&] { write_image(folder / "a.bmp", source); }),
              HasSubstr("png, jpg or webp"));
  EXPECT_FALSE(path_exists(folder / "a.bmp"));
}

TEST(Image, WritesAJpegLargerThanItsFirstBuffer) {
  const Image large = resize(fixture("noise.png"), 900, 700, ResizeFilter::bilinear);
  const std::string bytes = encode_image(large, ImageFormat::jpeg, {.quality = 100});
  EXPECT_GT(bytes.size(), 1 << 17);
  EXPECT_LE(distance(decode_image(bytes), large), 4);
}

TEST(Image, WritesTextChunks) {
  using namespace std::string_literals;
  const Image image(2, 2);
  EXPECT_THAT(encode_image(image, ImageFormat::png, {.text = {{"seed", "7"}, {"prompt", "café"}}}),
              AllOf(HasSubstr("tEXtseed\0"s + "7"), HasSubstr("iTXtprompt\0\0\0\0\0"s + "café")));
  EXPECT_THAT(error_of([&] { encode_image(image, ImageFormat::png, {.text = {{"", "7"}}}); }),
              HasSubstr("1 to 79"));
  EXPECT_THAT(error_of([&] { encode_image(image, ImageFormat::jpeg, {.text = {{"seed", "7"}}}); }),
              HasSubstr("only PNG"));
}

TEST(Image, ResizesAsPillowAndTorchvisionDo) {
  const Image noise = fixture("noise.png");
  for (const auto& [width, height] :
       {std::pair(16, 11), {50, 41}, {37, 9}, {5, 60}, {34, 12}, {1, 1}}) {
    const std::string size = fmt::format("{}x{}.png", width, height);
    for (const auto& [filter, name] : {std::pair(ResizeFilter::lanczos, "lanczos_"),
                                       {ResizeFilter::bilinear, "bilinear_"},
                                       {ResizeFilter::bicubic, "bicubic_"}}) {
      EXPECT_EQ(
          distance(resize(noise, width, height, filter), fixture("expected/" + (name + size))), 0)
          << name << size;
    }
  }
  EXPECT_THAT(error_of([&] { resize(noise, 0, 4, ResizeFilter::lanczos); }), HasSubstr("pixel"));
}

}  // namespace
}  // namespace warploom::test
