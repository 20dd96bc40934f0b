#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/array.h"
#include "warploom/graph.h"
#include "warploom/reporter.h"

namespace warploom {

namespace formats {
struct WeightStore;
}

/// A cheap view of immutable named arrays, under a scope. Scopes join with dots, so
/// `(w / "layers" / 3).tensor("bias")` is the weight "layers.3.bias".
class Weights {
 public:
  /// `origin` says in errors where the arrays came from.
  explicit Weights(std::map<std::string, Array> arrays = {}, std::string origin = {});

  /// For file readers and writers; the store type is not public.
  explicit Weights(std::shared_ptr<const formats::WeightStore> store) : store_(std::move(store)) {}
  const formats::WeightStore& store() const { return *store_; }

  /// A narrower view. An empty name leaves the scope as it is.
  Weights operator/(std::string_view name) const;
  Weights operator/(std::int64_t index) const;

  /// For example "layers.3"; empty at the top.
  const std::string& scope() const { return scope_; }

  /// The weights under this scope, sorted, and named relative to it.
  std::vector<std::string> names() const;
  bool contains(std::string_view name) const;

  /// In its stored type, and without the scale that FP8 and NVFP4 weights have beside them. A
  /// missing weight throws, with the names that come nearest.
  Array array(std::string_view name) const;

  /// That of `array(name)`, without reading the weight.
  TensorType type(std::string_view name) const;

  /// A constant for a graph. Floats are cast to f32 in the graph, so their storage stays narrow.
  Tensor tensor(std::string_view name) const;

  /// Throws unless it is floats of this shape. A file may leave out leading axes of size 1.
  Tensor tensor(std::string_view name, const Shape& shape) const;

  /// Absent if there is no such weight.
  Tensor optional_tensor(std::string_view name) const;

  /// A view in which `tensor` gives the matrices in a quantised `type`, converted when a graph that
  /// uses them is loaded. Embeddings may get a finer type, and rows that are not whole blocks get
  /// the nearest type that fits, which is reported.
  Weights quantised(DType type, const Reporter& reporter = {}) const;

 private:
  std::string full_name(std::string_view name) const;

  std::shared_ptr<const formats::WeightStore> store_;
  std::string scope_;
};

/// The weights that `network` takes with a shape, by name. It is given a view that holds none, and
/// in which each that it asks for so is a placeholder.
std::map<std::string, Shape> declared_weights(const std::function<void(const Weights&)>& network);

/// Weights for benchmarks. None is zero, and activations keep their scale: matrices and filters
/// deviate by 1/sqrt(fan-in), a 1-D "weight" is near 1, other vectors are small. The values depend
/// on the seed and the name alone. A quantised `dtype` gives the types of `Weights::quantised`.
Weights random_weights(const std::map<std::string, Shape>& shapes, DType dtype,
                       std::uint64_t seed = 0, const Reporter& reporter = {});

}  // namespace warploom
