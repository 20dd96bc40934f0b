#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cmath>
#include <csignal>
#include <limits>

#include "base/files.h"
#include "base/half.h"
#include "base/listing.h"
#include "base/mapped_file.h"
#include "base/utf8.h"
#include "support/support.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;

struct HalfFormat {
  int fraction_bits;
  int bias;
  float (*widen)(std::uint16_t);
  std::uint16_t (*narrow)(float);

  int infinity() const { return 0x7FFF >> fraction_bits << fraction_bits; }

  /// From the definition. The bits of infinity give the first value that does not fit.
  double magnitude(int bits) const {
    const int exponent = bits >> fraction_bits;
    const int fraction = bits & ((1 << fraction_bits) - 1);
    return std::ldexp(exponent == 0 ? fraction : fraction + (1 << fraction_bits),
                      std::max(exponent, 1) - bias - fraction_bits);
  }
};

constexpr std::array<HalfFormat, 2> half_formats{
    {{10, 15, f16_to_float, float_to_f16}, {7, 127, bf16_to_float, float_to_bf16}}};

TEST(Half, EveryFiniteValueConvertsExactly) {
  for (const HalfFormat& format : half_formats) {
    for (int bits = 0; bits < format.infinity(); ++bits) {
      ASSERT_EQ(format.widen(bits), format.magnitude(bits));
      ASSERT_EQ(format.widen(bits | 0x8000), -format.magnitude(bits));
      ASSERT_EQ(format.narrow(format.widen(bits)), bits);
      ASSERT_EQ(format.narrow(format.widen(bits | 0x8000)), bits | 0x8000);
    }
  }
}

TEST(Half, EveryMidpointRoundsToEvenAndItsNeighboursToNearest) {
  for (const HalfFormat& format : half_formats) {
    for (int bits = 0; bits < format.infinity(); ++bits) {
      const auto middle =
          static_cast<float>((format.magnitude(bits) + format.magnitude(bits + 1)) / 2);
      ASSERT_EQ(format.narrow(middle), bits + bits % 2);
      ASSERT_EQ(format.narrow(-middle), (bits + bits % 2) | 0x8000);
      ASSERT_EQ(format.narrow(std::nextafter(middle, 0.0F)), bits);
      ASSERT_EQ(format.narrow(std::nextafter(middle, INFINITY)), bits + 1);
    }
  }
}

TEST(Half, InfinityAndEveryNanSurvive) {
  for (const HalfFormat& format : half_formats) {
    EXPECT_EQ(format.widen(format.infinity()), INFINITY);
    EXPECT_EQ(format.widen(format.narrow(-INFINITY)), -INFINITY);
    EXPECT_EQ(format.narrow(std::numeric_limits<float>::max()), format.infinity());
    EXPECT_TRUE(std::isnan(format.widen(format.narrow(std::bit_cast<float>(0x7F800001U)))));
    for (int bits = format.infinity() + 1; bits <= 0x7FFF; ++bits) {
      ASSERT_TRUE(std::isnan(format.widen(format.narrow(format.widen(bits)))));
    }
  }
}

TEST(Utf8, KeepsValidText) {
  const std::string text = "a\u00E9\u0800\uD7FF\uE000\U00010000\U0010FFFF";
  EXPECT_TRUE(is_utf8(text));
  EXPECT_EQ(repair_utf8(text), text);
}

