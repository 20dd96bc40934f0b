#pragma once

#include <functional>
#include <memory>

#include "backends/cpu/memory.h"
#include "backends/cpu/thunk.h"

namespace warploom::cpu {

/// A matmul's weight as [batch, parts, panels, k, panel_cols]: a panel holds the weights of
/// `panel_cols` result columns in the order that the kernel reads them. Zeros fill the last panel.
struct PanelLayout {
  DType dtype = DType::f32;
  std::int64_t batch = 1;
  std::int64_t parts = 1;
  std::int64_t n = 1;
  std::int64_t k = 1;
  std::int64_t panel_cols = 1;

  std::int64_t panels_per_part() const { return ceil_div(n, panel_cols); }
  std::int64_t panel_count() const { return batch * parts * panels_per_part(); }
  std::int64_t panel_bytes() const { return k * panel_cols * element_bytes(dtype); }
};

class PackedWeight final : public HostMemory {
 public:
  explicit PackedWeight(const PanelLayout& layout)
      : HostMemory(layout.panel_count() * layout.panel_bytes()), layout_(layout) {}

  const PanelLayout& layout() const { return layout_; }

 private:
  PanelLayout layout_;
};

/// Calls `pack` for each of the panels of `weight`, on all threads, until it returns false. Says
/// whether it never did.
bool pack_panels(const Array& weight, std::int64_t panels, std::int64_t panel_bytes,
                 ThreadPool& pool, const std::function<bool(std::int64_t)>& pack);

/// Packs floats [batch, parts * n, k]. An f32 weight is held in f16 or bf16 if that loses nothing.
std::shared_ptr<PackedWeight> pack_weight(const Array& weight, int parts, const Machine& machine,
                                          ThreadPool& pool);

}  // namespace warploom::cpu
