#include "formats/packing.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/parse.h"
#include "formats/limits.h"

// Each reader returns the name of what it cannot run, or nothing.

namespace warploom::formats {
namespace {

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, text) != choices.end();
}

void read_block(const Config& settings, std::string_view key, Packing& packing) {
  if (!settings.contains(key)) return;
  try {
    const std::vector<std::int64_t> block = settings.integers(key);
    if (block.size() != 2) return;
    packing.group_rows.insert(block[0]);
    packing.group_columns.insert(block[1]);
  } catch (const Error&) {
    return;  // Early files have "128x128", which the shapes tell as well.
  }
}

std::string read_awq(const Config& settings, Packing& packing) {
  for (const char* key : {"version", "format", "checkpoint_format"}) {
    const std::string layout = to_lower(settings.string(key, "gemm"));
    if (layout != "gemm") return fmt::format("AWQ in the {} layout", layout);
  }
  if (const std::string backend = settings.string("backend", ""); backend == "llm-awq") {
    return "AWQ in the layout of " + backend;
  }
  if (const std::int64_t bits = settings.integer("bits", 4); bits != 4) {
    return fmt::format("AWQ of {} bits", bits);
  }
  packing.method = Packing::Method::awq;
  packing.group_columns.insert(settings.integer("group_size", 128));
  return {};
}

std::string read_gptq(const Config& settings, Packing& packing) {
  const bool is_marlin = settings.boolean("is_marlin_format", false);
  const std::string layout = to_lower(settings.string(
      "checkpoint_format", settings.string("format", is_marlin ? "marlin" : "gptq")));
  if (!is_one_of(layout, {"gptq", "gptq_v2"})) return fmt::format("GPTQ in the {} layout", layout);
  if (const std::string word = settings.string("pack_dtype", "int32"); !word.ends_with("int32")) {
    return "GPTQ packed in " + word;
  }
  if (settings.contains("adapter")) return "GPTQ with an adapter";
  packing.method = Packing::Method::gptq;
  packing.lowers_zero_points = layout == "gptq";
  packing.group_columns.insert(settings.integer("group_size", 128));
  return {};
}

/// Rotations that were not folded into the weights.
bool transforms_activations(const Config& settings) {
  if (!settings.contains("transform_config")) return false;
  const Config transforms = settings.object("transform_config");
  if (!transforms.contains("config_groups")) return false;
  const Config groups = transforms.object("config_groups");
  const auto is_online = [](const Config& use) {
    return !use.string("location").starts_with("weight_");
  };
  return std::ranges::any_of(groups.keys(), [&](const std::string& name) {
    return std::ranges::any_of(groups.object(name).objects("apply"), is_online);
  });
}

std::string foreign_format(const Config& settings) {
  const std::string format = settings.string("format", "dense");
  const bool is_known =
      is_one_of(format, {"dense", "mixed-precision", "pack-quantized", "int-quantized",
                         "float-quantized", "naive-quantized", "nvfp4-pack-quantized",
                         "mxfp4-pack-quantized", "mxfp8-quantized"});
  return is_known ? "" : fmt::format("compressed-tensors in the {} format", format);
}

std::string read_compressed_tensors(const Config& settings, Packing& packing) {
  packing.alters_activations = transforms_activations(settings);
  if (packing.alters_activations) return "compressed-tensors with transforms of the activations";
  std::vector<Config> parts{settings};
  if (settings.contains("sparsity_config")) parts.push_back(settings.object("sparsity_config"));
  const Config groups =
      settings.contains("config_groups") ? settings.object("config_groups") : Config();
  for (const std::string& name : groups.keys()) parts.push_back(groups.object(name));
  for (const Config& part : parts) {
    if (std::string format = foreign_format(part); !format.empty()) return format;
    if (!part.contains("weights")) continue;
    const Config weights = part.object("weights");
    const std::string type = weights.string("type", "int");
    const std::int64_t bits = weights.integer("num_bits", 8);
    if (type == "int" && bits >= 1 && bits <= 8) {
      packing.integer_bits.insert(bits);
    } else if (type != "float" || (bits != 4 && bits != 8)) {
      return fmt::format("compressed-tensors of the type {} with {} bits", type, bits);
    }
    packing.group_columns.insert(weights.integer("group_size", 0));
    read_block(weights, "block_structure", packing);
  }
  packing.method = Packing::Method::compressed_tensors;
  return {};
}

std::string read_settings(const Config& config, Packing& packing) {
  const std::initializer_list<const char*> keys{"quantization_config", "compression_config",
                                                "quantization"};
  const auto* key = std::ranges::find_if(keys, [&](const char* k) { return config.contains(k); });
  if (key == keys.end()) {
    return config.contains("text_config") ? read_settings(config.object("text_config"), packing)
                                          : "";
  }
  const Config settings = config.object(*key);
  const std::string method = to_lower(settings.string("quant_method", ""));
  if (method.empty()) {
    const bool is_bitsandbytes =
        settings.boolean("load_in_4bit", false) || settings.boolean("load_in_8bit", false);
    return is_bitsandbytes ? "bitsandbytes" : settings.contains("bits") ? "MLX" : "";
  }
  if (method == "awq") return read_awq(settings, packing);
  if (method == "gptq") return read_gptq(settings, packing);
  if (method == "compressed-tensors") return read_compressed_tensors(settings, packing);
  if (method == "modelopt") return settings.string("quant_algo", "FP8") == "FP8" ? "" : "ModelOpt";
  if (method == "quark") {
    const Config weight = settings.object("global_quant_config").object("weight");
    return weight.string("dtype") == "fp8_e4m3" ? "" : method;
  }
  read_block(settings, "weight_block_size", packing);
  return is_one_of(method, {"mxfp4", "fp8", "fbgemm_fp8"}) ? "" : method;
}

}  // namespace

Packing read_packing(const Config& config) {
  Packing packing;
  try {
    const std::string foreign = read_settings(config, packing);
    if (foreign.empty()) return packing;
    packing.refusal = fmt::format(
        "{} says that the weights are quantised as {}, which Warploom does not run; use the "
        "original model with --quantize, or a GGUF file of it",
        config.origin(), foreign);
  } catch (const Error&) {
    return {};  // The keys mean something else in this config, so the weights will have to tell.
  }
  return packing;
}

std::optional<std::int64_t> group_size(std::int64_t length, std::int64_t count,
                                       const std::set<std::int64_t>& stated) {
  if (count < 1 || count > length) return std::nullopt;
  if (count == 1 || count == length) return length / count;
  const auto fits = [&](std::int64_t size) {
    return size > 0 && size <= max_axis_size && ceil_div(length, size) == count;
  };
  const auto fitting = std::ranges::count_if(stated, fits);
  if (fitting == 1) return *std::ranges::find_if(stated, fits);
  const auto power =
      static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(ceil_div(length, count)));
  // Equal groups of another size would be as likely.
  const bool has_rival = length % count == 0 && length / count != power;
  return fitting == 0 && fits(power) && !has_rival ? std::optional(power) : std::nullopt;
}

}  // namespace warploom::formats
