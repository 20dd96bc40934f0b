#include "models/decoder/session.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "models/common/logit_math.h"

namespace warploom::decoder {

Session::Session(Engine& engine, CacheSize size)
    : engine_(engine), size_(size), slots_(size.slots) {
  check_context(engine.config(), size.context);
  for (Slot& slot : slots_) slot.tokens.reserve(size.context);
}

std::size_t Session::keepable(int slot, std::size_t count) const {
  const auto& [tokens, bookmarked] = slots_[slot];
  if (count >= tokens.size()) return tokens.size();
  if (!engine_.config().has_recurrent_layers()) return count;
  return bookmarked <= count ? bookmarked : 0;
}

void Session::truncate(int slot, std::size_t count) {
  auto& [tokens, bookmarked] = slots_[slot];
  count = keepable(slot, count);
  if (count == tokens.size()) return;
  if (bookmarked > count) bookmarked = 0;
  if (bookmarked > 0) bookmarks_->restore(slot);
  tokens.resize(count);
}

void Session::set_bookmark(int slot) {
  auto& [tokens, bookmarked] = slots_[slot];
  if (!engine_.config().has_recurrent_layers() || tokens.size() == bookmarked) return;
  if (!bookmarks_) bookmarks_.emplace(engine_.copier(size_), last_->context);
  bookmarks_->save(slot);
  bookmarked = tokens.size();
}

void Session::start_run() {
  for (auto* values : {&ids_, &row_slots_, &lengths_, &counts_}) values->clear();
}

// A slot's last place stays free, for idle rows to write to.
void Session::add_row(int slot, std::size_t count) {
  const std::size_t length = tokens(slot).size();
  if (std::cmp_greater_equal(length + count, size_.context)) {
    reject("a context of {} has no room for {} tokens after {}", size_.context, count, length);
  }
  row_slots_.push_back(slot);
  lengths_.push_back(static_cast<std::int32_t>(length));
  counts_.push_back(static_cast<std::int32_t>(count));
}

// An idle row writes past the end of a slot that sits this run out, and so changes nothing. The
// shortest slots cost its attention the least.
void Session::add_idle_rows(int rows) {
  while (std::ssize(row_slots_) < rows) {
    int best = -1;
    for (int slot = 0; slot < size_.slots; ++slot) {
      const bool is_shorter = best < 0 || tokens(slot).size() < tokens(best).size();
      if (is_shorter && std::ranges::find(row_slots_, slot) == row_slots_.end()) best = slot;
    }
    add_row(best, 0);
    ids_.push_back(0);
  }
}

void Session::run(std::int64_t tokens) {
  const auto rows = static_cast<int>(row_slots_.size());
  auto found = runners_.find({rows, tokens});
  if (found == runners_.end()) {
    Runner runner{rows, states_.context_for(engine_.executable(rows, tokens, size_))};
    found = runners_.emplace(std::pair(rows, tokens), std::move(runner)).first;
  }
  last_ = &found->second;
  Context& context = last_->context;
  context.set<TokenId>("input_ids", ids_);
  context.set<std::int32_t>("slots", row_slots_);
  context.set<std::int32_t>("positions", lengths_);
  context.set<std::int32_t>("cache_lengths", lengths_);
  if (tokens > 1) context.set<std::int32_t>("logit_indices", std::array{counts_[0] - 1});
  if (rows * tokens > 1 && engine_.config().has_recurrent_layers()) {
    context.set<std::int32_t>("token_counts", counts_);
  }
  context.run();
  for (int row = 0; row < rows; ++row) {
    std::vector<TokenId>& held = slots_[row_slots_[row]].tokens;
    for (int i = 0; i < counts_[row]; ++i) held.push_back(ids_[row * tokens + i]);
  }
}

std::size_t Session::feed_some(int slot, std::span<const TokenId> tokens) {
  const std::int64_t room = size_.context - std::ssize(slots_[slot].tokens);
  const std::int64_t size = engine_.chunk_size(std::ssize(tokens), room);
  tokens = tokens.first(std::min(size, std::ssize(tokens)));
  start_run();
  add_row(slot, tokens.size());
  // The padding follows the tokens, which so never see it; later runs overwrite it.
  ids_.assign(size, tokens.back());
  std::ranges::copy(tokens, ids_.begin());
  run(size);
  return tokens.size();
}

void Session::step(std::span<const Row> rows) {
  start_run();
  for (const Row& row : rows) {
    add_row(row.slot, 1);
    ids_.push_back(row.token);
  }
  add_idle_rows(engine_.step_size(static_cast<int>(rows.size()), size_.slots));
  run(1);
}

void Session::fetch_logits(bool shortlists) {
  auto& [rows, context, shortlist] = *last_;
  const std::int64_t vocabulary = engine_.config().vocabulary;
  is_shortlisted_ = shortlists && engine_.is_accelerated() && Shortlist::pays_for(vocabulary);
  if (is_shortlisted_) {
    if (!shortlist) shortlist.emplace(engine_.reducer(rows), context.buffer("logits"));
    shortlist->fetch();
  } else {
    if (std::ssize(logits_) < rows * vocabulary) logits_.resize(rows * vocabulary);
    context.read("logits", std::span(logits_).first(rows * vocabulary));
  }
}

TokenId Session::choose(std::size_t row, Sampler& sampler) {
  const std::size_t vocabulary = engine_.config().vocabulary;
  const Candidates candidates =
      is_shortlisted_ ? last_->shortlist->row(row)
                      : Candidates{std::span(logits_).subspan(row * vocabulary, vocabulary)};
  if (!all_finite(candidates.logits)) {
    fail(ErrorKind::bad_data,
         "the model's logits are not finite after {} tokens: its weights are damaged, or its "
         "values overflow in this precision; try f32 or bf16",
         lengths_[row] + counts_[row]);
  }
  return candidates.token_at(sampler.choose(candidates.logits));
}

}  // namespace warploom::decoder
