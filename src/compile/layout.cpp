#include "compile/layout.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace warploom::compile {
namespace {

/// Removes the innermost `size` positions from `runs`, if they end on a boundary within a run.
std::optional<Axis> take_innermost(std::vector<Run>& runs, Dim size) {
  std::vector<Run> taken;
  while (size != 1) {
    Run& last = runs.back();
    if (ir::known_multiple(size, last.size)) {
      size /= last.size;
      taken.insert(taken.begin(), last);
      runs.pop_back();
    } else if (ir::known_multiple(last.size, size)) {
      taken.insert(taken.begin(), {size, last.stride});
      last = {last.size / size, last.stride * size};
      size = 1;
    } else {
      return std::nullopt;
    }
  }
  return Axis(taken);
}

}  // namespace

Axis::Axis(const std::vector<Run>& runs) {
  for (const Run& run : runs) append(run);
}

void Axis::append(const Run& run) {
  if (run.size == 1) return;
  size_ *= run.size;
  if (!runs_.empty() && ir::known_equal(runs_.back().stride, run.size * run.stride)) {
    runs_.back() = {runs_.back().size * run.size, run.stride};
  } else {
    runs_.push_back(run);
  }
}

Layout Layout::dense(const Dims& shape) {
  Layout layout{.axes = std::vector<Axis>(shape.size())};
  Dim stride = 1;
  for (std::size_t i = shape.size(); i-- > 0;) {
    layout.axes[i] = Axis(shape[i], stride);
    stride *= shape[i];
  }
  return layout;
}

Dims Layout::dims() const {
  Dims shape(axes.size());
  std::ranges::transform(axes, shape.begin(), &Axis::dim);
  return shape;
}

Axis Layout::flattened() const {
  Axis all;
  for (const Axis& axis : axes) {
    for (const Run& run : axis.runs()) all.append(run);
  }
  return all;
}

bool Layout::is_simple() const { return std::ranges::all_of(axes, &Axis::is_simple); }

std::int64_t Layout::lowest_offset() const {
  std::int64_t lowest = offset;
  const Axis all = flattened();
  for (const Run& run : all.runs())
    lowest += std::min<std::int64_t>(run.stride, 0) * (run.size - 1);
  return lowest;
}

std::int64_t Layout::highest_offset() const {
  std::int64_t highest = offset;
  const Axis all = flattened();
  for (const Run& run : all.runs()) {
    highest += std::max<std::int64_t>(run.stride, 0) * (run.size - 1);
  }
  return highest;
}

std::optional<Layout> Layout::reshaped(const Dims& shape) const {
  std::vector<Run> runs = flattened().runs();
  Layout result{offset, std::vector<Axis>(shape.size())};
  for (std::size_t i = shape.size(); i-- > 0;) {
    std::optional<Axis> axis = take_innermost(runs, shape[i]);
    if (!axis) return std::nullopt;
    result.axes[i] = std::move(*axis);
  }
  return result;
}

Layout Layout::transposed(const std::vector<int>& order) const {
  Layout result{offset, {}};
  for (const int axis : order) result.axes.push_back(axes[axis]);
  return result;
}

Layout Layout::expanded(const Dims& shape) const {
  Layout result = *this;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (axes[i].runs().empty()) result.axes[i] = Axis(shape[i], 0);
  }
  return result;
}

std::optional<Layout> Layout::sliced(int axis, const Dim& begin, const Dim& count,
                                     std::int64_t step) const {
  const Axis& whole = axes[axis];
  Layout result = *this;
  result.offset += whole.offset_of(begin);
  if (whole.is_simple() || count == 1) {
    result.axes[axis] = Axis(count, whole.step() * step);
    return result;
  }
  // A merged axis can be cut only between whole steps of its outermost run.
  std::vector<Run> runs = whole.runs();
  const Dim inner = whole.dim() / runs.front().size;
  if (step != 1 || !ir::known_multiple(begin, inner) || !ir::known_multiple(count, inner))
    return std::nullopt;
  runs.front().size = count / inner;
  result.axes[axis] = Axis(runs);
  return result;
}

std::optional<Layout> Layout::unfolded(int axis, const Dim& count, std::int64_t step,
                                       std::int64_t size, std::int64_t dilation) const {
  if (!axes[axis].is_simple()) return std::nullopt;
  const Dim stride = axes[axis].step();
  Layout result = *this;
  result.axes[axis] = Axis(size, stride * dilation);
  result.axes.insert(result.axes.begin() + axis, Axis(count, stride * step));
  return result;
}

std::string to_string(const Layout& layout) {
  std::vector<std::string> axes;
  for (const Axis& axis : layout.axes) {
    std::string text;
    for (const Run& run : axis.runs()) {
      text += fmt::format("{}{}:{}", text.empty() ? "" : " x ", run.size, run.stride);
    }
    axes.push_back(text.empty() ? "1" : text);
  }
  const std::string offset = layout.offset == 0 ? "" : fmt::format(" + {}", layout.offset);
  return fmt::format("[{}]{}", fmt::join(axes, ", "), offset);
}

}  // namespace warploom::compile
