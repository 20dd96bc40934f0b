#pragma once

#include <memory>
#include <string>
#include <vector>

#include "warploom/array.h"
#include "warploom/dim.h"
#include "warploom/types.h"

namespace warploom {

namespace ir {
struct Node;
}

/// A symbolic value: a cheap handle to one result of an immutable graph node. It holds no data.
/// A default-constructed tensor is absent, which is how optional arguments are left out.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(std::shared_ptr<const ir::Node> node, int result = 0)
      : node_(std::move(node)), result_(result) {}

  explicit operator bool() const { return node_ != nullptr; }

  const TensorSpec& spec() const;
  DType dtype() const { return spec().dtype; }
  const Dims& dims() const { return spec().shape; }
  int rank() const { return static_cast<int>(dims().size()); }

  /// The size of an axis. Here and in every op, negative axes count from the end.
  const Dim& dim(int axis) const;

  // The same as numbers. These throw for a size that is named.
  const TensorType& type() const;
  const Shape& shape() const { return type().shape; }
  std::int64_t size(int axis) const;

  /// For the compiler; the node type is not public.
  const ir::Node& node() const;
  int result() const { return result_; }

 private:
  friend struct ir::Node;

  std::shared_ptr<const ir::Node> node_;
  int result_ = 0;
};

/// A value that the caller gives for each run. With named sizes, as in {"batch", 512}, the graph is
/// for a Function.
Tensor input(std::string name, DType dtype, Dims shape);

/// A buffer that the caller owns and that keeps its contents between runs; see cache_write.
Tensor state(std::string name, DType dtype, Dims shape);

/// A weight or other fixed value. The name appears in printed graphs and in errors.
/// A quantised array gives an f32 tensor, and stays packed in memory.
Tensor constant(Array value, std::string name = {});

/// While one lives, the ops that this thread makes carry its name, which profiles and errors show.
class NameScope {
 public:
  explicit NameScope(std::string name);
  /// The name that `x` carries, if any.
  explicit NameScope(const Tensor& x);
  NameScope(const NameScope&) = delete;
  NameScope& operator=(const NameScope&) = delete;
  ~NameScope();

 private:
  std::shared_ptr<const std::string> outer_;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// What to compute: named outputs and state updates. Its inputs are found by following them.
class Graph {
 public:
  Graph& output(std::string name, Tensor value);

  /// Keeps a cache_write, and those before it, even if no output depends on it.
  Graph& update(Tensor written_state);

  /// Keeps an input or state in the signature even if nothing reads it.
  Graph& declare(Tensor input_or_state);

  const std::vector<NamedTensor>& outputs() const { return outputs_; }
  const std::vector<Tensor>& updates() const { return updates_; }
  const std::vector<Tensor>& declared() const { return declared_; }

 private:
  std::vector<NamedTensor> outputs_;
  std::vector<Tensor> updates_;
  std::vector<Tensor> declared_;
};

}  // namespace warploom
