#pragma once

#include "models/sam/model.h"

namespace warploom::sam {

/// Follows the objects that points, boxes and masks show. `length` is as in TrackerOptions.
std::unique_ptr<Tracker> make_prompt_tracker(std::shared_ptr<const Model> model,
                                             std::shared_ptr<Runner> runner, std::int64_t length);

}  // namespace warploom::sam
