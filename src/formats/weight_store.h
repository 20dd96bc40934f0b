#pragma once

#include <functional>
#include <map>
#include <string>

#include "warploom/array.h"

namespace warploom::formats {

struct StoredWeight {
  Array array;
  /// The file's name for a type that no Array has. Such a weight is an error only when it is used.
  std::string unsupported_type;
};

/// What every view of one set of Weights shares.
struct WeightStore {
  std::string origin;
  std::map<std::string, StoredWeight, std::less<>> weights;
};

}  // namespace warploom::formats
