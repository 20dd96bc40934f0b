#pragma once

// Short-time transforms of complex signals, or with complex windows. They have every bin.

#include "warploom/ops/complex.h"

namespace warploom::ops {

Complex complex_stft(const Complex& signal, const Complex& window, std::int64_t hop);
Complex complex_istft(const Complex& bins, const Complex& window, std::int64_t hop);

}  // namespace warploom::ops
