#pragma once

#include "backends/cuda/generated_kernel.h"

namespace warploom::cuda {

/// Whether the routine is an ir::MatrixScan whose columns fit in registers.
bool suits_matrix_scan(const compile::RoutineKernel& routine);
GeneratedKernel generate_matrix_scan(const compile::RoutineKernel& routine);

}  // namespace warploom::cuda
