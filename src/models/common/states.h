#pragma once

#include <map>
#include <string>

#include "warploom/executable.h"

namespace warploom {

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
