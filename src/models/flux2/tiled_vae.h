#pragma once

// The VAE in tiles, with the result that it has in one piece.
//
// A group norm needs the mean and variance of the whole image, so the work is cut into passes. Each
// runs some blocks over all tiles, with margins as wide as their convolutions reach, and gives
// either the moments that the next norm needs or a feature map, which the host keeps. Blocks whose
// maps are too large to keep are run again by each later pass.

#include <functional>
#include <string>
#include <vector>

#include "models/flux2/graphs.h"
#include "warploom/executable.h"

namespace warploom::flux2 {

class TiledVae {
 public:
  using Need = std::function<std::size_t(const Graph&)>;
  using Load = std::function<Context&(const Graph&)>;

  /// Plans for the largest tiles that fit in `budget`, together with the feature maps.
  TiledVae(Coder coder, Grid tokens, std::size_t budget, const Need& need_of);

  /// More than the budget if not even the smallest tiles fit.
  std::size_t need() const { return need_; }

  /// As the graph of the whole coder. `check` runs a context.
  Array run(Array input, const Load& load, const std::function<void(Context&)>& check,
            Progress progress, const Reporter& reporter) const;

 private:
  /// What a block takes, for one token.
  struct Map {
    std::int64_t side = 0, channels = 0;
  };

  struct Pass {
    std::size_t first = 0, end = 0;  ///< The blocks.
    std::vector<std::string> norms;  ///< Those whose moments it reads.
    std::string measured;            ///< The norm whose moments it finds; empty if it makes a map.
    Tiling tiling;
  };

  std::size_t bytes_before(std::size_t block) const;
  void add_pass(Pass pass, std::size_t budget, const Need& need_of);
  Graph graph_of(const Pass& pass) const;

  Coder coder_;
  Grid tokens_;
  std::vector<Map> maps_;
  std::vector<Pass> passes_;
  std::size_t need_ = 0;
};

}  // namespace warploom::flux2
