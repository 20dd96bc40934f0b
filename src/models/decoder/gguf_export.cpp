#include "models/decoder/gguf_export.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "models/common/loading.h"
#include "models/decoder/config.h"
#include "models/decoder/gguf_names.h"
#include "models/decoder/network.h"
#include "models/decoder/rope.h"
#include "text/gguf_export.h"
#include "warploom/nn.h"

namespace warploom::decoder {
namespace {

Config object_or(const Config& config, std::string_view key, const Config& fallback) {
  return config.contains(key) ? config.object(key) : fallback;
}

/// Some checkpoints store a tied weight under both of its names.
bool are_equal(const Array& a, const Array& b) {
  constexpr std::size_t step = 8 << 20;
  bool equal = a.type() == b.type();
  if (a.bytes().data() == b.bytes().data()) return equal;
  for (std::size_t at = 0; equal && at < a.bytes().size(); at += step) {
    equal = std::memcmp(&a.bytes()[at], &b.bytes()[at], std::min(step, a.bytes().size() - at)) == 0;
    a.evict();
    b.evict();
  }
  return equal;
}

/// Empty for a family that is not written as llama.cpp writes it.
std::string architecture_for(const DecoderConfig& c) {
  const std::string& type = c.model_type;
  if (type == "gemma3_text" && c.is_causal) return "gemma3";
  if (c.vision != nullptr) return "";
  if (type == "llama" || type == "mistral" || type == "ministral") return "llama";
  return type == "qwen2" || type == "qwen3" ? type : "";
}

class Exporter {
 public:
  Exporter(const Checkpoint& source, const Reporter& reporter)
      : source_(source),
        reporter_(reporter),
        c_(source.config()),
        text_(object_or(source.config(), "text_config", source.config())) {
    architecture_ = architecture_for(c_);
  }

  formats::GgufContents run() && {
    contents_.metadata.set("general.architecture", architecture_);
    add_sizes();
    add_rope();
    add_windows();
    if (is_gemma()) add_gemma();
    add_sampling();
    add_tokenizer();
    add_tensors();
    if (c_.vision != nullptr) {
      reporter_.warn(fmt::format("the file has no image encoder; for images, give {} as its mmproj",
                                 source_.name()));
    }
    return std::move(contents_);
  }

 private:
  bool is_gemma() const { return architecture_ == "gemma3"; }

  void set(std::string_view key, formats::GgufValue value) {
    contents_.metadata.set(fmt::format("{}.{}", architecture_, key), std::move(value));
  }
  void set_size(std::string_view key, std::int64_t size) {
    set(key, static_cast<std::uint32_t>(size));
  }
  void set_number(std::string_view key, double number) { set(key, static_cast<float>(number)); }

  [[noreturn]] void refuse(std::string_view what) const {
    fail(ErrorKind::unsupported,
         "{} has {}, which a GGUF file of the architecture {} cannot express; use --quantize on "
         "the model as it is",
         text_.origin(), what, architecture_);
  }

  void warn_ignored(std::string_view what) const {
    reporter_.warn(fmt::format("the file records {}, which llama.cpp ignores", what));
  }

  void add_sizes() {
    const bool is_usual = c_.activation == (is_gemma() ? "gelu_pytorch_tanh" : "silu");
    if (!is_usual) refuse(fmt::format("the activation '{}'", c_.activation));
    set_size("vocab_size", c_.vocabulary);
    set_size("context_length", c_.positions);
    set_size("embedding_length", c_.width);
    set_size("feed_forward_length", c_.mlp_width);
    set_size("block_count", std::ssize(c_.layers));
    set_size("attention.head_count", c_.heads);
    set_size("attention.head_count_kv", c_.kv_heads);
    set_size("attention.key_length", c_.head_width);
    set_size("attention.value_length", c_.head_width);
    set_size("rope.dimension_count", c_.head_width);
    set_number("attention.layer_norm_rms_epsilon", c_.epsilon);
  }

  void add_rope() {
    const DecoderConfig::Rope& rope = c_.ropes.at("");
    const Config all = object_or_empty(text_, "rope_parameters");
    const Config parameters = object_or(all, "full_attention", all);
    const Config scaling = object_or(text_, "rope_scaling", parameters);
    const double base = scaling.number(
        "rope_theta",
        parameters.number("rope_theta", text_.number("rope_theta", is_gemma() ? 1e6 : 1e4)));
    set_number("rope.freq_base", base);
    if (rope.scaling == "llama3" && architecture_ == "llama") {
      std::vector<float> divisors = rope_frequencies(c_.head_width, base);
      std::ranges::transform(divisors, rope.frequencies, divisors.begin(), std::divides());
      contents_.tensors.push_back({"rope_freqs.weight", {Array({c_.head_width / 2}, divisors)}});
    } else if (rope.scaling == "linear") {
      set("rope.scaling.type", rope.scaling);
      set_number("rope.scaling.factor", scaling.number("factor"));
    } else if (rope.scaling == "yarn") {
      add_yarn(scaling, rope.magnitude);
    } else if (rope.scaling != "default") {
      refuse(fmt::format("the RoPE scaling '{}'", rope.scaling));
    }
  }

