#include "formats/gguf_blocks.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/fail.h"
#include "formats/scaled_weights.h"
#include "ir/block_formats.h"

namespace warploom::formats {
namespace {

using ir::blocks::Byte;

/// Q8_0 with the sum of its values after the scale.
void regroup_q8_1(const Byte* in, Byte* out) { std::copy_n(in + 4, 32, std::copy_n(in, 2, out)); }

/// An f32 scale, 256 signed codes, and their sums.
void regroup_q8_k(const Byte* in, Byte* out) {
  constexpr std::uint32_t zero_point = 128;
  for (const Byte* codes = in + 4; codes != in + 4 + 256; codes += 32) {
    std::memcpy(out, in, 4);
    std::memcpy(out + 4, &zero_point, 4);
    out = std::transform(codes, codes + 32, out + 8, [](Byte code) { return code ^ 128; });
  }
}

/// Four unsigned E4M3 scales, whose NaN stands for zero. Each has eight bytes of codes, of which
/// the low halves come first.
void regroup_nvfp4(const Byte* in, Byte* out) {
  for (int block = 0; block < 2; ++block, out += ir::blocks::NVFP4::bytes) {
    const Byte* codes = in + 4 + 16 * block;
    for (int i = 0; i < 2; ++i) out[i] = in[2 * block + i] == 0x7F ? 0 : in[2 * block + i] & 0x7F;
    for (int i = 0; i < 8; ++i) {
      out[2 + i] = (codes[i] & 15) | codes[8 + i] << 4;
      out[10 + i] = codes[i] >> 4 | (codes[8 + i] & 0xF0);
    }
  }
}

constexpr auto foreign_blocks = std::to_array<ForeignBlock>({
    {9, {32, 36}, DType::q8_0, regroup_q8_1},
    {15, {256, 292}, DType::int8_g32, regroup_q8_k},
    {40, {64, 36}, DType::nvfp4, regroup_nvfp4},
    {43, {1, 1}, DType::fp8, nullptr},
});

}  // namespace

std::size_t ForeignBlock::bytes_of(const Shape& shape) const {
  if ((shape.empty() ? 1 : shape.back()) % stored.elements != 0) {
    reject("the rows of {} must be whole blocks of {} elements", to_string(shape), stored.elements);
  }
  return static_cast<std::size_t>(element_count(shape) / stored.elements) * stored.bytes;
}

StoredWeight ForeignBlock::weight(const Array& bytes, const Shape& shape) const {
  if (regroup == nullptr) return from_e4m3(bytes.reshaped(shape));
  const auto make = [*this, bytes, shape] {
    Array result(dtype, shape);
    auto* out = reinterpret_cast<Byte*>(result.mutable_bytes().data());
    const std::size_t step = TensorType{dtype, {stored.elements}}.bytes();
    for (auto in = bytes.values<Byte>(); !in.empty(); in = in.subspan(stored.bytes), out += step) {
      regroup(in.data(), out);
    }
    bytes.evict();
    return result;
  };
  return {.deferred = std::make_shared<DeferredArray>(TensorType{dtype, shape}, make)};
}

const ForeignBlock* find_foreign_block(std::uint32_t number) {
  const auto* found = std::ranges::find(foreign_blocks, number, &ForeignBlock::number);
  return found != foreign_blocks.end() ? found : nullptr;
}

}  // namespace warploom::formats
