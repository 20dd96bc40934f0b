#include <shader_text.h>

#include <algorithm>
#include <bit>

#include "backends/gpu_common/source_text.h"
#include "backends/vulkan/generators.h"
#include "backends/vulkan/memory.h"
#include "base/arithmetic.h"
#include "compile/attention_jobs.h"

namespace warploom::vulkan {
namespace {

using compile::AttentionKernel;
using compile::View;

constexpr std::int64_t max_streaming_queries = 15;
constexpr std::int64_t max_splits = 16;
// Below this, merging the workgroups' results takes longer than the keys do.
constexpr std::int64_t min_keys_to_split = 512;
// Vulkan does not say how many cores a GPU has. So many workgroups fill a large one.
constexpr std::int64_t plenty_of_attention_groups = 256;

// Limited by the registers that hold the queries and the running sums.
constexpr std::int64_t max_matrix_features = 256;

std::int64_t most_features(const AttentionKernel& attention) {
  return std::max(attention.keys.size(3), attention.values.size(3));
}

/// Adds shaders/attention_job.glsl and all that it needs. With `packed`, the readers can give the
/// operands in their own type.
void write_job(ShaderWriter& out, const AttentionKernel& attention, std::int64_t tile, int quads,
               bool packed = false) {
  const View &queries = attention.queries, &keys = attention.keys, &values = attention.values;
  out.constants({{"tile", tile},
                 {"kv_heads", keys.size(1)},
                 {"sharing_heads", queries.size(1) / keys.size(1)},
                 {"query_count", queries.dim(2)},
                 {"row_count", attention.query_starts ? attention.row_count() : Dim(0)},
                 {"key_count", attention.key_count()},
                 {"page_size", attention.pages ? keys.dim(2) : Dim(1)},
                 {"slot_count", keys.dim(0)},
                 {"d", keys.size(3)},
                 {"e", values.size(3)},
                 {"window", attention.window}});
  out.line("const bool causal = {}, has_bias = {}, is_paged = {}, is_ragged = {};",
           attention.mask != Mask::none, attention.bias.has_value(), attention.pages.has_value(),
           attention.query_starts.has_value());
  out.line("const bool has_scales = {};", attention.key_scales || attention.value_scales);
  out.line("#define scale {}", gpu::float_literal(attention.scale));
  for (const auto& [name, view] :
       {std::pair{"queries", &queries}, std::pair{"keys", &keys}, std::pair{"values", &values}}) {
    if (packed) {
      out.add_packed_reader(name, *view, quads, queries.dtype);
    } else {
      out.add_reader(name, *view, quads);
    }
  }
  out.add_writer("result", attention.result);
  out.add_element("float bias_at(uint i0, uint i1, uint i2, int i3)", attention.bias, "0");
  out.add_element("int64_t length_at(uint i0)", attention.key_lengths, "int64_t(key_count)");
  out.add_element("int64_t slot_at(uint i0, int i1)",
                  attention.pages ? attention.pages : attention.slots, "int64_t(i0)");
  out.add_element("int64_t start_at(uint i0)", attention.query_starts, "0l");
  out.add_element("float key_scale_at(uint i0, uint i1, uint i2, uint i3)", attention.key_scales,
                  "1");
  out.add_element("float value_scale_at(uint i0, uint i1, uint i2, uint i3)",
                  attention.value_scales, "1");
  out.add_element("float sink_at(uint i0)", attention.sinks, "-INFINITY");
  out.add(shader_text::attention_job);
}

/// The constants of shaders/streaming_attention.glsl that shape its work.
struct Streaming {
  std::int64_t threads, team, tile, unroll, jobs, splits, bytes_of_split;
};

Streaming streaming_of(const AttentionKernel& attention, const Limits& limits) {
  Streaming s{.threads = 256};
  s.team = std::bit_ceil<std::uint64_t>(ceil_div(most_features(attention), 8));
  const std::int64_t pairs = pair_count(attention);
  const std::int64_t widest = limits.is_software ? 2 : 4;
  s.tile = attention.queries.dim(2).varies() ? widest : ceil_div(pairs, ceil_div(pairs, widest));
  s.unroll = limits.is_software ? 1 : s.tile > 2 ? 2 : 4;
  s.jobs = job_count(attention, s.tile);
  s.bytes_of_split = s.jobs * s.tile * (ceil_div(attention.values.size(3), 4) + 1) * 16;

  const std::int64_t keys = attention.window > 0 ? Dim(attention.window) : attention.key_count();
  const std::int64_t most =
      std::min({ceil_div(keys, s.unroll * s.threads / s.team), max_splits,
                plenty_of_attention_groups / s.jobs,
                static_cast<std::int64_t>(Paging(limits).largest_whole) / s.bytes_of_split});
  s.splits = keys < min_keys_to_split ? 1 : common_count(attention, most);
  return s;
}

/// The constants of shaders/matrix_attention.glsl that shape its work.
struct AttentionMatrixTiling {
  std::int64_t subgroups, keys_at_once;
};

/// The first choice that fits in shared memory.
std::optional<AttentionMatrixTiling> matrix_tiling(const AttentionKernel& attention,
                                                   const Limits& limits) {
  const MatrixShape& shape = *limits.matrices(attention.queries.dtype);
  const std::int64_t key_stride = round_up(attention.keys.size(3), shape.k) / 8 | 1;
  const std::int64_t value_stride = round_up(attention.values.size(3), shape.n) / 8 | 1;
  for (const AttentionMatrixTiling t :
       {AttentionMatrixTiling{8, 32}, AttentionMatrixTiling{4, 32}, AttentionMatrixTiling{4, 16}}) {
    const std::int64_t words = t.keys_at_once * (key_stride + value_stride) +
                               t.subgroups * shape.m * (t.keys_at_once / 4 + 1);
    // A thread packs its weights eight at a time.
    const bool fills_threads = t.keys_at_once * shape.m >= 8 * limits.subgroup;
    const bool compiles_quickly = !limits.is_software || t.keys_at_once == 16;
    if (16 * (words + 8) <= limits.shared_bytes && fills_threads && compiles_quickly) return t;
  }
  return std::nullopt;
}

}  // namespace

bool suits_streaming_attention(const AttentionKernel& attention) {
  return attention.queries.size(2) <= max_streaming_queries;
}

std::vector<Shader> generate_streaming_attention(const AttentionKernel& attention,
                                                 const Surroundings& surroundings) {
  const Streaming s = streaming_of(attention, surroundings.limits);
  const auto generate = [&](std::string_view text, std::int64_t threads, std::int64_t groups) {
    ShaderWriter out(surroundings, threads);
    out.constants({{"team", s.team}, {"unroll", s.unroll}});
    out.line("#define SPLITS {}", s.splits);
    if (s.splits > 1) out.use_workspace(s.splits * s.bytes_of_split);
    write_job(out, attention, s.tile, 2);
    out.add(text);
    return out.finish(groups);
  };
  std::vector shaders{generate(shader_text::streaming_attention, s.threads, s.jobs * s.splits)};
  if (s.splits > 1) shaders.push_back(generate(shader_text::merge_splits, 128, s.jobs));
  return shaders;
}

bool suits_matrix_attention(const AttentionKernel& attention, const Limits& limits) {
  const DType dtype = attention.queries.dtype;
  const auto fits = [&](const View& view) {
    return view.dtype == dtype || view.dtype == DType::i8;
  };
  return limits.matrices(dtype) != nullptr && fits(attention.keys) && fits(attention.values) &&
         most_features(attention) <= max_matrix_features && matrix_tiling(attention, limits);
}

Shader generate_matrix_attention(const AttentionKernel& attention,
                                 const Surroundings& surroundings) {
  const Limits& limits = surroundings.limits;
  const AttentionMatrixTiling t = *matrix_tiling(attention, limits);
  const std::int64_t tile = t.subgroups * limits.matrices(attention.queries.dtype)->m;
  ShaderWriter out(surroundings, t.subgroups * limits.subgroup);
  out.use_matrices(attention.queries.dtype);
  out.constants({{"keys_at_once", t.keys_at_once}});
  write_job(out, attention, tile, 2, true);
  out.add(shader_text::matrix_attention);
  return out.finish(job_count(attention, tile));
}

Shader generate_tiled_attention(const AttentionKernel& attention,
                                const Surroundings& surroundings) {
  constexpr std::int64_t threads = 128, tile = 64, slab = 32;
  const std::int64_t all_slabs = ceil_div(attention.values.size(3), slab);
  const std::int64_t shares = ceil_div(all_slabs, surroundings.limits.is_software ? 2 : 4);
  const std::int64_t slabs = ceil_div(all_slabs, shares);
  ShaderWriter out(surroundings, threads);
  out.constants({{"slabs", slabs}});
  write_job(out, attention, tile, 1);
  out.add(shader_text::tiled_attention);
  return out.finish(job_count(attention, tile) * ceil_div(all_slabs, slabs));
}

}  // namespace warploom::vulkan
