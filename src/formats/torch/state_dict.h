#pragma once

// Finding the tensors among the objects that torch.save has pickled.

#include <optional>
#include <string>
#include <vector>

#include "formats/torch/pickle.h"
#include "warploom/types.h"

namespace warploom::formats {

/// Bytes that any number of tensors are views of.
struct TorchStorage {
  std::string_view key;
  std::size_t element_bytes = 0;  ///< Zero for a class that is not known.
  std::string type;
};

struct TorchTensor {
  std::string name;
  std::string type;  ///< As safetensors names it, or else a description of what it is.
  std::optional<TorchStorage> storage;  ///< Absent for a tensor that is not a plain view.
  std::int64_t offset = 0;              ///< It and the strides count elements.
  Shape shape, strides;
};

/// Nothing unless `object` refers to a storage.
std::optional<TorchStorage> storage_of(const Pickled& object);

/// Nested dicts, lists and modules give names with dots. A trainer's key for the model, such as
/// "state_dict", is left out of the names, and its optimizer is left out altogether. Names may
/// repeat, and the model's come first.
std::vector<TorchTensor> find_tensors(const Pickled& root, const std::string& origin);

}  // namespace warploom::formats
