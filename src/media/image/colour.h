#pragma once

// Colour management. Models were trained on sRGB, so every image is converted to it.

#include <array>
#include <string>

#include "media/image/codecs.h"

namespace warploom::media {

/// The x and y of white, red, green and blue.
using Chromaticities = std::array<double, 8>;
constexpr Chromaticities srgb_chromaticities{0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06};

// These make ICC profiles for the other ways in which a file names its colours.

/// Light is a sample to the power `gamma`. Near 2.2 and with sRGB's colours, it means sRGB.
std::string gamma_profile(const Chromaticities& colours, double gamma);

/// For the code points of ITU-T H.273. HDR is compressed into sRGB's range.
std::string cicp_profile(int primaries, int transfer);

std::string adobe_rgb_profile();
std::string lab_profile();

/// RGB, or RGBA if there is alpha. As in viewers, a profile that is damaged or is for another kind
/// of image counts as none.
Image to_srgb(const StoredImage& stored);

}  // namespace warploom::media
