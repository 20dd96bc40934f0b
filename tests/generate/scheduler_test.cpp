#include "generate/scheduler.h"

#include <gtest/gtest.h>

#include <list>
#include <numeric>
#include <random>

#include "generate/simulation.h"

namespace warploom::generate {
namespace {

using test::SimulatedJob;
using test::Simulation;
using test::Tokens;

CacheLayout layout_of(std::vector<std::int64_t> windows, bool has_states = false) {
  return {
      .context = 4096, .page_size = 16, .windows = std::move(windows), .has_states = has_states};
}

Tokens text_of(std::int64_t length, int first) {
  Tokens text(length);
  std::iota(text.begin(), text.end(), first);
  return text;
}

void expect_right_tokens(const SimulatedJob& job, const CacheLayout& layout) {
  const std::span<const TokenId> tokens = job.sequence.tokens;
  for (std::int64_t i = job.sequence.prompt_size; i < job.sequence.settled(); ++i) {
    ASSERT_EQ(tokens[i], test::next_after(tokens.first(i), layout)) << "token " << i;
  }
}

void run_to_end(Scheduler& scheduler, std::initializer_list<SimulatedJob*> jobs) {
  for (SimulatedJob* job : jobs) scheduler.add(*job);
  while (scheduler.advance()) {
  }
  for (SimulatedJob* job : jobs) scheduler.remove(*job);
}

/// Calls that come and go at random. Most continue or branch from an earlier text.
class Crowd {
 public:
  Crowd(Simulation& model, Scheduler& scheduler, std::uint32_t seed)
      : model_(model), scheduler_(scheduler), random_(seed) {}

  void run(int calls) {
    for (int idle = 0; calls > 0 || !jobs_.empty();) {
      if (calls > 0 && below(4) == 0 && model_.admits(jobs_.size(), 0)) arrive(), --calls;
      model_.is_queued = below(4) != 0;
      idle = scheduler_.advance() || jobs_.empty() ? 0 : idle + 1;
      ASSERT_LT(idle, 2) << "the scheduler is stuck";
      jobs_.remove_if([&](SimulatedJob& job) {
        if (!job.is_over() && below(300) != 0) return false;
        leave(job);
        return true;
      });
    }
  }

  bool has_spans = false;
  std::int64_t reused = 0;

 private:
  std::int64_t below(std::size_t limit) { return static_cast<std::int64_t>(random_() % limit); }

  void arrive() {
    Tokens prompt = texts_[below(texts_.size())];
    prompt.resize(below(2) == 0 && prompt.size() < 100
                      ? prompt.size()
                      : below(std::min<std::size_t>(prompt.size(), 100) + 1));
    for (std::int64_t more = 1 + below(60); more > 0; --more)
      prompt.push_back(static_cast<TokenId>(below(1000)));
    if (has_spans && below(3) != 0) {
      const std::int64_t length = below(std::min<std::size_t>(prompt.size(), 70));
      std::fill_n(prompt.end() - 1 - length, length, test::first_span_token + below(2));
    }
    scheduler_.add(jobs_.emplace_back(prompt, 1 + below(50)));
    texts_.push_back(prompt);
  }

  void leave(SimulatedJob& job) {
    scheduler_.remove(job);
    EXPECT_FALSE(job.is_out_of_room);
    if (job.is_over()) {
      EXPECT_EQ(job.sequence.size(), job.sequence.limit);
    }
    expect_right_tokens(job, model_.layout());
    reused += job.sequence.reused.value_or(0);
    texts_.push_back(job.sequence.tokens);
    if (texts_.size() > 6) texts_.erase(texts_.begin(), texts_.end() - 6);
  }

