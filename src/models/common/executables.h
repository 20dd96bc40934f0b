#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "base/free_memory.h"
#include "warploom/executable.h"

namespace warploom {

/// The executables that a pipeline has made so far. Thread-safe.
class ExecutableCache {
 public:
  Executable get(const std::string& key, const std::function<Executable()>& compile) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
    const Executable& made = known_.emplace(key, compile()).first->second;
    release_free_heap();
    return made;
  }

  /// Those who hold the executable keep it.
  void forget(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    known_.erase(key);
  }

 private:
  std::mutex mutex_;
  std::map<std::string, Executable> known_;
};

/// For keys and values: the operand type, but beside quantised matrices the automatic precision
/// never takes f32, which would be much of what a token reads, for nothing.
inline DType choose_cache_type(const Device& device, const CompileOptions& options,
                               DType matrices) {
  const DType operands = operand_type(device, options);
  const bool narrow = options.precision == Precision::automatic && is_quantised(matrices);
  return narrow && operands == DType::f32 ? DType::f16 : operands;
}

/// Makes contexts that share their states by name; the first to have one provides its buffer.
class SharedStates {
 public:
  Context context_for(const Executable& executable) {
    Context context(executable);
    for (const Port& port : executable.ports()) {
      if (port.kind != PortKind::state) continue;
      Buffer& buffer = buffers_[port.name];
      if (!buffer) buffer = Buffer(executable.device(), port.type);
      context.bind(port.name, buffer);
    }
    return context;
  }

 private:
  std::map<std::string, Buffer> buffers_;
};

}  // namespace warploom
