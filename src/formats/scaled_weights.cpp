#include "formats/scaled_weights.h"

// The layouts are ComfyUI's. FP8 is X.weight with the factor X.weight_scale. NVFP4 is X.weight,
// two E2M1 values to a byte, with an E4M3 X.weight_scale for every 16 and the factor
// X.weight_scale_2. MXFP4 is as gpt-oss has it: X_blocks with the E8M0 X_scales.

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "ir/array_part.h"
#include "ir/block_formats.h"
#include "ir/primitives.h"
#include "ir/quantise.h"
#include "warploom/ops.h"

namespace warploom::formats {
namespace {

using ir::blocks::NVFP4;

std::optional<StoredWeight> take(WeightStore& store, const std::string& name) {
  auto node = store.weights.extract(name);
  return node ? std::optional(std::move(node.mapped())) : std::nullopt;
}

/// As a scalar or [rows, 1]. Nothing if there is a factor for each block instead.
std::optional<Array> as_factor(const StoredWeight& scale, const Shape& shape,
                               const std::string& name, const WeightStore& store) {
  const TensorType& type = scale.type();
  const bool per_row =
      !shape.empty() && (type.shape == Shape{shape[0]} || type.shape == Shape{shape[0], 1});
  if (element_count(type.shape) != 1 && !per_row) return std::nullopt;
  if (!scale.unsupported_type.empty() || !is_float(type.dtype)) return std::nullopt;
  const Array factor = scale.values().to(DType::f32);
  if (!std::ranges::all_of(factor.values<float>(), [](float x) { return std::isfinite(x); })) {
    fail(ErrorKind::bad_data, "{} is damaged: the scale of \"{}\" is not finite", store.origin,
         name);
  }
  return factor.reshaped(factor.size() == 1 ? Shape{} : Shape{shape[0], 1});
}

Array widen_fp8(const Array& bytes, const std::optional<Array>& scale) {
  Array floats(DType::f32, bytes.shape());
  const std::span<float> out = floats.mutable_values<float>();
  std::ranges::transform(bytes.values<std::uint8_t>(), out.begin(), ir::blocks::e4m3_to_float);
  if (scale) {
    const std::span<const float> factors = scale->values<float>();
    for (std::size_t i = 0; i < out.size(); ++i) out[i] *= factors[i * factors.size() / out.size()];
  }
  bytes.evict();
  return floats;
}

StoredWeight fp8_weight(WeightStore& store, const std::string& name, const Array& bytes) {
  const Shape& shape = bytes.shape();
  std::optional<Array> factor;
  for (const char* suffix : {"_scale", "_scale_inv"}) {
    const std::optional<StoredWeight> scale = take(store, name + suffix);
    if (!scale) continue;
    factor = as_factor(*scale, shape, name, store);
    if (factor) continue;
    return {.unsupported_type = fmt::format("FP8 with block scales ({}{} is {})", name, suffix,
                                            to_string(scale->type().shape))};
  }
  if (shape.size() == 2 && shape[1] % ir::blocks::FP8::values == 0) {
    return {.array = ir::array_part(bytes, {DType::fp8, shape}), .scale = factor};
  }
  return {.deferred = std::make_shared<DeferredArray>(TensorType{DType::f32, shape},
                                                      [=] { return widen_fp8(bytes, factor); })};
}

/// The block scales look row-major, but lie in tiles of 128 rows by 4 blocks.
std::int64_t tiled_offset(std::int64_t row, std::int64_t block, std::int64_t blocks) {
  const std::int64_t tile = row / 128 * ceil_div(blocks, 4) + block / 4;
  return tile * 512 + row % 32 * 16 + row % 128 / 32 * 4 + block % 4;
}

Array regroup_nvfp4(const Array& pairs, const Array& scales, const Shape& shape) {
  Array result(DType::nvfp4, shape);
  auto* out = reinterpret_cast<std::uint8_t*>(result.mutable_bytes().data());
  const std::uint8_t* in = pairs.values<std::uint8_t>().data();
  const std::span<const std::uint8_t> tiles = scales.values<std::uint8_t>();
  const std::int64_t groups = shape[1] / NVFP4::group;
  for (std::int64_t row = 0; row < shape[0]; ++row) {
    for (std::int64_t g = 0; g < groups; g += 2, in += 16, out += NVFP4::bytes) {
      std::copy_n(&tiles[tiled_offset(row, g, groups)], 2, out);
      // The file has each even element in the high half of a byte.
      for (int i = 0; i < 8; ++i) {
        out[2 + 2 * i] = in[i] >> 4 | (in[i + 8] & 0xF0);
        out[3 + 2 * i] = (in[i] & 15) | in[i + 8] << 4;
      }
    }
  }
  pairs.evict();
  scales.evict();
  return result;
}

StoredWeight nvfp4_weight(WeightStore& store, const std::string& name, const Array& pairs) {
  const std::optional<StoredWeight> scales = take(store, name + "_scale");
  const std::optional<StoredWeight> global = take(store, name + "_scale_2");
  if (!scales || !global || scales->unsupported_type != e4m3_type_name) {
    fail(ErrorKind::bad_data, "{0} is damaged: the NVFP4 weight \"{1}\" needs {2}", store.origin,
         name, fmt::format("an {0} {1}_scale and a float {1}_scale_2", e4m3_type_name, name));
  }
  const Shape shape{pairs.shape()[0], pairs.shape()[1] * 2};
  const std::optional<Array> factor = as_factor(*global, shape, name, store);
  if (!factor || shape[1] % NVFP4::values != 0) {
    return {.unsupported_type = factor ? "NVFP4 with rows that are not a multiple of 32"
                                       : "NVFP4 with a second level of block scales"};
  }
  const Shape tiled{round_up(shape[0], 128), round_up(shape[1] / NVFP4::group, 4)};
  if (scales->array.size() != element_count(tiled)) {
    return {.unsupported_type = fmt::format("NVFP4 with {} scales in place of the tiled {}",
                                            to_string(scales->array.shape()), to_string(tiled))};
  }
  const auto regroup = [=, tiles = scales->array] { return regroup_nvfp4(pairs, tiles, shape); };
  return {.deferred = std::make_shared<DeferredArray>(TensorType{DType::nvfp4, shape}, regroup),
          .scale = factor};
}

StoredWeight mxfp4_weight(const Array& codes, const Array& scales) {
  const auto formula = [=](const std::string& label) {
    const std::vector parts{constant(codes, label), constant(scales, label + "_scales")};
    return cast(ir::make<ir::Quantise>(parts, DType::mxfp4), DType::f32);
  };
  return {
      .deferred = std::make_shared<DeferredArray>(TensorType{DType::mxfp4, formula("").shape()},
                                                  [=] { return ir::join_mxfp4(codes, scales); }),
      .formula = formula};
}

void attach_mxfp4_scales(WeightStore& store) {
  constexpr std::string_view suffix = "_blocks";
  std::vector<std::string> stems;
  for (const auto& [name, weight] : store.weights) {
    if (name.ends_with(suffix) && weight.type().dtype == DType::u8) {
      stems.push_back(name.substr(0, name.size() - suffix.size()));
    }
  }
  for (const std::string& stem : stems) {
    if (!store.weights.contains(stem + "_scales")) continue;
    const Array codes = take(store, stem + "_blocks").value().array;
    const Array scales = take(store, stem + "_scales").value().array;
    Shape wanted = scales.shape();
    wanted.push_back(ir::blocks::MXFP4::values / 2);
    if (scales.dtype() != DType::u8 || wanted.size() < 2 || codes.shape() != wanted) {
      fail(ErrorKind::bad_data,
           "{} is damaged: the MXFP4 weight \"{}\" has blocks {} and scales {}", store.origin, stem,
           to_string(codes.type()), to_string(scales.type()));
    }
    store.weights[stem + ".weight"] = mxfp4_weight(codes, scales);
  }
}

}  // namespace

void attach_scales(WeightStore& store) {
  attach_mxfp4_scales(store);
  // A weight sorts before its scales, which are gone by the time the loop would reach them.
  for (auto& [name, weight] : store.weights) {
    // Its bytes would not bound the number of its rows.
    if (weight.array.size() == 0) continue;
    const auto scale = store.weights.find(name + "_scale");
    const bool has_block_scales =
        scale != store.weights.end() && scale->second.unsupported_type == e4m3_type_name;
    if (weight.unsupported_type == e4m3_type_name) {
      weight = fp8_weight(store, name, weight.array);
    } else if (weight.array.dtype() == DType::u8 && weight.array.shape().size() == 2 &&
               (has_block_scales || store.weights.contains(name + "_scale_2"))) {
      weight = nvfp4_weight(store, name, weight.array);
    } else {
      continue;
    }
    // Activations stay in floats here, so their scale is not needed.
    const std::string layer = name.substr(0, name.rfind('.') + 1);
    if (name != layer + "weight") continue;
    for (const char* side : {"input_scale", "comfy_quant"}) store.weights.erase(layer + side);
    if (store.weights.contains(layer + "scale_weight")) {
      weight = {.unsupported_type = "FP8 with its scale in the old scale_weight layout"};
    }
  }
}

}  // namespace warploom::formats
