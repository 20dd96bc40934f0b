#include "generate/sampling_graph.h"

#include <algorithm>
#include <limits>

#include "base/arithmetic.h"
#include "generate/sampling.h"
#include "ir/rules.h"
#include "ir/threshold.h"
#include "warploom/bitwise.h"
#include "warploom/ops/sorting.h"

namespace warploom::generate {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The logit of a token that is ruled out. It is finite, so that any that is not is the model's.
constexpr double banned = -1e38;

/// What a probability of 1 weighs; see ir::Threshold.
constexpr double certain = 0x1p30;

Tensor flat(const Tensor& x) { return reshape(x, {x.dim(0), -1}); }
Tensor column(const Tensor& x) { return unsqueeze(x, -1); }

/// The whole vocabulary, or a shortlist of its blocks.
struct Candidates {
  Tensor logits;  ///< [rows, blocks, block_tokens]
  Tensor blocks;  ///< i32 [rows or 1, blocks]: which each is.

  Tensor peaks() const { return max(logits, {2}); }
  Tensor peak() const { return column(max(peaks(), {1}, true)); }
  Tensor keep(const Tensor& wanted) const { return where(wanted, logits, banned); }

  /// Those of the blocks with the highest peaks.
  Candidates best(std::int64_t count) const {
    const Tensor chosen = cast(top_k(peaks(), std::min(count, logits.size(1))).indices, DType::i32);
    return {take_along(logits, column(chosen), 1), take_along(blocks, chosen, 1)};
  }

  /// `places` [rows, n] count through the blocks in turn.
  Tensor tokens_at(const Tensor& places) const {
    const Tensor at = cast(places, DType::i32);
    return take_along(blocks, at / block_tokens, 1) * block_tokens + at % block_tokens;
  }
};

Candidates in_blocks(const Tensor& logits) {
  const std::int64_t missing = round_up(logits.size(1), block_tokens) - logits.size(1);
  const Tensor all = reshape(missing > 0 ? pad(logits, 1, 0, missing, banned) : logits,
                             {logits.dim(0), -1, block_tokens});
  return {all, unsqueeze(arange(all.dim(1)), 0)};
}

Tensor total(const Tensor& x) { return column(sum(sum(x, {2}), {1}, true)); }

Tensor edited(const Tensor& logits) {
  const Tensor places = input("places", DType::i32, {2, "edits"}),
               changes = input("changes", DType::f32, {2, "edits"});
  const auto line = [](const Tensor& x, int index) {
    return reshape(slice(x, 0, index, index + 1), {-1});
  };
  const Tensor rows = line(places, 0), tokens = line(places, 1), divisors = line(changes, 0);
  const Tensor old = gather(reshape(logits, {-1}), rows * logits.size(2) + tokens);
  const Tensor values =
      maximum(where(old < 0, old * divisors, old / divisors) + line(changes, 1), banned);
  return cache_write(logits, reshape(values, {-1, 1, 1, 1}), tokens, rows);
}

/// By way of a table, since CPUs take bits apart slowly.
Tensor mask_biases(const Dims& shape) {
  std::vector<float> table(std::size_t{256} * 8);
  for (std::size_t i = 0; i < table.size(); ++i) table[i] = (i / 8 >> i % 8 & 1) != 0 ? 0 : banned;
  const Tensor bytes = input("masks", DType::u8, {shape[0], shape[1] * (block_tokens / 8)});
  return reshape(gather(constant(Array({256, 8}, table), "mask_biases"), cast(bytes, DType::i32)),
                 shape);
}

/// Each is [rows, 1, 1].
class Settings {
 public:
  Tensor operator[](int index) const {
    return reshape(slice(all_, 0, index, index + 1), {-1, 1, 1});
  }
  Tensor coldness() const { return 1 / maximum((*this)[setting::temperature], 1e-30); }

  /// A standard Gumbel variate for each of `ids` [rows or 1, n], from a hash of it and the row's
  /// key.
  Tensor noise(const Tensor& ids) const {
    const auto key = [&](int index) { return cast(flat((*this)[index]), DType::i64); };
    const auto mix = [](const Tensor& x, std::int64_t factor) {
      return (x ^ shift_right(x, 15)) * factor & 0xFFFFFFFF;
    };
    Tensor bits =
        mix((cast(ids, DType::i64) * 0x9E3779B1 + key(setting::low_key)) & 0xFFFFFFFF, 0x7FEB352D);
    bits = mix(mix(bits ^ key(setting::high_key), 0x846CA68B), 0x2C1B3C6D);
    const Tensor fraction = (cast(shift_right(bits, 9), DType::f32) + 0.5) * 0x1p-23;
    return -log(maximum(-log(fraction), 0x1p-25));
  }

 private:
  Tensor all_ = input("settings", DType::f32, {setting::count, "rows"});
};

Tensor threshold(const Tensor& keys, const Tensor& weights, const Tensor& targets) {
  const Tensor found = ir::make<ir::Threshold>(
      {flat(keys), weights ? flat(weights) : Tensor(), reshape(targets, {-1})});
  return reshape(found, {-1, 1, 1});
}

/// Narrows the candidates as transformers does. A filter keeps whatever ties with its last token.
class Filters {
 public:
  Filters(const Settings& settings, Candidates& candidates)
      : settings_(settings), candidates_(candidates), peak_(candidates.peak()) {}

