#pragma once

// Work on the host with the small square masks that the networks make.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace warploom::sam3 {

/// Where logits are above zero.
class Silhouette {
 public:
  Silhouette() = default;
  explicit Silhouette(std::span<const float> logits);

  std::int64_t area() const { return area_; }

  /// 0 if both are empty.
  float iou(const Silhouette& other) const;

 private:
  std::vector<std::uint64_t> words_;
  std::int64_t area_ = 0;
};

/// Fills the holes of up to `max_area` pixels, and then clears such specks, unless one is more than
/// half of the mask. Pixels that touch at a corner are connected.
void remove_holes_and_specks(std::span<float> logits, std::int64_t side, std::int64_t max_area);

/// Each pixel goes to the mask with the highest logit. A mask that would so lose most of its area
/// is cleared instead.
void clear_outshone(std::span<const std::span<float>> masks);

/// For bits: clears those of `own` that are `taken`, and adds the rest to that.
void claim_free_pixels(std::span<std::byte> own, std::span<std::byte> taken);

}  // namespace warploom::sam3
