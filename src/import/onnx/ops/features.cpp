// Ops that prepare text, audio and images for a network.

#include <algorithm>
#include <cmath>

#include "import/onnx/operators.h"
#include "warploom/ops/resampling.h"

namespace warploom::onnx {
namespace {

/// Triangles whose corners are whole bins, evenly spaced in mels.
Tensor mel_weights(const Call& call) {
  const std::int64_t bands = call.known_integer(0), length = call.known_integer(1);
  const auto rate = static_cast<double>(call.known_integer(2));
  require(bands > 0 && bands <= max_table && length > 0 && length <= max_size && rate > 0,
          "the number of bands, the length and the rate must be positive");
  const auto log_pitch = [&](std::size_t index) {
    const std::vector<float> hertz = call.known_floats(index);
    require(hertz.size() == 1, "an edge must have one element");
    return std::log1p(hertz[0] / 700.0);
  };
  const double low = log_pitch(3), step = (log_pitch(4) - low) / static_cast<double>(bands + 2);
  std::vector<float> corners;
  for (std::int64_t i = 0; i < bands + 2; ++i) {
    const double hertz = 700 * std::expm1(low + static_cast<double>(i) * step);
    corners.push_back(
        static_cast<float>(std::floor(static_cast<double>(length + 1) * hertz / rate)));
  }
  const auto corner = [&](int first) { return slice(table(corners), 0, first, first + bands); };
  const Tensor bin = unsqueeze(arange(length / 2 + 1, DType::f32), 1), centre = corner(1);
  const Tensor foot = where(bin < centre, corner(0), corner(2));
  const Tensor weights = where(equal(bin, centre), 1, relu((bin - foot) / (centre - foot)));
  return cast(where(logical_and(equal(foot, centre), not_equal(bin, centre)), 0, weights),
              call.has("output_datatype") ? call.dtype("output_datatype") : DType::f32);
}

/// How often each of `grams` [count, n] is in each row, with up to `most_skipped` tokens between
/// neighbours.
Tensor count_grams(const Tensor& rows, const Tensor& grams, std::int64_t most_skipped) {
  const std::int64_t n = grams.size(1), tokens = rows.size(1);
  if (n * std::min(most_skipped + 1, tokens) > max_unrolled_steps) refuse("so many skips");
  Tensor counts = full({rows.dim(0), grams.size(0)}, 0);
  for (std::int64_t gap = 1; gap <= (n == 1 ? 1 : most_skipped + 1) && (n - 1) * gap < tokens;
       ++gap) {
    Tensor matches = full({}, 1, DType::boolean);
    for (std::int64_t i = 0; i < n; ++i) {
      const Tensor seen = slice(rows, 1, i * gap, tokens - (n - 1 - i) * gap);
      matches = logical_and(matches, equal(unsqueeze(seen, 1), slice(grams, 1, i, i + 1)));
    }
    counts = counts + sum(cast(matches, DType::f32), {-1});
  }
  return counts;
}

Tensor tf_idf(const Call& call) {
  const Integers& pool = call.attribute("pool_int64s").integers;
  const Integers& places = call.attribute("ngram_indexes").integers;
  Integers starts = call.attribute("ngram_counts").integers;
  starts.push_back(std::ssize(pool));
  require(starts[0] == 0 && std::ranges::is_sorted(starts) && !places.empty() &&
              std::ranges::min(places) >= 0 && std::ranges::max(places) < max_table,
          "ngram_counts or ngram_indexes does not fit the pool");
  const Tensor rows = call[0].rank() == 1 ? unsqueeze(call[0], 0) : call[0];
  require(rows.rank() == 2, "needs one or two axes");

  std::vector<Tensor> counts;
  for (std::int64_t n = 1; n < std::ssize(starts); ++n) {
    if (starts[n] == starts[n - 1]) continue;
    const Tensor grams = reshape(slice(table(pool), 0, starts[n - 1], starts[n]), {-1, n});
    const bool is_wanted =
        n >= call.integer("min_gram_length") && n <= call.integer("max_gram_length");
    counts.push_back(is_wanted ? count_grams(rows, grams, call.sizes("max_skip_count", 1, 0)[0])
                               : full({rows.dim(0), grams.size(0)}, 0));
  }
  const Tensor by_gram = concat(counts, 1);
  require(by_gram.size(1) == std::ssize(places), "needs one of ngram_indexes for each n-gram");
  // A place that no n-gram has reads the zero after them.
  Integers sources(std::ranges::max(places) + 1, std::ssize(places));
  for (std::int64_t gram = 0; gram < std::ssize(places); ++gram) {
    if (std::exchange(sources[places[gram]], gram) != std::ssize(places))
      refuse("a repeated index");
  }
  Tensor y = gather(pad(by_gram, 1, 0, 1), table(sources), 1);
  const std::string_view mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") y = minimum(y, 1);
  if (mode != "TF" && call.has("weights")) y = y * table(call.attribute("weights").floats);
  return reshape(y, with_size(call[0].dims(), -1, y.size(1)));
}

Tensor centre_crop_pad(const Call& call) {
  Tensor x = call[0];
  const Integers sizes = call.known_integers(1);
  const std::vector<int> axes = call.has("axes")
                                    ? resolve_axes(call.attribute("axes").integers, x.rank())
                                    : ir::identity_order(x.rank());
  require(sizes.size() == axes.size(), "needs a size for each of {} axes", axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    require(sizes[i] > 0 && sizes[i] <= max_size, "a size is {}", sizes[i]);
    const Dim spare = x.dim(axes[i]) - sizes[i], lacking = -spare;
    x = spare >= 0 ? slice(x, axes[i], spare / 2, spare / 2 + sizes[i])
                   : pad(x, axes[i], lacking / 2, lacking - lacking / 2);
  }
  return x;
}

/// Each matrix of theta [batch, n, n + 1] moves a grid over [-1, 1], whose x comes first.
Tensor affine_grid_node(const Call& call) {
  const Dims shape = call.known_integers(1);
  require(shape.size() > 2, "the size must be [batch, channels, spatial...]");
  return affine_grid(call[0], Dims(shape.begin() + 2, shape.end()), call.flag("align_corners"));
}

}  // namespace

Operators feature_operators() {
  return {
      {"MelWeightMatrix", mel_weights, "output_datatype"},
      {"TfIdfVectorizer", tf_idf,
       "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s "
       "weights"},
      {"CenterCropPad", centre_crop_pad, "axes"},
      {"AffineGrid", affine_grid_node, "align_corners"},
  };
}

}  // namespace warploom::onnx
