#include "models/whisper/alignment.h"

#include <algorithm>
#include <array>
#include <limits>

#include "warploom/ops.h"

namespace warploom::whisper {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// Over seven neighbours along the last axis, by a bubble sort that stops at the middle.
Tensor median_filter(const Tensor& x) {
  constexpr int reach = 3;
  const std::int64_t size = x.size(2);
  if (size <= reach) return x;
  const Tensor mirrored = concat(
      {flip(slice(x, 2, 1, reach + 1), 2), x, flip(slice(x, 2, size - reach - 1, size - 1), 2)}, 2);
  std::array<Tensor, 2 * reach + 1> values;
  for (int i = 0; i < std::ssize(values); ++i) values[i] = slice(mirrored, 2, i, i + size);
  for (int last = 2 * reach; last >= reach; --last) {
    for (int i = 0; i < last; ++i) {
      const Tensor larger = maximum(values[i], values[i + 1]);
      values[i] = minimum(values[i], values[i + 1]);
      values[i + 1] = larger;
    }
  }
  return values[reach];
}

}  // namespace

// A distilled or pruned model often keeps the list of its teacher, whose layers it lacks.
AlignmentHeads read_alignment_heads(const WhisperConfig& config, const Config& generation) {
  const WhisperConfig::Stack& decoder = config.decoder;
  const auto fits = [&](const std::vector<std::int64_t>& head) {
    return head.size() == 2 && head[0] >= 0 && head[0] < decoder.layers && head[1] >= 0 &&
           head[1] < decoder.heads;
  };
  AlignmentHeads result;
  if (generation.contains("alignment_heads")) {
    const auto listed = generation.integer_lists("alignment_heads");
    if (std::ssize(listed) <= decoder.layers * decoder.heads && std::ranges::all_of(listed, fits)) {
      for (const auto& head : listed) result.heads.push_back({head[0], head[1]});
    }
  }
  result.guessed = result.heads.empty();
  for (std::int64_t layer = decoder.layers / 2; result.guessed && layer < decoder.layers; ++layer) {
    for (std::int64_t head = 0; head < decoder.heads; ++head) result.heads.push_back({layer, head});
  }
  return result;
}

Tensor mean_attention(const std::vector<Tensor>& scores, const Tensor& tokens,
                      const Tensor& frames) {
  const Tensor is_token = unsqueeze(arange(scores.front().dim(1)) < tokens, 1);
  const Tensor is_frame = arange(scores.front().size(2)) < frames;
  const auto mean_over_tokens = [&](const Tensor& x) {
    return sum(where(is_token, x, 0), {1}, true) / cast(tokens, DType::f32);
  };
  Tensor total;
  std::int64_t heads = 0;
  for (const Tensor& layer : scores) {
    const Tensor weights = softmax(where(is_frame, layer, -infinity));
    const Tensor centred = weights - mean_over_tokens(weights);
    const Tensor standard = centred * rsqrt(mean_over_tokens(centred * centred) + 1e-30);
    const Tensor filtered = median_filter(standard);
    for (std::int64_t head = 0; head < layer.size(0); ++head, ++heads) {
      const Tensor one = slice(filtered, 0, head, head + 1);
      total = total ? total + one : one;
    }
  }
  return reshape(total, {total.dim(1), total.dim(2)}) / heads;
}

std::vector<std::int64_t> warp(const Array& attention, std::int64_t first, std::int64_t count,
                               std::int64_t frames) {
  enum class Move : std::uint8_t { both, row, frame };
  std::vector<Move> moves(count * frames);
  // The best sums that end at each frame of a row, shifted by one.
  std::vector<float> above(frames + 1, -infinity), here = above;
  above[0] = 0;
  for (std::int64_t row = 0; row < count; ++row) {
    const auto values = attention.values<float>().subspan((first + row) * attention.shape()[1]);
    here[0] = -infinity;
    for (std::int64_t frame = 0; frame < frames; ++frame) {
      const std::array<float, 3> sums = {above[frame], above[frame + 1], here[frame]};
      const auto* best = std::ranges::max_element(sums);
      moves[row * frames + frame] = static_cast<Move>(best - sums.begin());
      here[frame + 1] = *best + values[frame];
    }
    above.swap(here);
  }

  std::vector<std::int64_t> entries(count);
  for (std::int64_t row = count - 1, frame = frames - 1; row >= 0 && frame >= 0;) {
    entries[row] = frame;
    const Move move = moves[row * frames + frame];
    if (move != Move::frame) --row;
    if (move != Move::row) --frame;
  }
  return entries;
}

}  // namespace warploom::whisper
