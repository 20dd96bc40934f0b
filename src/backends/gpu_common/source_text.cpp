#include "backends/gpu_common/source_text.h"

#include <fmt/core.h>

#include <bit>

namespace warploom::gpu {

std::string_view value_type(DType dtype) {
  return dtype == DType::boolean ? "bool" : is_integer(dtype) ? "int64_t" : "float";
}

std::string float_literal(float value) {
  return fmt::format("uintBitsToFloat({:#x}u)", std::bit_cast<std::uint32_t>(value));
}

std::string literal_of(DType dtype, ir::Number value) {
  if (is_float(dtype)) return float_literal(static_cast<float>(value));
  return fmt::format("{}({:#x}ul)", value_type(dtype),
                     static_cast<std::uint64_t>(static_cast<std::int64_t>(value)));
}

std::string axis_offset(const compile::Axis& axis, std::string_view index,
                        const std::function<std::string(const Dim&)>& size) {
  std::string text;
  Dim inner = 1;
  const std::vector<compile::Run> runs = axis.runs();
  for (auto run = runs.rbegin(); run != runs.rend(); inner *= run++->size) {
    if (run->stride == 0) continue;
    std::string term = fmt::format(" + Index({})", index);
    if (inner > 1) term += " / " + size(inner);
    if (run + 1 != runs.rend()) term += " % " + size(run->size);
    text.insert(0, term + " * " + size(run->stride));
  }
  return text;
}

}  // namespace warploom::gpu
