#pragma once

#include <filesystem>
#include <functional>

#include "import/onnx/model.h"

namespace warploom::onnx {

/// Gives the path of a file of external data, from a name that stays inside the model's folder.
using FindData = std::function<std::filesystem::path(const std::string& name)>;

/// Large tensors are mapped, not read.
Model read_model(const std::filesystem::path& path, const FindData& find_data);

/// A copy of `bytes`. A large one is mapped from a temporary file, so that it can be evicted.
Array hold_copy(const TensorType& type, std::string_view bytes);

/// A file that holds one TensorProto, as ONNX's test cases have.
Array read_tensor(const std::filesystem::path& path);

}  // namespace warploom::onnx
