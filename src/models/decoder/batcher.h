#pragma once

#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>

#include "models/decoder/seating.h"

namespace warploom::decoder {

/// Lets calls on several threads share runs of the model.
///
/// It has no thread of its own. A call that finds the device idle runs it, for itself and for all
/// that wait, and each then chooses its own token. A call that runs alone so never changes threads.
/// Steps take turns with pieces of prompts.
class Batcher {
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;

 public:
  /// One sequence, for one thread.
  class Call {
   public:
    explicit Call(Batcher& batcher) : batcher_(batcher) {}
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call();

    /// Waits its turn for a slot of at least `context` tokens. False if it was cancelled meanwhile.
    bool join(std::span<const TokenId> prompt, std::int64_t context,
              const std::function<bool()>& cancelled);

    std::int64_t context() const { return seat_->session->size().context; }

    /// The tokens that the slot holds of this sequence.
    std::size_t length() const { return length_; }

    /// Takes part in one run, and returns how many of `tokens` that took in. If it was all of them,
    /// `sampler` has chosen the next.
    std::size_t feed_some(std::span<const TokenId> tokens, Sampler& sampler);
    TokenId chosen() const { return chosen_; }

   private:
    friend class Batcher;

    void choose(Lock& lock, Sampler& sampler);

    Batcher& batcher_;
    std::int64_t needed_context_ = 0;
    std::optional<Seat> seat_;
    std::size_t length_ = 0;
    TokenId chosen_ = 0;

    // What it asks of a run, and what it gets.
    std::span<const TokenId> tokens_;
    bool is_step_ = false, takes_shortlist_ = false, is_pending_ = false;
    std::size_t row_ = 0, taken_ = 0;
    std::exception_ptr error_;

    Clock::time_point left_;  ///< When it last went off with a token.
    Clock::time_point due_;   ///< Until when the next step waits for it to come back.
    bool is_slow_ = false;    ///< It was late the last time, and is not waited for.
  };

  /// See DecoderOptions.
  Batcher(Engine& engine, int batch, bool reproducible = false, Reporter reporter = {});

  std::int64_t vocabulary() const { return engine_.config().vocabulary; }

 private:
  void wait_or_lead(Lock& lock);
  Call* oldest_pending(bool step) const;
  void gather(Call& first);
  void run_gathered();
  void lead(Lock& lock, Call& first);

  Engine& engine_;
  bool reproducible_;

  std::mutex mutex_;
  std::condition_variable seat_freed_, progressed_;
  Seating seating_;
  std::vector<Call*> unseated_, seated_, pending_;  ///< Each in order of arrival.
  bool is_running_ = false, stepped_last_ = false;
  int choosing_ = 0;  ///< Calls that still read the last run's logits.
  Clock::duration patience_{};

  // For the call that leads.
  std::vector<Call*> gathered_;
  std::vector<Session::Row> rows_;
};

}  // namespace warploom::decoder
