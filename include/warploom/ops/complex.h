#pragma once

// Complex numbers, as a pair of real tensors. Any other op applies to each part.

#include "warploom/ops.h"

namespace warploom {

/// The parts have one shape and one type.
struct Complex {
  /// Broadcasts and promotes the parts.
  explicit Complex(const Tensor& real_part, const Operand& imaginary_part = 0);

  Tensor real, imag;
};

/// From and to [..., 2], which is what `fft` and `stft` work on.
Complex as_complex(const Tensor& pairs);
Tensor as_real(const Complex& z);
Complex polar(const Tensor& radius, const Tensor& angle);

Complex operator+(const Complex& a, const Complex& b);
Complex operator-(const Complex& a, const Complex& b);
Complex operator*(const Complex& a, const Complex& b);
Complex operator/(const Complex& a, const Complex& b);
Complex operator*(const Complex& a, const Operand& b);
Complex operator/(const Complex& a, const Operand& b);
Complex operator-(const Complex& z);
Complex matmul(const Complex& a, const Complex& b);

Complex conj(const Complex& z);
/// The squares of the parts do not overflow.
Tensor abs(const Complex& z);
/// From -pi to pi.
Tensor angle(const Complex& z);
Complex exp(const Complex& z);
Complex log(const Complex& z);
Complex sqrt(const Complex& z);

}  // namespace warploom
