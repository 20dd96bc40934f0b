#include "models/whisper/choice.h"

#include <algorithm>
#include <limits>

#include "base/arithmetic.h"
#include "models/whisper/rules.h"
#include "warploom/ops/sorting.h"

namespace warploom::whisper {
namespace {

constexpr std::int64_t block = 256;

std::int64_t text_blocks(const Vocabulary& v) { return ceil_div(v.end + 1, block); }
std::int64_t all_blocks(const Vocabulary& v) {
  return text_blocks(v) + ceil_div(v.timestamps, block);
}

Tensor column(const Tensor& x) { return unsqueeze(x, -1); }

/// The whole blocks that hold [begin, end) of each row. A view, where the row is long enough.
Tensor blocks_of(const Tensor& x, std::int64_t begin, std::int64_t end) {
  const std::int64_t missing = begin + round_up(end - begin, block) - x.size(1);
  if (missing <= 0) return slice(x, 1, begin, x.size(1) + missing);
  return pad(slice(x, 1, begin, x.size(1)), 1, 0, missing, forbidden);
}

/// temperature * log(sum(exp(x / temperature))) over the last axis, whose largest values are
/// `peak`.
Tensor soft_peak(const Tensor& x, const Tensor& peak, const Tensor& temperature = {}) {
  // A row may be all forbidden. Otherwise its sum is at least 1.
  Tensor below = x - maximum(peak, std::numeric_limits<float>::lowest());
  if (temperature) below = below / maximum(temperature, 1e-6);
  const Tensor total = sum(exp(below), {-1}, true);
  const Tensor excess = log(where(total < 1, 1, total));
  return peak + (temperature ? excess * temperature : excess);
}

Tensor soft_peak(const Tensor& x) { return soft_peak(x, max(x, {-1}, true)); }

/// 0 or `forbidden` for the ids in [begin, end), in whole blocks.
std::vector<float> suppression(const Vocabulary& v, TokenId begin, TokenId end, bool at_start) {
  std::vector<float> bias(end - begin);
  bias.resize(round_up(end - begin, block), forbidden);
  const auto forbid = [&](const std::vector<TokenId>& tokens) {
    for (const TokenId token : tokens) {
      if (token >= begin && token < end) bias[token - begin] = forbidden;
    }
  };
  forbid(v.suppressed);
  if (at_start) forbid(v.suppressed_at_start);
  return bias;
}

/// A row for each AllowedText.
Tensor text_biases(const Vocabulary& v) {
  const std::vector<float> any = suppression(v, 0, v.end + 1, false);
  const std::vector<float> opening = suppression(v, 0, v.end + 1, true);
  std::vector<float> table(2 * any.size(), forbidden);
  table[any.size() + v.end] = any[v.end];
  table.insert(table.end(), opening.begin(), opening.end());
  table.insert(table.end(), any.begin(), any.end());
  return constant(Array({static_cast<int>(AllowedText::any) + 1, std::ssize(any)}, table),
                  "text_biases");
}

/// [rows, blocks, block]: the text, then the timestamps. They share no block.
Tensor allowed_logits(const Tensor& logits, const Vocabulary& v, const ChoiceInputs& in) {
  Tensor all = blocks_of(logits, 0, v.end + 1) + gather(text_biases(v), in.allowed_text);
  if (v.timestamps > 0) {
    const TokenId first = v.first_timestamp(), end = first + v.timestamps;
    const std::vector<float> bias = suppression(v, first, end, false);
    const Tensor ids = arange(std::ssize(bias)) + first;
    const Tensor allowed =
        logical_and(ids >= column(in.first_timestamp), ids < column(in.end_timestamp));
    const Tensor biases = where(allowed, constant(Array({std::ssize(bias)}, bias)), forbidden);
    all = concat({all, blocks_of(logits, first, end) + biases}, 1);
  }
  return reshape(all, {logits.dim(0), -1, block});
}

}  // namespace

Tensor log_sum_exp(const Tensor& x) {
  const Dim& rows = x.dim(0);
  const std::int64_t whole = (x.size(1) - 1) / block * block;
  if (whole == 0) return soft_peak(x);
  const Tensor totals = soft_peak(reshape(slice(x, 1, 0, whole), {rows, -1, block}));
  return soft_peak(concat({reshape(totals, {rows, -1}), slice(x, 1, whole, x.size(1))}, 1));
}

std::int64_t noise_count(const Vocabulary& vocabulary) { return all_blocks(vocabulary) + block; }

// The best tokens lie in the blocks with the best peaks. A sample is a block drawn by its weight,
// and then a token of it; each draw is the largest value after adding Gumbel noise.
ChoiceOutputs choose(const Tensor& logits, const Vocabulary& v, const ChoiceInputs& in,
                     std::int64_t count) {
  const Dim& rows = logits.dim(0);
  const std::int64_t blocks = all_blocks(v);
  const auto flat = [&](const Tensor& x) { return reshape(x, {rows, -1}); };
  const Tensor allowed = allowed_logits(logits, v, in);
  const Tensor peaks = max(allowed, {2}, true);
  const Tensor totals = flat(soft_peak(allowed, peaks));

  // The chance that a segment ends is spread over neighbouring timestamps, so their sum competes.
  const Tensor is_text = arange(blocks) < text_blocks(v);
  const Tensor time_wins = soft_peak(where(is_text, forbidden, totals)) >
                           max(where(is_text, flat(peaks), forbidden), {1}, true);
  const Tensor closed = where(logical_and(time_wins, is_text), forbidden, full({}, 0));

  const Tensor temperature = in.temperature ? column(in.temperature) : Tensor();
  const Tensor merit = temperature ? flat(soft_peak(allowed, peaks, column(temperature))) +
                                         temperature * slice(in.noise, 1, 0, blocks)
                                   : flat(peaks);
  const TopK best_blocks = top_k(merit + closed, std::min(count, blocks));
  const Tensor contenders = where(column(best_blocks.values) > forbidden,
                                  take_along(allowed, column(best_blocks.indices), 1), forbidden);
  Tensor noisy = contenders;
  if (temperature) {
    const Tensor noise = unsqueeze(temperature * slice(in.noise, 1, blocks, blocks + block), 1);
    const Tensor undrawn = logical_and(temperature > 0, arange(contenders.size(1)) > 0);
    noisy = where(column(undrawn), forbidden, contenders + noise);
  }
  const TopK best = top_k(flat(noisy), count);

  const Tensor chosen = cast(best.indices, DType::i32);
  const Tensor places =
      take_along(cast(best_blocks.indices, DType::i32), chosen / block, 1) * block + chosen % block;
  const std::int64_t text_places = text_blocks(v) * block;
  return {
      .tokens = where(places < text_places, places, places + (v.first_timestamp() - text_places)),
      .logits = where(best.values > forbidden, take_along(flat(contenders), chosen, 1), forbidden),
      .log_total = soft_peak(totals + closed)};
}

}  // namespace warploom::whisper
