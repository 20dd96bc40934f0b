#include <bit>

#include "compile/passes.h"
#include "ir/composites.h"
#include "ir/guards.h"
#include "ir/rewrite.h"
#include "warploom/ops/indexing.h"
#include "warploom/ops/math.h"
#include "warploom/ops/reductions.h"
#include "warploom/ops/sorting.h"

namespace warploom::compile {
namespace {

using namespace ir;

// With fewer rows for each matrix, the padding would cost more than the shared reads save.
constexpr std::int64_t least_tile_rows = 4;

/// Rows sorted into tiles, each of which has one choice. Any row may pad a tile.
struct Tiles {
  Tensor choices;  ///< [tiles]
  Tensor sources;  ///< [tiles, size]: the row in each place.
  Tensor places;   ///< [rows]: the inverse.
};

Tiles tiles_of(const Tensor& choices, const Dim& count) {
  const Dim& rows = choices.dim(0);
  const auto size =
      static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(example_of(rows / count)));
  const Tensor matrices = unsqueeze(arange(count), 1);
  const Tensor totals = sum(equal(matrices, choices), {1}), starts = sum(choices < matrices, {1});
  const Tensor own_tiles = floor_divide(totals + (size - 1), size), ends = cumsum(own_tiles, 0);
  // From a row's rank in sorted order to its place.
  const Tensor shifts = (ends - own_tiles) * size - starts;

  const Tensor tile = unsqueeze(arange((rows + count * (size - 1)) / size), 1);
  const Tensor owners = minimum(sum(ends <= tile, {1}), scalar(count - 1, DType::i32));
  const Tensor ranks = tile * size + arange(size) - unsqueeze(gather(shifts, owners), 1);
  const Tensor order = argsort(choices);
  return {cast(owners, DType::i32), gather(order, minimum(ranks, scalar(rows - 1, DType::i32))),
          put_along(order, order, arange(rows, DType::i64), 0) + gather(shifts, choices)};
}

/// The matmuls of one layer of experts sort alike, and later passes merge that work.
Tensor multiply_grouped(const Tensor& x, const Tensor& weights, const Tensor& choices) {
  const Dim &rows = x.dim(0), &count = weights.dim(0);
  if (x.dim(1) != 1 || count == 0 || rows < count * least_tile_rows) {
    return make<GatherLinear>({x, weights, choices});
  }
  const Tiles tiles = tiles_of(choices, count);
  const Tensor sorted = gather(reshape(x, {rows, x.dim(2)}), tiles.sources);
  const Tensor products = make<GatherLinear>({sorted, weights, tiles.choices});
  return gather(reshape(products, {-1, 1, weights.dim(1)}), tiles.places);
}

}  // namespace

Graph group_choices(const Graph& graph, const Target& target) {
  if (target.choosing() == Choosing::groups) return graph;
  return rewrite(graph, [&](const Tensor& /*original*/, const Tensor& y) {
    if (op_of<GatherLinear>(y) == nullptr || y.dtype() == DType::f64) return y;
    if (target.residence_of(input_of(y, 1)) == Residence::host) return y;
    return cast(multiply_grouped(input_of(y, 0), input_of(y, 1), input_of(y, 2)), y.dtype());
  });
}

}  // namespace warploom::compile
