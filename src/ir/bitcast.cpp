#include "ir/bitcast.h"

#include "ir/rules.h"

namespace warploom::ir {

Types Bitcast::infer(Inputs inputs) const {
  const Tensor& x = inputs[0];
  require(!is_quantised(x.dtype()) && !is_quantised(dtype) && dtype != DType::boolean,
          "cannot read {} as {}", to_string(x.dtype()), to_string(dtype));
  const auto from = static_cast<std::int64_t>(size_of(x.dtype()));
  const auto to = static_cast<std::int64_t>(size_of(dtype));
  if (from == to) return {{dtype, x.dims()}};
  require(x.rank() > 0, "{} has another width, which needs an axis", to_string(dtype));
  const Dim bytes = x.dim(-1) * from;
  require(can_equal(bytes % to, Dim(0)), "the last axis has {} bytes, and each {} takes {}", bytes,
          to_string(dtype), to);
  return {{dtype, with_size(x.dims(), -1, bytes / to)}};
}

std::vector<Numbers> Bitcast::define(Inputs inputs, const std::vector<Numbers>& values) const {
  std::vector<std::byte> bytes(values[0].size() * size_of(inputs[0].dtype()));
  for (std::int64_t i = 0; i < std::ssize(values[0]); ++i) {
    write_element(inputs[0].dtype(), bytes.data(), i, values[0][i]);
  }
  Numbers read(bytes.size() / size_of(dtype));
  for (std::int64_t i = 0; i < std::ssize(read); ++i)
    read[i] = read_element(dtype, bytes.data(), i);
  return {read};
}

}  // namespace warploom::ir
