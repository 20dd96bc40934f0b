#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/backend.h"
#include "runtime/disk_cache.h"

namespace warploom::runtime {

/// Some may be null, and some the same.
using SharedMemories = std::vector<std::shared_ptr<Memory>>;

std::vector<Memory*> pointers_to(const SharedMemories& memories);
std::size_t distinct_bytes(const SharedMemories& memories);

/// A device's prepared weights. Executables that need the same work on the same arrays get the same
/// memory, which is freed with the last of them. Thread-safe.
class PreparedWeights {
 public:
  /// `host` gives the CPU backend, and is called only for a weight that has to be computed.
  PreparedWeights(Backend& backend, std::function<Backend&()> host, const DeviceOptions& options)
      : backend_(backend),
        host_(std::move(host)),
        threads_(options.threads),
        cache_(options.cache, options.reporter) {}

  /// By storage id: the memory of each weight whose Storage::on_host is as given, and else null.
  /// Throws RangeFault if a guarded one does not fit f16.
  SharedMemories get(const compile::Program& program, bool on_host);

  /// Those of freed weights count until the next `get`.
  std::size_t entry_count();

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
  std::function<Backend&()> host_;
  int threads_;
  DiskCache cache_;

  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<Memory>> prepared_;
};

}  // namespace warploom::runtime
