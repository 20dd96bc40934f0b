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
      : type_(std::move(type)), make_(std::move(make)) {}

  const TensorType& type() const { return type_; }

  Array get() {
    const std::scoped_lock lock(mutex_);
    if (!made_) made_ = make_();
    return *made_;
  }

  /// For a caller that reads the array once, and does not want it kept.
  Array make() const { return make_(); }

 private:
  TensorType type_;
  std::function<Array()> make_;
  std::mutex mutex_;
  std::optional<Array> made_;
};

struct StoredWeight {
  Array array;
  /// The file's name for a type that no Array has. Such a weight is an error only when it is used.
  std::string unsupported_type;
  std::shared_ptr<DeferredArray> deferred;  ///< Stands in for `array`.
  std::optional<Array> scale;               ///< An f32 factor: a scalar, or [rows, 1].
  std::optional<DType> quantise_to;

  /// If set, it gives `deferred` as a graph, which is made at load and so need not stay in memory.
  std::function<Tensor(const std::string& label)> formula;

  const TensorType& type() const { return deferred ? deferred->type() : array.type(); }
  Array values() const { return deferred ? deferred->get() : array; }
  Tensor tensor(const std::string& label) const {
    return formula ? formula(label) : constant(values(), label);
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
};

}  // namespace warploom::formats
