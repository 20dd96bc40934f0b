#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "runtime/backend.h"
#include "runtime/disk_cache.h"

namespace warploom::runtime {

/// A device's prepared weights. Executables that need the same work on the same arrays get the same
/// memory, which is freed with the last of them. Thread-safe.
class WeightStore {
 public:
  WeightStore(Backend& backend, const DeviceOptions& options)
      : backend_(backend), options_(options), cache_(options.cache, options.reporter) {}

  /// The memory of each weight, and null for each null.
  std::vector<std::shared_ptr<Memory>> get(std::span<const compile::Storage* const> weights);

 private:
  std::shared_ptr<Memory> prepare(const compile::Storage& weight);
  std::shared_ptr<Memory> load(const compile::Storage& weight);

  /// Arrays whose bytes, in turn, are those of `source`.
  std::vector<Array> parts_of(const Tensor& source);

  /// Does a weight's hoisted work: by moving bytes where that is all, else with the CPU's kernels.
  Array values_of(const Tensor& source);
  Array compute(const Tensor& source);
  Array narrow(const Array& floats, DType dtype);
  Array quantise(const Array& values, DType dtype);

  Backend& backend_;
  DeviceOptions options_;
  DiskCache cache_;
  std::once_flag host_opened_;
  std::unique_ptr<Backend> host_;  ///< Opened on first use, unless `backend_` is the CPU.

  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<Memory>> prepared_;
};

}  // namespace warploom::runtime
