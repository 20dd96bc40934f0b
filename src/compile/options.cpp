#include "warploom/options.h"

#include "base/fail.h"

namespace warploom {

Precision parse_precision(std::string_view name) {
  if (name == "auto") return Precision::automatic;
  if (name == "f32") return Precision::f32;
  if (name == "f16") return Precision::f16;
  if (name == "bf16") return Precision::bf16;
  reject("unknown precision '{}'; use auto, f32, f16 or bf16", name);
}

FusionPolicy FusionPolicy::named(std::string_view name) {
  if (name != "none" && name != "regions" && name != "full") {
    reject("unknown fusion policy '{}'; use none, regions or full", name);
  }
  const bool full = name == "full";
  return {.regions = name != "none",
          .join_matmuls = full,
          .epilogues = full,
          .prologues = full,
          .attention = full};
}

CompileOptions CompileOptions::profile(std::string_view name, Precision precision) {
  if (name == "encoder") return {.precision = precision};
  // Steps and short prompts have few rows, and there a saved launch outweighs a repeated norm.
  if (name == "prefill" || name == "decode") {
    return {.precision = precision, .fusion = FusionPolicy::named("full")};
  }
  // The activations of diffusion transformers outgrow the range of f16.
  if (name == "diffusion") return {.precision = precision, .half_type = DType::bf16};
  reject("unknown compile profile '{}'; use encoder, prefill, decode or diffusion", name);
}

}  // namespace warploom
