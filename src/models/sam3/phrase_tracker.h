#pragma once

#include "models/sam3/association.h"
#include "models/sam3/model.h"

namespace warploom::sam3 {

/// Runs the detector on every frame, and follows each object that it finds under one id. `length`
/// is as in TrackerOptions.
std::unique_ptr<Tracker> make_phrase_tracker(std::shared_ptr<const Model> model,
                                             std::shared_ptr<Runner> runner,
                                             std::vector<Concept> phrases,
                                             const TrackingRules& rules, std::int64_t length);

}  // namespace warploom::sam3
