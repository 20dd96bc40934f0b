#pragma once

#include <memory>
#include <span>
#include <string>

#include "backends/cpu/thunk.h"
#include "runtime/backend.h"

namespace warploom::cpu {

/// Plans a thunk for each step. The arguments outlive the module.
std::unique_ptr<runtime::Module> load_module(const compile::Program& program,
                                             std::span<runtime::Memory* const> weights,
                                             const Machine& machine, ThreadPool& pool);

/// The name of the kernel that load_module would choose for `step`.
std::string kernel_name(const compile::Kernel& step, const compile::Program& program,
                        const Machine& machine);

}  // namespace warploom::cpu
