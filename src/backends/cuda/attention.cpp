#include <kernel_text.h>

#include <algorithm>
#include <bit>

#include "backends/cuda/expr_writer.h"
#include "backends/cuda/generators.h"
#include "base/arithmetic.h"
#include "compile/expr.h"

namespace warploom::cuda {
namespace {

using compile::AttentionKernel;
using compile::View;

constexpr int threads = 256;
constexpr std::int64_t max_tile = 4;
constexpr std::int64_t max_splits = 16;
// Below this, merging the blocks' results takes longer than the keys do.
constexpr std::int64_t min_keys_to_split = 512;

/// The (query, head) pairs that share a row and a kv head.
std::int64_t pair_count(const AttentionKernel& attention) {
  return attention.queries.size(1) / attention.keys.size(1) * attention.queries.size(2);
}

std::int64_t job_count(const AttentionKernel& attention, std::int64_t tile) {
  return attention.queries.size(0) * attention.keys.size(1) * ceil_div(pair_count(attention), tile);
}

/// The constants of kernels/streaming_attention.cuh that shape its work.
struct Tiling {
  std::int64_t width, team, tile, unroll, jobs, splits;
};

Tiling tiling_of(const AttentionKernel& attention, const Gpu& gpu) {
  Tiling t{};
  t.width = 16 / std::max(size_of(attention.keys.dtype), size_of(attention.values.dtype));
  for (const View* view : {&attention.queries, &attention.keys, &attention.values}) {
    while (!moves_in_vectors(*view, t.width)) t.width /= 2;
  }
  const std::int64_t vectors = std::max(attention.keys.size(3), attention.values.size(3)) / t.width;
  t.team = std::min<std::int64_t>(std::bit_ceil<std::uint64_t>(vectors), 32);

  const std::int64_t vectors_each = ceil_div(vectors, t.team);
  t.tile = std::clamp<std::int64_t>(max_tile / vectors_each, 1, pair_count(attention));
  t.unroll = std::max<std::int64_t>(8 / (t.tile * vectors_each), vectors_each == 1 ? 2 : 1);
  t.jobs = job_count(attention, t.tile);

  const std::int64_t keys = attention.window > 0 ? attention.window : attention.keys.size(2);
  const std::int64_t trips = ceil_div(keys, t.unroll * threads / t.team);
  t.splits = keys < min_keys_to_split ? 1
                                      : std::clamp<std::int64_t>(2 * gpu.multiprocessors() / t.jobs,
                                                                 1, std::min(trips, max_splits));
  return t;
}

/// Writes the functions through which the kernel finds its operands.
class Accessors {
 public:
  explicit Accessors(std::vector<View>& operands) : operands_(operands) {}

  /// Gives the first feature of a token.
  void features(std::string_view name, const View& view) {
    code_ += fmt::format("{}* {}_at(const Args& args, i64 i0, i64 i1, i64 i2) {{ return {}; }}\n",
                         to_string(view.dtype), name, address(view, 3));
  }

  /// Gives an element, or `otherwise` if the operand is absent.
  void element(std::string_view signature, const std::optional<View>& view,
               const std::string& otherwise) {
    code_ += fmt::format(
        "{} {{ return {}; }}\n", signature,
        view ? fmt::format("*({})", address(*view, view->layout.axes.size())) : otherwise);
  }

  const std::string& code() const { return code_; }

 private:
  std::string address(const View& view, std::size_t axes) {
    std::string text = fmt::format("args.operand<{}>({})", to_string(view.dtype), operands_.size());
    operands_.push_back(view);
    for (std::size_t axis = 0; axis < axes; ++axis) {
      text += fmt::format(" + i{} * {}", axis, view.layout.axes[axis].stride());
    }
    return text;
  }

