#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "warploom/array.h"
#include "warploom/graph.h"

namespace warploom::formats {

/// An array that a file holds in another form. It is made on first use, once.
class DeferredArray {
 public:
  DeferredArray(TensorType type, std::function<Array()> make)
      : type_(std::move(type)), make_(std::make_shared<const Maker>(std::move(make))) {}

  const TensorType& type() const { return type_; }

  Array get() {
    const std::scoped_lock lock(mutex_);
    if (!made_) made_ = make();
    return *made_;
  }

  /// For a caller that reads the array once, and does not want it kept.
  Array make() const { return (*make_)(); }

  /// A quantised one is made as a device loads it, and is not kept.
  Tensor tensor(const std::string& label);

 private:
  using Maker = std::function<Array()>;

  TensorType type_;
  std::shared_ptr<const Maker> make_;
  std::mutex mutex_;
  std::optional<Array> made_;
};

struct StoredWeight {
  Array array;
  /// The file's name for a type that no Array has. Such a weight is an error only when it is used.
  std::string unsupported_type;
  std::shared_ptr<DeferredArray> deferred;  ///< Stands in for `array`.
  std::optional<Array> scale;  ///< An f32 factor: a scalar, or one for each of the first axis.
  std::optional<DType> quantise_to;

  /// If set, it gives `deferred` as a graph, which is made at load and so need not stay in memory.
  std::function<Tensor(const std::string& label)> formula;

  /// What `formula` keeps in memory, if that is blocks with their columns in another order.
  std::optional<TensorType> packed_type;
  /// Its layout is [out, in] by definition, even where the model's floats would be [in, out].
  bool is_linear = false;

  const TensorType& type() const { return deferred ? deferred->type() : array.type(); }
  Array values() const { return deferred ? deferred->get() : array; }
  Tensor tensor(const std::string& label) const {
    return formula ? formula(label) : deferred ? deferred->tensor(label) : constant(array, label);
  }

  /// As a device holds it.
  TensorType loaded_type() const {
    return quantise_to ? TensorType{*quantise_to, type().shape} : packed_type.value_or(type());
  }
};

/// What every view of one set of Weights shares.
struct WeightStore {
  std::string origin;
  std::map<std::string, StoredWeight, std::less<>> weights;

  /// If not empty, the error to give for a weight that is not as a model expects.
  std::string foreign_packing;

  /// Only for `declared_weights`: gets each weight that is asked for with a shape.
  std::shared_ptr<std::map<std::string, Shape>> declared;

  /// Throws if the weight is missing or of an unsupported type.
  const StoredWeight& at(std::string_view name) const;

  /// Removes the weight, if it is there.
  std::optional<StoredWeight> take(const std::string& name) {
    auto node = weights.extract(name);
    return node ? std::optional(std::move(node.mapped())) : std::nullopt;
  }
};

}  // namespace warploom::formats
