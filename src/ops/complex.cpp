#include "warploom/ops/complex.h"

#include "ops/helpers.h"
#include "warploom/ops/math.h"
#include "warploom/ops/shapes.h"

namespace warploom {

using namespace ops;

Complex::Complex(const Tensor& real_part, const Operand& imaginary_part) {
  const TensorSpec joint = (real_part + imaginary_part).spec();
  const DType dtype = is_float(joint.dtype) ? joint.dtype : DType::f32;
  real = expand(cast(real_part, dtype), joint.shape);
  imag = expand(as_tensor(imaginary_part, dtype), joint.shape);
}

Complex as_complex(const Tensor& pairs) {
  check(pairs.rank() > 0 && ir::always_equal(pairs.dim(-1), 2), "as_complex", {pairs},
        "needs [..., 2]");
  const std::vector<Tensor> parts = unstack(pairs, -1);
  return Complex(parts[0], parts[1]);
}

Tensor as_real(const Complex& z) { return stack({z.real, z.imag}, -1); }

Complex polar(const Tensor& radius, const Tensor& angle) {
  return Complex(radius * cos(angle), radius * sin(angle));
}

Complex operator+(const Complex& a, const Complex& b) {
  return Complex(a.real + b.real, a.imag + b.imag);
}

Complex operator-(const Complex& a, const Complex& b) {
  return Complex(a.real - b.real, a.imag - b.imag);
}

Complex operator*(const Complex& a, const Complex& b) {
  return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real);
}

// Dividing by the size twice keeps its square out of the sum.
Complex operator/(const Complex& a, const Complex& b) {
  const Tensor size = abs(b);
  return a * conj(b / size) / size;
}

Complex operator*(const Complex& a, const Operand& b) { return Complex(a.real * b, a.imag * b); }
Complex operator/(const Complex& a, const Operand& b) { return Complex(a.real / b, a.imag / b); }
Complex operator-(const Complex& z) { return Complex(-z.real, -z.imag); }

Complex matmul(const Complex& a, const Complex& b) {
  return Complex(matmul(a.real, b.real) - matmul(a.imag, b.imag),
                 matmul(a.real, b.imag) + matmul(a.imag, b.real));
}

Complex conj(const Complex& z) { return Complex(z.real, -z.imag); }
Tensor abs(const Complex& z) { return hypot(z.real, z.imag); }
Tensor angle(const Complex& z) { return atan2(z.imag, z.real); }
Complex exp(const Complex& z) { return polar(exp(z.real), z.imag); }
Complex log(const Complex& z) { return Complex(log(abs(z)), angle(z)); }
Complex sqrt(const Complex& z) { return polar(sqrt(abs(z)), angle(z) / 2); }

}  // namespace warploom
