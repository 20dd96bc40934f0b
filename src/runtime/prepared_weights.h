#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/backend.h"
#include "runtime/disk_cache.h"
#include "runtime/memory_limit.h"

namespace warploom::runtime {

/// Some may be null, and some the same.
using SharedMemories = std::vector<std::shared_ptr<Memory>>;

std::vector<Memory*> pointers_to(const SharedMemories& memories);
std::size_t distinct_bytes(const SharedMemories& memories);

/// A weight in the form that the device wants, but in main memory.
struct StreamedWeight {
  Tensor source;             ///< Keys name its arrays by address.
  std::vector<Array> parts;  ///< Their bytes, in turn, are the weight's.
};

/// A device's prepared weights. Executables that need the same work on the same arrays get the same
/// memory, which is freed with the last of them. Thread-safe.
class PreparedWeights {
 public:
  /// `host` gives the CPU backend, and is called only for a weight that has to be computed.
  PreparedWeights(Backend& backend, MemoryLimit& memory, std::function<Backend&()> host,
                  const DeviceOptions& options)
      : backend_(backend),
        memory_(memory),
        host_(std::move(host)),
        threads_(options.threads),
        cache_(options.cache, options.reporter) {}

  /// By storage id: the memory of each weight whose Storage::on_host is as given, and else null.
  /// Throws RangeFault if a guarded one does not fit f16.
  SharedMemories get(const compile::Program& program, bool on_host);

  /// The same for weights that are streamed, in their order.
  std::vector<std::shared_ptr<const StreamedWeight>> get_streamed(
      std::span<const compile::Storage* const> weights);

  /// The weights of the device's steps that `get` would have to prepare, each once.
  std::vector<const compile::Storage*> missing(const compile::Program& program);

  /// Those of freed weights count until the next `get`.
  std::size_t entry_count();

 private:
  std::shared_ptr<Memory> prepare(const compile::Storage& weight);
  std::shared_ptr<Memory> load(const compile::Storage& weight);
  StreamedWeight prepare_streamed(const compile::Storage& weight);

  /// Arrays whose bytes, in turn, are those of `source`.
  std::vector<Array> parts_of(const Tensor& source);

  /// Does a weight's hoisted work: by moving bytes where that is all, else with the CPU's kernels.
  Array values_of(const Tensor& source);
  Array compute(const Tensor& source);
  Array narrow(const Array& floats, DType dtype);
  Array quantise(const Tensor& source, DType dtype);

  Backend& backend_;
  MemoryLimit& memory_;
  std::function<Backend&()> host_;
  int threads_;
  DiskCache cache_;

  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<Memory>> prepared_;
  std::map<std::string, std::weak_ptr<const StreamedWeight>> streamed_;
};

}  // namespace warploom::runtime
