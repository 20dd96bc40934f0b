#include "generate/sampler.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"

namespace warploom::generate {
namespace {

/// SplitMix64.
std::uint64_t scrambled(std::uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

double if_applies(double cutoff) { return cutoff > 0 && cutoff < 1 ? std::max(cutoff, 1e-9) : 0; }

/// Each size is a context of its own.
std::int64_t padded_edits(std::size_t count) {
  std::int64_t size = count == 0 ? 0 : 64;
  while (std::cmp_less(size, count)) size *= 4;
  return size;
}

}  // namespace

Sampler::Sampler(Device device, std::int64_t vocabulary)
    : device_(std::move(device)),
      vocabulary_(vocabulary),
      edits_(vocabulary, round_up(vocabulary, block_tokens) / 32) {}

void Sampler::start(std::int64_t rows) {
  rows_ = rows;
  form_ = {.shortlists = vocabulary_ >= 4 * shortlist_blocks * block_tokens};
  edits_.start_step(rows);
  settings_.assign(setting::count * rows, 0);
}

void Sampler::add(std::int32_t row, const Sampling& sampling, const LogitRules& rules,
                  const History& history) {
  edits_.start_row(row);
  for (const auto& rule : rules) rule->apply(history, edits_);
  form_.logprobs = form_.logprobs || sampling.logprobs;
  if (sampling.temperature == 0) return;

  const auto set = [&](int index, double value) {
    settings_[index * rows_ + row] = static_cast<float>(value);
    return value != 0;
  };
  const std::int64_t top_k =
      sampling.top_k > 0 && sampling.top_k < vocabulary_ ? sampling.top_k : 0;
  form_.draws = set(setting::temperature, sampling.temperature);
  form_.shortlists = form_.shortlists && top_k > 0 && top_k <= shortlist_blocks;
  form_.filters |= set(setting::top_k, static_cast<double>(top_k));
  form_.filters |= set(setting::top_p, if_applies(std::max(sampling.top_p, 1e-9)));
  form_.filters |= set(setting::min_p, sampling.min_p);
  form_.cutoffs |= set(setting::typical_p, if_applies(sampling.cutoffs.typical_p));
  form_.cutoffs |= set(setting::epsilon, if_applies(sampling.cutoffs.epsilon));
  form_.cutoffs |= set(setting::eta, if_applies(sampling.cutoffs.eta));
  // A float holds 24 bits whole.
  const std::uint64_t key =
      scrambled(scrambled(sampling.seed) + history.reply().size() * 0x9E3779B97F4A7C15 + 1);
  set(setting::low_key, static_cast<double>(key & 0xFFFFFF));
  set(setting::high_key, static_cast<double>(key >> 40));
}

Context& Sampler::prepare(const Buffer& logits, const Buffer& chosen) {
  form_.edits = !edits_.edits().empty();
  form_.masks = !edits_.masks().empty();
  form_.filters = form_.filters || form_.cutoffs;
  form_.shortlists = form_.shortlists && form_.draws;
  const std::int64_t edits = padded_edits(edits_.edits().size());
  context_ = &contexts_.get({form_, rows_, edits}, [&] {
    auto found = functions_.find(form_);
    if (found == functions_.end()) {
      const Graph graph = sampling_graph(form_, vocabulary_, chosen.type().shape[2]);
      found =
          functions_.emplace(form_, Function(graph, device_, {.precision = Precision::f32})).first;
    }
    return Context(found->second.plan({{"rows", rows_}, {"edits", edits}}));
  });
  context_->bind("logits", logits);
  context_->bind("chosen", chosen);
  if (form_.draws) context_->set<float>("settings", settings_);
  if (form_.edits) set_edits(*context_, edits);
  if (form_.masks) {
    const std::span<const std::uint32_t> masks = edits_.masks();
    context_->set<std::uint8_t>(
        "masks", {reinterpret_cast<const std::uint8_t*>(masks.data()), masks.size_bytes()});
  }
  return *context_;
}

// The padding makes the same edits again, which all start from the logits as they were.
void Sampler::set_edits(Context& context, std::int64_t count) {
  places_.resize(2 * count);
  changes_.resize(2 * count);
  const std::span<const LogitEdits::Edit> edits = edits_.edits();
  for (std::int64_t i = 0; i < count; ++i) {
    const LogitEdits::Edit& edit = edits[std::min(i, std::ssize(edits) - 1)];
    places_[i] = edit.row, places_[count + i] = edit.token;
    changes_[i] = edit.divisor, changes_[count + i] = edit.shift;
  }
  context.set<std::int32_t>("places", places_);
  context.set<float>("changes", changes_);
}

void Sampler::fetch() {
  tokens_.resize(rows_);
  context_->read("tokens", std::span(tokens_));
  if (!form_.logprobs) return;
  const std::int64_t listed = std::min<std::int64_t>(Sampling::most_logprobs, vocabulary_);
  likeliest_.resize(rows_ * listed);
  logprobs_.resize(rows_ * (1 + listed));
  context_->read("likeliest", std::span(likeliest_));
  context_->read("logprobs", std::span(logprobs_));
}

TokenId Sampler::token(std::int32_t row, std::int64_t position) const {
  if (tokens_[row] == none_allowed) reject("the settings of generation rule out every token");
  if (tokens_[row] == logits_not_finite) {
    fail(ErrorKind::bad_data,
         "the model's logits are not finite after {} tokens: its weights are damaged, or its "
         "values overflow in this precision; try f32 or bf16",
         position);
  }
  return tokens_[row];
}

Likelihoods Sampler::likelihoods(std::int32_t row) const {
  const std::size_t listed = likeliest_.size() / rows_;
  const std::span logprobs = std::span(logprobs_).subspan(row * (1 + listed), 1 + listed);
  return {logprobs.front(), std::span(likeliest_).subspan(row * listed, listed),
          logprobs.subspan(1)};
}

}  // namespace warploom::generate
