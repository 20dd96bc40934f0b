#include "models/flux2/graphs.h"

#include <fmt/core.h>

#include "models/flux2/text_encoder.h"

namespace warploom::flux2 {
namespace {

Dim reference_size(std::string_view side, std::size_t index) {
  return fmt::format("{}.{}", side, index);
}

// An id is a position (time, row, column, place in the text). The compiler works out the RoPE
// tables from them once, when the graph is loaded.

Tensor text_ids() { return pad(unsqueeze(arange(prompt_tokens, DType::f32), 1), 1, 3, 0); }

Tensor image_ids(const Dim& rows, const Dim& columns, double time = 0) {
  const Dims grid{rows, columns, 1};
  const Tensor row = expand(reshape(arange(rows, DType::f32), {rows, 1, 1}), grid);
  const Tensor column = expand(reshape(arange(columns, DType::f32), {1, columns, 1}), grid);
  return reshape(concat({full(grid, time), row, column, full(grid, 0)}, 2), {rows * columns, 4});
}

Tensor reference_ids(const Form& form) {
  constexpr double spacing = 10;
  std::vector<Tensor> ids(form.references);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    ids[i] = image_ids(reference_size("rows", i), reference_size("columns", i),
                       spacing * static_cast<double>(i + 1));
  }
  return concat(ids, 0);
}

Tokens references_input(const DenoiserConfig& c, const Form& form) {
  const Tensor ids = reference_ids(form);
  return {input("references", DType::f32, {1, ids.dim(0), c.in_channels}), ids};
}

std::string cache_name(std::size_t block, std::string_view half) {
  return fmt::format("cache.{}.{}", block, half);
}

std::vector<KeysValues> cache_inputs(const DenoiserConfig& c, const Dim& tokens, DType dtype) {
  std::vector<KeysValues> caches(c.dual_blocks + c.single_blocks);
  for (std::size_t i = 0; i < caches.size(); ++i) {
    const auto port = [&](std::string_view half) {
      const Dims shape = {1, c.heads, tokens, c.head_width};
      return cast(input(cache_name(i, half), dtype, shape), DType::f32);
    };
    caches[i] = {port("key"), port("value")};
  }
  return caches;
}

}  // namespace

std::int64_t Layout::reference_tokens() const {
  std::int64_t tokens = 0;
  for (const Grid& grid : references) tokens += grid.area();
  return tokens;
}

NamedSizes sizes_of(Grid tokens) { return {{"rows", tokens.rows}, {"columns", tokens.columns}}; }

NamedSizes sizes_of(const Layout& layout) {
  NamedSizes sizes = sizes_of(layout.image);
  for (std::size_t i = 0; i < layout.references.size(); ++i) {
    for (const auto& [side, size] : sizes_of(layout.references[i]))
      sizes[to_string(reference_size(side, i))] = size;
  }
  return sizes;
}

Graph step_graph(const Denoiser& denoiser, const Form& form, DType cache_type) {
  const DenoiserConfig& c = denoiser.config();
  Tensor ids = image_ids("rows", "columns");
  const Dim tokens = ids.dim(0), prompts = form.prompts();
  const Tensor latents = state("latents", DType::f32, {1, 1, tokens, c.in_channels});
  const Tensor sigma = input("sigma", DType::f32, {1});
  const Tensor next_sigma = input("next_sigma", DType::f32, {1});
  const Tensor guidance = input("guidance", DType::f32, {1});
  const Tensor text = input("prompt_embeds", DType::f32, {prompts, prompt_tokens, c.text_width});

  Tensor x = reshape(latents, {1, tokens, c.in_channels});
  std::vector<KeysValues> caches;
  if (form.caches) {
    caches = cache_inputs(c, reference_ids(form).dim(0), cache_type);
  } else if (form.references > 0) {
    const Tokens references = references_input(c, form);
    x = concat({x, references.values}, 1);
    ids = concat({ids, references.ids}, 0);
  }

  Tensor v = denoiser.velocity({expand(x, {prompts, x.dim(1), x.dim(2)}), ids}, {text, text_ids()},
                               denoiser.embed_time({sigma, guidance}), caches);
  v = slice(v, 1, 0, tokens);
  if (form.contrasts) {
    const Tensor wanted = slice(v, 0, 0, 1), unwanted = slice(v, 0, 1, 2);
    v = unwanted + guidance * (wanted - unwanted);
  }
  const Tensor next = latents + (next_sigma - sigma) * v;
  return Graph()
      .declare(guidance)
      .update(cache_write(latents, next, full({1}, 0, DType::i32)))
      .output("probe", sum(next, {-1}));
}

Graph cache_graph(const Denoiser& denoiser, const Form& form, DType cache_type) {
  const Tensor guidance = input("guidance", DType::f32, {1});
  const Tokens references = references_input(denoiser.config(), form);
  const std::vector<KeysValues> caches =
      denoiser.keys_of(references, denoiser.embed_time({full({1}, 0), guidance}));
  Graph graph;
  for (std::size_t i = 0; i < caches.size(); ++i) {
    graph.output(cache_name(i, "key"), cast(caches[i].keys, cache_type))
        .output(cache_name(i, "value"), cast(caches[i].values, cache_type));
  }
  return graph.declare(guidance);
}

Coder encoder_of(const Vae& vae) {
  const auto input_for = [vae](const Dim& rows, const Dim& columns) {
    const std::int64_t side = vae.config().token_pixels();
    return input("input", DType::u8, {rows * side, columns * side, 3});
  };
  const auto enter = [](const Tensor& pixels) {
    return unsqueeze(transpose(cast(pixels, DType::f32) / 127.5 - 1, {2, 0, 1}), 0);
  };
  const auto leave = [vae](const Tensor& latents) {
    const Tensor batch = vae.to_tokens(latents);
    const Tensor tokens = reshape(batch, {batch.dim(1), batch.dim(2), batch.dim(3)});
    return Graph().output("output", tokens).output("probe", sum(tokens, {-1}));
  };
  return {input_for, enter, vae.encoder(), leave};
}

Coder decoder_of(const Vae& vae) {
  const auto input_for = [vae](const Dim& rows, const Dim& columns) {
    return input("input", DType::f32, {rows, columns, vae.config().token_channels()});
  };
  const auto enter = [vae](const Tensor& tokens) { return vae.from_tokens(unsqueeze(tokens, 0)); };
  const auto leave = [](const Tensor& image) {
    const Tensor colours = reshape(transpose(image, {0, 2, 3, 1}), {image.dim(2), image.dim(3), 3});
    const Tensor levels = round(minimum(maximum(colours / 2 + 0.5, 0), 1) * 255);
    return Graph().output("output", cast(levels, DType::u8)).output("probe", sum(colours, {1, 2}));
  };
  return {input_for, enter, vae.decoder(), leave};
}

}  // namespace warploom::flux2
