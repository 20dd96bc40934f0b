#pragma once

#include <optional>
#include <vector>

#include "generate/cache.h"
#include "generate/model.h"

namespace warploom::generate {

/// The token loop: decides what each step holds, and keeps the device one step ahead of the host.
/// It has no thread of its own.
///
/// Sequences that are being decoded are in every step, and pieces of prompts fill the rest. When
/// pages run out, the youngest sequences give theirs up, and are later computed again. Only a span
/// has a step to itself, and then the others have the next.
class Scheduler {
 public:
  /// With `takes_turns`, a step has one row and no pages are shared, so how a sequence is computed
  /// depends on no other. `model` must outlive it.
  explicit Scheduler(Model& model, bool takes_turns = false);

  std::span<Job* const> jobs() const { return jobs_; }
  void add(Job& job) { jobs_.push_back(&job); }
  void remove(Job& job);

  /// Queues a step, delivers one, or both. False if there was nothing to do. If it throws, every
  /// job must be removed, and `reset` called.
  bool advance();
  void reset();

  const Cache& cache() const { return *cache_; }
  std::int64_t preemptions() const { return preemptions_; }

 private:
  /// A sequence of a job that is running. `age` is the job's place among those.
  struct Line {
    Job* job;
    Sequence* sequence;
    std::size_t age;
  };

  /// What is left of the step that is being planned.
  struct Budget {
    std::int64_t tokens;
    int choices;
    int prompts;  ///< Those that have yet to be looked at.
    bool admits = true;
  };

  bool must_deliver_first() const;
  void deliver();

  void plan();
  Budget list_lines();
  bool add_span(Budget& budget);
  void add_rows(Budget& budget);
  bool start(const Line& line, Budget& budget);
  bool awaits_a_twin(const Sequence& sequence) const;
  void add_row(const Line& line, Budget& budget);
  bool make_room(const Line& line, std::int64_t end);
  bool preempt_for(const Line& line, bool only_resting);
  bool is_alone(const Line& line) const;
  void spend_the_rest(const Budget& budget);
  void trim();
  void number_choices();

  Model& model_;
  Runner& runner_;
  bool takes_turns_;
  std::optional<Cache> cache_;
  std::vector<Job*> jobs_;  ///< The oldest first.
  std::vector<Line> lines_;
  Step queued_, next_;
  bool follows_span_ = false;
  std::uint64_t steps_ = 0;
  std::int64_t preemptions_ = 0;
};

}  // namespace warploom::generate
