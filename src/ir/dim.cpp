#include "warploom/dim.h"

#include <algorithm>

#include "base/fail.h"
#include "ir/polynomial.h"

namespace warploom {

Dim::Dim(const std::string& name) : Dim(ir::symbol(name)) {
  if (name.empty()) reject("the name of a size must not be empty");
}

std::int64_t Dim::at(const NamedSizes& sizes) const { return ir::SizeEvaluator(sizes)(*this); }

bool Dims::are_numbers() const { return std::ranges::all_of(*this, &Dim::is_number); }

bool operator==(const Dims& a, const Dims& b) { return std::ranges::equal(a, b); }

bool operator==(const TensorSpec& a, const TensorSpec& b) {
  return a.dtype == b.dtype && a.shape == b.shape;
}

Dim product(const Dims& shape) {
  if (std::ranges::none_of(shape, &Dim::varies)) return element_count(shape.numbers());
  Dim count = 1;
  for (const Dim& dim : shape) count *= dim;
  return count;
}

std::string text_of(const Dims& shape) {
  std::string text;
  for (const Dim& dim : shape) text += (text.empty() ? "" : ", ") + text_of(dim);
  return "[" + text + "]";
}

std::string text_of(const TensorSpec& spec) {
  return std::string(to_string(spec.dtype)) + text_of(spec.shape);
}

}  // namespace warploom