  Simulation& model_;
  Scheduler& scheduler_;
  std::mt19937 random_;
  std::list<SimulatedJob> jobs_;
  std::vector<Tokens> texts_{{}};
};

// The longest call has 209 tokens, so 15 pages hold it alone and no two of them.
TEST(Scheduler, RandomArrivalsAndCancellationsInTooLittleMemoryLoseNoCallAndLeakNoPage) {
  const std::vector layouts{layout_of({0}), layout_of({0, 20}), layout_of({5}),
                            layout_of({0}, true), layout_of({}, true)};
  for (std::uint32_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    const CacheLayout& layout = layouts[seed % layouts.size()];
    const bool is_tight = seed % 3 != 0, takes_turns = seed % 7 == 6;
    const bool needs_few = layout.windows.empty() || layout.windows[0] > 0;
    Simulation model(layout, !is_tight ? 400 : needs_few ? 5 : 15);
    model.guesses = !layout.has_states && !takes_turns && seed % 2 == 1 ? 4 : 0;
    Scheduler scheduler(model, takes_turns);
    Crowd crowd(model, scheduler, seed);
    crowd.run(80);
    for (int pool = 0; pool < layout.pools(); ++pool)
      EXPECT_EQ(scheduler.cache().pool(pool).used_count(), 0);
    if (!is_tight) {
      EXPECT_EQ(scheduler.preemptions(), 0);
      EXPECT_EQ(crowd.reused > 0, !takes_turns);
    }
  }
}

TEST(Scheduler, ASpanIsNeverCutWhateverIsSharedPreemptedOrGuessed) {
  std::int64_t preemptions = 0, spans = 0, resumed = 0;
  for (std::uint32_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    const bool takes_turns = seed % 7 == 6;
    Simulation model(seed % 4 < 2 ? layout_of({0}) : layout_of({0, 20}), seed % 3 == 0 ? 400 : 15);
    model.guesses = !takes_turns && seed % 2 == 1 ? 4 : 0;
    Scheduler scheduler(model, takes_turns);
    Crowd crowd(model, scheduler, seed);
    crowd.has_spans = true;
    crowd.run(80);
    EXPECT_EQ(model.cut_spans, 0);
    EXPECT_EQ(scheduler.cache().pool(0).used_count(), 0);
    preemptions += scheduler.preemptions();
    spans += std::ranges::count(model.steps, true, &Step::is_span);
    resumed += model.resumed_spans;
  }
  EXPECT_GT(preemptions, 0);
  EXPECT_GT(spans, resumed);
  EXPECT_GT(resumed, 0);
}

TEST(Scheduler, SpansTakeOnlyEveryOtherStepFromAReply) {
  Simulation model(layout_of({0}), 400);
  Scheduler scheduler(model);
  SimulatedJob talker(text_of(3, 0), 200);
  scheduler.add(talker);
  std::list<SimulatedJob> lookers;
  for (int i = 0; i < 5; ++i) {
    Tokens prompt(100, test::first_span_token + i);
    prompt.front() = prompt.back() = i;
    scheduler.add(lookers.emplace_back(prompt, 1));
  }
  while (!lookers.back().is_done()) scheduler.advance();
  EXPECT_EQ(std::ranges::count(model.steps, true, &Step::is_span), 5);
  const auto are_spans = [](const Step& a, const Step& b) { return a.is_span && b.is_span; };
  EXPECT_EQ(std::ranges::adjacent_find(model.steps, are_spans), model.steps.end());
}

TEST(Scheduler, CallsThatOutgrowTheMemoryTogetherArePreemptedAndComputedAgain) {
  Simulation model(layout_of({0}), 9);
  Scheduler scheduler(model);
  SimulatedJob first(text_of(10, 0), 100), second(text_of(10, 50), 100);
  run_to_end(scheduler, {&first, &second});
  EXPECT_GT(scheduler.preemptions(), 0);
  for (const SimulatedJob* job : {&first, &second}) {
    EXPECT_EQ(job->sequence.size(), 110);
    expect_right_tokens(*job, model.layout());
  }
}

TEST(Scheduler, ACallThatCannotFitEvenAloneEndsAndHarmsNoOther) {
  Simulation model(layout_of({0}), 5);
  Scheduler scheduler(model);
  SimulatedJob prompt(text_of(65, 0), 1), reply(text_of(10, 100), 100), small(text_of(5, 200), 20);
  run_to_end(scheduler, {&prompt, &reply, &small});
  EXPECT_TRUE(prompt.is_out_of_room);
  EXPECT_TRUE(reply.is_out_of_room);
  EXPECT_EQ(reply.sequence.size(), 65);
  EXPECT_EQ(small.sequence.size(), 25);
}

TEST(Scheduler, ALongPromptStallsNeitherTokensNorShortPrompts) {
  Simulation model(layout_of({0}), 400);
  Scheduler scheduler(model);
  SimulatedJob talker(text_of(3, 0), 200), reader(text_of(1000, 10), 1), asker(text_of(9, 5000), 1);
  scheduler.add(talker);
  while (talker.sequence.size() < 5) scheduler.advance();
  model.steps.clear();
  scheduler.add(reader);
  scheduler.add(asker);
  while (!asker.is_done()) scheduler.advance();
  EXPECT_EQ(model.steps.size(), 1);
  while (!reader.is_done()) scheduler.advance();
  EXPECT_EQ(talker.sequence.size(), 5 + model.steps.size());
  EXPECT_LE(model.steps.size(), 1009 / 47 + 2);
}

TEST(Scheduler, ChoicesThatArriveTogetherComputeTheirPromptOnce) {
  for (const bool has_states : {false, true}) {
    Simulation model(layout_of({0}, has_states), 400);
    Scheduler scheduler(model);
    SimulatedJob a(text_of(300, 0), 5), b(text_of(300, 0), 5), c(text_of(300, 0), 5);
    run_to_end(scheduler, {&a, &b, &c});
    std::int64_t tokens = 0;
    for (const Step& step : model.steps) tokens += step.tokens;
    EXPECT_LT(tokens, 300 + 3 * 5 + 2 * 32);
    EXPECT_LE(scheduler.cache().pool(0).idle_count(), 19 + 2 * 3);
    expect_right_tokens(c, model.layout());
  }
}

TEST(Scheduler, MemoryFollowsTheTokensThatALayerStillSees) {
  Simulation model(layout_of({0, 40}), 400);
  Scheduler scheduler(model);
  SimulatedJob job(text_of(500, 0), 300);
  scheduler.add(job);
  while (job.sequence.size() < 700) scheduler.advance();
  EXPECT_EQ(scheduler.cache().pool(0).used_count(), 44);
  EXPECT_LE(scheduler.cache().pool(1).used_count(), 4);
}

TEST(Scheduler, TheNextStepIsQueuedBeforeTheLastOnesTokenIsKnown) {
  Simulation model(layout_of({0}), 400);
  model.is_queued = true;
  Scheduler scheduler(model);
  SimulatedJob job(text_of(5, 0), 10);
  scheduler.add(job);
  for (std::size_t steps = 1; steps <= 10; ++steps) {
    scheduler.advance();
    EXPECT_EQ(model.steps.size(), steps);
    EXPECT_EQ(job.sequence.size(), 4 + steps);
  }
  while (scheduler.advance()) {
  }
  EXPECT_EQ(model.steps.size(), 10);
  expect_right_tokens(job, model.layout());
}

TEST(Scheduler, EachTurnOfAChatComputesOnlyItsOwnTokensAndLeavesNoStalePage) {
  Simulation model(layout_of({0}), 4000);
  Scheduler scheduler(model);
  Tokens chat;
  for (int turn = 0; turn < 50; ++turn) {
    const std::int64_t before = std::ssize(chat);
    std::ranges::copy(text_of(11, turn), std::back_inserter(chat));
    SimulatedJob job(chat, 9);
    run_to_end(scheduler, {&job});
    EXPECT_GE(job.sequence.reused, before - 8);
    chat = job.sequence.tokens;
  }
  EXPECT_EQ(scheduler.cache().pool(0).idle_count(), model.layout().pages_for(999));
}

TEST(Scheduler, ATextThatIsWrittenAgainIsRememberedOnce) {
  Simulation model(layout_of({0}), 4000);
  Scheduler scheduler(model);
  for (int round = 0; round < 20; ++round) {
    SimulatedJob one(text_of(11, 0), 200), other(text_of(11, 0), 200);
    run_to_end(scheduler, {&one, &other});
  }
  EXPECT_EQ(scheduler.cache().pool(0).idle_count(), model.layout().pages_for(210));
}

}  // namespace
}  // namespace warploom::generate
