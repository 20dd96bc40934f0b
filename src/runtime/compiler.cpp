#include "runtime/compiler.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "compile/bind_sizes.h"
#include "compile/pipeline.h"
#include "ir/constant_facts.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"
#include "runtime/graph_key.h"
#include "runtime/host_fallback.h"
#include "runtime/plugins.h"

namespace warploom::runtime {
namespace {

/// A smaller graph compiles in about the time that it takes to write a file.
constexpr std::size_t least_cached_ops = 100;

/// `strict` only decides what is done with the program.
std::string cache_key(const CompileOptions& options) {
  const auto& [precision, half_type, fusion, verifies, strict, on_host, quantize] = options;
  const auto& [regions, joins, epilogues, prologues, attention] = fusion;
  return fmt::format("{} {} {} {} {} {}", static_cast<int>(precision), to_string(half_type),
                     std::array{regions, joins, epilogues, prologues, attention}, verifies, on_host,
                     quantize ? to_string(*quantize) : "");
}

/// By the places of the arrays in the graph, as their addresses mean nothing to another process.
std::string cache_key(const compile::Residences& residences, const GraphKey& graph) {
  std::string key;
  for (std::size_t i = 0; i < graph.ops.size() && !residences.empty(); ++i) {
    if (!ir::is_array(*graph.ops[i])) continue;
    const auto found = residences.find(graph.ops[i]->identity());
    key += found == residences.end() ? "-" : std::to_string(static_cast<int>(found->second));
  }
  return key;
}

Compiled run_passes(const Graph& graph, ir::SizeEvaluator& sizes, DeviceState& device,
                    const CompileOptions& options, const compile::Residences& most) {
  Compiled made;
  Compilation& compilation = made.compilation;
  {
    const ir::ExampleSizes examples(sizes, &compilation.guards);
    compilation.program = compile::compile_kernels(
        graph, options, placement_on(device, options, compile::residences_in(graph, most)));
  }
  made.program = compile::bind_sizes(compilation.program, sizes);
  compilation.suited = compile::suits_target(made.program, placement_on(device, options));
  return made;
}

}  // namespace

std::optional<compile::Program> program_at(const Compilation& compilation, ir::SizeEvaluator& sizes,
                                           const compile::Target& target) {
  if (!compilation.guards.pass(sizes)) return std::nullopt;
  compile::Program program = compile::bind_sizes(compilation.program, sizes);
  const std::vector<bool> suits = compile::suits_target(program, target);
  if (!std::ranges::equal(suits, compilation.suited, std::greater_equal<bool>()))
    return std::nullopt;
  return program;
}

Compiled compile_for(const Graph& graph, ir::SizeEvaluator& sizes, DeviceState& device,
                     const CompileOptions& options, const WeightSplits& splits) {
  const compile::Placement target = placement_on(device, options);
  const compile::Residences most = residences_of(splits);
  if (ir::topological_order(ir::roots_of(graph)).size() < least_cached_ops)
    return run_passes(graph, sizes, device, options, most);

  const GraphKey key(graph);
  const Backend& backend = *device.backend;
  const std::string common =
      fmt::format("{} {} {} {} {}", key.digest, cache_key(options), cache_key(most, key),
                  backend.fingerprint(), build_of(backend.info()));
  // A graph's entries are numbered. The first free number, or else the last, takes a new one.
  std::string entry;
  for (std::size_t number = 0; number < max_compilations; ++number) {
    entry = fmt::format("{} {}", common, number);
    const std::optional<Array> bytes = device.programs.find(CacheKind::programs, entry);
    if (!bytes) break;
    Compilation stored = decode(bytes->bytes(), key.ops);
    if (auto program = program_at(stored, sizes, target))
      return {std::move(stored), std::move(*program)};
  }
  Compiled made = run_passes(graph, sizes, device, options, most);
  if (const std::optional<std::string> bytes = encode(made.compilation, key.ops)) {
    device.programs.store(CacheKind::programs, entry, std::as_bytes(std::span(*bytes)));
  }
  return made;
}

}  // namespace warploom::runtime
