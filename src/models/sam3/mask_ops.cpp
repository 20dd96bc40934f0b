#include "models/sam3/mask_ops.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/arithmetic.h"

namespace warploom::sam3 {
namespace {

/// Pixels in a row, as a node of a union-find forest.
struct Run {
  std::int32_t begin, end, parent, area;
};

std::int32_t root_of(std::vector<Run>& runs, std::int32_t i) {
  while (runs[i].parent != i) i = runs[i].parent = runs[runs[i].parent].parent;
  return i;
}

void join(std::vector<Run>& runs, std::int32_t a, std::int32_t b) {
  a = root_of(runs, a);
  b = root_of(runs, b);
  if (a == b) return;
  runs[a].area += runs[b].area;
  runs[b].parent = a;
}

/// Moves the small components that are `inside` the mask, or outside it, to its other side.
void flip_small(std::span<float> logits, std::int32_t side, bool inside, std::int64_t max_area) {
  std::vector<Run> runs;
  std::int32_t above = 0;
  for (std::int32_t row = 0; row < side * side; row += side) {
    const auto first = static_cast<std::int32_t>(runs.size());
    for (std::int32_t at = row; at < row + side; ++at) {
      if ((logits[at] > 0) != inside) continue;
      const std::int32_t begin = at, index = static_cast<std::int32_t>(runs.size());
      while (at < row + side && (logits[at] > 0) == inside) ++at;
      runs.push_back({begin, at, index, at - begin});
      while (above < first && runs[above].end + side < begin) ++above;
      for (std::int32_t i = above; i < first && runs[i].begin + side <= at; ++i)
        join(runs, i, index);
    }
    above = first;
  }
  for (std::int32_t i = 0; i < std::ssize(runs); ++i) {
    if (runs[root_of(runs, i)].area > max_area) continue;
    std::fill(logits.begin() + runs[i].begin, logits.begin() + runs[i].end, inside ? -0.1F : 0.1F);
  }
}

std::int64_t area_of(std::span<const float> logits) {
  return std::ranges::count_if(logits, [](float logit) { return logit > 0; });
}

}  // namespace

Silhouette::Silhouette(std::span<const float> logits) : words_(ceil_div(std::ssize(logits), 64)) {
  for (std::size_t word = 0; word < words_.size(); ++word) {
    const std::span part =
        logits.subspan(64 * word, std::min<std::size_t>(64, logits.size() - 64 * word));
    std::array<std::uint8_t, 64> flags{};
    for (std::size_t i = 0; i < part.size(); ++i) flags[i] = part[i] > 0 ? 1 : 0;
    // The order of the bits does not matter, so eight flags at a time are shifted into place.
    const auto eights = std::bit_cast<std::array<std::uint64_t, 8>>(flags);
    for (int i = 0; i < 8; ++i) words_[word] |= eights[i] << i;
    area_ += std::popcount(words_[word]);
  }
}

float Silhouette::iou(const Silhouette& other) const {
  if (area_ == 0 || other.area_ == 0) return 0;
  std::int64_t both = 0;
  for (std::size_t i = 0; i < words_.size(); ++i) {
    if (const std::uint64_t word = words_[i] & other.words_[i]) both += std::popcount(word);
  }
  return static_cast<float>(both) / static_cast<float>(area_ + other.area_ - both);
}

void remove_holes_and_specks(std::span<float> logits, std::int64_t side, std::int64_t max_area) {
  if (max_area <= 0) return;
  flip_small(logits, static_cast<std::int32_t>(side), false, max_area);
  flip_small(logits, static_cast<std::int32_t>(side), true,
             std::min(max_area, area_of(logits) / 2));
}

void clear_outshone(std::span<const std::span<float>> masks) {
  constexpr float least_share = 0.3F, cleared = -10;
  if (masks.size() < 2) return;
  std::vector<float> highest(masks[0].size());
  for (const std::span<float> mask : masks)
    std::ranges::transform(highest, mask, highest.begin(),
                           [](float a, float b) { return std::max(a, b); });
  for (const std::span<float> mask : masks) {
    // The first of equals takes a pixel, which then counts for no other.
    std::int32_t won = 0;
    for (std::size_t i = 0; i < mask.size(); ++i) {
      const float logit = mask[i], best = highest[i];
      const int wins = static_cast<int>(logit > 0) & static_cast<int>(logit == best);
      won += wins;
      highest[i] = wins != 0 ? 0 : best;
    }
    const auto area = static_cast<float>(std::max<std::int64_t>(area_of(mask), 1));
    if (static_cast<float>(won) / area >= least_share) continue;
    for (float& logit : mask) logit = std::min(logit, cleared);
  }
}

void claim_free_pixels(std::span<std::byte> own, std::span<std::byte> taken) {
  for (std::size_t i = 0; i < own.size(); ++i) {
    own[i] &= ~taken[i];
    taken[i] |= own[i];
  }
}

}  // namespace warploom::sam3
