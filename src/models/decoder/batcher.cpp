#include "models/decoder/batcher.h"

#include <algorithm>

namespace warploom::decoder {
namespace {

using namespace std::chrono_literals;

/// Chat templates may write the last few tokens of a prompt differently in the next turn, as when
/// they drop a reply's thinking. A bookmark among those would be of no use.
constexpr std::size_t unsettled_tokens = 8;

/// A step waits for the calls of the one before, or they would split into groups that take turns.
/// It waits for a quarter of a run, within these limits.
constexpr std::chrono::nanoseconds least_patience = 500us, most_patience = 5ms;

constexpr auto cancellation_interval = 50ms;

}  // namespace

Batcher::Batcher(Engine& engine, int batch, bool reproducible, Reporter reporter)
    : engine_(engine),
      reproducible_(reproducible),
      seating_(engine, batch, reproducible, std::move(reporter)) {
  for (auto* calls : {&seated_, &pending_, &gathered_}) calls->reserve(seating_.most_calls());
  rows_.reserve(seating_.most_calls());
}

Batcher::Call::~Call() {
  const Lock lock(batcher_.mutex_);
  std::erase(batcher_.unseated_, this);
  std::erase(batcher_.seated_, this);
  if (seat_) batcher_.seating_.release(*seat_, error_ != nullptr);
  batcher_.seat_freed_.notify_all();
  batcher_.progressed_.notify_one();
}

bool Batcher::Call::join(std::span<const TokenId> prompt, std::int64_t context,
                         const std::function<bool()>& cancelled) {
  Batcher& b = batcher_;
  Lock lock(b.mutex_);
  needed_context_ = context;
  b.unseated_.push_back(this);
  const auto is_seated = [&] {
    // Each size has a line of its own, as slots for long calls may be scarce while others are not.
    const Call* first = *std::ranges::find(b.unseated_, context, &Call::needed_context_);
    if (first == this) seat_ = b.seating_.take(prompt, context);
    return seat_.has_value();
  };
  while (!b.seat_freed_.wait_for(lock, cancellation_interval, is_seated)) {
    lock.unlock();
    if (cancelled && cancelled()) return false;
    lock.lock();
  }
  std::erase(b.unseated_, this);
  b.seated_.push_back(this);
  b.seat_freed_.notify_all();
  length_ = seat_->kept;
  return true;
}

std::size_t Batcher::Call::feed_some(std::span<const TokenId> tokens, Sampler& sampler) {
  Batcher& b = batcher_;
  const Clock::time_point now = Clock::now();
  const std::int64_t room = context() - static_cast<std::int64_t>(length_);
  Lock lock(b.mutex_);
  tokens_ = tokens;
  is_step_ = b.engine_.chunk_size(std::ssize(tokens), room) == 1;
  takes_shortlist_ = sampler.looks_only_at(Shortlist::blocks);
  is_slow_ = left_ != Clock::time_point() && now - left_ > b.patience_;
  due_ = {};
  is_pending_ = true;
  b.pending_.push_back(this);
  while (is_pending_) b.wait_or_lead(lock);
  if (error_) std::rethrow_exception(error_);
  length_ += taken_;
  if (taken_ == tokens.size()) choose(lock, sampler);
  return taken_;
}

void Batcher::Call::choose(Lock& lock, Sampler& sampler) {
  lock.unlock();
  try {
    chosen_ = seat_->session->choose(row_, sampler);
  } catch (...) {
    error_ = std::current_exception();
  }
  lock.lock();
  left_ = Clock::now();
  if (!is_slow_) due_ = left_ + batcher_.patience_;
  if (--batcher_.choosing_ == 0) batcher_.progressed_.notify_one();
  if (error_) std::rethrow_exception(error_);
}

Batcher::Call* Batcher::oldest_pending(bool step) const {
  const auto found = std::ranges::find(pending_, step, &Call::is_step_);
  return found == pending_.end() ? nullptr : *found;
}

void Batcher::wait_or_lead(Lock& lock) {
  if (is_running_ || choosing_ > 0) return progressed_.wait(lock);
  Call* prompt = oldest_pending(false);
  if (prompt && stepped_last_) return lead(lock, *prompt);
  const Clock::time_point due = std::ranges::max(seated_, {}, &Call::due_)->due_;
  if (Clock::now() < due) {
    progressed_.wait_until(lock, due);
    return;
  }
  Call* step = oldest_pending(true);
  lead(lock, step ? *step : *prompt);
}

void Batcher::gather(Call& first) {
  const auto shares_run = [&](const Call* call) {
    return call == &first || (!reproducible_ && first.is_step_ && call->is_step_ &&
                              call->seat_->session == first.seat_->session);
  };
  gathered_.clear();
  std::ranges::copy_if(pending_, std::back_inserter(gathered_), shares_run);
  std::erase_if(pending_, shares_run);
}

void Batcher::run_gathered() {
  Call& first = *gathered_.front();
  Session& session = *first.seat_->session;
  rows_.clear();
  for (Call* call : gathered_) {
    const int slot = call->seat_->slot;
    session.truncate(slot, call->length_);
    if (call->tokens_.size() >= unsettled_tokens) session.set_bookmark(slot);
    call->row_ = rows_.size();
    call->taken_ = 1;
    rows_.push_back({slot, call->tokens_.front()});
  }
  if (first.is_step_) {
    session.step(rows_);
  } else {
    first.taken_ = session.feed_some(first.seat_->slot, first.tokens_);
  }
  const auto chooses = [](const Call* call) { return call->taken_ == call->tokens_.size(); };
  if (std::ranges::any_of(gathered_, chooses)) {
    session.fetch_logits(std::ranges::all_of(gathered_, &Call::takes_shortlist_));
  }
}

void Batcher::lead(Lock& lock, Call& first) {
  gather(first);
  stepped_last_ = first.is_step_;
  is_running_ = true;
  lock.unlock();
  const Clock::time_point start = Clock::now();
  std::exception_ptr error;
  try {
    run_gathered();
  } catch (...) {
    error = std::current_exception();
    // There is no telling how far the run got.
    for (const Call* call : gathered_) call->seat_->session->truncate(call->seat_->slot, 0);
  }
  lock.lock();
  patience_ = std::clamp<std::chrono::nanoseconds>((Clock::now() - start) / 4, least_patience,
                                                   most_patience);
  for (Call* call : gathered_) {
    call->error_ = error;
    call->is_pending_ = false;
    if (!error && call->taken_ == call->tokens_.size()) ++choosing_;
  }
  is_running_ = false;
  progressed_.notify_all();
}

}  // namespace warploom::decoder
