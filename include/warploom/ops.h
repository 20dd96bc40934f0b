#pragma once

// The ops. Each checks its arguments and infers its result's type at the call.

#include <concepts>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <vector>

#include "warploom/graph.h"

namespace warploom {

// ---- Sources ----

Tensor full(Dims shape, double value, DType dtype = DType::f32);

/// 0, 1, ..., count - 1.
Tensor arange(const Dim& count, DType dtype = DType::i32);

/// A size as a value, of rank 0.
Tensor scalar(const Dim& size, DType dtype = DType::i64);

// ---- Elementwise ----
// Operands broadcast as in NumPy. Mixed types promote: bool, then integers by width, then floats.

/// A tensor, or a number that takes the type of the tensor beside it. As in PyTorch, a
/// floating-point number beside integers or booleans makes them f32.
class Operand {
 public:
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}
  Operand(double number) : number_(number), is_floating_(true) {}
  template <typename Whole>
    requires std::integral<Whole> || (std::is_enum_v<Whole> && std::convertible_to<Whole, double>)
  Operand(Whole number) : number_(static_cast<double>(number)) {}
  Operand(const Dim& size);

  const Tensor& tensor() const { return tensor_; }
  std::optional<double> number() const { return number_; }
  bool is_floating() const { return is_floating_; }
  /// Whether the tensor is a size, which takes its type as a number does.
  bool is_size() const { return is_size_; }

 private:
  Tensor tensor_;
  std::optional<double> number_;
  bool is_floating_ = false;
  bool is_size_ = false;
};

/// Floats round to nearest and become integers by truncation; integers wrap.
Tensor cast(const Tensor& x, DType dtype);

Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
/// Integers divide towards zero. As in NumPy, an integer divided by zero is zero.
Tensor operator/(const Operand& a, const Operand& b);
/// The remainder has the sign of `a`.
Tensor operator%(const Operand& a, const Operand& b);
Tensor operator-(const Tensor& x);
Tensor pow(const Operand& base, const Operand& exponent);
Tensor minimum(const Operand& a, const Operand& b);
Tensor maximum(const Operand& a, const Operand& b);

Tensor equal(const Operand& a, const Operand& b);
Tensor not_equal(const Operand& a, const Operand& b);
Tensor operator<(const Operand& a, const Operand& b);
Tensor operator<=(const Operand& a, const Operand& b);
Tensor operator>(const Operand& a, const Operand& b);
Tensor operator>=(const Operand& a, const Operand& b);
Tensor logical_and(const Tensor& a, const Tensor& b);
Tensor logical_or(const Tensor& a, const Tensor& b);
Tensor logical_not(const Tensor& x);
Tensor where(const Tensor& condition, const Operand& if_true, const Operand& if_false);

