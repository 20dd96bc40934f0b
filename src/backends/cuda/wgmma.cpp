#include "backends/cuda/wgmma.h"

#include <fmt/ranges.h>

#include <vector>

namespace warploom::cuda {

std::string write_wgmma(std::string_view name, DType dtype, std::int64_t columns, WgmmaForm form) {
  const std::int64_t count = columns / 2;
  std::vector<std::string> places, sums;
  for (int i = 0; i < count; ++i) {
    places.push_back(fmt::format("%{}", i));
    sums.push_back(fmt::format("\"+f\"(sums[{}])", i));
  }
  const bool is_fp8 = dtype == DType::fp8;
  const std::string instruction =
      fmt::format("wgmma.mma_async.sync.aligned.m64n{0}k{1}.f32.{2}.{2} {{{3}}}", columns,
                  is_fp8 ? 32 : 16, is_fp8 ? "e4m3" : to_string(dtype), fmt::join(places, ", "));
  if (form == WgmmaForm::shared) {
    return fmt::format(R"(__forceinline__ void {}(f32 (&sums)[{}], u64 lhs, u64 rhs) {{
asm volatile("{}, %{}, %{}, 1, 1, 1{};" : {} : "l"(lhs), "l"(rhs));
}}
)",
                       name, count, instruction, count, count + 1, is_fp8 ? "" : ", 0, 0",
                       fmt::join(sums, ", "));
  }
  return fmt::format(
      R"(__forceinline__ void {0}(f32 (&sums)[{1}], const u32 (&lhs)[4], u64 rhs, bool adds) {{
asm volatile("{{\n.reg .pred adds;\nsetp.ne.b32 adds, %{2}, 0;\n{3}, {{%{1}, %{4}, %{5}, %{6}}}, %{7}, adds, 1, 1, {8};\n}}"
: {9} : "r"(lhs[0]), "r"(lhs[1]), "r"(lhs[2]), "r"(lhs[3]), "l"(rhs), "r"(int{{adds}}));
}}
)",
      name, count, count + 5, instruction, count + 1, count + 2, count + 3, count + 4,
      form == WgmmaForm::rhs_transposed ? 1 : 0, fmt::join(sums, ", "));
}

}  // namespace warploom::cuda
