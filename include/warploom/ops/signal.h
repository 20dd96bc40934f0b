#pragma once

// Signal processing over the transforms of warploom/sequence_ops.h. The definitions are NumPy's.

#include <cstdint>
#include <vector>

#include "warploom/ops.h"
#include "warploom/ops/complex.h"
#include "warploom/sequence_ops.h"

namespace warploom {

/// Transforms along each of `axes`. The real forms halve the last of them.
Complex fftn(const Complex& z, const std::vector<int>& axes);
Complex ifftn(const Complex& z, const std::vector<int>& axes);
Complex rfftn(const Tensor& x, const std::vector<int>& axes);
Tensor irfftn(const Complex& z, const Dim& length, const std::vector<int>& axes);

/// Moves the bin of frequency zero to the middle, and back.
Tensor fftshift(const Tensor& x, const std::vector<int>& axes);
Tensor ifftshift(const Tensor& x, const std::vector<int>& axes);

/// The frequency of each bin, for `length` samples that are `spacing` apart.
Tensor fftfreq(const Dim& length, double spacing = 1);
Tensor rfftfreq(const Dim& length, double spacing = 1);

/// The inverse of stft with the same arguments, by overlap and add. Samples that no window reaches
/// are zero.
Tensor istft(const Tensor& bins, const Tensor& window, std::int64_t hop,
             const StftOptions& options = {});

/// A periodic window suits a Fourier transform, and is PyTorch's default. NumPy's are symmetric.
Tensor hann_window(const Dim& size, bool periodic = true, DType dtype = DType::f32);
Tensor hamming_window(const Dim& size, bool periodic = true, DType dtype = DType::f32);
Tensor blackman_window(const Dim& size, bool periodic = true, DType dtype = DType::f32);
Tensor bartlett_window(const Dim& size, bool periodic = true, DType dtype = DType::f32);
/// The sum of terms[i] cos(i t), as t goes from -pi to pi.
Tensor cosine_window(const Dim& size, const std::vector<double>& terms, bool periodic = true,
                     DType dtype = DType::f32);

/// Every overlap, as many as the longer operand has elements, or only the complete ones.
enum class ConvolveMode { full, same, valid };

/// Of signals [..., samples] with one filter [taps], which is reversed, unlike that of `conv`.
Tensor convolve(const Tensor& signal, const Tensor& filter, ConvolveMode mode = ConvolveMode::full);

}  // namespace warploom
