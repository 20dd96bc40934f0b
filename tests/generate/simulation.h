#pragma once

// A model without a device, whose tokens depend on everything that its pages hold. Any page that is
// lost, shared wrongly or written late so changes a reply.

#include <algorithm>
#include <vector>

#include "generate/model.h"

namespace warploom::test {

using Tokens = std::vector<TokenId>;

inline std::uint64_t mixed(std::uint64_t hash, std::uint64_t value) {
  return (hash ^ hash >> 29 ^ value) * 0x9E3779B97F4A7C15 + 1;
}

inline TokenId token_of(std::uint64_t hash) { return static_cast<TokenId>(hash >> 61); }

/// What the simulation must choose after these tokens.
inline TokenId next_after(std::span<const TokenId> tokens, const generate::CacheLayout& layout) {
  std::uint64_t hash = 0;
  for (std::size_t i = 0; layout.has_states && i < tokens.size(); ++i)
    hash = mixed(hash, tokens[i]);
  for (const std::int64_t window : layout.windows) {
    const std::int64_t first =
        window > 0 ? std::max<std::int64_t>(std::ssize(tokens) - window, 0) : 0;
    for (std::int64_t i = first; i < std::ssize(tokens); ++i)
      hash = mixed(hash, mixed(i, tokens[i]));
  }
  return token_of(hash);
}

/// In a prompt, a run of one token from this on is a span.
constexpr TokenId first_span_token = 1 << 20;

struct SimulatedJob final : generate::Job {
  SimulatedJob(const Tokens& prompt, std::int64_t tokens) {
    sequence.tokens = prompt;
    sequence.prompt_size = std::ssize(prompt);
    sequence.limit = sequence.prompt_size + tokens;
    sequence.is_waiting = sequence.runs_ahead = sequence.shares_prefix = true;
    for (auto start = prompt.begin(), end = start; start != prompt.end(); start = end) {
      end = std::find_if(start, prompt.end(), [&](TokenId token) { return token != *start; });
      if (*start < first_span_token) continue;
      sequence.inserts.push_back({.start = start - prompt.begin(),
                                  .features = Array(DType::f32, {end - start, 1}),
                                  .key = mixed(mixed(0, *start), end - start),
                                  .is_span = true});
    }
  }

  std::span<generate::Sequence> sequences() override { return {&sequence, 1}; }
  bool is_done() const override { return !sequence.is_waiting; }
  void run_out_of_room() override { is_out_of_room = true, sequence.is_waiting = false; }

  generate::Sequence sequence;
  bool is_out_of_room = false;
};

class Simulation final : public generate::Model, public generate::Runner {
 public:
  Simulation(generate::CacheLayout layout, std::int64_t most_pages)
      : layout_(std::move(layout)), most_pages_(most_pages), memory_(layout_.pools()) {}

  bool is_queued = false;  ///< Whether steps seem to be still running when the next is planned.
  int guesses = 0;         ///< For each sequence. Every third is wrong.
  std::vector<generate::Step> steps;
  int cut_spans = 0;      ///< Rows whose tokens could not see the later ones of their span.
  int resumed_spans = 0;  ///< Those whose first tokens came from the cache.

  const generate::CacheLayout& layout() const override { return layout_; }
  generate::StepLimits limits() const override { return {.tokens = 48, .rows = 8, .choices = 20}; }
  std::int64_t best_part(std::int64_t tokens, bool /*is_last*/) const override {
    return tokens > 32 && tokens < 40 ? 32 : tokens;
  }

  std::int64_t grow(int pool, std::int64_t pages, bool is_needed) override {
    std::vector<Page>& all = memory_[pool];
    if (pages <= (is_needed ? most_pages_ : most_pages_ / 2) && pages > std::ssize(all)) {
      all.resize(pages, Page(layout_.page_size, 0xBAD));
    }
    return std::ssize(all);
  }

