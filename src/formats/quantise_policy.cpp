#include "formats/quantise_policy.h"

#include <algorithm>

#include "base/fail.h"
#include "ir/quantise.h"

namespace warploom::formats {
namespace {

bool mentions(std::string_view name, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](auto word) { return name.find(word) != name.npos; });
}

/// Errors in these reach the logits directly. A tied pair is one tensor under either name.
bool faces_vocabulary(std::string_view name) {
  return name == "output.weight" ||
         mentions(name, {"embed_tokens.", "backbone.embeddings.", "token_embd.", "lm_head.",
                         "proj_out.", "wte.", "word_embeddings."});
}

/// A detector's queries and their like: a few rows that are activations, and are never multiplied.
bool holds_learned_tokens(std::string_view name) {
  return mentions(
      name, {"query_embed.", "reference_points.", "label_embed.", "point_embed.", "mask_tokens."});
}

/// A router's errors change which experts run. Latent attention takes its other matrix apart.
bool routes_or_is_split(std::string_view name) {
  return mentions(
      name, {"mlp.gate.", "moe.gate.", "router.", "ffn_gate_inp", "kv_b_proj.", "attn_kv_b."});
}

/// In a diffusion model, the few matrices around the blocks, whose errors reach every token at
/// every step; and the attention of a VAE.
bool surrounds_blocks(std::string_view name, const Shape& shape) {
  // Whisper's head has this name too, but has more rows than columns.
  if (mentions(name, {"proj_out."})) return shape[0] <= shape[1];
  return mentions(name, {"x_embedder.", "context_embedder.", "time_guidance_embed",
                         "stream_modulation", "norm_out.", "img_in.", "txt_in.", "time_in.",
                         "guidance_in.", "_in_target.", "final_layer.", "mid_block."});
}

/// The nearest type with blocks of 32 that is at least as fine.
DType with_short_blocks(DType dtype) {
  switch (dtype) {
    case DType::q2_k:
    case DType::q3_k: return DType::q4_0;
    case DType::iq4_xs: return DType::iq4_nl;
    case DType::q4_k: return DType::q5_0;
    case DType::q5_k: return DType::q5_1;
    case DType::q6_k: return DType::q8_0;
    default: return dtype;
  }
}

}  // namespace

bool holds_experts(std::string_view name, const Shape& shape) {
  return shape.size() == 3 && mentions(name, {".experts.", "_exps.", "_moe."});
}

bool is_quantisable(std::string_view name, const Shape& shape) {
  if (holds_experts(name, shape)) return true;
  return shape.size() == 2 && shape[0] > 1 && shape[1] > 1 && name.ends_with("weight") &&
         !mentions(name, {"norm.", "position", "pos_emb", "wpe.", "token_type"}) &&
         !holds_learned_tokens(name) && !routes_or_is_split(name) && !surrounds_blocks(name, shape);
}

float scaled_range(DType dtype) {
  if (dtype == DType::nvfp4) return 448 * 6;
  return dtype == DType::fp8 ? 448 : 0;
}

QuantisePolicy::QuantisePolicy(DType wanted) : wanted_(wanted) {
  if (!is_quantised(wanted)) {
    reject("{} is not a quantised type such as q8_0 or q4_k", to_string(wanted));
  }
  ir::require_quantiser(wanted);
}

std::optional<DType> QuantisePolicy::choose(std::string_view name, const TensorType& stored) {
  if (!is_quantisable(name, stored.shape)) return std::nullopt;
  if (!is_float(stored.dtype) && !is_quantised(stored.dtype)) return std::nullopt;
  const auto note = [&](const std::string& departure) {
    Tally& tally = departures_[departure];
    if (tally.count++ == 0) tally.example = fmt::format("{} {}", name, to_string(stored));
  };
  const auto fits = [&](DType dtype) {
    return stored.shape.back() % block_of(dtype).elements == 0;
  };

  DType dtype = wanted_;
  if (faces_vocabulary(name)) {
    const bool eight_bits = wanted_ == DType::q8_0 || wanted_ == DType::fp8;
    dtype = eight_bits || !fits(DType::q6_k) ? DType::q8_0 : DType::q6_k;
  }
  // Attention's values are few and sensitive. With them finer, q4_k matches llama.cpp's mixture.
  if (dtype == DType::q4_k && mentions(name, {"attn.v_proj.", ".attn_v."})) dtype = DType::q6_k;
  if (!fits(dtype)) {
    const DType shorter = with_short_blocks(dtype);
    note(fmt::format("rows that are not whole {} blocks of {} {}", to_string(dtype),
                     block_of(dtype).elements,
                     fits(shorter) ? fmt::format("get {}", to_string(shorter)) : "stay in floats"));
    if (!fits(shorter)) return std::nullopt;
    dtype = shorter;
  }
  if (is_quantised(stored.dtype) && stored.dtype != dtype) {
    note("weights that are quantised already are rounded again, which adds to their error");
  }
  return dtype;
}

void QuantisePolicy::report(const Reporter& reporter) const {
  for (const auto& [departure, tally] : departures_) {
    const std::string others = tally.count > 1 ? fmt::format(" and {} more", tally.count - 1) : "";
    reporter.warn(fmt::format("{}: {}{}", departure, tally.example, others));
  }
}

}  // namespace warploom::formats
