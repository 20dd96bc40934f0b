#include "media/image/colour.h"

#include <lcms2.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <vector>

namespace warploom::media {
namespace {

using Profile = std::unique_ptr<void, decltype(&cmsCloseProfile)>;
using Transform = std::unique_ptr<void, decltype(&cmsDeleteTransform)>;
using Curve = std::unique_ptr<cmsToneCurve, decltype(&cmsFreeToneCurve)>;

std::string bytes_of(const Profile& profile) {
  cmsUInt32Number size = 0;
  if (!profile || cmsSaveProfileToMem(profile.get(), nullptr, &size) == 0) return {};
  std::string bytes(size, '\0');
  cmsSaveProfileToMem(profile.get(), bytes.data(), &size);
  return bytes;
}

std::string make_profile(const Chromaticities& xy, cmsToneCurve* new_curve) {
  const Curve curve(new_curve, cmsFreeToneCurve);
  if (!curve) return {};
  const cmsCIExyY white{xy[0], xy[1], 1};
  const cmsCIExyYTRIPLE primaries{{xy[2], xy[3], 1}, {xy[4], xy[5], 1}, {xy[6], xy[7], 1}};
  const std::array curves{curve.get(), curve.get(), curve.get()};
  return bytes_of({cmsCreateRGBProfile(&white, &primaries, curves.data()), cmsCloseProfile});
}

cmsToneCurve* srgb_curve() {
  constexpr std::array<double, 5> parameters{2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045};
  return cmsBuildParametricToneCurve(nullptr, 4, parameters.data());
}

// The two curves of ITU-R BT.2100, as multiples of the white of paper in BT.2408.

double pq_light(double signal) {
  const double power = std::pow(signal, 1 / 78.84375);
  const double ratio = std::max(power - 0.8359375, 0.0) / (18.8515625 - 18.6875 * power);
  return 10000 / 203.0 * std::pow(ratio, 1 / 0.1593017578125);
}

double hlg_light(double signal) {
  const double scene = signal <= 0.5
                           ? signal * signal / 3
                           : (std::exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12;
  return 1000 / 203.0 * std::pow(scene, 1.2);
}

/// Shadows and middle tones are kept, and highlights bend towards white.
cmsToneCurve* hdr_curve(double (*light_of)(double)) {
  constexpr double knee = 0.75;
  std::vector<cmsUInt16Number> table(4096);
  for (std::size_t i = 0; i < table.size(); ++i) {
    double light = light_of(static_cast<double>(i) / static_cast<double>(table.size() - 1));
    if (light > knee) light = knee + (1 - knee) * std::tanh((light - knee) / (1 - knee));
    table[i] = static_cast<cmsUInt16Number>(std::lround(65535 * light));
  }
  return cmsBuildTabulatedToneCurve16(nullptr, table.size(), table.data());
}

Chromaticities cicp_primaries(int code) {
  switch (code) {
    case 5: return {0.3127, 0.329, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06};  // PAL
    case 6:
    case 7: return {0.3127, 0.329, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07};     // NTSC
    case 9: return {0.3127, 0.329, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046};  // BT.2020
    case 11: return {0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06};      // DCI-P3
    case 12: return {0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06};     // Display P3
    default: return srgb_chromaticities;
  }
}

cmsToneCurve* cicp_curve(int code) {
  switch (code) {
    case 4: return cmsBuildGamma(nullptr, 2.2);
    case 5: return cmsBuildGamma(nullptr, 2.8);
    case 8: return cmsBuildGamma(nullptr, 1);
    case 16: return hdr_curve(pq_light);
    case 17: return cmsBuildGamma(nullptr, 2.6);
    case 18: return hdr_curve(hlg_light);
    default: return srgb_curve();  // Viewers show video's curves as sRGB's too.
  }
}

/// For a file without a profile: the inks are laid on white paper.
Image from_plain_cmyk(const Image& inks) {
  Image rgb(inks.width(), inks.height());
  const auto in = inks.pixels();
  const auto out = rgb.mutable_pixels();
  for (std::size_t i = 0; i < out.size(); ++i) {
    const std::size_t pixel = i / 3 * 4;
    out[i] =
        static_cast<std::uint8_t>(((255 - in[pixel + i % 3]) * (255 - in[pixel + 3]) + 127) / 255);
  }
  return rgb;
}

/// From `channels` samples of `bytes` each, to as many of 8 bits, or from CMYK to three. Null if
/// the profile cannot be used.
Transform make_transform(const Profile& source, int channels, int bytes, cmsUInt32Number flags) {
  const cmsColorSpaceSignature space = cmsGetColorSpace(source.get());
  const auto colours = static_cast<int>(cmsChannelsOf(space));
  const Profile srgb(cmsCreate_sRGBProfile(), cmsCloseProfile);
  const cmsUInt32Number from =
      cmsFormatterForColorspaceOfProfile(source.get(), bytes, FALSE) | EXTRA_SH(channels - colours);
  const cmsUInt32Number to = channels == 4 && colours != 4 ? TYPE_RGBA_8 : TYPE_RGB_8;
  return {cmsCreateTransform(source.get(), from, srgb.get(), to, INTENT_PERCEPTUAL, flags),
          cmsDeleteTransform};
}

/// Many profiles describe sRGB, each with its own rounding, which is no reason to change a pixel.
bool is_srgb(const Profile& profile) {
  constexpr std::array<std::uint8_t, 6> levels{0, 12, 64, 128, 192, 255};
  const bool is_grey = cmsGetColorSpace(profile.get()) == cmsSigGrayData;
  std::vector<std::uint8_t> probe;
  for (std::size_t i = 0; i < 216; ++i) {
    for (const std::size_t step : {1, 6, 36}) probe.push_back(levels[i / (is_grey ? 1 : step) % 6]);
  }
  const Transform transform = make_transform(profile, 3, 1, cmsFLAGS_NOOPTIMIZE);
  if (!transform) return false;
  std::vector<std::uint8_t> result(probe.size());
  cmsDoTransform(transform.get(), probe.data(), result.data(), probe.size() / 3);
  // Near black, the rounding of a bright channel is magnified in the others.
  return std::ranges::equal(probe, result,
                            [](int a, int b) { return std::abs(a - b) <= (a < 64 ? 3 : 1); });
}

bool is_grey(const Image& image) {
  const auto pixels = image.pixels();
  for (std::size_t i = 0, step = image.channels(); i < pixels.size(); i += step) {
    if (pixels[i] != pixels[i + 1] || pixels[i] != pixels[i + 2]) return false;
  }
  return true;
}

bool needs_conversion(const Profile& profile, const StoredImage& stored) {
  const cmsColorSpaceSignature space = cmsGetColorSpace(profile.get());
  if (stored.is_cmyk) return space == cmsSigCmykData;
  if (space == cmsSigLabData) return true;
  return (space == cmsSigRgbData || (space == cmsSigGrayData && is_grey(stored.image))) &&
         !is_srgb(profile);
}

}  // namespace

std::string gamma_profile(const Chromaticities& colours, double gamma) {
  const auto is_near = [](double a, double b) { return std::abs(a - b) < 0.01; };
  const bool means_srgb =
      std::abs(gamma - 2.2) < 0.05 && std::ranges::equal(colours, srgb_chromaticities, is_near);
  return make_profile(colours, means_srgb ? srgb_curve() : cmsBuildGamma(nullptr, gamma));
}

std::string cicp_profile(int primaries, int transfer) {
  return make_profile(cicp_primaries(primaries), cicp_curve(transfer));
}

std::string adobe_rgb_profile() {
  return make_profile({0.3127, 0.329, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06},
                      cmsBuildGamma(nullptr, 563 / 256.0));
}

std::string lab_profile() { return bytes_of({cmsCreateLab4Profile(nullptr), cmsCloseProfile}); }

Image to_srgb(const StoredImage& stored) {
  const Image& image = stored.image;
  const Profile profile(stored.profile.empty()
                            ? nullptr
                            : cmsOpenProfileFromMem(stored.profile.data(), stored.profile.size()),
                        cmsCloseProfile);
  const bool is_deep = !stored.deep.empty();
  Transform transform(nullptr, cmsDeleteTransform);
  if (profile && needs_conversion(profile, stored)) {
    // Little CMS would put deep samples, grey and Lab through a coarse table.
    const bool is_exact =
        !stored.is_cmyk && (is_deep || cmsGetColorSpace(profile.get()) != cmsSigRgbData);
    transform = make_transform(profile, image.channels(), is_deep ? 2 : 1,
                               is_exact ? cmsFLAGS_NOOPTIMIZE : 0);
  }
  if (!transform) return stored.is_cmyk ? from_plain_cmyk(image) : image;

  // Alpha is not written, so it starts as a copy.
  Image result(image.width(), image.height(), stored.is_cmyk ? 3 : image.channels());
  if (!stored.is_cmyk) std::ranges::copy(image.pixels(), result.mutable_pixels().begin());
  const void* samples =
      is_deep ? static_cast<const void*>(stored.deep.data()) : image.pixels().data();
  cmsDoTransformLineStride(transform.get(), samples, result.mutable_pixels().data(), image.width(),
                           image.height(), image.width() * image.channels() * (is_deep ? 2 : 1),
                           result.width() * result.channels(), 0, 0);
  return result;
}

}  // namespace warploom::media
