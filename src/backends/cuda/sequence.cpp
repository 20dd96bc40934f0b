#include "backends/cuda/sequence.h"

#include <algorithm>

namespace warploom::cuda {
namespace {

class Sequence final : public Thunk {
 public:
  Sequence(std::vector<std::unique_ptr<Thunk>> launches, std::size_t workspace_bytes, bool overlaps)
      : launches_(std::move(launches)), workspace_bytes_(workspace_bytes), overlaps_(overlaps) {}

  std::size_t workspace_bytes() const override { return workspace_bytes_; }

  void launch(const Frame& frame) const override {
    Frame next = frame;
    for (const auto& each : launches_) {
      each->launch(next);
      next.overlaps = overlaps_;
    }
  }

 private:
  std::vector<std::unique_ptr<Thunk>> launches_;
  std::size_t workspace_bytes_;
  bool overlaps_;
};

}  // namespace

std::unique_ptr<Thunk> in_sequence(std::vector<std::unique_ptr<Thunk>> launches, const Gpu& gpu,
                                   std::size_t workspace_bytes) {
  for (const auto& each : launches)
    workspace_bytes = std::max(workspace_bytes, each->workspace_bytes());
  return std::make_unique<Sequence>(std::move(launches), workspace_bytes, gpu.architecture() >= 90);
}

}  // namespace warploom::cuda
