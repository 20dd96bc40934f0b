#include "warploom/segmentation.h"

#include "support/sam3.h"
#include "warploom/config.h"

namespace warploom::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// The bits around the mask are set, and must be ignored.
BinaryMask mask_of(int width, int height, const std::function<bool(int, int)>& inside) {
  const int bytes = height / 8 + 2;
  std::vector<std::uint8_t> bits(static_cast<std::size_t>(width + 1) * bytes, 255);
  for (int x = 0; x < width; ++x) {
    for (int y = 0; y < height; ++y) bits[x * bytes + y / 8] ^= inside(x, y) ? 0 : 1 << y % 8;
  }
  return {width, height, Array({width + 1, bytes}, bits)};
}

BinaryMask rectangle() {
  return mask_of(9, 130, [](int x, int y) { return x >= 2 && x < 7 && y >= 60 && y < 128; });
}

TEST(BinaryMask, RunsGoDownTheColumnsAndStartOutside) {
  EXPECT_THAT(mask_of(3, 64, [](int, int) { return false; }).runs(), ElementsAre(192));
  EXPECT_THAT(mask_of(3, 64, [](int, int) { return true; }).runs(), ElementsAre(0, 192));
  EXPECT_THAT(mask_of(2, 5, [](int x, int y) { return x == 0 ? y > 2 : y < 1; }).runs(),
              ElementsAre(3, 3, 4));
  EXPECT_EQ(rectangle().area(), 5 * 68);
  EXPECT_EQ(rectangle().bounds(), (Box{2, 60, 7, 128}));
  EXPECT_EQ(mask_of(3, 4, [](int, int) { return false; }).bounds(), Box());
  EXPECT_THAT(error_of([] { BinaryMask(4, 9, Array(DType::u8, {4, 1})); }), HasSubstr("4x9"));
}

TEST(BinaryMask, WritesTheCountsThatPycocotoolsWrites) {
  const Config cases = Config::read(sam3_fixture() / "expected/results.json").object("photo");
  for (const Config& object : cases.object("shoe").objects("objects")) {
    const std::vector<bool> pixels = decode_coco(object.string("counts"));
    ASSERT_EQ(pixels.size(), 97 * 70);
    EXPECT_EQ(mask_of(97, 70, [&](int x, int y) { return pixels[x * 70 + y]; }).coco_counts(),
              object.string("counts"));
  }
}

TEST(Segmentation, IsOneLineOfJson) {
  const std::vector<SegmentedObject> objects = {
      {"a \"b\"\xFF", 0.25, {1, 2.5, 3, 4}, mask_of(2, 5, [](int x, int) { return x == 1; })}};
  EXPECT_EQ(
      format_segmentation("a.png", 2, 5, objects),
      R"({"image":"a.png","width":2,"height":5,"objects":[{"label":"a \"b\")"
      "\uFFFD"
      R"(","score":0.25,"box":[1.0,2.5,3.0,4.0],"area":5,"mask":{"size":[5,2],"counts":"55"}}]})"
      "\n");
  EXPECT_THAT(format_segmentation("", 2, 5, {}), HasSubstr(R"("objects":[])"));
}

TEST(Segmentation, PicturesShowTheMask) {
  Image grey(9, 130, 1);
  std::ranges::fill(grey.mutable_pixels(), 100);
  const auto at = [](const Image& image, int x, int y) {
    const auto pixel =
        image.pixels().subspan((y * image.width() + x) * image.channels(), image.channels());
    return std::vector<int>(pixel.begin(), pixel.end());
  };
  EXPECT_THAT(at(rectangle().to_image(), 2, 60), ElementsAre(255));
  EXPECT_THAT(at(rectangle().to_image(), 2, 59), ElementsAre(0));

  const Image overlay = draw_overlay(grey, std::vector<SegmentedObject>{{.mask = rectangle()}});
  EXPECT_THAT(at(overlay, 1, 90), ElementsAre(100, 100, 100));
  EXPECT_NE(at(overlay, 2, 90), at(overlay, 1, 90));
  EXPECT_EQ(at(overlay, 4, 90)[2], (100 + at(overlay, 2, 90)[2]) / 2);

  const Image piece = cut_out(grey, mask_of(9, 130, [](int x, int y) { return x > 5 && y == x; }));
  EXPECT_EQ(piece.array().shape(), (Shape{3, 3, 4}));
  EXPECT_THAT(at(piece, 1, 1), ElementsAre(100, 100, 100, 255));
  EXPECT_THAT(at(piece, 1, 0), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(at(cut_out(grey, mask_of(9, 130, [](int, int) { return false; })), 0, 0),
              ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(error_of([] { cut_out(Image(3, 3), rectangle()); }), HasSubstr("9x130"));
}

}  // namespace
}  // namespace warploom::test
