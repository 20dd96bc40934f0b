#include "backends/cuda/generators.h"

#include <fmt/format.h>

#include "backends/cuda/few_rows.h"
#include "backends/cuda/matrix_scan.h"

namespace warploom::cuda {
namespace {

using namespace compile;

constexpr std::size_t small_weight_bytes = 32 << 10;

// Calls with more rows than this are seldom followed by one with few.
constexpr std::int64_t max_short_rows = 512;

constexpr std::int64_t max_rows_for_three_parts = 8;

std::vector<GeneratedKernel> generate_matmul(const MatmulKernel& matmul,
                                             const Surroundings& surroundings) {
  switch (own_matmul_for(matmul, surroundings.gpu)) {
    case OwnMatmul::integer: return {generate_integer_matmul(matmul, surroundings)};
    case OwnMatmul::few_row: return {generate_few_row_matmul(matmul, surroundings)};
    case OwnMatmul::streamed: return generate_streamed_matmul(matmul, surroundings);
    case OwnMatmul::tiled: return {generate_tiled_matmul(matmul, surroundings.gpu)};
    case OwnMatmul::grouped: return generate_grouped_matmul(matmul);
    default: return {generate_hopper_matmul(matmul, surroundings.gpu)};
  }
}

std::vector<GeneratedKernel> generate_attention(const AttentionKernel& attention,
                                                const Surroundings& surroundings) {
  const Gpu& gpu = surroundings.gpu;
  const OwnAttention own = own_attention_for(attention, gpu);
  if (own == OwnAttention::streaming)
    return {generate_streaming_attention(attention, surroundings)};
  if (own == OwnAttention::paged) return {generate_paged_attention(attention, surroundings)};
  const auto generate_many = [&](RowShare share) {
    return own == OwnAttention::hopper ? generate_hopper_attention(attention, surroundings, share)
                                       : generate_tiled_attention(attention, gpu, share);
  };
  if (!attention.query_starts || !suits_paged_attention(attention)) {
    return {generate_many(RowShare::all)};
  }
  return {generate_paged_attention(attention, surroundings), generate_many(RowShare::long_rows)};
}

std::vector<GeneratedKernel> generate_work(const Kernel& step, const Surroundings& surroundings) {
  if (const auto* matmul = std::get_if<MatmulKernel>(&step))
    return generate_matmul(*matmul, surroundings);
  if (const auto* attention = std::get_if<AttentionKernel>(&step))
    return generate_attention(*attention, surroundings);
  if (const auto* scan = std::get_if<RoutineKernel>(&step)) return {generate_matrix_scan(*scan)};
  return {generate_region(std::get<RegionKernel>(step).expr, surroundings)};
}

std::string write_prefetches(std::span<const View> operands, const Program& program) {
  std::string body;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Storage& storage = program.storages[operands[i].storage];
    if (storage.kind == StorageKind::weight && operands[i].layout.offset == 0 &&
        storage.type.bytes() <= small_weight_bytes) {
      body += fmt::format("prefetch_to_l2(args.operand<u8>({}), {});\n", i, storage.type.bytes());
    }
  }
  return "void prefetch_small_weights(const Args& args) {\n" + body + "}\n";
}

}  // namespace

OwnMatmul own_matmul_for(const MatmulKernel& matmul, const Gpu& gpu) {
  if (matmul.parts > 2) {
    // A third part saves a launch, which only the shortest steps notice.
    const bool is_short = matmul.m() <= max_rows_for_three_parts && !matmul.choices &&
                          !is_quantised(matmul.rhs.dtype) && !takes_rows_as_argument(matmul);
    return is_short && suits_few_row_matmul(matmul, gpu) ? OwnMatmul::few_row : OwnMatmul::none;
  }
  if (suits_integer_matmul(matmul, gpu)) return OwnMatmul::integer;
  if (suits_streamed_matmul(matmul, gpu)) return OwnMatmul::streamed;
  if (suits_few_row_matmul(matmul, gpu)) return OwnMatmul::few_row;
  if (matmul.choices) return suits_grouped_matmul(matmul) ? OwnMatmul::grouped : OwnMatmul::none;
  if (suits_hopper_matmul(matmul, gpu)) return OwnMatmul::hopper;
  return suits_tiled_matmul(matmul, gpu) ? OwnMatmul::tiled : OwnMatmul::none;
}

OwnAttention own_attention_for(const AttentionKernel& attention, const Gpu& gpu) {
  if (suits_hopper_attention(attention, gpu)) return OwnAttention::hopper;
  if (suits_tiled_attention(attention)) return OwnAttention::tiled;
  const bool is_paged = has_few_queries(attention) && suits_paged_attention(attention);
  return is_paged ? OwnAttention::paged : OwnAttention::streaming;
}

std::vector<GeneratedKernel> generate(const Kernel& step, const Surroundings& surroundings) {
  std::vector<GeneratedKernel> kernels = generate_work(step, surroundings);
  for (GeneratedKernel& kernel : kernels) {
    kernel.source += write_prefetches(kernel.operands, surroundings.program);
    if (surroundings.is_settling(step)) kernel.may_start_early = false;
  }
  return kernels;
}

std::optional<GeneratedKernel> generate_for_other_rows(const Kernel& step,
                                                       const Surroundings& surroundings) {
  const auto* matmul = std::get_if<MatmulKernel>(&step);
  const Gpu& gpu = surroundings.gpu;
  if (matmul == nullptr || matmul->choices || !takes_rows_as_argument(*matmul) ||
      matmul->m() > max_short_rows) {
    return std::nullopt;
  }
  const bool has_few = matmul->m() <= max_few_rows;
  if (!(has_few ? suits_hopper_matmul : suits_few_row_matmul_but_for_rows)(*matmul, gpu)) {
    return std::nullopt;
  }
  GeneratedKernel kernel = has_few ? generate_hopper_matmul(*matmul, gpu)
                                   : generate_few_row_matmul(*matmul, surroundings);
  kernel.source += write_prefetches(kernel.operands, surroundings.program);
  return kernel;
}

}  // namespace warploom::cuda
