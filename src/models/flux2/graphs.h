#pragma once

// The graphs that the pipeline runs. Each has an output "probe" of sums, which are finite only if
// its whole result is.

#include <string>
#include <vector>

#include "models/flux2/denoiser.h"
#include "models/flux2/tiles.h"
#include "models/flux2/vae.h"

namespace warploom::flux2 {

/// All that decides the shapes of a run. Sizes are in tokens.
struct Layout {
  bool operator==(const Layout&) const = default;

  std::int64_t prompts() const { return contrasts ? 2 : 1; }
  std::int64_t reference_tokens() const;

  Grid image;
  std::vector<Grid> references;
  bool contrasts = false;  ///< Classifier-free guidance: a second prompt says what to avoid.
  bool caches = false;     ///< The kv variant: the references pass through the network once.
};

/// Equal only for equal layouts.
std::string key_of(const Layout& layout);

/// One Euler step from "sigma" to "next_sigma", in place on the state "latents" [1, 1, tokens,
/// channels]. It also reads "prompt_embeds" and "guidance"; and "references", or else the outputs
/// of `cache_graph`.
Graph step_graph(const Denoiser& denoiser, const Layout& layout, DType cache_type);

/// From "references" [1, tokens, channels] and "guidance" to each block's keys and values. It has
/// no probe.
Graph cache_graph(const Denoiser& denoiser, const Layout& layout, DType cache_type);

/// One half of the VAE, between pixels, u8 [height, width, 3], and tokens [rows, columns,
/// channels].
struct Coder {
  /// From "input" to "output", in one piece.
  Graph graph(Grid tokens) const { return leave(apply_all(blocks, enter(input_for(tokens)))); }

  std::function<Tensor(Grid tokens)> input_for;
  std::function<Tensor(const Tensor&)> enter;  ///< From the input to what the first block takes.
  std::vector<VaeBlock> blocks;
  std::function<Graph(const Tensor&)> leave;
};

Coder encoder_of(const Vae& vae);
Coder decoder_of(const Vae& vae);

}  // namespace warploom::flux2
