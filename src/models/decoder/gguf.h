#pragma once

#include "warploom/checkpoint.h"

namespace warploom::decoder {

/// A decoder's config and weights under transformers' keys and names, whatever its files' format.
///
/// A GGUF file's weights stay as they are stored, so it may add:
/// - the boolean "rope_interleaved": the rows of q and k are permuted to make RoPE pairs adjacent;
/// - the boolean "norm_offset_applied": Gemma's gains already hold 1 + w;
/// - the weight "model.rope_freqs.weight": one divisor for each RoPE frequency.
struct DecoderSource {
  Config config;
  Weights weights;
};

DecoderSource open_decoder_source(const Checkpoint& checkpoint);

/// Whether the checkpoint is a GGUF file in llama.cpp's conventions, and so has no config.json.
bool is_llama_cpp_file(const Checkpoint& checkpoint);

/// Throws for a model that cannot be run, as far as that shows without its weights.
void check_decoder_kind(const Checkpoint& checkpoint);

/// The config alone, for which a model in safetensors needs no weights.
Config read_decoder_config(const Checkpoint& checkpoint);

}  // namespace warploom::decoder
