#include "models/whisper/config.h"

#include "base/fail.h"
#include "models/common/loading.h"
#include "warploom/nn.h"
#include "warploom/whisper.h"

namespace warploom {
namespace {

WhisperConfig::Stack read_stack(const Config& config, const std::string& name, std::int64_t width,
                                std::int64_t positions) {
  const std::int64_t heads = read_size(config, name + "_attention_heads", 6);
  if (width % heads != 0) {
    fail(ErrorKind::bad_data, "{}: 'd_model' is {}, which {} {} heads do not divide",
         config.origin(), width, heads, name);
  }
  return {.layers = read_size(config, name + "_layers", 4, 1024),
          .heads = heads,
          .mlp_width = read_size(config, name + "_ffn_dim", 1536),
          .positions = positions};
}

}  // namespace

// The fallbacks are those of transformers, whose older versions left defaults out of the file.
// "scale_embedding" is not read: transformers computes the scale and never applies it.
WhisperConfig::WhisperConfig(const Config& config) {
  const std::string type = config.string("model_type", "");
  if (type != "whisper") {
    fail(ErrorKind::bad_data,
         "{} does not describe a Whisper model: its model_type is {}. Use a checkpoint in the "
         "layout of transformers, such as {}",
         config.origin(), type.empty() ? "missing" : fmt::format("'{}'", type),
         Whisper::default_model);
  }
  width = read_size(config, "d_model", 384);
  mel_bins = read_size(config, "num_mel_bins", 80);
  vocabulary = read_size(config, "vocab_size", 51865);
  encoder = read_stack(config, "encoder", width, read_size(config, "max_source_positions", 1500));
  decoder = read_stack(config, "decoder", width, read_size(config, "max_target_positions", 448));
  activation = config.string("activation_function", "gelu");
  tied_embeddings = config.boolean("tie_word_embeddings", true);
  activation_named(activation);  // Refuses an unknown one before any weight is fetched.
}

}  // namespace warploom
