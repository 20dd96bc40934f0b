#include "generate/language_model.h"

#include <algorithm>

namespace warploom::generate {

void LanguageModel::leave(Job& job) {
  if (speculator_) speculator_->leave(job);
}

void LanguageModel::guess(std::span<Job* const> jobs) {
  if (speculator_) speculator_->guess(jobs);
}

void LanguageModel::choose(const Step& step) {
  is_choosing_ = std::ranges::any_of(
      step.rows, [](const Row& row) { return row.job != nullptr && row.choices > 0; });
  if (!is_choosing_) return;
  sampler_.start(runner_.logits().type().shape[0]);
  for (const Row& row : step.rows) {
    if (row.job == nullptr) continue;
    auto& job = static_cast<TextJob&>(*row.job);
    job.attempt([&] {
      for (int i = 0; i < row.choices; ++i) {
        const History history{std::span(job.sequence.tokens).first(row.chosen_at() + i),
                              job.sequence.prompt_size};
        sampler_.add(row.first_choice + i, job.sampling, job.rules, history);
      }
    });
  }
  runner_.queue(sampler_.prepare(runner_.logits(), runner_.chosen()));
}

void LanguageModel::deliver(const Step& step) {
  if (!is_choosing_) return;
  sampler_.fetch();
  for (const Row& row : step.rows) {
    if (row.job == nullptr || row.choices == 0 || row.job->is_over()) continue;
    row.job->attempt([&] { static_cast<TextJob&>(*row.job).take(row, sampler_); });
  }
  if (speculator_) speculator_->observe(step);
}

void LanguageModel::reset() {
  sampler_.reset();
  runner_.reset();
  if (speculator_) speculator_->reset();
}

}  // namespace warploom::generate
