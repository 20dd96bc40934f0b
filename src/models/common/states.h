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
      if (port.kind == PortKind::state)
        context.bind(port.name, buffer_for(port, executable.device()));
    }
    return context;
  }

  const Buffer& buffer_for(const Port& port, const Device& device) {
    Buffer& buffer = buffers_[port.name];
    if (!buffer) buffer = Buffer(device, port.type);
    return buffer;
  }

 private:
  std::map<std::string, Buffer> buffers_;
};

}  // namespace warploom
