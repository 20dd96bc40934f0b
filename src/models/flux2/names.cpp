#include "models/flux2/names.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/fail.h"
#include "formats/weight_rows.h"
#include "models/common/loading.h"

namespace warploom::flux2 {
namespace {

using formats::StoredWeight;
using formats::WeightStore;

const StoredWeight& stored(const Weights& scope, std::string_view name) {
  return scope.store().at((scope / name).scope());
}

/// Leaving a tensor out could only give wrong images.
void refuse_others(const Weights& scope, const std::set<std::string>& known) {
  for (const std::string& name : scope.names()) {
    if (known.contains(name)) continue;
    fail(ErrorKind::unsupported, "{} has the tensor \"{}\", which FLUX.2 has no place for",
         scope.store().origin, name);
  }
}

Weights denoiser_from_bfl(const Weights& bfl) {
  const auto store = std::make_shared<WeightStore>(WeightStore{.origin = bfl.store().origin});
  std::set<std::string> known;
  for (const LayerName& layer :
       denoiser_layers(count_blocks(bfl / "double_blocks"), count_blocks(bfl / "single_blocks"))) {
    for (const auto& [theirs, ours] :
         {std::pair(".weight", ".weight"), {".scale", ".weight"}, {".bias", ".bias"}}) {
      const std::string name = layer.bfl + theirs;
      if (!bfl.contains(name)) continue;
      known.insert(name);
      const std::vector<StoredWeight> parts = layer.split(stored(bfl, name));
      for (std::size_t i = 0; i < parts.size(); ++i) {
        store->weights[layer.parts[i] + ours] = parts[i];
      }
    }
  }
  refuse_others(bfl, known);
  return Weights(store);
}

std::string vae_name_from_bfl(std::string name, std::int64_t levels) {
  const auto replace = [&](std::string_view from, std::string_view to) {
    if (const std::size_t at = name.find(from); at != name.npos) name.replace(at, from.size(), to);
  };
  for (std::int64_t i = 0; i < levels; ++i) {
    replace(fmt::format(".down.{}.", i), fmt::format(".down_blocks.{}.", i));
    replace(fmt::format(".up.{}.", i), fmt::format(".up_blocks.{}.", levels - 1 - i));
  }
  static constexpr auto spellings = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"encoder.quant_conv.", "quant_conv."},
      {"decoder.post_quant_conv.", "post_quant_conv."},
      {".norm_out.", ".conv_norm_out."},
      {".nin_shortcut.", ".conv_shortcut."},
      {".block.", ".resnets."},
      {".downsample.", ".downsamplers.0."},
      {".upsample.", ".upsamplers.0."},
      {".mid.block_1.", ".mid_block.resnets.0."},
      {".mid.block_2.", ".mid_block.resnets.1."},
      {".mid.attn_1.norm.", ".mid_block.attentions.0.group_norm."},
      {".mid.attn_1.proj_out.", ".mid_block.attentions.0.to_out.0."},
      {".mid.attn_1.", ".mid_block.attentions.0.to_"},
  });
  for (const auto& [from, to] : spellings) replace(from, to);
  return name;
}

}  // namespace

std::vector<StoredWeight> LayerName::split(const StoredWeight& whole) const {
  if (!swaps_halves) return formats::split_rows(whole, std::ssize(parts), bfl);
  const std::vector<StoredWeight> halves = formats::split_rows(whole, 2, bfl);
  return {formats::stack_rows({halves[1], halves[0]})};
}

StoredWeight LayerName::join(const std::vector<StoredWeight>& stored_parts) const {
  return swaps_halves ? split(stored_parts[0])[0] : formats::stack_rows(stored_parts);
}

