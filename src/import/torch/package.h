#pragma once

// What a .pt2 file holds. It is a zip of JSON and raw weights.

#include <filesystem>

#include "formats/weight_store.h"
#include "import/torch/program.h"

namespace warploom::torch {

/// Where an input of the graph comes from.
struct Source {
  enum class Kind { argument, weight, constant };

  Kind kind = Kind::constant;
  /// An argument's follows from forward's signature, as in "x" or "cache_keys_0". A weight, which
  /// may be a buffer, has its name in the module.
  std::string name;
  std::string path;  ///< What guards call an argument, such as L['cache']['keys'][0].
};

/// Where an output of the graph goes.
struct Destination {
  enum class Kind { result, update, nowhere };

  Kind kind = Kind::nowhere;
  std::string name;       ///< Of a result: its key in what forward returns, or else "output_0".
  std::size_t input = 0;  ///< What an update replaces.
};

struct Package {
  Program program;
  std::vector<Source> sources;
  std::vector<Destination> destinations;
  std::map<std::string, std::shared_ptr<const formats::StoredWeight>>
      weights;                                 ///< Tied ones are shared.
  std::map<std::string, std::string> records;  ///< The one that each weight is a view of.
  std::vector<std::string> guards;  ///< Python expressions that the sizes of the inputs must pass.
  std::string torch_version;
};

Package read_package(const std::filesystem::path& path);

}  // namespace warploom::torch
