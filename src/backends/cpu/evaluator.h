#pragma once

#include "backends/cpu/expr_plan.h"
#include "backends/cpu/thunk.h"
#include "backends/cpu/tiles.h"

namespace warploom::cpu {

/// A matmul's results for the block that its epilogue is run on.
struct Accumulators {
  const float* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t part_stride = 0;
  float* folded = nullptr;  ///< Where a fold puts the block's row of results.
};

/// Runs a plan on one thread, a tile at a time.
class Evaluator {
 public:
  Evaluator(const ExprPlan& plan, const RegionLoops& loops, const Frame& frame,
            std::byte* workspace);

  /// Computes and stores `block`. False if a subscript was out of range.
  [[nodiscard]] bool run(const Tile& block, const Accumulators& accumulators = {});

  /// Adds to `queue` the memory that a run on `block` will read and write.
  void queue_accesses(const Tile& block, PrefetchQueue& queue) const;

 private:
  /// Where a step puts its value.
  struct Place {
    void* data = nullptr;
    std::int64_t row_stride = 0;
  };

  bool run_step(int index, Tile tile);
  Place in_memory(const Step& step, const Tile& tile) const;
  Place place_for(const Step& step, const Tile& tile) const;
  void map(const Step& step, const Tile& tile, Place out) const;
  void reduce(const Step& step, const Tile& tile, Place out) const;
  ChainRows rows_of(const compile::Access& access, const Tile& tile, std::int64_t* offsets) const;
  bool find_source(const Step& step, const Tile& tile, ChainRows& source) const;
  bool chain(int index, const Tile& tile);
  bool fold(int index, const Tile& tile);
  bool gather(const Step& step, const Tile& tile, Place out) const;
  void load_bytes(const Step& step, const Tile& tile, Place out) const;
  bool apply_subscripts(const Step& step, std::int64_t row, std::int64_t* offsets,
                        std::int64_t count) const;
  bool list_row_offsets(const Step& step, const Tile& tile, std::int64_t row, std::int64_t origin,
                        std::int64_t* offsets) const;
  bool iota(const Step& step, const Tile& tile, Place out) const;
  bool dequantise(const Step& step, const Tile& tile, Place out) const;
  bool transfer(const Step& step, const Tile& tile, Place buffer) const;
  bool store(const Step& step, const Tile& tile) const;
  void store_bytes(const Step& step, const Tile& tile) const;

  const ExprPlan& plan_;
  const RegionLoops& loops_;
  const Frame& frame_;
  std::byte* workspace_;
  TileValue* values_;
  std::int64_t* offsets_;
  Tile block_;
  Accumulators accumulators_;
};

}  // namespace warploom::cpu
