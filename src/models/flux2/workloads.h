#pragma once

#include <vector>

#include "models/common/workload.h"
#include "models/flux2/engine.h"
#include "models/flux2/recipe.h"

namespace warploom::flux2 {

/// "text", "step" and "decode", as far as there are networks for them; and if there are all three,
/// "image", which goes from a prompt's tokens to pixels in the recipe's steps.
std::vector<Workload> workloads(Networks networks, const Recipe& recipe, const Device& device,
                                Precision precision, Grid pixels);

}  // namespace warploom::flux2