  std::vector<View>& operands_;
  std::string code_;
};

/// Everything that kernels/attention_job.cuh needs but `threads` and `tile`.
std::string write_problem(const AttentionKernel& attention, std::vector<View>& operands) {
  const View &queries = attention.queries, &keys = attention.keys, &values = attention.values;
  Accessors accessors(operands);
  accessors.features("queries", queries);
  accessors.features("keys", keys);
  accessors.features("values", values);
  accessors.features("result", attention.result);
  accessors.element("f32 bias_at(const Args& args, i64 i0, i64 i1, i64 i2, i64 i3)", attention.bias,
                    "0");
  accessors.element("i32 length_at(const Args& args, i64 i0)", attention.key_lengths, "keys");
  accessors.element("i64 slot_at(const Args& args, i64 i0, i64 i1)", attention.slots, "i0");
  return fmt::format(
      R"(constexpr int kv_heads = {}, group = {}, queries = {}, keys = {}, slot_count = {};
constexpr int d = {}, e = {}, window = {};
constexpr bool causal = {};
#define scale {}
{}{})",
      keys.size(1), queries.size(1) / keys.size(1), queries.size(2), keys.size(2), keys.size(0),
      keys.size(3), values.size(3), attention.window, attention.mask != Mask::none,
      float_literal(attention.scale), accessors.code(), kernel_text::attention_job);
}

}  // namespace

bool suits_tiled_attention(const AttentionKernel& attention) {
  const auto fits = [&](const View& view) {
    return view.dtype == attention.queries.dtype && size_of(view.dtype) == 2 &&
           view.size(3) % 16 == 0 && moves_in_vectors(view, 8);
  };
  return attention.queries.size(2) >= min_tiled_queries && fits(attention.queries) &&
         fits(attention.keys) && fits(attention.values) && fits(attention.result);
}

GeneratedKernel generate_tiled_attention(const AttentionKernel& attention, const Gpu& gpu) {
  constexpr int warps = 4, tile = 16 * warps, min_share = 256, resident_blocks = 4;
  const std::int64_t jobs = job_count(attention, tile);
  const std::int64_t splits =
      std::max<std::int64_t>(std::min({resident_blocks * gpu.multiprocessors() / jobs,
                                       attention.keys.size(2) / min_share, max_splits}),
                             1);
  GeneratedKernel kernel{.name = "tiled_attention",
                         .blocks = jobs * splits,
                         .threads = 32 * warps,
                         .may_start_early = attention.keys.size(2) <= min_share};
  if (splits > 1)
    kernel.workspace_bytes =
        kernel.blocks * kernel.threads * (attention.values.size(3) / 8 + 1) * 16;
  kernel.source = fmt::format(
      "using Element = {};\nconstexpr int threads = {}, tile = {}, splits = {}, min_share = "
      "{};\n{}{}{}",
      to_string(attention.queries.dtype), kernel.threads, tile, splits, min_share,
      write_problem(attention, kernel.operands), kernel_text::tensor_cores,
      kernel_text::tiled_attention);
  return kernel;
}

GeneratedKernel generate_streaming_attention(const AttentionKernel& attention,
                                             const Surroundings& surroundings) {
  const Tiling t = tiling_of(attention, surroundings.gpu);
  GeneratedKernel kernel{
      .name = "streaming_attention", .blocks = t.jobs * t.splits, .threads = threads};
  if (t.splits > 1) kernel.workspace_bytes = kernel.blocks * t.tile * attention.values.size(3) * 16;
  const auto is_fixed = [&](const std::optional<View>& view) {
    return !view || surroundings.is_fixed(*view);
  };
  kernel.source = fmt::format(
      R"(using Query = {}; using Key = {}; using Value = {}; using Result = {};
constexpr int threads = {}, width = {}, team = {}, tile = {}, unroll = {}, splits = {};
constexpr bool keys_are_fixed = {};
{}{})",
      to_string(attention.queries.dtype), to_string(attention.keys.dtype),
      to_string(attention.values.dtype), to_string(attention.result.dtype), threads, t.width,
      t.team, t.tile, t.unroll, t.splits,
      is_fixed(attention.keys) && is_fixed(attention.values) && is_fixed(attention.key_lengths) &&
          is_fixed(attention.slots),
      write_problem(attention, kernel.operands), kernel_text::streaming_attention);
  return kernel;
}

}  // namespace warploom::cuda
