#pragma once

// Which weights stay in main memory when a device cannot hold them all. That is decided for arrays
// and not for programs, so that all graphs over the same weights agree, and share them.

#include <memory>
#include <vector>

#include "compile/residence.h"
#include "warploom/options.h"

namespace warploom::runtime {

struct DeviceState;

/// A device knows of one for as long as something holds it.
struct WeightSplit {
  compile::Residences residences;  ///< The most that each array may have; see residences_in.
  std::vector<Tensor> arrays;      ///< Their identities are addresses, so they must live.
};

using WeightSplits = std::vector<std::shared_ptr<const WeightSplit>>;

/// Those that have been made for any of a graph's arrays.
WeightSplits splits_of(const Graph& graph, DeviceState& device);

compile::Residences residences_of(const WeightSplits& splits);

/// The bytes of the weights that loading a program would put on the device.
std::size_t missing_bytes(const compile::Program& program, DeviceState& device);

/// Bytes of the device, for all but weights.
struct Room {
  std::size_t least = 0;   ///< If so much is left, nothing is split.
  std::size_t wanted = 0;  ///< If not, so much is made.
};

/// What one context needs, and some to spare for larger sizes.
Room room_for(const compile::Program& program, const DeviceState& device);

/// `program` is `graph`, compiled for `splits`. If its weights do not leave the room, this adds a
/// split, tells the reporter and returns true; or throws, if host steps are forbidden.
bool split_to_fit(const Graph& graph, const compile::Program& program, DeviceState& device,
                  const CompileOptions& options, const Room& room, WeightSplits& splits);

}  // namespace warploom::runtime
