#include "formats/code_matrix.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/arithmetic.h"
#include "base/fail.h"

namespace warploom::formats {
namespace {

using Word = std::uint32_t;

/// Columns `first` to `first + count` of [length, width] words, as rows.
std::vector<Word> columns_of(const Word* words, std::int64_t length, std::int64_t width,
                             std::int64_t first, std::int64_t count) {
  constexpr std::int64_t tile = 16;
  std::vector<Word> rows(count * length);
  for (std::int64_t start = 0; start < length; start += tile) {
    for (std::int64_t row = 0; row < count; ++row) {
      for (std::int64_t i = start; i < std::min(start + tile, length); ++i) {
        rows[row * length + i] = words[i * width + first + row];
      }
    }
  }
  return rows;
}

void unpack_row(const Word* words, int bits, std::int64_t count, std::uint8_t* out) {
  if (bits == 8) {
    std::memcpy(out, words, count);
    return;
  }
  std::int64_t i = 0;
  for (; bits == 4 && i + 8 <= count; i += 8) {
    std::uint64_t eight = words[i / 8];
    eight = (eight | eight << 16) & 0x0000FFFF0000FFFF;
    eight = (eight | eight << 8) & 0x00FF00FF00FF00FF;
    eight = (eight | eight << 4) & 0x0F0F0F0F0F0F0F0F;
    std::memcpy(out + i, &eight, sizeof eight);
  }
  for (; i < count; ++i) {
    const std::int64_t word = i * bits / 32, shift = i * bits % 32;
    const Word spilled = shift + bits > 32 ? words[word + 1] << (32 - shift) : 0;
    out[i] = (words[word] >> shift | spilled) & ((1U << bits) - 1);
  }
}

/// Sixteen at a time, since a loop of a fixed length over a copy is vectorised.
template <typename T, typename Convert>
void convert_row(const T* in, std::int64_t count, std::uint8_t* out, Convert convert) {
  constexpr std::int64_t run = 16;
  std::int64_t i = 0;
  for (; i + run <= count; i += run) {
    std::uint8_t codes[run];
    for (std::int64_t j = 0; j < run; ++j) codes[j] = convert(in[i + j]);
    std::memcpy(out + i, codes, run);
  }
  std::transform(in + i, in + count, out + i, convert);
}

}  // namespace

bool CodeMatrix::is_whole() const {
  const TensorType& type = source.type();
  const std::int64_t words = ceil_div(columns * bits, 32);
  if (rows < 1 || columns < 1) return false;
  switch (layout) {
    case Layout::bytes:
      return type.dtype == DType::u8 && element_count(type.shape) == rows * columns;
    case Layout::signed_bytes:
      return type.dtype == DType::i8 && element_count(type.shape) == rows * columns;
    case Layout::row_words: return type == TensorType{DType::i32, {rows, words}};
    case Layout::column_words: return type == TensorType{DType::i32, {words, rows}};
    case Layout::awq: return rows % 8 == 0 && type == TensorType{DType::i32, {columns, rows / 8}};
  }
  return false;
}

void CodeMatrix::read(std::int64_t first, std::int64_t count, std::uint8_t* out) const {
  const Array array = source.values();
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(array.bytes().data());
  const auto* words = reinterpret_cast<const Word*>(bytes);
  const std::int64_t length = ceil_div(columns * bits, 32);
  if (layout == Layout::bytes) {
    std::copy_n(bytes + first * columns, count * columns, out);
  } else if (layout == Layout::signed_bytes) {
    const int middle = 1 << (bits - 1);
    convert_row(bytes + first * columns, count * columns, out,
                [=](int byte) { return byte + middle; });
    if (bits < 8 && *std::max_element(out, out + count * columns) >= 2 * middle) {
      fail(ErrorKind::bad_data, "it has an integer that does not fit {} bits", bits);
    }
  } else if (layout == Layout::awq) {
    const std::vector<Word> eights =
        columns_of(words, columns, rows / 8, first / 8, ceil_div(first % 8 + count, 8));
    for (std::int64_t row = first % 8; row < first % 8 + count; ++row, out += columns) {
      const std::int64_t shift = row % 2 * 16 + row % 8 / 2 * 4;
      convert_row(&eights[row / 8 * columns], columns, out,
                  [=](Word word) { return word >> shift & 15; });
    }
  } else {
    std::vector<Word> turned;
    if (layout == Layout::column_words) turned = columns_of(words, length, rows, first, count);
    const Word* row = turned.empty() ? words + first * length : turned.data();
    for (std::int64_t i = 0; i < count; ++i)
      unpack_row(row + i * length, bits, columns, out + i * columns);
  }
}

Array CodeMatrix::unpacked() const {
  Array codes(DType::u8, {rows, columns});
  read(0, rows, codes.mutable_values<std::uint8_t>().data());
  source.array.evict();
  return codes;
}

}  // namespace warploom::formats
