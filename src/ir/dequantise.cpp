#include "ir/dequantise.h"

#include <algorithm>
#include <array>

#include "ir/block_formats.h"

namespace warploom::ir {

void dequantise(DType dtype, const std::byte* blocks, std::int64_t first, std::span<float> out) {
  blocks::with_format(dtype, [&]<typename F>(F /*format*/) {
    const auto decode = [&](std::uint64_t at, float* four) {
      const auto* block = reinterpret_cast<const blocks::Byte*>(blocks) + at / F::values * F::bytes;
      blocks::decode_four<F>(block, static_cast<int>(at % F::values), four);
    };
    for (std::size_t done = 0; done < out.size();) {
      const std::size_t skipped = (first + done) % 4;
      const std::size_t count = std::min(4 - skipped, out.size() - done);
      if (count == 4) {
        decode(first + done, &out[done]);
      } else {
        std::array<float, 4> four{};
        decode(first + done - skipped, four.data());
        std::copy_n(four.begin() + skipped, count, &out[done]);
      }
      done += count;
    }
  });
}

}  // namespace warploom::ir
