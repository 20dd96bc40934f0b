#include "models/whisper/session.h"

#include <algorithm>

#include "base/fail.h"

namespace warploom::whisper {
namespace {

constexpr int max_beams = 64;
constexpr int opening_rows = 2;

/// Each size costs a compilation, and each token of padding costs time in every window. The first
/// holds a prompt without previous text, and the last one with all that it may have.
std::int64_t padded_size(std::int64_t tokens, std::int64_t capacity) {
  for (const std::int64_t size : {std::int64_t{4}, capacity / 8, capacity / 4, capacity / 2 + 4}) {
    if (tokens <= size) return std::min(size, capacity);
  }
  return capacity;
}

}  // namespace

DType Engine::cache_dtype() const {
  return operand_type(device_, CompileOptions::profile("decode", precision_));
}

Executable Engine::executable(const std::string& key, std::string_view profile,
                              const std::function<Graph()>& build) {
  return executables_.get(key, [&] {
    return Executable(build(), device_, CompileOptions::profile(profile, precision_));
  });
}

Session::Session(Engine& engine, int windows, int beams)
    : engine_(engine), windows_(windows), beams_(beams) {
  if (windows < 1) reject("the batch must be at least 1, not {}", windows);
  if (beams < 1 || beams > max_beams) {
    reject("the beam size must be from 1 to {}, not {}", max_beams, beams);
  }
  const WhisperConfig& config = engine.config();
  caches_ = {.dtype = engine.cache_dtype(),
             .slots = std::int64_t{windows} * beams,
             .capacity = config.decoder.positions,
             .cross_slots = windows,
             .frames = config.encoder.positions};
  lengths_.resize(caches_.slots);
  key_slots_.resize(caches_.slots * caches_.capacity);
  previous_key_slots_.resize(key_slots_.size());
  logits_.resize(std::int64_t{windows} * std::max(beams, opening_rows) * config.vocabulary);
}

Context Session::make_context(std::string_view name, std::string_view profile,
                              const std::function<Graph()>& build) {
  return states_.context_for(
      engine_.executable(fmt::format("{} for {} windows", name, windows_), profile, build));
}

void Session::run(Context& context) {
  last_ = &context;
  context.run();
}

void Session::hear(const Array& features) {
  encode(features);
  fill_cross_caches();
}

void Session::encode(const Array& features) {
  if (!encoder_) {
    encoder_ = make_context("encoder", "encoder", [&] {
      return engine_.network().encoder(windows_, engine_.config().mel_frames());
    });
  }
  encoder_->set("input_features", features);
  run(*encoder_);
}

void Session::fill_cross_caches() {
  if (!cross_kv_) {
    Context context = make_context("cross_kv", "encoder",
                                   [&] { return engine_.network().cross_kv(windows_, caches_); });
    std::vector<std::int32_t> slots(windows_);
    for (int window = 0; window < windows_; ++window) slots[window] = window;
    context.set<std::int32_t>("cross_slots", slots);
    context.bind("encoder_hidden_states", encoder_->buffer("last_hidden_state"));
    cross_kv_ = std::move(context);
  }
  run(*cross_kv_);
}

/// A window's rows share its cross slot. Its prompt goes to the slot of its first row.
void Session::assign_slots(Context& context, int rows_per_window) const {
  std::vector<std::int32_t> slots;
  std::vector<std::int32_t> cross_slots;
  for (int window = 0; window < windows_; ++window) {
    for (int row = 0; row < rows_per_window; ++row) {
      slots.push_back(window * beams_ + row);
      cross_slots.push_back(window);
    }
  }
  context.set<std::int32_t>("slots", slots);
  context.set<std::int32_t>("cross_slots", cross_slots);
}

void Session::set_length(Context& context, std::size_t rows) {
  const auto lengths = std::span(lengths_).first(rows);
  std::ranges::fill(lengths, length_);
  context.set<std::int32_t>("positions", lengths);
  context.set<std::int32_t>("cache_lengths", lengths);
}

Context& Session::prefill_context(std::int64_t tokens) {
  if (const auto found = prefills_.find(tokens); found != prefills_.end()) return found->second;
  Context context =
      make_context(fmt::format("prefill {} of {} beams", tokens, beams_), "prefill", [&] {
        return engine_.network().prefill(windows_, tokens, caches_,
                                         {.logit_indices = opening_rows});
      });
  assign_slots(context, 1);
  return prefills_.emplace(tokens, std::move(context)).first->second;
}

Listener::Opening Session::prefill(std::span<const TokenId> prompt, std::size_t start) {
  const auto tokens = static_cast<std::int32_t>(prompt.size());
  if (tokens > caches_.capacity) {
    reject("a prompt of {} tokens exceeds the model's {} positions", tokens, caches_.capacity);
  }
  // The padding follows the prompt, which so never sees it; later steps overwrite it.
  const std::int64_t padded = padded_size(tokens, caches_.capacity);
  std::vector<TokenId> ids(windows_ * padded);
  std::vector<std::int32_t> wanted;
  for (int window = 0; window < windows_; ++window) {
    std::ranges::copy(prompt, ids.begin() + window * padded);
    wanted.insert(wanted.end(), {static_cast<std::int32_t>(start), tokens - 1});
  }
  Context& context = prefill_context(padded);
  context.set<TokenId>("input_ids", ids);
  context.set<std::int32_t>("logit_indices", wanted);
  length_ = 0;
  set_length(context, windows_);
  run(context);
  context.read("logits", std::span(logits_).first(wanted.size() * engine_.config().vocabulary));

  length_ = tokens;
  for (std::int32_t row = 0; row < caches_.slots; ++row) {
    std::fill_n(key_slots_.begin() + row * caches_.capacity, length_, row - row % beams_);
  }
  return opening(0);
}

Listener::Opening Session::opening(int window) {
  const std::int64_t size = engine_.config().vocabulary;
  const auto rows = std::span(logits_).subspan(window * size * opening_rows);
  return {rows.first(size), rows.subspan(size, size)};
}

Context& Session::step_context(int rows_per_window) {
  std::optional<Context>& kept = rows_per_window == 1 ? single_step_ : beam_step_;
  if (!kept) {
    Context context =
        make_context(fmt::format("step {} of {} beams", rows_per_window, beams_), "decode", [&] {
          return engine_.network().step(std::int64_t{windows_} * rows_per_window, caches_,
                                        {.key_slots = rows_per_window > 1});
        });
    assign_slots(context, rows_per_window);
    kept = std::move(context);
  }
  return *kept;
}

/// A row writes each new token to its own slot, where it stays. Reordering beams so copies only
/// the table that says which slot holds each of a row's tokens.
void Session::follow_parents(std::span<const std::int32_t> parents) {
  key_slots_.swap(previous_key_slots_);
  for (std::int32_t row = 0; row < caches_.slots; ++row) {
    const std::int32_t parent = row - row % beams_ + parents[row];
    std::int32_t* table = &key_slots_[row * caches_.capacity];
    std::copy_n(&previous_key_slots_[parent * caches_.capacity], length_, table);
    table[length_] = row;
  }
}

std::span<float> Session::step(std::span<const TokenId> tokens,
                               std::span<const std::int32_t> parents) {
  if (length_ == caches_.capacity) reject("the model's {} positions are used up", length_);
  const bool with_beams = std::ssize(tokens) > windows_;
  Context& context = step_context(with_beams ? beams_ : 1);
  context.set("input_ids", tokens);
  set_length(context, tokens.size());
  if (with_beams) {
    follow_parents(parents);
    context.set<std::int32_t>("key_slots", key_slots_);
  }
  run(context);
  ++length_;
  const auto logits = std::span(logits_).first(tokens.size() * engine_.config().vocabulary);
  context.read("logits", logits);
  return logits;
}

}  // namespace warploom::whisper
