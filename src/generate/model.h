#pragma once

// What the token loop asks of a model.

#include <span>
#include <vector>

#include "generate/job.h"

namespace warploom::generate {

/// A sequence's share of a step: a piece of its prompt, its latest token, or that and its guesses.
struct Row {
  Job* job = nullptr;  ///< Null once the job has left; the row's choices are then not wanted.
  Sequence* sequence = nullptr;
  std::int64_t start = 0, count = 0;

  /// What follows each of its last `choices` tokens is to be chosen. They have consecutive rows of
  /// the step's logits.
  int choices = 0, first_choice = 0;

  /// Where in the sequence its first choice would go.
  std::int64_t chosen_at() const { return start + count - choices + 1; }
};

struct Step {
  std::vector<PageCopy> copies;  ///< These come first, in order.
  std::vector<Row> rows;
  std::int64_t tokens = 0;
  int choices = 0;

  /// Its one row runs to the end of a span, and has no choice. It may be longer than StepLimits.
  bool is_span = false;

  /// Every row then has a row of logits, whether or not it has a choice.
  bool has_one_token_a_row() const { return tokens == std::ssize(rows); }
};

/// The most that one step may hold.
struct StepLimits {
  std::int64_t tokens = 0;
  int rows = 0, choices = 0;
};

/// Runs steps through a network, as far as its logits.
class Runner : public PageMemory {
 public:
  virtual const CacheLayout& layout() const = 0;
  virtual StepLimits limits() const = 0;

  /// How many of `tokens` are best run now, where padding would cost more than leaving some for the
  /// next step. `is_last` says that no such step would otherwise be needed for them.
  virtual std::int64_t best_part(std::int64_t tokens, bool is_last) const = 0;

  /// Queues a step. At most one other is unfinished.
  virtual void run(const Step& step) = 0;
  /// Whether all that was queued has ended.
  virtual bool is_idle() const = 0;
  /// For the oldest step that has not been waited for. Throws if it failed.
  virtual void wait() = 0;

  /// After a failure: forgets the queued steps, and empties the pools.
  virtual void reset() = 0;
};

/// Called on the engine's thread. Its jobs are all of the kind that it knows.
class Model {
 public:
  virtual ~Model() = default;

  virtual Runner& runner() = 0;

  /// Whether a job may join `running` others, of which the last `joining` have just come.
  virtual bool admits(std::size_t running, std::size_t joining) const = 0;
  /// Gets jobs ready for their first step. Each later leaves, even if this throws.
  virtual void begin(std::span<Job* const> /*jobs*/) {}
  virtual void leave(Job& /*job*/) {}

  /// May add guesses to the jobs' sequences. No step is queued.
  virtual void guess(std::span<Job* const> /*jobs*/) {}

  /// Queues the choices of the step that was run last. Those of the one before have been delivered.
  virtual void choose(const Step& step) = 0;
  /// Waits for those, and gives them to their jobs.
  virtual void deliver(const Step& step) = 0;

  /// After a failure, once every job has left.
  virtual void reset() { runner().reset(); }
};

}  // namespace warploom::generate