std::vector<LayerName> denoiser_layers(std::int64_t dual_blocks, std::int64_t single_blocks) {
  std::vector<LayerName> layers = {
      {"img_in", {"x_embedder"}},
      {"txt_in", {"context_embedder"}},
      {"double_stream_modulation_img.lin", {"double_stream_modulation_img.linear"}},
      {"double_stream_modulation_txt.lin", {"double_stream_modulation_txt.linear"}},
      {"single_stream_modulation.lin", {"single_stream_modulation.linear"}},
      // BFL has (shift, scale), and diffusers (scale, shift).
      {"final_layer.adaLN_modulation.1", {"norm_out.linear"}, true},
      {"final_layer.linear", {"proj_out"}},
  };
  std::string theirs, ours;
  const auto add = [&](const char* bfl, std::vector<std::string> parts) {
    for (std::string& part : parts) part.insert(0, ours);
    layers.push_back({theirs + bfl, std::move(parts)});
  };
  for (const char* target : {"", "_target"}) {
    for (const auto& [bfl, embedder] : {std::pair("time", "timestep"), {"guidance", "guidance"}}) {
      theirs = fmt::format("{}_in{}.", bfl, target);
      ours = fmt::format("time_guidance_embed{}.{}_embedder.", target, embedder);
      add("in_layer", {"linear_1"});
      add("out_layer", {"linear_2"});
    }
  }
  for (std::int64_t i = 0; i < dual_blocks; ++i) {
    theirs = fmt::format("double_blocks.{}.", i);
    ours = fmt::format("transformer_blocks.{}.", i);
    add("img_attn.qkv", {"attn.to_q", "attn.to_k", "attn.to_v"});
    add("img_attn.norm.query_norm", {"attn.norm_q"});
    add("img_attn.norm.key_norm", {"attn.norm_k"});
    add("img_attn.proj", {"attn.to_out.0"});
    add("img_mlp.0", {"ff.linear_in"});
    add("img_mlp.2", {"ff.linear_out"});
    add("txt_attn.qkv", {"attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"});
    add("txt_attn.norm.query_norm", {"attn.norm_added_q"});
    add("txt_attn.norm.key_norm", {"attn.norm_added_k"});
    add("txt_attn.proj", {"attn.to_add_out"});
    add("txt_mlp.0", {"ff_context.linear_in"});
    add("txt_mlp.2", {"ff_context.linear_out"});
  }
  for (std::int64_t i = 0; i < single_blocks; ++i) {
    theirs = fmt::format("single_blocks.{}.", i);
    ours = fmt::format("single_transformer_blocks.{}.attn.", i);
    add("linear1", {"to_qkv_mlp_proj"});
    add("linear2", {"to_out"});
    add("norm.query_norm", {"norm_q"});
    add("norm.key_norm", {"norm_k"});
  }
  return layers;
}

std::int64_t count_blocks(const Weights& stack) {
  std::int64_t count = 0;
  while (!(stack / count).names().empty()) ++count;
  return count;
}

std::optional<Weights> find_denoiser(const Weights& weights) {
  if (const auto bfl = scope_holding(weights, "double_stream_modulation_img.lin.weight")) {
    return denoiser_from_bfl(*bfl);
  }
  return scope_holding(weights, "double_stream_modulation_img.linear.weight");
}

std::optional<Weights> find_vae(const Weights& weights) {
  const std::optional<Weights> scope = scope_holding(weights, "bn.running_var");
  if (!scope || !scope->contains("decoder.conv_in.weight")) return std::nullopt;
  const std::int64_t levels = count_blocks(*scope / "decoder.up");
  const auto store = std::make_shared<WeightStore>(WeightStore{.origin = weights.store().origin});
  for (const std::string& name : scope->names()) {
    StoredWeight weight = stored(*scope, name);
    const Shape shape = weight.type().shape;
    // BFL's attention has convolutions of one pixel for its linears.
    if (name.find(".attn_1.") != name.npos && shape.size() == 4) {
      weight.array = scope->array(name).reshaped({shape[0], shape[1]});
      weight.deferred.reset();
    }
    store->weights[vae_name_from_bfl(name, levels)] = std::move(weight);
  }
  return Weights(store);
}

WeightStore to_bfl_names(const Weights& denoiser) {
  WeightStore store;
  std::set<std::string> known;
  for (const LayerName& layer :
       denoiser_layers(count_blocks(denoiser / "transformer_blocks"),
                       count_blocks(denoiser / "single_transformer_blocks"))) {
    for (const std::string suffix : {".weight", ".bias"}) {
      if (!denoiser.contains(layer.parts[0] + suffix)) continue;
      std::vector<StoredWeight> parts;
      for (const std::string& part : layer.parts) {
        parts.push_back(stored(denoiser, part + suffix));
        known.insert(part + suffix);
      }
      const bool is_gain = layer.bfl.ends_with("_norm") && suffix == ".weight";
      store.weights[layer.bfl + (is_gain ? ".scale" : suffix)] = layer.join(parts);
    }
  }
  refuse_others(denoiser, known);
  return store;
}

}  // namespace warploom::flux2
