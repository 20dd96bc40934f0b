#pragma once

// From what a caller asks for to what the engine runs.

#include "models/flux2/engine.h"
#include "models/flux2/recipe.h"
#include "models/flux2/schedule.h"
#include "warploom/flux2.h"

namespace warploom::flux2 {

/// At most a megapixel, and cut about its centre to whole tokens of `token_pixels`.
Array prepare_reference(const Image& image, std::int64_t token_pixels);

struct Request {
  /// Checks the options, and makes every choice that they leave open.
  Request(const ImagineOptions& options, const Recipe& recipe, const Schedule& schedule,
          const VaeConfig& vae);

  /// The job's images are whole tokens; this cuts one about its centre to the size asked for.
  Image finish(const Array& pixels) const;

  Job job;  ///< Without its prompts.
  Grid size;
  int steps;
  double guidance;
};

}  // namespace warploom::flux2