  void add_yarn(const Config& scaling, double magnitude) {
    const std::int64_t trained = scaling.integer("original_max_position_embeddings", c_.positions);
    const double factor = scaling.number("factor", static_cast<double>(c_.positions) / trained);
    set("rope.scaling.type", std::string("yarn"));
    set_number("rope.scaling.factor", factor);
    set_size("rope.scaling.original_context_length", trained);
    const double fast = scaling.number("beta_fast", 32), slow = scaling.number("beta_slow", 1);
    const bool truncate = scaling.boolean("truncate", true);
    if (fast == 32 && slow == 1 && truncate && std::abs(magnitude - yarn_growth(factor)) < 1e-9)
      return;
    set_number("rope.scaling.yarn_beta_fast", fast);
    set_number("rope.scaling.yarn_beta_slow", slow);
    set("rope.scaling.yarn_truncate", truncate);
    set_number("rope.scaling.yarn_attn_factor", magnitude);
    warn_ignored("YaRN settings other than the usual ones");
  }

  void add_windows() {
    std::int64_t window = 0;
    std::vector<std::int32_t> slides;
    for (const DecoderConfig::Layer& layer : c_.layers) {
      window = std::max(window, layer.window);
      slides.push_back(layer.window > 0 ? 1 : 0);
    }
    if (window == 0) return;
    set_size("attention.sliding_window", window);
    // Older readers know only a period, so a list is written just where no period fits.
    const std::int64_t period = std::ranges::find(slides, 0) - slides.begin() + 1;
    bool is_periodic = true;
    for (std::int64_t i = 0; i < std::ssize(slides); ++i) {
      is_periodic = is_periodic && (slides[i] == 0) == ((i + 1) % period == 0);
    }
    if (is_periodic) {
      set_size("attention.sliding_window_pattern", period);
    } else {
      set("attention.sliding_window_pattern", slides);
    }
    if (!is_gemma() && window < c_.positions) warn_ignored("a sliding window");
  }

  void add_gemma() {
    const Config local =
        object_or_empty(object_or_empty(text_, "rope_parameters"), "sliding_attention");
    if (c_.ropes.at("local").scaling != "default") refuse("RoPE scaling in its sliding layers");
    set_number("rope.freq_base_swa",
               local.number("rope_theta", text_.number("rope_local_base_freq", 1e4)));
    if (c_.logit_cap != 0) set_number("final_logit_softcapping", c_.logit_cap);
    const std::int64_t assumed = c_.layers.size() == 62 ? c_.width / c_.heads : c_.head_width;
    if (std::abs(c_.attention_scale * std::sqrt(assumed) - 1) > 1e-6) {
      set_number("attention.scale", c_.attention_scale);
      warn_ignored("the model's query_pre_attn_scalar");
    }
  }

  /// To a reader, any of the keys but the penalty asks for sampling.
  void add_sampling() {
    const Config file =
        source_.optional_config("generation_config.json").value_or(source_.config());
    const auto copy = [&](const char* from, const char* to) {
      if (!file.contains(from)) return;
      contents_.metadata.set(fmt::format("general.sampling.{}", to),
                             static_cast<float>(file.number(from)));
    };
    copy("repetition_penalty", "penalty_repeat");
    if (!file.boolean("do_sample", false)) return;
    contents_.metadata.set("general.sampling.temp",
                           static_cast<float>(file.number("temperature", 1)));
    copy("top_p", "top_p");
    copy("min_p", "min_p");
    if (file.contains("top_k")) {
      contents_.metadata.set("general.sampling.top_k",
                             static_cast<std::int32_t>(file.integer("top_k")));
    }
  }

  void add_tokenizer() {
    if (source_.optional_file("tokenizer.json") || source_.optional_file("vocab.json")) {
      text::add_tokenizer_metadata(source_, contents_.metadata);
      return;
    }
    contents_.metadata.set("tokenizer.ggml.model", std::string("none"));
    reporter_.warn(fmt::format("{} has no tokenizer.json, so the file will take only token ids",
                               source_.name()));
  }

  void add_tensor(const std::string& name, const Weights& place) {
    formats::GgufTensor tensor{name_to_gguf(architecture_, name).value_or(name),
                               place.store().at(place.scope())};
    if (name.ends_with("norm.weight")) tensor.offset = static_cast<float>(c_.gain_offset);
    const bool is_rotated =
        name.find(".q_proj.") != name.npos || name.find(".k_proj.") != name.npos;
    if (is_rotated && architecture_ == "llama") tensor.interleaved_run = c_.head_width;
    contents_.tensors.push_back(std::move(tensor));
  }

  void add_tensors() {
    const Scopes scopes = DecoderNetwork(c_, source_.weights()).scopes();
    add_tensor("model.embed_tokens.weight", scopes.embedding / "weight");
    constexpr std::string_view prefix = "model.";
    for (const auto& [name, shape] : DecoderNetwork::weight_shapes(c_)) {
      if (!name.starts_with(prefix) || name.ends_with("embed_tokens.weight")) continue;
      add_tensor(name, scopes.body / name.substr(prefix.size()));
    }
    if (!c_.tied_embeddings ||
        !are_equal(scopes.head.array("weight"), scopes.embedding.array("weight"))) {
      add_tensor("lm_head.weight", scopes.head / "weight");
    }
  }

  const Checkpoint& source_;
  const Reporter& reporter_;
  DecoderConfig c_;
  Config text_;
  std::string architecture_;
  formats::GgufContents contents_;
};

}  // namespace

std::optional<formats::GgufContents> describe_for_llama_cpp(const Checkpoint& source,
                                                            const Reporter& reporter) {
  if (architecture_for(DecoderConfig(source.config())).empty()) return std::nullopt;
  return Exporter(source, reporter).run();
}

}  // namespace warploom::decoder
