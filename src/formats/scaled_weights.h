#pragma once

#include <string_view>

#include "formats/packing.h"
#include "formats/weight_store.h"

namespace warploom::formats {

/// Safetensors' name for FP8. Until `attach_scales`, such a tensor is unsupported, with its bytes
/// as a u8 array.
constexpr std::string_view e4m3_type_name = "F8_E4M3";

/// Makes one weight of each FP8, MXFP4 or NVFP4 tensor and the scales that are stored beside it.
void attach_scales(WeightStore& store, const Packing& packing);

/// The weight `name` times `scale`, which is one factor or one for each of its first axis.
StoredWeight with_scale(const WeightStore& store, const std::string& name,
                        const std::string& scale);

/// From u8. `factor` is as StoredWeight's scale. What cannot stay packed becomes f32.
StoredWeight from_e4m3(const Array& bytes, const std::optional<Array>& factor = {});

}  // namespace warploom::formats
