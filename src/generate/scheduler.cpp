#include "generate/scheduler.h"

#include <algorithm>
#include <utility>

namespace warploom::generate {
namespace {

/// A sequence waits a step for another to compute so many of its tokens.
constexpr std::int64_t worth_waiting_for = 32;

/// With the token that the queued step is choosing.
std::int64_t known(const Sequence& sequence) {
  return sequence.size() + (sequence.pending ? 1 : 0);
}

bool wants_a_step(const Sequence& sequence) {
  if (!sequence.pending) return sequence.is_waiting;
  return sequence.holding.is_started && known(sequence) < sequence.limit;
}

bool is_decoding(const Sequence& sequence) {
  return sequence.holding.is_started && known(sequence) - sequence.computed <= 1 + sequence.guesses;
}

void drop_guesses(Sequence& sequence) {
  sequence.tokens.resize(sequence.settled());
  sequence.guesses = 0;
}

/// The first that has tokens left to compute, or null. A shared prefix may end inside a span, whose
/// rest then runs as one. Its last token sees nothing later, and so runs as any other.
const Insert* next_span(const Sequence& sequence) {
  const auto found = std::ranges::find_if(sequence.inserts, [&](const Insert& insert) {
    return insert.is_span && insert.end() - std::max(sequence.computed, insert.start) > 1;
  });
  return found != sequence.inserts.end() ? &*found : nullptr;
}

bool is_at_span(const Sequence& sequence) {
  const Insert* span = next_span(sequence);
  return span != nullptr && span->start <= sequence.computed;
}

/// Where the next piece of its prompt must end at the latest.
std::int64_t end_of_piece(const Sequence& sequence) {
  if (const Insert* span = next_span(sequence)) return span->start;
  const std::vector<std::int64_t>& bookmarks = sequence.holding.bookmarks;
  return bookmarks.empty() ? known(sequence) : bookmarks.front();
}

}  // namespace

Scheduler::Scheduler(Model& model, bool takes_turns)
    : model_(model), runner_(model.runner()), takes_turns_(takes_turns) {
  cache_.emplace(runner_.layout(), runner_);
}

void Scheduler::remove(Job& job) {
  for (Row& row : queued_.rows) {
    if (row.job == &job) row.job = nullptr;
  }
  for (Sequence& sequence : job.sequences()) {
    cache_->release(sequence);
    sequence.pending.reset();
  }
  std::erase(jobs_, &job);
  model_.leave(job);
}

void Scheduler::reset() {
  queued_.rows.clear();
  cache_.emplace(runner_.layout(), runner_);
  model_.reset();
}

// The network of the next step needs only the chosen tokens, which are on the device. So it runs
// while the host reads those, applies its rules, and plans the step after it.
bool Scheduler::advance() {
  const bool is_queued = !queued_.rows.empty();
  if (is_queued && must_deliver_first()) {
    deliver();
    return true;
  }
  if (!is_queued) model_.guess(jobs_);
  plan();
  if (!next_.rows.empty()) runner_.run(next_);
  if (is_queued) deliver();
  if (next_.rows.empty()) return is_queued;
  for (Row& row : next_.rows) {
    if (row.job->is_over() || row.sequence->restarts) row.job = nullptr;
    if (row.job != nullptr && row.choices > 0) row.sequence->pending = row.first_choice;
  }
  std::swap(queued_, next_);
  model_.choose(queued_);
  return true;
}

bool Scheduler::must_deliver_first() const {
  const auto holds_back = [](const Row& row) {
    return row.job != nullptr && row.choices > 0 && (row.choices > 1 || !row.sequence->runs_ahead);
  };
  return std::ranges::any_of(queued_.rows, holds_back) || runner_.is_idle();
}

void Scheduler::deliver() {
  runner_.wait();
  for (const Row& row : queued_.rows) {
    if (row.job != nullptr) row.sequence->pending.reset();
  }
  model_.deliver(queued_);
  queued_.rows.clear();
}

void Scheduler::plan() {
  next_.rows.clear();
  Budget budget = list_lines();
  next_.is_span = !std::exchange(follows_span_, false) && add_span(budget);
  if (!next_.is_span) add_rows(budget);
  if (next_.rows.empty()) next_.is_span = add_span(budget);
  if (next_.rows.empty()) return;
  follows_span_ = next_.is_span;
  number_choices();
  cache_->take_copies(next_.copies);
  ++steps_;
  for (const Row& row : next_.rows) {
    row.sequence->computed += row.count;
    row.sequence->last_step = steps_;
    cache_->publish(*row.sequence);
  }
}

bool Scheduler::add_span(Budget& budget) {
  for (const Line& line : lines_) {
    Sequence& sequence = *line.sequence;
    if (line.job->is_over() || !sequence.holding.is_started || !wants_a_step(sequence) ||
        !is_at_span(sequence)) {
      continue;
    }
    const std::int64_t end = next_span(sequence)->end();
    if (make_room(line, end)) {
      next_.tokens = end - sequence.computed;
      next_.rows.push_back({line.job, &sequence, sequence.computed, next_.tokens});
      return true;
    }
    budget.admits = false;
    if (is_alone(line)) line.job->attempt([&] { line.job->run_out_of_room(); });
  }
  return false;
}

void Scheduler::add_rows(Budget& budget) {
  const int most_rows = takes_turns_ ? 1 : runner_.limits().rows;
  for (const Line& line : lines_) {
    if (std::ssize(next_.rows) == most_rows) break;
    if (line.job->is_over() || !wants_a_step(*line.sequence)) continue;
    if (!is_decoding(*line.sequence)) {
      --budget.prompts;
      if (budget.tokens <= 0 || (!line.sequence->holding.is_started && !start(line, budget)))
        continue;
    }
    if (!is_at_span(*line.sequence)) add_row(line, budget);
  }
  if (next_.rows.empty()) return;
  spend_the_rest(budget);
  trim();
}

// The budget is what the sequences that are being decoded leave.
Scheduler::Budget Scheduler::list_lines() {
  const StepLimits limits = runner_.limits();
  Budget budget{.tokens = limits.tokens, .choices = limits.choices - limits.rows, .prompts = 0};
  lines_.clear();
  for (std::size_t age = 0; age < jobs_.size(); ++age) {
    cache_->regroup(jobs_[age]->sequences());
    for (Sequence& sequence : jobs_[age]->sequences()) {
      lines_.push_back({jobs_[age], &sequence, age});
      cache_->publish(sequence);
      if (takes_turns_ || jobs_[age]->is_over() || !wants_a_step(sequence)) continue;
      const std::int64_t extra = known(sequence) - sequence.computed - 1;
      if (!is_decoding(sequence) || extra > budget.choices) drop_guesses(sequence);
      if (is_decoding(sequence)) {
        budget.tokens -= known(sequence) - sequence.computed;
        budget.choices -= static_cast<int>(known(sequence) - sequence.computed - 1);
      } else {
        ++budget.prompts;
      }
    }
  }
  if (takes_turns_) {
    std::ranges::stable_sort(lines_, {}, [](const Line& line) { return line.sequence->last_step; });
  }
  return budget;
}

// Sequences start in order, so one that needs much memory is not overtaken for ever.
bool Scheduler::start(const Line& line, Budget& budget) {
  Sequence& sequence = *line.sequence;
  drop_guesses(sequence);
  if (takes_turns_) sequence.shares_prefix = false;
  if (!budget.admits || awaits_a_twin(sequence)) return false;
  // Without a margin, the others would soon have to take its pages away.
  const auto margin = [&] {
    return std::ranges::count_if(
        lines_, [](const Line& other) { return other.sequence->holding.is_started; });
  };
  while (!cache_->start(sequence, margin())) {
    if (preempt_for(line, true)) continue;
    if (!is_alone(line)) return budget.admits = false;
    // What it would have shared may itself be in the way.
    if (std::exchange(sequence.shares_prefix, false)) continue;
    line.job->attempt([&] { line.job->run_out_of_room(); });
    return false;
  }
  if (is_decoding(sequence)) --budget.tokens;
  return true;
}

bool Scheduler::awaits_a_twin(const Sequence& sequence) const {
  const auto will_give = [&](const Line& line) {
    const Sequence& other = *line.sequence;
    if (!other.holding.is_started || !other.shares_prefix || !other.is_waiting ||
        line.job->is_over())
      return false;
    // Recurrent states can be taken up only at a bookmark.
    const std::vector<std::int64_t>& bookmarks = other.holding.bookmarks;
    const std::int64_t end = !runner_.layout().has_states ? other.computed + worth_waiting_for
                             : bookmarks.empty()          ? 0
                                                          : bookmarks.front();
    return end >= worth_waiting_for && end < sequence.size() && end <= other.size() &&
           std::equal(other.tokens.rend() - end, other.tokens.rend(), sequence.tokens.rend() - end);
  };
  return sequence.shares_prefix && std::ranges::any_of(lines_, will_give);
}

void Scheduler::add_row(const Line& line, Budget& budget) {
  Sequence& sequence = *line.sequence;
  const bool is_prompt = !is_decoding(sequence);
  std::int64_t count = end_of_piece(sequence) - sequence.computed;
  if (is_prompt) {
    // A prompt that needs several steps anyway leaves room for those behind it.
    const bool yields = count > runner_.limits().tokens && budget.prompts > 0;
    count = std::min(count, yields ? ceil_div(budget.tokens, 2) : budget.tokens);
  }
  if (is_prompt && takes_turns_) {
    // What it chose itself is computed again as it was at first.
    count = std::clamp<std::int64_t>(sequence.prompt_size - sequence.computed, 1, count);
  }
  while (!make_room(line, sequence.computed + count)) {
    if (count > 1 && !takes_turns_) {
      drop_guesses(sequence);
      sequence.computed = std::min(sequence.computed, known(sequence) - 1);
      count = is_prompt ? count / 2 : 1;
      continue;
    }
    budget.admits = false;
    if (is_alone(line) && !sequence.pending)
      line.job->attempt([&] { line.job->run_out_of_room(); });
    return;
  }
  if (is_prompt) budget.tokens -= count;
  next_.rows.push_back({line.job, &sequence, sequence.computed, count});
}

bool Scheduler::make_room(const Line& line, std::int64_t end) {
  while (!cache_->reserve(*line.sequence, end)) {
    if (!preempt_for(line, false)) return false;
  }
  return true;
}

// Those that are in the step already are older, and stay.
bool Scheduler::preempt_for(const Line& line, bool only_resting) {
  const Line* victim = nullptr;
  for (const Line& other : lines_) {
    const Sequence& sequence = *other.sequence;
    const bool is_younger =
        std::pair(other.age, other.sequence) > std::pair(line.age, line.sequence);
    const bool is_resting = other.job->is_over() || (!sequence.is_waiting && !sequence.pending);
    if (!sequence.holding.is_started || !(is_resting || (is_younger && !only_resting))) continue;
    if (std::ranges::count(next_.rows, &sequence, &Row::sequence) > 0) continue;
    if (victim == nullptr || other.age >= victim->age) victim = &other;
  }
  if (victim == nullptr) return false;
  cache_->release(*victim->sequence);
  ++preemptions_;
  return true;
}

bool Scheduler::is_alone(const Line& line) const {
  return std::ranges::none_of(lines_, [&](const Line& other) {
    return other.sequence != line.sequence && other.sequence->holding.is_started;
  });
}

void Scheduler::spend_the_rest(const Budget& budget) {
  std::int64_t rest = takes_turns_ ? 0 : budget.tokens;
  for (Row& row : next_.rows) {
    const std::int64_t more = std::min(rest, end_of_piece(*row.sequence) - row.start - row.count);
    if (more <= 0 || !cache_->reserve(*row.sequence, row.start + row.count + more)) continue;
    row.count += more;
    rest -= more;
  }
}

void Scheduler::trim() {
  std::int64_t tokens = 0, spare = 0;
  bool is_last = true;
  const auto spare_of = [](const Row& row) {
    return is_decoding(*row.sequence) ? 0 : row.count - 1;
  };
  for (const Row& row : next_.rows) {
    tokens += row.count;
    spare += spare_of(row);
    is_last =
        is_last && !is_decoding(*row.sequence) && row.start + row.count == known(*row.sequence);
  }
  std::int64_t excess = tokens - runner_.best_part(tokens, is_last);
  if (excess > spare) excess = 0;
  next_.tokens = tokens - excess;
  for (auto row = next_.rows.rbegin(); excess > 0; ++row) {
    const std::int64_t taken = std::min(excess, spare_of(*row));
    row->count -= taken;
    excess -= taken;
  }
}

void Scheduler::number_choices() {
  next_.choices = 0;
  for (Row& row : next_.rows) {
    const bool is_at_end = row.start + row.count == known(*row.sequence);
    row.choices = is_at_end ? static_cast<int>(std::min(row.count, 1 + row.sequence->guesses)) : 0;
    row.first_choice = next_.choices;
    next_.choices += next_.has_one_token_a_row() ? 1 : row.choices;
  }
}

}  // namespace warploom::generate