TEST(Utf8, ReplacesEachBrokenSequenceOnce) {
  EXPECT_EQ(repair_utf8("x\xE3\x83"), "x\uFFFD");
  EXPECT_EQ(repair_utf8("\xC3 \x8F"), "\uFFFD \uFFFD");
  EXPECT_EQ(repair_utf8("\xF0\x9F\x98\xC3\xA9"), "\uFFFD\u00E9");
  EXPECT_EQ(repair_utf8("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");
  for (const char* bad :
       {"\xC0\x80", "\xE0\x9F\xBF", "\xF0\x8F\xBF\xBF", "\xF4\x90\x80\x80", "\xFF"}) {
    EXPECT_FALSE(is_utf8(bad));
  }
}

TEST(Files, TextLosesItsByteOrderMark) {
  const TemporaryFolder folder;
  write_file(folder / "测试 é.txt", {"\xEF\xBB\xBF", "text"});
  EXPECT_EQ(read_text_file(folder / "测试 é.txt"), "text");
}

TEST(Files, ErrorsNameThePathAndTheCause) {
  const TemporaryFolder folder;
  EXPECT_THAT(error_of([&] { read_text_file(folder / "absent"); }),
              HasSubstr("absent: No such file"));
  EXPECT_THAT(error_of([&] { read_text_file(folder.path()); }), HasSubstr("Is a directory"));
  EXPECT_THAT(error_of([&] { write_file(folder / "absent/out.txt", "x"); }),
              AllOf(HasSubstr("cannot write"), HasSubstr("absent/out.txt: No such file")));
  EXPECT_THAT(error_of([&] { write_file(folder.path(), "x"); }), HasSubstr("Is a directory"));
}

TEST(Files, AFailedWriteLeavesTheOldFileAndNothingElse) {
  const TemporaryFolder folder;
  write_file(folder / "out", "old");
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{100, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const std::string error = error_of([&] { write_file(folder / "out", std::string(200, 'x')); });
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);

  EXPECT_THAT(error, HasSubstr("out: File too large"));
  EXPECT_EQ(read_text_file(folder / "out"), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(FilesDeathTest, KilledWritersLeaveTheOldFileAndDoNotPileUp) {
  const TemporaryFolder folder;
  write_file(folder / "out", "old");
  const auto die_midway = [](const File& file) {
    file.write("half of the new");
    std::raise(SIGKILL);
  };
  for (int i = 0; i < 3; ++i) {
    EXPECT_EXIT(write_file_with(folder / "out", die_midway), testing::KilledBySignal(SIGKILL), "");
  }
  EXPECT_EQ(read_text_file(folder / "out"), "old");
  write_file(folder / "out", "new");
  EXPECT_EQ(read_text_file(folder / "out"), "new");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(Listing, NamesStayTextInSvg) {
  EXPECT_THAT(to_svg({{.title = "</text><a&b>\x01\xC3\uFFFF"}}),
              HasSubstr(">&lt;/text&gt;&lt;a&amp;b&gt; \uFFFD\uFFFD</text>"));
}

TEST(Files, WritingKeepsLinksPermissionsAndPipes) {
  const TemporaryFolder folder;
  write_file(folder / "private", "old");
  fs::permissions(folder / "private", fs::perms::owner_all);
  fs::create_symlink("private", folder / "link");
  write_file(folder / "link", "new");
  EXPECT_EQ(read_text_file(folder / "private"), "new");
  EXPECT_EQ(fs::status(folder / "private").permissions(), fs::perms::owner_all);

  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  const File reader(folder / "pipe", O_RDONLY | O_NONBLOCK);
  write_file(folder / "pipe", "abc");
  std::string received(3, ' ');
  reader.read(received.data(), received.size());
  EXPECT_EQ(received, "abc");
}

TEST(MappedFile, StaysReadableAfterEvictionAndTouchesNoOtherMemory) {
  const TemporaryFolder folder;
  const std::string contents(300'001, 'w');
  write_file(folder / "data", contents);
  const MappedFile file(folder / "data");
  EXPECT_EQ(file.text(), contents);
  file.evict(file.bytes().subspan(7, 290'000));
  file.evict(std::as_bytes(std::span(contents)));
  EXPECT_EQ(std::ranges::count(file.text(), 'w'), 300'001);
  EXPECT_EQ(std::ranges::count(contents, 'w'), 300'001);

  write_file(folder / "empty", "");
  EXPECT_TRUE(MappedFile(folder / "empty").bytes().empty());
}

}  // namespace
}  // namespace warploom::test
