#include "models/decoder/engine.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "models/decoder/bookmark.h"
#include "models/decoder/recurrent.h"
#include "models/decoder/shortlist.h"

namespace warploom::decoder {
namespace {

/// Each size costs a compilation, and the largest sets the size of the arena.
struct Chunking {
  std::array<std::int64_t, 4> sizes;

  /// Reading the weights takes as long as the arithmetic of so many tokens.
  std::int64_t run_cost;
};
constexpr Chunking on_host{{128, 32, 8, 1}, 6};
constexpr Chunking on_accelerator{{512, 128, 32, 1}, 256};

/// Past this length, a scaling would make a token's keys depend on how the text was cut into runs.
const DecoderConfig::Rope* unsteady_rope(const DecoderConfig& config, std::int64_t length) {
  for (const auto& [slot, rope] : config.ropes) {
    if (rope.steady_length != 0 && length > rope.steady_length) return &rope;
  }
  return nullptr;
}

CompileOptions options_for(const DecoderNetwork& network, Precision precision) {
  CompileOptions options = CompileOptions::profile("decode", precision);
  options.half_type = network.half_type();
  return options;
}

}  // namespace

std::int64_t longest_context(const DecoderConfig& config) {
  std::int64_t context = config.positions;
  while (const auto* rope = unsteady_rope(config, context)) context = rope->steady_length;
  return context;
}

std::int64_t usual_context(const DecoderConfig& config, std::int64_t tokens) {
  std::int64_t context = 4096;
  while (context < tokens) context *= 2;
  return std::min(context, longest_context(config));
}

void check_context(const DecoderConfig& config, std::int64_t context) {
  if (context < 1 || context > 1 << 24) {
    reject("the context must be from 1 to {} tokens, not {}", 1 << 24, context);
  }
  if (const auto* rope = unsteady_rope(config, context)) {
    fail(ErrorKind::unsupported,
         "the RoPE scaling '{}' changes its frequencies past {} tokens, which a cache cannot "
         "follow exactly; use a context of at most that, not {}",
         rope->scaling, rope->steady_length, context);
  }
}

Engine::Engine(const DecoderNetwork& network, const Device& device, Precision precision)
    : network_(network),
      device_(device),
      model_(
          [this, precision](bool is_prompt, bool has_counts) {
            return network_.prefill(
                "rows", is_prompt ? Dim("tokens") : Dim(1),
                {network_.cache_type(device_, precision), "slots", "context"},
                {.logit_indices = is_prompt ? 1 : 0, .token_counts = has_counts});
          },
          device, options_for(network, precision)),
      copier_([this] { return Bookmarks::copying(model_(false, false)); }, device, {}),
      reducer_([this] { return Shortlist::graph("rows", config().vocabulary); }, device, {}) {}

std::int64_t Engine::chunk_size(std::int64_t remaining, std::int64_t room) const {
  const auto& [sizes, run_cost] = is_accelerated() ? on_accelerator : on_host;
  for (std::size_t i = 0; i + 1 < sizes.size(); ++i) {
    const std::int64_t size = sizes[i], smaller = sizes[i + 1];
    const std::int64_t cost_in_pieces = ceil_div(remaining, smaller) * (run_cost + smaller);
    if (size <= room && run_cost + size <= cost_in_pieces) return size;
  }
  return 1;
}

int Engine::step_size(int rows, int slots) const {
  auto size = static_cast<int>(std::bit_ceil<unsigned>(rows));
  // There, a few more rows cost next to nothing, and each size takes seconds to compile.
  if (is_accelerated() && (size == 2 || size == 8)) size *= 2;
  return std::min(size, slots);
}

CacheSize Engine::affordable(CacheSize wanted) {
  if (wanted.slots == 1) return wanted;
  // This also loads the weights, so that they do not count as free memory.
  const Executable single = executable(1, 1, {1, wanted.context});
  std::size_t slot_bytes = 1;
  for (const auto& [name, kind, type] : single.ports()) {
    if (kind == PortKind::state) slot_bytes += type.bytes() * (is_recurrent_state(name) ? 2 : 1);
  }
  const std::size_t fitting = std::max<std::size_t>(device_.free_memory() / 2 / slot_bytes, 1);
  if (std::cmp_less(fitting, wanted.slots))
    wanted.slots = static_cast<int>(std::bit_floor(fitting));
  return wanted;
}

Executable Engine::executable(int rows, std::int64_t tokens, CacheSize cache) {
  return model_.at(
      {{"rows", rows}, {"tokens", tokens}, {"slots", cache.slots}, {"context", cache.context}},
      tokens > 1, rows * tokens > 1 && config().has_recurrent_layers());
}

Executable Engine::copier(CacheSize cache) { return copier_.at({{"slots", cache.slots}}); }

Executable Engine::reducer(int rows) { return reducer_.at({{"rows", rows}}); }

}  // namespace warploom::decoder
