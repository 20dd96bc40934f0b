#include "formats/scaled_weights.h"

// FP8 is X.weight with X.weight_scale or X.weight_scale_inv, either of which is a factor. ComfyUI's
// NVFP4 is X.weight, two E2M1 values to a byte, with an E4M3 X.weight_scale for every 16 and the
// factor X.weight_scale_2. gpt-oss's MXFP4 is X_blocks with the E8M0 X_scales. compressed-tensors
// has both as X.weight_packed with X.weight_scale, and divides NVFP4 by X.weight_global_scale.

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "formats/grouped_matrix.h"
#include "ir/array_part.h"
#include "ir/block_formats.h"

namespace warploom::formats {
namespace {

using ir::blocks::NVFP4;

/// As a scalar, or one for each of the first axis. Nothing if there is a factor for each block
/// instead.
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
  Shape broadcast(factor.size() == 1 ? 0 : shape.size(), 1);
  if (!broadcast.empty()) broadcast[0] = shape[0];
  return factor.reshaped(broadcast);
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

/// A matrix or a stack of them, with a scale for each block of each.
StoredWeight block_fp8_weight(const Array& bytes, const StoredWeight& scales,
                              const std::string& name, const WeightStore& store,
                              const Packing& packing) {
  const Shape& shape = bytes.shape();
  Shape grid = scales.type().shape;
  grid.resize(std::max(grid.size(), shape.size()), 1);
  const bool are_matrices = grid.size() == shape.size() &&
                            (shape.size() == 2 || (shape.size() == 3 && grid[0] == shape[0]));
  const auto size_along = [&](int axis, const std::set<std::int64_t>& stated) {
    return are_matrices ? group_size(shape.end()[axis], grid.end()[axis], stated) : std::nullopt;
  };
  const auto rows = size_along(-2, packing.group_rows),
             columns = size_along(-1, packing.group_columns);
  if (!rows || !columns || !holds_scales(scales)) {
    const std::string& other = scales.unsupported_type;
    return {.unsupported_type = fmt::format("FP8{} with the scales {}", to_string(shape),
                                            other.empty() ? to_string(scales.type()) : other)};
  }
  return regrouped(
      {.description = fmt::format("the weight \"{}\" in {}", name, store.origin),
       .shape = shape,
       .codes = {.source = {bytes}, .rows = bytes.size() / shape.back(), .columns = shape.back()},
       .is_e4m3 = true,
       .group_rows = *rows,
       .groups = grid.back(),
       .group_columns = *columns,
       .scales = [=] { return widened_scales(scales); }});
}

StoredWeight fp8_weight(WeightStore& store, const std::string& name, const Array& bytes,
                        const Packing& packing) {
  if (const auto zeros = store.take(name + "_zero_point");
      zeros &&
      std::ranges::any_of(zeros->values().bytes(), [](std::byte b) { return b != std::byte{0}; })) {
    return {.unsupported_type = "FP8 with zero points"};
  }
  if (store.weights.contains(name + "_g_idx")) return {.unsupported_type = "FP8 with act-order"};
  std::optional<StoredWeight> scales = store.take(name + "_scale");
  if (!scales) scales = store.take(name + "_scale_inv");
  if (!scales) return from_e4m3(bytes);
  const Shape& shape = bytes.shape();
  const std::optional<Array> factor = as_factor(*scales, shape, name, store);
  const bool is_ragged = shape.size() == 2 && shape[1] % ir::blocks::FP8::values != 0;
  return factor && !is_ragged ? from_e4m3(bytes, factor)
                              : block_fp8_weight(bytes, *scales, name, store, packing);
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
  const std::optional<StoredWeight> scales = store.take(name + "_scale");
  const std::optional<StoredWeight> global = store.take(name + "_scale_2");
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

/// MXFP4 or NVFP4 from the scales of each block, and codes whose even elements are in the low
/// halves.
StoredWeight fp4_weight(const TensorType& type, const Array& codes, const Array& scales) {
  const auto join = [=] {
    Array result(type.dtype, type.shape);
    const std::size_t scale_bytes = block_of(type.dtype).bytes - 16;
    auto* out = reinterpret_cast<std::uint8_t*>(result.mutable_bytes().data());
    const std::uint8_t* scale = scales.values<std::uint8_t>().data();
    for (auto in = codes.values<std::uint8_t>(); !in.empty(); in = in.subspan(16), out += 16) {
      for (std::size_t i = 0; i < scale_bytes; ++i) *out++ = *scale++;
      for (int i = 0; i < 8; ++i) {
        out[2 * i] = (in[i] & 15) | in[i + 8] << 4;
        out[2 * i + 1] = in[i] >> 4 | (in[i + 8] & 0xF0);
      }
    }
    codes.evict();
    scales.evict();
    return result;
  };
  return {.deferred = std::make_shared<DeferredArray>(type, join)};
}

StoredWeight compressed_fp4_weight(WeightStore& store, const std::string& name) {
  const Array codes = store.take(name + "_packed").value().values();
  const StoredWeight scales = store.take(name + "_scale").value();
  const std::optional<StoredWeight> global = store.take(name + "_global_scale");
  const bool is_nvfp4 = scales.unsupported_type == e4m3_type_name;
  const TensorType type{is_nvfp4 ? DType::nvfp4 : DType::mxfp4,
                        {codes.shape()[0], 2 * codes.shape()[1]}};
  const std::int64_t columns = type.shape[1];
  if (columns % NVFP4::values != 0 || store.weights.contains(name + "_zero_point") ||
      store.weights.contains(name + "_g_idx")) {
    return {.unsupported_type =
                "FP4 with zero points, act-order or rows that are not a multiple of 32"};
  }
  const std::optional<Array> divisor = global ? as_factor(*global, {}, name, store) : std::nullopt;
  const float factor = divisor ? 1 / divisor->values<float>()[0] : 1;
  if (scales.type() != TensorType{DType::u8, {type.shape[0], columns / (is_nvfp4 ? 16 : 32)}} ||
      is_nvfp4 != divisor.has_value() || !std::isfinite(factor)) {
    fail(ErrorKind::bad_data,
         "{} is damaged: \"{}\" is {}, and has the scales {} and {} global scale", store.origin,
         name, to_string(type), to_string(scales.type()), divisor ? "a" : "no");
  }
  StoredWeight weight = fp4_weight(type, codes, scales.values());
  if (is_nvfp4) weight.scale = Array({}, std::vector{factor});
  return weight;
}

void attach_compressed_fp4_scales(WeightStore& store) {
  std::vector<std::string> layers;
  for (const auto& [name, weight] : store.weights) {
    const std::string layer = name.substr(0, name.rfind('.') + 1);
    if (name == layer + "weight_packed" && weight.type().dtype == DType::u8 &&
        weight.type().shape.size() == 2 && store.weights.contains(layer + "weight_scale")) {
      layers.push_back(layer);
    }
  }
  for (const std::string& layer : layers) {
    store.weights[layer + "weight"] = compressed_fp4_weight(store, layer + "weight");
    store.weights.erase(layer + "input_global_scale");
  }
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
    const Array codes = store.take(stem + "_blocks").value().array;
    const Array scales = store.take(stem + "_scales").value().array;
    Shape wanted = scales.shape();
    wanted.push_back(ir::blocks::MXFP4::values / 2);
    if (scales.dtype() != DType::u8 || wanted.size() < 2 || codes.shape() != wanted) {
      fail(ErrorKind::bad_data,
           "{} is damaged: the MXFP4 weight \"{}\" has blocks {} and scales {}", store.origin, stem,
           to_string(codes.type()), to_string(scales.type()));
    }
    Shape shape = scales.shape();
    shape.back() *= ir::blocks::MXFP4::values;
    store.weights[stem + ".weight"] = fp4_weight({DType::mxfp4, shape}, codes, scales);
  }
}

}  // namespace

StoredWeight from_e4m3(const Array& bytes, const std::optional<Array>& factor) {
  const Shape& shape = bytes.shape();
  if ((shape.size() == 2 || shape.size() == 3) && shape.back() % ir::blocks::FP8::values == 0) {
    return {.array = ir::array_part(bytes, {DType::fp8, shape}), .scale = factor};
  }
  return {.deferred = std::make_shared<DeferredArray>(TensorType{DType::f32, shape},
                                                      [=] { return widen_fp8(bytes, factor); })};
}

StoredWeight with_scale(const WeightStore& store, const std::string& name,
                        const std::string& scale) {
  StoredWeight weight = store.at(name);
  weight.scale = as_factor(store.at(scale), weight.type().shape, name, store);
  if (weight.scale) return weight;
  fail(ErrorKind::bad_data, "{} is damaged: \"{}\" is {}, and its scale is {}", store.origin, name,
       to_string(weight.type()), to_string(store.at(scale).type()));
}

void attach_scales(WeightStore& store, const Packing& packing) {
  attach_mxfp4_scales(store);
  attach_compressed_fp4_scales(store);
  // A weight sorts before its scales, which are gone by the time the loop would reach them.
  for (auto& [name, weight] : store.weights) {
    // Its bytes would not bound the number of its rows.
    if (weight.array.size() == 0) continue;
    const auto scale = store.weights.find(name + "_scale");
    const bool has_block_scales =
        scale != store.weights.end() && scale->second.unsupported_type == e4m3_type_name;
    if (weight.unsupported_type == e4m3_type_name) {
      weight = fp8_weight(store, name, weight.array, packing);
    } else if (weight.array.dtype() == DType::u8 && weight.array.shape().size() == 2 &&
               (has_block_scales || store.weights.contains(name + "_scale_2"))) {
      weight = nvfp4_weight(store, name, weight.array);
    } else {
      continue;
    }
    // Activations stay in floats here, so their scale is not needed.
    const std::string layer = name.substr(0, name.rfind('.') + 1);
    if (name != layer + "weight") continue;
    for (const char* side : {"input_scale", "input_zero_point", "comfy_quant"})
      store.weights.erase(layer + side);
    if (store.weights.contains(layer + "scale_weight")) {
      weight = {.unsupported_type = "FP8 with its scale in the old scale_weight layout"};
    }
  }
}

}  // namespace warploom::formats