  void run(const generate::Step& step) override {
    steps.push_back(step);
    for (const auto& [pool, from, to] : step.copies) memory_[pool].at(to) = memory_[pool].at(from);
    logits_.assign(step.choices, -1);
    for (const generate::Row& row : step.rows) {
      const generate::Sequence& s = *row.sequence;
      const std::int64_t end = row.start + row.count;
      for (const generate::Insert& span : s.inserts) {
        if (span.start >= end || std::max(span.start, row.start) + 1 >= span.end()) continue;
        const bool is_whole = step.is_span && step.rows.size() == 1 && row.choices == 0 &&
                              row.start >= span.start && end == span.end();
        cut_spans += is_whole ? 0 : 1;
        resumed_spans += row.start > span.start ? 1 : 0;
      }
      for (std::int64_t i = row.start; i < row.start + row.count; ++i) {
        const TokenId token = i < s.size() ? s.tokens[i] : chosen_.at(s.pending.value());
        const std::int64_t choice = i + 1 - row.chosen_at();
        const TokenId next = take_in(s.holding, i, token);
        if (choice >= 0) logits_.at(row.first_choice + choice) = next;
      }
    }
  }

  bool is_idle() const override { return !is_queued; }
  void wait() override {}
  void reset() override { memory_.assign(layout_.pools(), {}); }

  generate::Runner& runner() override { return *this; }
  bool admits(std::size_t running, std::size_t /*joining*/) const override { return running < 8; }

  void guess(std::span<generate::Job* const> jobs) override {
    for (generate::Job* job : jobs) {
      generate::Sequence& s = job->sequences().front();
      if (!s.is_waiting || s.computed != s.size() - 1 || s.guesses > 0) continue;
      for (; s.guesses < guesses && s.size() + 1 < s.limit; ++s.guesses) {
        s.tokens.push_back(next_after(s.tokens, layout_) + (++made_ % 3 == 0 ? 1 : 0));
      }
    }
  }

  void choose(const generate::Step& /*step*/) override { chosen_ = logits_; }

  void deliver(const generate::Step& step) override {
    for (const generate::Row& row : step.rows) {
      if (row.job == nullptr || row.choices == 0) continue;
      generate::Sequence& s = *row.sequence;
      std::int64_t at = row.chosen_at();
      const auto choice = [&] { return chosen_[row.first_choice + at - row.chosen_at()]; };
      while (at < s.size() && s.tokens[at] == choice()) ++at;
      s.tokens.resize(at);
      s.tokens.push_back(choice());
      s.guesses = 0;
      if (row.choices > 1) s.computed = std::min(s.computed, at);
      s.is_waiting = s.size() < s.limit;
    }
  }

 private:
  using Page = std::vector<std::uint64_t>;

  TokenId take_in(const generate::Holding& holding, std::int64_t position, TokenId token) {
    std::uint64_t hash = 0;
    if (layout_.has_states) {
      std::uint64_t& state = memory_.back().at(holding.state).front();
      hash = state = mixed(position > 0 ? state : 0, token);
    }
    for (int pool = 0; pool < layout_.key_pools(); ++pool) {
      const auto key = [&](std::int64_t i) -> std::uint64_t& {
        return memory_[pool].at(
            holding.pages[pool].at(i / layout_.page_size))[i % layout_.page_size];
      };
      key(position) = mixed(position, token);
      const std::int64_t window = layout_.windows[pool];
      for (std::int64_t i = window > 0 ? std::max<std::int64_t>(position + 1 - window, 0) : 0;
           i <= position; ++i) {
        hash = mixed(hash, key(i));
      }
    }
    return token_of(hash);
  }

  generate::CacheLayout layout_;
  std::int64_t most_pages_;
  std::vector<std::vector<Page>> memory_;  ///< By pool.
  Tokens logits_, chosen_;
  int made_ = 0;
};

}  // namespace warploom::test
