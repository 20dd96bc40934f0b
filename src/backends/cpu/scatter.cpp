#include "backends/cpu/array_routines.h"

namespace warploom::cpu {
namespace {

using compile::RoutineKernel;
using ir::ScalarOp;
using ir::Scatter;

/// A task owns a band of columns, and takes its updates in order. So no two threads meet.
template <typename T, T (*combine)(T, T)>
class ScatterThunk final : public Thunk {
  static constexpr std::int64_t rows_ahead = 1;

 public:
  explicit ScatterThunk(const RoutineKernel& kernel)
      : kernel_(kernel),
        outer_(kernel.results[0].size(0)),
        n_(kernel.results[0].size(1)),
        inner_(kernel.results[0].size(2)),
        places_(kernel.inputs[Scatter::indices]->layout.shape()),
        wrap_(static_cast<const Scatter&>(*kernel.op).from_end ? n_ : 0) {}

  std::size_t thread_workspace_bytes() const override { return 0; }

  bool run(const Frame& frame) const override {
    const T* x = elements<T>(frame, kernel_.inputs[Scatter::x]);
    T* y = result_of<T>(frame, kernel_);
    for_each_range(frame, outer_ * n_ * inner_, 1, [&](auto begin, auto end, std::byte*) {
      std::copy(x + begin, x + end, y + begin);
    });
    const std::int64_t count = places_[1], band = band_for(frame.pool->threads());
    const std::int64_t bands = ceil_div(inner_, band);
    std::atomic<bool> good = true;
    const auto apply = [&](std::int64_t begin, std::int64_t end, std::byte* /*workspace*/) {
      for (std::int64_t task = begin; task < end; ++task) {
        if (!apply_band(frame, task / bands, task % bands * band, band)) good = false;
      }
    };
    for_each_range(frame, outer_ * bands, count * std::min(inner_, band), apply);
    return good;
  }

 private:
  /// Bands are whole cache lines, and as narrow as it takes to give each thread one.
  std::int64_t band_for(int threads) const {
    const std::int64_t share = ceil_div(inner_, ceil_div(threads, outer_));
    return std::min<std::int64_t>(round_up(share, cache_line / sizeof(T)), 256);
  }

  bool apply_band(const Frame& frame, std::int64_t o, std::int64_t first, std::int64_t band) const {
    const std::int64_t n = n_, inner = inner_, wrap = wrap_, count = places_[1];
    const std::int64_t width = std::min(band, inner - first), index_width = places_[2];
    const auto* indices = elements<std::int64_t>(frame, kernel_.inputs[Scatter::indices]) +
                          o % places_[0] * count * index_width + first % index_width;
    const T* updates =
        elements<T>(frame, kernel_.inputs[Scatter::updates]) + o * count * inner + first;
    T* y = result_of<T>(frame, kernel_) + o * n * inner + first;
    const auto resolved = [&](std::int64_t index) -> std::uint64_t {
      return index < 0 ? index + wrap : index;
    };
    for (std::int64_t j = 0; j < count; ++j, indices += index_width, updates += inner) {
      if (index_width == 1) {
        const std::uint64_t index = resolved(*indices);
        if (index >= static_cast<std::uint64_t>(n)) return false;
        T* row = y + index * inner;
        for (std::int64_t i = 0; i < width; ++i) row[i] = combine(row[i], updates[i]);
        continue;
      }
      // The places are all over memory, so those of a later row are fetched meanwhile.
      const std::int64_t* later =
          j + rows_ahead < count ? indices + rows_ahead * index_width : indices;
      for (std::int64_t i = 0; i < width; ++i) {
        __builtin_prefetch(y + std::min<std::uint64_t>(later[i], n - 1) * inner + i, 1);
        const std::uint64_t index = resolved(indices[i]);
        if (index >= static_cast<std::uint64_t>(n)) return false;
        y[index * inner + i] = combine(y[index * inner + i], updates[i]);
      }
    }
    return true;
  }

  const RoutineKernel& kernel_;
  std::int64_t outer_, n_, inner_;
  Shape places_;
  std::int64_t wrap_;  ///< What is added to a negative index.
};

template <typename T>
T replaced(T /*old*/, T update) {
  return update;
}

template <typename Bits>
std::unique_ptr<Thunk> plan_replacing(const RoutineKernel& kernel) {
  return std::make_unique<ScatterThunk<Bits, replaced<Bits>>>(kernel);
}

template <typename T>
std::unique_ptr<Thunk> plan_combining(const RoutineKernel& kernel, ScalarOp op) {
  using enum ScalarOp;
  switch (op) {
    case add: return std::make_unique<ScatterThunk<T, combined<add, T>>>(kernel);
    case mul: return std::make_unique<ScatterThunk<T, combined<mul, T>>>(kernel);
    case min: return std::make_unique<ScatterThunk<T, combined<min, T>>>(kernel);
    default: return std::make_unique<ScatterThunk<T, combined<max, T>>>(kernel);
  }
}

}  // namespace

std::unique_ptr<Thunk> plan_scatter(const RoutineKernel& kernel, const Machine& /*machine*/) {
  const DType dtype = kernel.results[0].dtype;
  if (const std::optional<ScalarOp> op = static_cast<const Scatter&>(*kernel.op).combine) {
    switch (dtype) {
      case DType::f32: return plan_combining<float>(kernel, *op);
      case DType::f64: return plan_combining<double>(kernel, *op);
      case DType::i32: return plan_combining<std::int32_t>(kernel, *op);
      default: return plan_combining<std::int64_t>(kernel, *op);
    }
  }
  switch (size_of(dtype)) {
    case 1: return plan_replacing<std::uint8_t>(kernel);
    case 2: return plan_replacing<std::uint16_t>(kernel);
    case 4: return plan_replacing<std::uint32_t>(kernel);
    default: return plan_replacing<std::uint64_t>(kernel);
  }
}

}  // namespace warploom::cpu
