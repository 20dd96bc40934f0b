#include <cmath>
#include <limits>

#include "base/fail.h"
#include "models/decoder/experts.h"
#include "models/decoder/families/families.h"
#include "models/decoder/rope.h"
#include "warploom/ops/sorting.h"

namespace warploom::decoder {
namespace {

/// Latent attention, and experts that are chosen within the best few groups.
class DeepSeekV3 final : public Family {
 public:
  DeepSeekV3(const Config& config, DecoderConfig& c)
      : query_rank_(config.is_null("q_lora_rank") ? 0 : read_size(config, "q_lora_rank", 1536)),
        plain_width_(read_size(config, "qk_nope_head_dim", 128)),
        value_width_(read_size(config, "v_head_dim", 128)),
        experts_(Experts{256, 8, 2048}.read(config, {.count = "n_routed_experts"}, c)),
        groups_(read_size(config, "n_group", 8, experts_.count)),
        chosen_groups_(read_size(config, "topk_group", 4, groups_)),
        shared_experts_(read_size(config, "n_shared_experts", 1)),
        dense_layers_(config.integer("first_k_dense_replace", 3)),
        normalises_(config.boolean("norm_topk_prob", true)),
        routed_scale_(config.number("routed_scaling_factor", 2.5)) {
    refuse_if(config.string("scoring_func", "sigmoid") != "sigmoid", config, "scoring_func");
    if (experts_.count % groups_ != 0 || experts_.count < 2 * groups_) {
      fail(ErrorKind::bad_data, "{}: the {} experts do not make {} equal groups of two or more",
           config.origin(), experts_.count, groups_);
    }
    const std::int64_t turned = read_size(config, "qk_rope_head_dim", 64, 1 << 16);
    read_sizes(config, {129280, 7168, 18432, 61, 128, 0, turned, 4096}, c);
    c.kv_heads = 1;
    c.head_width = turned;
    c.latent_width = read_size(config, "kv_lora_rank", 512, 1 << 16);
    c.draft_layers = std::clamp<std::int64_t>(config.integer("num_nextn_predict_layers", 1), 0, 64);
    c.names.matrix = "self_attn.o_proj";
    qkv_bias_ = output_bias_ = config.boolean("attention_bias", false);

    read_one_rope(config, c);
    if (config.boolean("rope_interleave", true)) c.rope_pairs = RopePairs::adjacent;
    const Config rope = rope_settings(config);
    const double growth = yarn_growth(rope.number("factor", 1), rope.number("mscale_all_dim", 0));
    c.attention_scale = growth * growth / std::sqrt(plain_width_ + turned);
  }

 private:
  static Tensor latent_norm(const Blocks& own, std::string_view name, const Tensor& x) {
    return RmsNorm(own.weights / name, x.size(-1), 1e-6)(x);
  }

  /// For each head: from its queries to the latent, and from the latent to its values.
  std::pair<Tensor, Tensor> head_matrices(const Blocks& own) const {
    const std::int64_t heads = own.c.heads, latent = own.c.latent_width;
    const Weights& w = own.weights;
    if (w.contains("k_b_proj.weight")) {
      return {swap_axes(w.tensor("k_b_proj.weight", {heads, latent, plain_width_}), 1, 2),
              swap_axes(w.tensor("v_b_proj.weight", {heads, value_width_, latent}), 1, 2)};
    }
    const std::int64_t each = plain_width_ + value_width_;
    const Tensor both =
        reshape(w.tensor("kv_b_proj.weight", {heads * each, latent}), {heads, each, latent});
    return {slice(both, 1, 0, plain_width_), swap_axes(slice(both, 1, plain_width_, each), 1, 2)};
  }

  /// x [batch, heads, tokens, in] by a matrix [in, out] for each head.
  static Tensor by_head(const Tensor& x, const Tensor& matrices) {
    const Tensor rows = reshape(swap_axes(x, 0, 1), {x.dim(1), -1, x.dim(3)});
    return swap_axes(reshape(matmul(rows, matrices), {x.dim(1), x.dim(0), x.dim(2), -1}), 0, 1);
  }

  // The heads' matrices go to the queries and the results, so only the latent is ever cached.
  Tensor self_attention(const Layer& layer, const Tensor& h) const override {
    const DecoderConfig& c = layer.c;
    const Blocks own = layer / "self_attn";
    const std::int64_t whole = plain_width_ + c.head_width, cached = c.latent_width + c.head_width;
    const Tensor narrow =
        query_rank_ == 0
            ? h
            : latent_norm(own, "q_a_layernorm", own.linear("q_a_proj", h, query_rank_, qkv_bias_));
    const Tensor q = split_heads(
        own.linear(query_rank_ == 0 ? "q_proj" : "q_b_proj", narrow, c.heads * whole), c.heads);
    const Tensor k = split_heads(own.linear("kv_a_proj_with_mqa", h, cached, qkv_bias_), 1);
    const auto [to_latent, to_values] = head_matrices(own);
    const Tensor queries = concat({by_head(slice(q, -1, 0, plain_width_), to_latent),
                                   layer.rotate(slice(q, -1, plain_width_, whole))},
                                  -1);
    const Tensor keys = concat({latent_norm(own, "kv_a_layernorm", slice(k, -1, 0, c.latent_width)),
                                layer.rotate(slice(k, -1, c.latent_width, cached))},
                               -1);
    const Tensor mixed = split_heads(layer.attend(queries, {keys}), c.heads);
    return own.linear("o_proj", merge_heads(by_head(mixed, to_values)), c.width, output_bias_);
  }

  Routing route(const Blocks& own, const Tensor& h) const {
    const Tensor scores = sigmoid(own.linear("gate", h, experts_.count));
    Tensor ranked = scores + own.weights.tensor("gate.e_score_correction_bias", {experts_.count});
    if (chosen_groups_ < groups_) {
      const Tensor grouped = reshape(ranked, {h.dim(0), h.dim(1), groups_, -1});
      const Tensor best = top_k(sum(top_k(grouped, 2).values, {-1}), chosen_groups_).indices;
      const Tensor is_open =
          sum(equal(unsqueeze(best, -2), unsqueeze(arange(groups_), -1)), {-1}, true) > 0;
      ranked =
          reshape(where(is_open, grouped, -std::numeric_limits<double>::infinity()), scores.dims());
    }
    const Tensor chosen = top_k(ranked, experts_.chosen).indices;
    const Tensor shares = take_along(scores, chosen, -1);
    return {chosen,
            (normalises_ ? shares / (sum(shares, {-1}, true) + 1e-20) : shares) * routed_scale_};
  }

  Tensor mlp(const Blocks& layer, std::int64_t index, const Tensor& h) const override {
    if (index < dense_layers_) return Family::mlp(layer, index, h);
    const Blocks own = layer / "mlp";
    return experts_(own / "experts", h, route(own, h)) +
           own.gated_mlp(h, experts_.hidden * shared_experts_, false, "shared_experts");
  }

  std::int64_t query_rank_;
  std::int64_t plain_width_;  ///< The features of a head's queries that RoPE does not turn.
  std::int64_t value_width_;
  Experts experts_;
  std::int64_t groups_, chosen_groups_, shared_experts_, dense_layers_;
  bool normalises_;
  double routed_scale_;
};

}  // namespace

const FamilyType deepseek_v3{"deepseek_v3", read_as<DeepSeekV3>};

}  // namespace warploom::decoder
