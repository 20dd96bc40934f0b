#pragma once

// ONNX computes shapes with ordinary ops on small tensors. This follows those ops on dims.

#include <functional>
#include <map>
#include <optional>
#include <unordered_map>

#include "import/onnx/folding.h"
#include "ir/primitives.h"

namespace warploom::onnx {

class SizeFolder {
 public:
  /// Unless it `reads_data`, what `numbers` cannot work out is refused.
  SizeFolder(Folder& numbers, bool reads_data) : numbers_(numbers), reads_data_(reads_data) {}

  bool reads_data() const { return reads_data_; }

  /// The elements of a small tensor, if they are whole numbers. An integer that follows from data,
  /// or from sizes in a way that dims cannot express, is a size that the graph reads back.
  std::optional<Dims> dims_of(const Tensor& x);
  /// The same, if nothing has to be read back.
  std::optional<Dims> known_dims_of(const Tensor& x);

  /// Integers that follow from sizes alone, written directly; else `x`. Those that turn out to be
  /// numbers, such as the width in a shape, are then constants.
  Tensor simplified(const Tensor& x);

 private:
  enum class Origin { constants, sizes, inputs };

  /// Element `index` of input `operand`.
  struct Place {
    int operand;
    std::int64_t index;
  };

  struct Facts {
    Tensor value;  ///< Keeps the node's address its own.
    Origin origin = Origin::constants;
    std::vector<Tensor> definition;                        ///< Of a composite.
    std::vector<Place> sources;                            ///< Of an op that only moves elements.
    std::map<int, std::optional<Array>> numbers;           ///< By result.
    std::map<std::pair<int, std::int64_t>, Dim> elements;  ///< By result and index.
    std::map<std::pair<int, std::int64_t>, Dim> read_back;
  };

  Facts& facts_of(const Tensor& x);
  std::optional<Dims> elements_of(const Tensor& x);
  std::optional<Dim> element(const Tensor& x, std::int64_t index);
  std::optional<Dim> number(const Tensor& x, std::int64_t index);
  std::optional<Dim> derive(const Tensor& x, std::int64_t index);
  std::optional<Dim> moved(const Tensor& x, std::int64_t index);
  std::optional<Dim> computed(const Tensor& x, ir::ScalarOp op, std::int64_t index);

  Folder& numbers_;
  bool reads_data_;
  bool may_read_back_ = false;
  int depth_ = 0;
  std::unordered_map<const ir::Node*, Facts> facts_;
};

/// Rank 1, as i64.
Tensor tensor_of(const Dims& dims);

/// As min and max, but settled by a guard where there are example sizes, which keeps them simple.
Dim lesser(const Dim& a, const Dim& b);
Dim greater(const Dim& a, const Dim& b);

/// A place on an axis, where a negative one counts from the end.
Dim from_front(const Dim& place, const Dim& size);

}  // namespace warploom::onnx