  void apply_usual() {
    keep_from(threshold(candidates_.logits, {}, settings_[setting::top_k]));
    const Tensor nucleus =
        threshold(candidates_.logits, chances() * certain, settings_[setting::top_p] * certain);
    keep_from(maximum(nucleus, logit_of(settings_[setting::min_p])));
  }

  void apply_cutoffs() {
    const Tensor typicality = -abs(entropy() + log(maximum(chances(), 1e-37)));
    const Tensor least =
        threshold(typicality, chances() * certain, settings_[setting::typical_p] * certain);
    candidates_.logits = candidates_.keep(typicality >= least);
    peak_ = candidates_.peak();
    keep_from(logit_of(settings_[setting::epsilon] * total(weights())));
    const Tensor eta = settings_[setting::eta];
    keep_from(logit_of(minimum(eta, sqrt(eta) * exp(-entropy())) * total(weights())));
  }

 private:
  Tensor weights() const { return exp((candidates_.logits - peak_) * settings_.coldness()); }
  Tensor chances() const { return weights() / total(weights()); }
  Tensor entropy() const { return -total(chances() * log(maximum(chances(), 1e-37))); }

  /// Of a token with this weight, where the likeliest has 1.
  Tensor logit_of(const Tensor& weight) const {
    return where(weight > 0, peak_ + settings_[setting::temperature] * log(maximum(weight, 1e-37)),
                 -infinity);
  }

  void keep_from(const Tensor& logit) {
    candidates_.logits =
        where(candidates_.logits < minimum(logit, peak_), banned, candidates_.logits);
  }

  const Settings& settings_;
  Candidates& candidates_;
  Tensor peak_;
};

// A block is drawn by its weight, and then a token of it. Each draw is the largest value after
// adding Gumbel noise, and a temperature of 0 adds none.
Tensor choose(const Candidates& candidates, const Settings* settings) {
  Tensor merits = candidates.peaks();
  const Tensor temperature =
      settings != nullptr ? flat((*settings)[setting::temperature]) : Tensor();
  if (settings != nullptr) {
    const Tensor weight =
        sum(exp((candidates.logits - column(merits)) * settings->coldness()), {2});
    merits =
        merits + temperature * (log(weight) + settings->noise(candidates.blocks + block_tokens));
  }
  const Tensor block = cast(argmax(merits, 1, true), DType::i32);
  Tensor logits = flat(take_along(candidates.logits, column(block), 1));
  if (settings != nullptr)
    logits = logits + temperature * settings->noise(unsqueeze(arange(block_tokens), 0));
  return candidates.tokens_at(block * block_tokens + cast(argmax(logits, 1, true), DType::i32));
}

void add_logprobs(Graph& graph, const Tensor& logits, const Tensor& token) {
  const Candidates all = in_blocks(logits), shortlist = all.best(Sampling::most_logprobs);
  const Tensor log_total = flat(all.peak() + log(total(exp(all.logits - all.peak()))));
  const TopK best = top_k(flat(shortlist.logits),
                          std::min<std::int64_t>(Sampling::most_logprobs, logits.size(1)));
  graph.output("logprobs", concat({take_along(logits, token, 1), best.values}, 1) - log_total)
      .output("likeliest", shortlist.tokens_at(best.indices));
}

}  // namespace

Graph sampling_graph(const SamplingForm& form, std::int64_t vocabulary, std::int64_t most_rows) {
  const Dims shape{"rows", 1, vocabulary, 1};
  const Tensor raw =
      form.edits ? state("logits", DType::f32, shape) : input("logits", DType::f32, shape);
  Graph graph;
  const Tensor changed = form.edits ? edited(raw) : raw;
  if (form.edits) graph.update(changed);

  Candidates candidates = in_blocks(flat(changed));
  const Tensor is_finite = abs(candidates.logits) <= std::numeric_limits<float>::max();
  if (form.masks)
    candidates.logits = maximum(candidates.logits + mask_biases(candidates.logits.dims()), banned);
  candidates.logits = where(is_finite, candidates.logits, infinity);
  const Tensor peak = flat(candidates.peak());

  std::optional<Settings> settings;
  if (form.draws) settings.emplace();
  if (form.shortlists) candidates = candidates.best(shortlist_blocks);
  if (settings && form.filters) {
    Filters filters(*settings, candidates);
    filters.apply_usual();
    if (form.cutoffs) filters.apply_cutoffs();
  }
  const Tensor token = minimum(choose(candidates, settings ? &*settings : nullptr), vocabulary - 1);
  if (form.logprobs) add_logprobs(graph, flat(raw), token);

  const Tensor chosen = state("chosen", DType::i32, {1, 1, most_rows, 1});
  const Tensor outcome = where(equal(peak, infinity), logits_not_finite,
                               where(peak > banned / 2, token, none_allowed));
  return graph.update(cache_write(chosen, reshape(token, {1, 1, -1, 1}), full({1}, 0, DType::i32)))
      .output("tokens", reshape(outcome, {-1}));
}

}  // namespace warploom::generate
