#include <algorithm>
#include <bit>
#include <unordered_map>

#include "generate/speculation.h"

namespace warploom::generate {
namespace {

constexpr std::int64_t longest_match = 16;

/// Where the end of a text came before.
struct Match {
  std::int64_t next = 0;  ///< What followed it then.
  std::int64_t length = 0;
};

/// The longest, and of those the latest. It reads less than the step's attention does.
Match find_match(std::span<const TokenId> tokens) {
  Match best;
  const auto last = tokens.rbegin();
  for (auto at = last + 1; best.length < longest_match; ++at) {
    at = std::find(at, tokens.rend(), *last);
    if (at == tokens.rend()) break;
    const std::int64_t reach = std::min<std::int64_t>(tokens.rend() - at, longest_match);
    const std::int64_t length = std::mismatch(at, at + reach, last).first - at;
    if (length > best.length) best = {tokens.rend() - at, length};
  }
  return best;
}

/// How often matches of each length have led to the right token in one reply. Every token shows
/// that for nothing, whether or not it was guessed.
class Record {
 public:
  void catch_up(std::span<const TokenId> tokens) {
    // Tokens that went by unseen, while the batch was large, are not worth looking at.
    if (seen_ + 1 + most_guesses_in_a_row < std::ssize(tokens))
      match_ = {}, seen_ = std::ssize(tokens) - 1;
    while (seen_ < std::ssize(tokens)) {
      const bool is_right = match_.length > 0 && tokens[match_.next] == tokens[seen_];
      if (match_.length > 0) {
        double& rate = rates_.at(class_of(match_.length));
        rate += ((is_right ? 1 : 0) - rate) * 0.125;
      }
      ++seen_;
      match_ =
          is_right ? Match{match_.next + 1, match_.length + 1} : find_match(tokens.first(seen_));
    }
  }

  /// Of the guesses that can be made next. A row that runs ahead has queued one more token by then.
  Chances chances() const {
    Chances chances{};
    if (match_.length == 0) return chances;
    // A run of right guesses says little of when it will end.
    const auto rate_after = [&](std::int64_t more) {
      return std::min(rates_.at(class_of(match_.length + more)), 0.93);
    };
    const int lag = count > 0 ? 0 : 1;
    for (std::int64_t i = 0; i < std::ssize(chances); ++i) chances.at(i) = rate_after(lag + i);
    if (lag > 0 && match_.length == 1) chances.front() *= rate_after(0);
    return chances;
  }

  std::int64_t source() const { return match_.next; }

  /// Guessing needs the latest token, so it takes a step's notice to stop running ahead.
  int count = 0;
  bool was_ready = false;

 private:
  static std::size_t class_of(std::int64_t length) {
    return length < 4 ? length - 1 : std::bit_width<std::uint64_t>(std::min(length, longest_match));
  }

  std::int64_t seen_ = 0;
  Match match_;
  /// For 1, 2 and 3 tokens, and for 4, 8 and 16 or more.
  std::array<double, 6> rates_{0.1, 0.25, 0.35, 0.5, 0.7, 0.85};
};

class NgramSpeculator final : public Speculator {
 public:
  explicit NgramSpeculator(const GuessCosts& costs) : costs_(costs) {}

  void observe(const Step& step) override {
    const std::int64_t rows = std::ssize(step.rows);
    Chances sure;
    sure.fill(1);
    const bool may_pay = costs_.best_count(sure, rows) > 0;
    // All rows pay for a longer step, so only what they gain together counts.
    Chances mean{};
    for (const Row& row : step.rows) {
      if (row.job == nullptr || row.choices == 0 || row.job->is_over() || !may_pay) continue;
      Record& record = records_[row.job];
      record.catch_up(row.sequence->tokens);
      mean.front() += record.chances().front() / static_cast<double>(rows);
    }
    for (const Row& row : step.rows) {
      const auto found = records_.find(row.job);
      if (found == records_.end() || row.choices == 0) continue;
      Record& record = found->second;
      Chances chances = record.chances();
      record.was_ready = record.count > 0;
      chances.front() = std::min(chances.front(), mean.front());
      record.count = costs_.best_count(chances, rows);
      row.sequence->runs_ahead = record.count == 0;
    }
  }

  void guess(std::span<Job* const> jobs) override {
    for (Job* job : jobs) {
      Sequence& sequence = job->sequences().front();
      const auto found = records_.find(job);
      if (found == records_.end() || !found->second.was_ready || !can_guess(sequence)) continue;
      sequence.guesses = std::min(found->second.count, room_for_guesses(sequence));
      for (std::int64_t i = 0; i < sequence.guesses; ++i) {
        sequence.tokens.push_back(TokenId{sequence.tokens[found->second.source() + i]});
      }
    }
  }

  void leave(Job& job) override { records_.erase(&job); }

 private:
  GuessCosts costs_;
  std::unordered_map<const Job*, Record> records_;
};

}  // namespace

std::unique_ptr<Speculator> ngram_speculator(const GuessCosts& costs) {
  return std::make_unique<NgramSpeculator>(costs);
}

}  // namespace warploom::generate
