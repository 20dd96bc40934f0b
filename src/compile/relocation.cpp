#include "compile/relocation.h"

#include <algorithm>

namespace warploom::compile {
namespace {

Dims run_sizes(const Layout& layout) {
  const Axis all = layout.flattened();
  Dims sizes(all.runs().size());
  std::ranges::transform(all.runs(), sizes.begin(), &Run::size);
  return sizes;
}

}  // namespace

std::optional<Relocation> Relocation::of(const Layout& from, const Layout& to,
                                         const Dim& elements) {
  // Cut both wherever either has a boundary between runs.
  const std::optional<Layout> coarse = to.reshaped(run_sizes(from));
  if (!coarse || !ir::known_equal(from.offset, 0)) return std::nullopt;
  std::vector<Run> targets;
  for (const Axis& axis : coarse->axes) {
    targets.insert(targets.end(), axis.runs().begin(), axis.runs().end());
  }
  Dims sizes(targets.size());
  std::ranges::transform(targets, sizes.begin(), &Run::size);
  const Layout sources = from.reshaped(sizes).value();

  std::vector<Digit> digits(sizes.size());
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    digits[i] = {sizes[i], sources.axes[i].step(), targets[i].stride};
  }
  std::ranges::sort(digits, {},
                    [](const Digit& digit) { return ir::example_of(digit.old_stride); });
  Relocation result;
  result.offset_ = to.offset;
  Dim covered = 1;
  for (const Digit& digit : digits) {
    if (!ir::known_equal(digit.old_stride, covered)) return std::nullopt;
    covered *= digit.size;
    std::vector<Digit>& kept = result.digits_;
    if (!kept.empty() &&
        ir::known_equal(digit.new_stride, kept.back().size * kept.back().new_stride)) {
      kept.back().size *= digit.size;
    } else {
      kept.push_back(digit);
    }
  }
  return ir::known_equal(covered, elements) ? std::optional(result) : std::nullopt;
}

std::optional<std::vector<Run>> Relocation::relocate(Run run, std::vector<Dim>& reach) const {
  if (run.stride == 0) return std::vector{run};
  std::vector<Run> pieces;
  for (std::size_t i = 0; i < digits_.size() && run.size != 1; ++i) {
    const Digit& digit = digits_[i];
    if (run.stride >= digit.old_stride * digit.size) continue;
    if (run.stride < 0 || !ir::known_multiple(run.stride, digit.old_stride)) return std::nullopt;
    const Dim step = run.stride / digit.old_stride;
    const bool stays = step * (run.size - 1) < digit.size;
    const Dim count = stays ? run.size : digit.size / step;
    if (!stays && !(ir::known_multiple(digit.size, step) && ir::known_multiple(run.size, count)))
      return std::nullopt;
    pieces.insert(pieces.begin(), {count, step * digit.new_stride});
    reach[i] += step * (count - 1);
    run = {run.size / count, run.stride * count};
  }
  return pieces;
}

std::optional<Layout> Relocation::operator()(const Layout& view) const {
  if (digits_.size() == 1 && digits_[0].new_stride == 1) {
    return Layout{offset_ + view.offset, view.axes};
  }
  Layout result{offset_, {}};
  std::vector<Dim> reach;
  for (const Digit& digit : digits_) {
    reach.push_back(view.offset / digit.old_stride % digit.size);
    result.offset += reach.back() * digit.new_stride;
  }
  for (const Axis& axis : view.axes) {
    std::vector<Run> runs;
    for (const Run& run : axis.runs()) {
      const std::optional<std::vector<Run>> pieces = relocate(run, reach);
      if (!pieces) return std::nullopt;
      runs.insert(runs.end(), pieces->begin(), pieces->end());
    }
    result.axes.emplace_back(runs);
  }
  // A carry from one digit into the next is no stride.
  for (std::size_t i = 0; i < digits_.size(); ++i) {
    if (reach[i] >= digits_[i].size) return std::nullopt;
  }
  return result;
}

}  // namespace warploom::compile
