#include <array>
#include <numeric>

#include "backends/cpu/array_routines.h"
#include "base/fail.h"

namespace warploom::cpu {
namespace {

using compile::RoutineKernel;

template <typename Key>
struct SortEntry {
  std::uint32_t index;
  Key key;

  bool operator<(const SortEntry& other) const {
    if constexpr (sizeof(Key) == 4) {
      return (std::uint64_t{key} << 32 | index) < (std::uint64_t{other.key} << 32 | other.index);
    } else {
      return key != other.key ? key < other.key : index < other.index;
    }
  }
};

/// Stable. It skips a byte that all keys share. The result is in `entries` or in `spare`.
template <typename Key>
SortEntry<Key>* radix_sort(SortEntry<Key>* entries, SortEntry<Key>* spare, std::int64_t n) {
  std::array<std::array<std::uint32_t, 256>, sizeof(Key)> counts{};
  const auto digit = [](const SortEntry<Key>& entry, std::size_t byte) {
    return static_cast<std::uint8_t>(entry.key >> 8 * byte);
  };
  for (const SortEntry<Key>& entry : std::span(entries, n)) {
    for (std::size_t byte = 0; byte < sizeof(Key); ++byte) ++counts[byte][digit(entry, byte)];
  }
  for (std::size_t byte = 0; byte < sizeof(Key); ++byte) {
    auto& next = counts[byte];
    if (next[digit(*entries, byte)] == n) continue;
    std::exclusive_scan(next.begin(), next.end(), next.begin(), 0U);
    for (const SortEntry<Key>& entry : std::span(entries, n))
      spare[next[digit(entry, byte)]++] = entry;
    std::swap(entries, spare);
  }
  return entries;
}

template <typename T>
class ArgsortThunk final : public Thunk {
  using Key = decltype(sort_key(T{}));
  static constexpr std::int64_t block = 16, least_for_radix = 16 * sizeof(Key);

 public:
  explicit ArgsortThunk(const RoutineKernel& kernel)
      : kernel_(kernel),
        n_(kernel.inputs[0]->size(1)),
        k_(kernel.results[0].size(1)),
        selects_(16 * k_ <= n_),
        flip_(static_cast<const ir::Argsort&>(*kernel.op).descending ? ~Key{0} : 0) {
    if (n_ > ir::max_sorted_size) fail(ErrorKind::unsupported, "cannot sort {} elements", n_);
    workspace_.reserve<SortEntry<Key>>(selects_ ? 2 * k_ + block : 2 * n_);
  }

  std::size_t thread_workspace_bytes() const override { return workspace_.bytes(); }

  bool run(const Frame& frame) const override {
    const T* x = elements<T>(frame, kernel_.inputs[0]);
    auto* y = result_of<std::int64_t>(frame, kernel_);
    const auto sort_rows = [&](std::int64_t begin, std::int64_t end, std::byte* workspace) {
      auto* entries = part_at<SortEntry<Key>>(workspace, 0);
      for (std::int64_t row = begin; row < end; ++row) {
        const SortEntry<Key>* sorted =
            selects_ ? select(x + row * n_, entries) : sort(x + row * n_, entries);
        for (std::int64_t i = 0; i < k_; ++i) y[row * k_ + i] = sorted[i].index;
      }
    };
    for_each_range(frame, kernel_.results[0].size(0), n_ * (selects_ ? 2 : 32), sort_rows);
    return true;
  }

 private:
  SortEntry<Key> entry(const T* x, std::int64_t i) const {
    return {static_cast<std::uint32_t>(i), sort_key(x[i]) ^ flip_};
  }

  const SortEntry<Key>* sort(const T* x, SortEntry<Key>* entries) const {
    for (std::int64_t i = 0; i < n_; ++i) entries[i] = entry(x, i);
    if (n_ >= least_for_radix) return radix_sort(entries, entries + n_, n_);
    std::sort(entries, entries + n_);
    return entries;
  }

  /// Gathers what beats the k-th best so far, and raises that bar whenever there are 2k. Most
  /// blocks then fail one vectorised comparison.
  const SortEntry<Key>* select(const T* x, SortEntry<Key>* entries) const {
    std::int64_t count = 0, next = 0;
    while (next < 2 * k_) entries[count++] = entry(x, next++);
    for (Key bar = 0; next < n_; next += block) {
      if (count >= 2 * k_) {
        std::nth_element(entries, entries + k_ - 1, entries + count);
        count = k_;
        bar = entries[k_ - 1].key;
      }
      if (next + block <= n_ && !any_beats(x + next, bar)) continue;
      for (std::int64_t i = next; i < std::min(next + block, n_); ++i) {
        entries[count] = entry(x, i);
        count += entries[count].key < bar;
      }
    }
    std::nth_element(entries, entries + k_ - 1, entries + count);
    std::sort(entries, entries + k_);
    return entries;
  }

  bool any_beats(const T* x, Key bar) const {
    int found = 0;
#pragma GCC unroll 1
    for (std::int64_t i = 0; i < block; ++i) found |= (sort_key(x[i]) ^ flip_) < bar;
    return found != 0;
  }

  const RoutineKernel& kernel_;
  std::int64_t n_, k_;
  bool selects_;
  Key flip_;
  WorkspacePlan workspace_;
};

}  // namespace

std::unique_ptr<Thunk> plan_argsort(const RoutineKernel& kernel, const Machine& /*machine*/) {
  switch (kernel.inputs[0]->dtype) {
    case DType::f32: return std::make_unique<ArgsortThunk<float>>(kernel);
    case DType::f64: return std::make_unique<ArgsortThunk<double>>(kernel);
    case DType::i32: return std::make_unique<ArgsortThunk<std::int32_t>>(kernel);
    default: return std::make_unique<ArgsortThunk<std::int64_t>>(kernel);
  }
}

}  // namespace warploom::cpu
