#pragma once

// Pieces of source that read the same in GLSL and in CUDA C++.

#include <functional>
#include <string>
#include <string_view>

#include "compile/kernel.h"

namespace warploom::gpu {

/// The type in which kernels compute with an element.
std::string_view value_type(DType dtype);

/// These keep every bit.
std::string float_literal(float value);
std::string literal_of(DType dtype, ir::Number value);

/// Terms, each with its plus sign, for the offset of `index` along an axis. `size` gives a size as
/// an Index. The outermost does not appear, so it may differ among uses of one source.
std::string axis_offset(const compile::Axis& axis, std::string_view index,
                        const std::function<std::string(const Dim&)>& size);

}  // namespace warploom::gpu
