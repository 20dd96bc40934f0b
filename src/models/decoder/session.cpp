#include "models/decoder/session.h"

#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "models/common/logit_math.h"

namespace warploom::decoder {
namespace {

/// Each size costs a compilation, and the largest sets the size of the arena.
struct Chunking {
  std::array<std::int64_t, 4> sizes;
  std::int64_t
      run_cost;  ///< Reading the weights takes as long as the arithmetic of so many tokens.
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

void set_number(Context& context, std::string_view name, std::size_t value) {
  context.set<std::int32_t>(name, std::array{static_cast<std::int32_t>(value)});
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

std::int64_t Engine::chunk_size(std::int64_t remaining, std::int64_t room) const {
  const auto& [sizes, run_cost] = device_.info().name == "cpu" ? on_host : on_accelerator;
  for (std::size_t i = 0; i + 1 < sizes.size(); ++i) {
    const std::int64_t size = sizes[i], smaller = sizes[i + 1];
    const std::int64_t cost_in_pieces = ceil_div(remaining, smaller) * (run_cost + smaller);
    if (size <= room && run_cost + size <= cost_in_pieces) return size;
  }
  return 1;
}

Executable Engine::executable(std::int64_t size, std::int64_t context) {
  return executables_.get(fmt::format("{} of {}", size, context), [&] {
    const DecoderCaches caches{network_.cache_type(device_, precision_), 1, context};
    CompileOptions options = CompileOptions::profile(size == 1 ? "decode" : "prefill", precision_);
    options.half_type = network_.half_type();
    const DecoderInputs padded{.logit_indices = 1, .token_counts = config().has_recurrent_layers()};
    return Executable(
        size == 1 ? network_.step(1, caches) : network_.prefill(1, size, caches, padded), device_,
        options);
  });
}

Executable Engine::copier(std::int64_t context) {
  const Executable model = executable(1, context);
  return executables_.get("copier", [&] { return Executable(Bookmark::copying(model), device_); });
}

Session::Session(Engine& engine, std::int64_t context)
    : engine_(engine), context_(context), logits_(engine.config().vocabulary) {
  check_context(engine.config(), context);
  tokens_.reserve(context);
}

Context& Session::runner_for(std::int64_t size) {
  if (const auto found = runners_.find(size); found != runners_.end()) return found->second;
  Context runner = states_.context_for(engine_.executable(size, context_));
  set_number(runner, "slots", 0);
  return runners_.emplace(size, std::move(runner)).first->second;
}

void Session::truncate(std::size_t count) {
  if (count >= tokens_.size()) return;
  if (engine_.config().has_recurrent_layers()) {
    if (bookmarked_ > count) bookmarked_ = 0;
    if (bookmarked_ > 0) bookmark_->restore();
    count = bookmarked_;
  }
  tokens_.resize(count);
}

void Session::set_bookmark() {
  if (!engine_.config().has_recurrent_layers() || tokens_.size() == bookmarked_) return;
  if (!bookmark_) bookmark_.emplace(engine_.copier(context_), *last_);
  bookmark_->save();
  bookmarked_ = tokens_.size();
}

std::size_t Session::feed_some(std::span<const TokenId> tokens) {
  const std::int64_t room = context_ - std::ssize(tokens_);
  if (tokens.empty() || std::ssize(tokens) > room) {
    reject("the context has room for 1 to {} more tokens, not {}", room, tokens.size());
  }
  const std::int64_t size = engine_.chunk_size(std::ssize(tokens), room);
  tokens = tokens.first(std::min(size, std::ssize(tokens)));
  // The padding follows the tokens, which so never see it; later runs overwrite it.
  padded_.assign(size, tokens.back());
  std::ranges::copy(tokens, padded_.begin());

  Context& runner = runner_for(size);
  runner.set<TokenId>("input_ids", padded_);
  set_number(runner, "positions", tokens_.size());
  set_number(runner, "cache_lengths", tokens_.size());
  if (size > 1) set_number(runner, "logit_indices", tokens.size() - 1);
  if (size > 1 && engine_.config().has_recurrent_layers()) {
    set_number(runner, "token_counts", tokens.size());
  }
  last_ = &runner;
  runner.run();
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  return tokens.size();
}

void Session::feed(std::span<const TokenId> tokens) {
  while (!tokens.empty()) tokens = tokens.subspan(feed_some(tokens));
}

std::span<float> Session::logits() {
  last_->read("logits", std::span(logits_));
  if (!all_finite(logits_)) {
    fail(ErrorKind::bad_data,
         "the model's logits are not finite after {} tokens: its weights are damaged, or its "
         "values overflow in this precision; try f32 or bf16",
         tokens_.size());
  }
  return logits_;
}

}  // namespace warploom::decoder
