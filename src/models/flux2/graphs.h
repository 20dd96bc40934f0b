#pragma once

// The graphs that the pipeline runs. Each has an output "probe" of sums, which are finite only if
// its whole result is. Their sizes are named as `sizes_of` names them.

#include <vector>

#include "models/flux2/denoiser.h"
#include "models/flux2/tiles.h"
#include "models/flux2/vae.h"

namespace warploom::flux2 {

/// What decides a run's graphs, apart from their sizes.
struct Form {
  bool operator==(const Form&) const = default;

  std::int64_t prompts() const { return contrasts ? 2 : 1; }

  std::size_t references = 0;
  bool contrasts = false, caches = false;
};

/// All that decides the shapes of a run. Sizes are in tokens.
struct Layout {
  bool operator==(const Layout&) const = default;

  Form form() const { return {references.size(), contrasts, caches}; }
  std::int64_t prompts() const { return form().prompts(); }
  std::int64_t reference_tokens() const;

  Grid image;
  std::vector<Grid> references;
  bool contrasts = false;  ///< Classifier-free guidance: a second prompt says what to avoid.
  bool caches = false;     ///< The kv variant: the references pass through the network once.
};

/// "rows" and "columns"; for the references of a layout, "rows.0" and so on.
NamedSizes sizes_of(Grid tokens);
NamedSizes sizes_of(const Layout& layout);

/// One Euler step from "sigma" to "next_sigma", in place on the state "latents" [1, 1, tokens,
/// channels]. It also reads "prompt_embeds" and "guidance"; and "references", or else the outputs
/// of `cache_graph`.
Graph step_graph(const Denoiser& denoiser, const Form& form, DType cache_type);

/// From "references" [1, tokens, channels] and "guidance" to each block's keys and values. It has
/// no probe.
Graph cache_graph(const Denoiser& denoiser, const Form& form, DType cache_type);

/// One half of the VAE, between pixels, u8 [height, width, 3], and tokens [rows, columns,
/// channels].
struct Coder {
  /// From "input" to "output", in one piece.
  Graph graph(const Dim& rows, const Dim& columns) const {
    return leave(apply_all(blocks, enter(input_for(rows, columns))));
  }

  std::function<Tensor(const Dim& rows, const Dim& columns)> input_for;  ///< In tokens.
  std::function<Tensor(const Tensor&)> enter;  ///< From the input to what the first block takes.
  std::vector<VaeBlock> blocks;
  std::function<Graph(const Tensor&)> leave;
};

Coder encoder_of(const Vae& vae);
Coder decoder_of(const Vae& vae);

}  // namespace warploom::flux2
