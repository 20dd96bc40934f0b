#pragma once

#include <vector>

#include "compile/program.h"

namespace warploom::compile {

/// For a device whose steps overlap unless told not to: whether each step must wait for all before
/// it. One does if it touches memory that a step since the last wait writes, or writes what such a
/// step reads. The start of a segment counts as a wait. The memory must have been planned.
std::vector<bool> find_barriers(const Program& program);

}  // namespace warploom::compile