Tensor abs(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor erf(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
/// Halves go to the even neighbour.
Tensor round(const Tensor& x);

// ---- Activations ----

Tensor relu(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor silu(const Tensor& x);
/// The exact form, with erf.
Tensor gelu(const Tensor& x);
Tensor gelu_tanh(const Tensor& x);
/// silu(gate) * up.
Tensor swiglu(const Tensor& gate, const Tensor& up);

// ---- Reductions and norms ----
// Floats accumulate in f32, whatever their type. Over no elements, a sum is 0, a mean is NaN, and a
// maximum is the least value of the type.

Tensor sum(const Tensor& x, const std::vector<int>& axes, bool keep_axes = false);
Tensor mean(const Tensor& x, const std::vector<int>& axes, bool keep_axes = false);
Tensor max(const Tensor& x, const std::vector<int>& axes, bool keep_axes = false);
Tensor min(const Tensor& x, const std::vector<int>& axes, bool keep_axes = false);
/// The i64 index of the first largest element, or of the first NaN.
Tensor argmax(const Tensor& x, int axis, bool keep_axis = false);
Tensor softmax(const Tensor& x, int axis = -1);

/// Over the last axis. `gain` and `bias` have that axis's size, or are absent.
Tensor layer_norm(const Tensor& x, const Tensor& gain, const Tensor& bias, double epsilon);
Tensor rms_norm(const Tensor& x, const Tensor& gain, double epsilon);

/// Normalises x [batch, channels, spatial...] over the spatial axes and each group of channels.
/// `gain` and `bias` are [channels], or absent.
Tensor group_norm(const Tensor& x, std::int64_t groups, const Tensor& gain, const Tensor& bias,
                  double epsilon);

// ---- Matrix products ----

/// [..., m, k] by [..., k, n]; the leading axes broadcast.
Tensor matmul(const Tensor& a, const Tensor& b);

/// x [..., in] by weight [out, in], plus bias [out].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// `weight`, which must depend on constants alone, as f32 values that are stored in a quantised
/// type. The work is done when an executable loads, and is kept in the ahead-of-time cache.
Tensor quantise(const Tensor& weight, DType dtype);

/// Each list has one entry for each spatial axis, or is empty for the default.
struct ConvOptions {
  std::vector<std::int64_t> stride;
  std::vector<std::int64_t> padding;  ///< Zeros, on both sides.
  std::vector<std::int64_t> dilation;
  std::int64_t groups = 1;

  bool operator==(const ConvOptions&) const = default;
};

/// x [batch, in, spatial...] by weight [out, in / groups, kernel...], plus bias [out].
Tensor conv(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
            ConvOptions options = {});

/// The adjoint of `conv`: x [batch, in, spatial...] by weight [in, out / groups, kernel...].
/// `options.padding` is cut from both sides, and `output_padding` is then added at the far one.
Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                      ConvOptions options = {}, std::vector<std::int64_t> output_padding = {});

/// Repeats each place of x [batch, channels, spatial...] `factor` times along every spatial axis.
Tensor upsample_nearest(const Tensor& x, std::int64_t factor);

// ---- Attention ----

enum class RopePairs {
  half_split,  ///< Feature i turns with feature i + n, for n pairs.
  adjacent,    ///< Feature 2i turns with feature 2i + 1.
};

/// Rotates the first 2n features of x [..., features]; the rest pass through.
/// `cos` and `sin` are [..., n], and broadcast against the leading axes of x.
Tensor rope(const Tensor& x, const Tensor& cos, const Tensor& sin,
            RopePairs pairs = RopePairs::half_split);

/// The queries are the last positions among a row's valid keys.
enum class Mask {
  none,
  causal,          ///< A query sees its own position and those before it.
  sliding_window,  ///< As causal, but only the latest `window` positions.
};

struct AttentionOptions {
  Mask mask = Mask::none;
  std::int64_t window = 0;
  std::optional<double> scale;  ///< 1 / sqrt(features) by default.

  Tensor key_lengths;  ///< Integers [batch]: how many leading keys are valid in each row.
  Tensor key_mask;     ///< Booleans [batch, keys]: false hides a key.
  Tensor bias;         ///< Added to the scores; broadcasts to [batch, heads, queries, keys].

  /// Integers [batch] or [batch, keys]: where along the first axis of the keys and values each row,
  /// or each of its keys, is found. Rows can so share a cache, and beams reorder without copies.
  Tensor slots;

  /// In place of `slots`, for a paged cache, whose keys and values are [pages, kv_heads, page size,
  /// features]. Integers [batch, n]: the pages that hold each row's keys, in order. An entry is
  /// ignored if none of the row's queries sees a key of it.
  Tensor pages;

  /// For a ragged batch, whose queries are [1, heads, tokens, d]. Integers [batch + 1], rising from
  /// 0 to `tokens`: where each row's queries start. It needs `pages`.
  Tensor query_starts;

  /// For keys and values of type i8: what each token's are multiplied by. Their last axis is 1.
  Tensor key_scales, value_scales;

  Tensor sinks;  ///< [heads]: the score of one more key, whose value is zero.
};

/// queries [batch, heads, q, d], keys [slots, kv_heads, k, d] and values [slots, kv_heads, k, e]
/// give [batch, heads, q, e]. Consecutive heads share a kv head. Without `options.slots`, row i
/// uses slot i. A query that sees no key gives zeros.
Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 const AttentionOptions& options = {});

// ---- Indexing ----
// An index or length out of range makes the run throw.

/// Replaces `axis` of x by the axes of `indices`.
Tensor gather(const Tensor& x, const Tensor& indices, int axis = 0);

/// Picks one element along `axis` for each index. The ranks are equal; the other axes broadcast.
Tensor take_along(const Tensor& x, const Tensor& indices, int axis);

/// Writes values [batch, heads, tokens, d] in place into the state cache [slots, heads, capacity,
/// d]: row i goes to slot slots[i], from position starts[i] on. Without `slots`, row i goes to slot
/// i. Returns the cache after the write. Rows must not write to the same place.
Tensor cache_write(const Tensor& cache, const Tensor& values, const Tensor& starts,
                   const Tensor& slots = {});

// ---- Layout ----
// The compiler turns these into views or folds them into their neighbours.

/// One size may be -1, to be inferred.
Tensor reshape(const Tensor& x, Dims shape);
/// Axis i of the result is axis order[i] of x.
Tensor transpose(const Tensor& x, const std::vector<int>& order);
Tensor swap_axes(const Tensor& x, int first, int second);
Tensor unsqueeze(const Tensor& x, int axis);
/// Every `step`-th element from `begin` up to `end`, with 0 <= begin <= end <= size.
Tensor slice(const Tensor& x, int axis, const Dim& begin, const Dim& end, std::int64_t step = 1);
Tensor flip(const Tensor& x, int axis);
Tensor expand(const Tensor& x, const Dims& shape);
Tensor concat(const std::vector<Tensor>& parts, int axis);
Tensor pad(const Tensor& x, int axis, const Dim& before, const Dim& after, double value = 0);

}  // namespace warploom
