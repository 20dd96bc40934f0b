#pragma once

// Random numbers are a function of a key, an i64 tensor of rank 0. With an input for the key, one
// graph gives new numbers on each run. Every device gives the same bits, from Philox4x32-10.
//
// Two draws with one key are not independent: give each its own, from split_key.

#include <cstdint>
#include <vector>

#include "warploom/ops.h"

namespace warploom {

/// A constant key.
Tensor random_key(std::int64_t seed);
/// A new key for each value of `data`, a whole number that is not negative, such as a step.
Tensor fold_in(const Tensor& key, const Operand& data);
std::vector<Tensor> split_key(const Tensor& key, int count = 2);

/// As i32.
Tensor random_bits(const Tensor& key, const Dims& shape);
/// From `low` up to `high`, which only rounding can give.
Tensor random_uniform(const Tensor& key, const Dims& shape, double low = 0, double high = 1,
                      DType dtype = DType::f32);
/// From `low` to `high` - 1.
Tensor random_integers(const Tensor& key, const Dims& shape, const Operand& low,
                       const Operand& high, DType dtype = DType::i32);

// The standard forms of these distributions.
Tensor random_normal(const Tensor& key, const Dims& shape, DType dtype = DType::f32);
Tensor random_gumbel(const Tensor& key, const Dims& shape, DType dtype = DType::f32);
Tensor random_laplace(const Tensor& key, const Dims& shape, DType dtype = DType::f32);
Tensor random_truncated_normal(const Tensor& key, const Dims& shape, double low, double high,
                               DType dtype = DType::f32);

/// Vectors [shape..., n] about `mean` [..., n], with a `covariance` [..., n, n] that may be
/// singular. The leading axes of all three broadcast. It uses `eigh`, on the CPU.
Tensor random_multivariate_normal(const Tensor& key, const Tensor& mean, const Tensor& covariance,
                                  const Dims& shape = {});

/// Booleans, each true with its own probability.
Tensor random_bernoulli(const Tensor& key, const Tensor& probabilities);
/// An i64 index along `axis`, with the probabilities softmax(logits).
Tensor random_categorical(const Tensor& key, const Tensor& logits, int axis = -1);
/// 0 to count - 1 as i64, shuffled.
Tensor random_permutation(const Tensor& key, const Dim& count);

}  // namespace warploom
