#include <algorithm>
#include <unordered_map>

#include "generate/scheduler.h"
#include "generate/speculation.h"

namespace warploom::generate {
namespace {

constexpr double hopeful_rate = 0.8;
constexpr std::int64_t first_pause = 32, longest_pause = 1024;

/// The draft model's side of one reply. With the same seed and rules, it draws the same token
/// wherever the two models nearly agree.
class Draft final : public TextJob {
 public:
  explicit Draft(const TextJob& target) {
    sampling = target.sampling;
    sampling.logprobs.reset();
    rules = target.rules;
    sequence.prompt_size = target.sequence.prompt_size;
    sequence.runs_ahead = sequence.shares_prefix = true;
  }

  /// Its own guesses stay in its cache as far as they were right.
  void ask(std::span<const TokenId> tokens, int count, TokenId vocabulary) {
    std::int64_t common = sequence.settled();
    while (common < sequence.size() && common < std::ssize(tokens) &&
           sequence.tokens[common] == tokens[common])
      ++common;
    sequence.tokens.resize(common);
    for (const TokenId token : tokens.subspan(common))
      sequence.tokens.push_back(std::min(token, vocabulary - 1));
    sequence.computed = std::min({sequence.computed, common, sequence.size() - 1});
    sequence.guesses = 0;
    sequence.limit = sequence.size() + count;
    sequence.is_waiting = true;
  }

  void take(const Row& row, const Sampler& sampler) override {
    const TokenId token = sampler.token(row.first_choice + row.choices - 1, sequence.size());
    sequence.tokens.push_back(token);
    ++sequence.guesses;
    sequence.is_waiting = sequence.size() < sequence.limit;
  }

  bool is_done() const override { return is_out_of_room_; }
  void run_out_of_room() override { is_out_of_room_ = true; }

  /// After `right` of `made` guesses.
  void learn(int right, int made) {
    for (int i = 0; i <= right && i < made; ++i) rate += ((i < right ? 1 : 0) - rate) * 0.08;
  }

  double rate = hopeful_rate;
  std::int64_t resumes_at = 0;  ///< After a run of misses, it rests until the reply is this long.
  std::int64_t pause = first_pause;

 private:
  bool is_out_of_room_ = false;
};

class DraftSpeculator final : public Speculator {
 public:
  DraftSpeculator(std::unique_ptr<LanguageModel> draft, std::int64_t vocabulary,
                  const GuessCosts& costs, double price)
      : model_(std::move(draft)),
        scheduler_(*model_),
        vocabulary_(vocabulary),
        costs_(costs),
        price_(price) {}

  void observe(const Step& step) override {
    rows_ = std::ssize(step.rows);
    for (const Row& row : step.rows) {
      if (row.job == nullptr || row.choices == 0 || row.job->is_over()) continue;
      const auto [entry, is_new] = drafts_.try_emplace(row.job, static_cast<TextJob&>(*row.job));
      Draft& draft = entry->second;
      if (is_new) scheduler_.add(draft);
      draft.learn(static_cast<int>(row.sequence->size() - 1 - row.chosen_at()), row.choices - 1);
      if (row.choices > 1 && count_for(draft) == 0) {
        draft.resumes_at = row.sequence->size() + draft.pause;
        draft.pause = std::min(4 * draft.pause, longest_pause);
        draft.rate = (draft.rate + 3 * hopeful_rate) / 4;
      }
      row.sequence->runs_ahead =
          row.sequence->size() + 1 < draft.resumes_at || count_for(draft) == 0;
    }
  }

  void guess(std::span<Job* const> jobs) override {
    asked_.clear();
    for (Job* job : jobs) {
      Sequence& sequence = job->sequences().front();
      const auto found = drafts_.find(job);
      if (found == drafts_.end() || !can_guess(sequence) ||
          sequence.size() < found->second.resumes_at)
        continue;
      const std::int64_t room = model_->runner().layout().context - sequence.size();
      const auto count =
          std::min<std::int64_t>({count_for(found->second), room_for_guesses(sequence), room});
      if (count <= 0) continue;
      found->second.ask(sequence.tokens, static_cast<int>(count),
                        static_cast<TokenId>(model_->runner().vocabulary()));
      asked_.emplace_back(&sequence, &found->second);
    }
    while (!asked_.empty() && scheduler_.advance()) {
    }
    for (const auto& [sequence, draft] : asked_) {
      for (const TokenId token : std::span(draft->sequence.tokens).last(draft->sequence.guesses)) {
        if (token >= vocabulary_) break;
        sequence->tokens.push_back(token);
        ++sequence->guesses;
      }
    }
  }

  void leave(Job& job) override {
    const auto found = drafts_.find(&job);
    if (found == drafts_.end()) return;
    scheduler_.remove(found->second);
    drafts_.erase(found);
  }

  void reset() override { scheduler_.reset(); }

 private:
  int count_for(const Draft& draft) const {
    Chances chances;
    chances.fill(draft.is_over() ? 0 : std::min(draft.rate, 0.95));
    return costs_.best_count(chances, rows_, price_);
  }

  std::unique_ptr<LanguageModel> model_;
  Scheduler scheduler_;
  std::int64_t vocabulary_;
  GuessCosts costs_;
  double price_;
  std::int64_t rows_ = 1;
  std::unordered_map<const Job*, Draft> drafts_;
  std::vector<std::pair<Sequence*, Draft*>> asked_;
};

}  // namespace

std::unique_ptr<Speculator> draft_speculator(std::unique_ptr<LanguageModel> draft,
                                             std::int64_t vocabulary, const GuessCosts& costs,
                                             double price) {
  return std::make_unique<DraftSpeculator>(std::move(draft), vocabulary, costs, price);
}

}  // namespace warploom::generate
