#include "models/whisper/window_model.h"

#include <algorithm>
#include <utility>

#include "models/whisper/window_decoder.h"

namespace warploom::whisper {
namespace {

WindowDecoder& decoder_of(generate::Job* job) { return static_cast<WindowDecoder&>(*job); }

bool wants_choices(const generate::Row& row) {
  return row.job != nullptr && row.choices > 0 && !row.job->is_over();
}

}  // namespace

// One batch of the encoder joins at a time, so running windows are not held up for long.
bool WindowModel::admits(std::size_t running, std::size_t joining) const {
  return running < seated_.size() && std::cmp_less(joining, listener_.capacity().heard_at_once);
}

// The lowest windows first, so that memory which is not needed is never touched.
void WindowModel::begin(std::span<generate::Job* const> jobs) {
  std::vector<Sound> sounds;
  for (generate::Job* job : jobs) {
    const auto free = std::ranges::find(seated_, nullptr);
    *free = job;
    sounds.push_back(
        {decoder_of(job).samples(), static_cast<std::int32_t>(free - seated_.begin())});
  }
  listener_.hear(sounds);
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const Seat seat{sounds[i].window, static_cast<std::int32_t>(seated_.size())};
    jobs[i]->attempt([&] { decoder_of(jobs[i]).begin(listener_, seat); });
  }
}

void WindowModel::leave(generate::Job& job) { std::ranges::replace(seated_, &job, nullptr); }

void WindowModel::choose(const generate::Step& step) {
  questions_.clear();
  for (const generate::Row& row : step.rows) {
    if (wants_choices(row)) questions_.push_back(decoder_of(row.job).question_for(row));
  }
  if (!questions_.empty()) listener_.ask(questions_);
}

void WindowModel::deliver(const generate::Step& step) {
  if (questions_.empty()) return;
  const std::span<const Choices> choices = listener_.answers();
  for (const generate::Row& row : step.rows) {
    if (!wants_choices(row)) continue;
    row.job->attempt(
        [&] { decoder_of(row.job).take(listener_, *row.sequence, choices[row.first_choice]); });
  }
}

}  // namespace warploom::whisper
