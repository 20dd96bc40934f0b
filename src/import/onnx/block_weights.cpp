#include "import/onnx/block_weights.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/half.h"
#include "import/onnx/reader.h"

namespace warploom::onnx {
namespace {

constexpr int block_values = 32;

/// Codes less their zero point.
using Levels = std::array<int, block_values>;

int code_at(const std::uint8_t* row, std::int64_t index, int bits) {
  return row[index * bits / 8] >> index * bits % 8 & ((1 << bits) - 1);
}

/// What follows the scale in a block of q4_0, q5_0 or q8_0; see ir/block_formats.h.
void write_levels(const Levels& levels, DType dtype, char* out) {
  if (dtype == DType::q8_0) {
    std::ranges::transform(levels, out, [](int level) { return static_cast<char>(level); });
    return;
  }
  const int zero = dtype == DType::q4_0 ? 8 : 16;
  if (dtype == DType::q5_0) {
    std::uint32_t high_bits = 0;
    for (int i = 0; i < block_values; ++i) high_bits |= (levels[i] >= 0 ? 1U : 0U) << i;
    std::memcpy(out, &high_bits, sizeof high_bits);
    out += sizeof high_bits;
  }
  for (int i = 0; i < block_values / 2; ++i) {
    out[i] = static_cast<char>(((levels[i] + zero) & 15) | (levels[i + 16] + zero) << 4);
  }
}

class Packer {
 public:
  explicit Packer(const BlockMatrix& matrix)
      : matrix_(matrix),
        layout_(matrix.layout),
        blocks_(ceil_div(layout_.cols, layout_.block_size)),
        row_bytes_(blocks_ * layout_.block_size * layout_.bits / 8),
        zero_point_bytes_(ceil_div(blocks_ * layout_.bits, 8)) {}

  /// The narrowest type that holds every code less its zero point.
  std::optional<DType> fitting_type() const {
    const std::optional<Array>& zeros = matrix_.zero_points;
    const auto has_rows_of = [&](const Array& bytes, std::int64_t count) {
      return bytes.dtype() == DType::u8 && bytes.size() == layout_.rows * count;
    };
    if (layout_.cols % block_values != 0 || layout_.block_size % block_values != 0 ||
        !has_rows_of(matrix_.codes, row_bytes_) ||
        matrix_.scales.size() != layout_.rows * blocks_ ||
        (zeros && !has_rows_of(*zeros, zero_point_bytes_))) {
      return std::nullopt;
    }
    bool is_centred = true;
    for (std::int64_t i = 0; zeros && is_centred && i < layout_.rows * blocks_; ++i) {
      is_centred = zero_point(i / blocks_, i % blocks_) == 1 << (layout_.bits - 1);
    }
    if (layout_.bits == 8) return is_centred ? std::optional(DType::q8_0) : std::nullopt;
    return is_centred || layout_.bits == 2 ? DType::q4_0 : DType::q5_0;
  }

  Array pack(DType dtype, const std::vector<std::uint16_t>& scales) const {
    const TensorType type{dtype, {layout_.rows, layout_.cols}};
    const std::size_t block_bytes = block_of(dtype).bytes;
    std::string bytes(type.bytes(), 0);
    char* out = bytes.data();
    for (std::int64_t row = 0; row < layout_.rows; ++row) {
      const std::uint8_t* codes = matrix_.codes.values<std::uint8_t>().data() + row * row_bytes_;
      for (std::int64_t col = 0; col < layout_.cols; col += block_values, out += block_bytes) {
        const std::int64_t block = col / layout_.block_size;
        const int zero = zero_point(row, block);
        Levels levels;
        for (int i = 0; i < block_values; ++i)
          levels[i] = code_at(codes, col + i, layout_.bits) - zero;
        std::memcpy(out, &scales[row * blocks_ + block], 2);
        write_levels(levels, dtype, out + 2);
      }
    }
    return hold_copy(type, bytes);
  }

 private:
  int zero_point(std::int64_t row, std::int64_t block) const {
    if (!matrix_.zero_points) return 1 << (layout_.bits - 1);
    const std::uint8_t* all = matrix_.zero_points->values<std::uint8_t>().data();
    return code_at(all + row * zero_point_bytes_, block, layout_.bits);
  }

  const BlockMatrix& matrix_;
  BlockLayout layout_;
  std::int64_t blocks_, row_bytes_, zero_point_bytes_;
};

std::vector<Array> make_terms(const BlockMatrix& matrix, bool may_round) {
  const Packer packer(matrix);
  const std::optional<DType> dtype = packer.fitting_type();
  if (!dtype) return {};
  const Array scales = matrix.scales.to(DType::f32);
  std::vector<std::uint16_t> first, second;
  float largest = 0;
  bool is_exact = true;
  for (const float scale : scales.values<float>()) {
    const float rest = scale - f16_to_float(first.emplace_back(float_to_f16(scale)));
    if (!std::isfinite(rest)) return {};
    second.push_back(float_to_f16(static_cast<float>(rest / second_term_factor)));
    largest = std::max(largest, std::abs(scale));
    is_exact = is_exact && rest == 0;
  }
  // Below this, f16 has fewer than its 11 bits.
  if (!is_exact && largest < 0x1p-14F) return {};
  std::vector<Array> terms{packer.pack(*dtype, first)};
  if (!is_exact && !may_round) terms.push_back(packer.pack(*dtype, second));
  matrix.codes.evict();
  matrix.scales.evict();
  return terms;
}

}  // namespace

std::vector<Array> PackedWeights::terms_of(const BlockMatrix& matrix, bool may_round) {
  const auto address = [](const Array& x) { return static_cast<const void*>(x.bytes().data()); };
  const auto [rows, cols, block_size, bits] = matrix.layout;
  const std::string key = fmt::format(
      "{} {} {} {} {} {} {} {}", address(matrix.codes), address(matrix.scales),
      address(matrix.zero_points.value_or(Array())), rows, cols, block_size, bits, may_round);
  const std::lock_guard lock(mutex_);
  if (!made_.contains(key)) made_.emplace(key, Entry{matrix, make_terms(matrix, may_round)});
  return made_.at(key).terms;
}

}  // namespace warploom::onnx
