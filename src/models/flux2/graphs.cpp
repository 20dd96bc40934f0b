#include "models/flux2/graphs.h"

#include <fmt/core.h>

#include "models/flux2/text_encoder.h"

namespace warploom::flux2 {
namespace {

/// Positions (time, row, column, place in the text). As constants, they let the compiler work out
/// the RoPE tables once, when the graph is loaded.
class Positions {
 public:
  Positions& text(std::int64_t tokens) {
    for (std::int64_t i = 0; i < tokens; ++i) add({0, 0, 0, i});
    return *this;
  }

  Positions& image(Grid grid, std::int64_t time = 0) {
    for (std::int64_t i = 0; i < grid.area(); ++i) {
      add({time, i / grid.columns, i % grid.columns, 0});
    }
    return *this;
  }

  Positions& references(const std::vector<Grid>& grids) {
    constexpr std::int64_t spacing = 10;
    for (std::int64_t i = 0; i < std::ssize(grids); ++i) image(grids[i], spacing * (i + 1));
    return *this;
  }

  Tensor ids() const { return constant(Array({std::ssize(values_) / 4, 4}, values_), "ids"); }

 private:
  void add(std::initializer_list<std::int64_t> position) {
    for (const std::int64_t value : position) values_.push_back(static_cast<float>(value));
  }

  std::vector<float> values_;
};

Tensor references_input(const DenoiserConfig& c, const Layout& layout) {
  return input("references", DType::f32, {1, layout.reference_tokens(), c.in_channels});
}

std::string cache_name(std::size_t block, std::string_view half) {
  return fmt::format("cache.{}.{}", block, half);
}

std::vector<KeysValues> cache_inputs(const DenoiserConfig& c, const Layout& layout, DType dtype) {
  std::vector<KeysValues> caches(c.dual_blocks + c.single_blocks);
  for (std::size_t i = 0; i < caches.size(); ++i) {
    const auto port = [&](std::string_view half) {
      const Shape shape = {1, c.heads, layout.reference_tokens(), c.head_width};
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

std::string key_of(const Layout& layout) {
  std::string text = fmt::format("{}x{} {} {}", layout.image.columns, layout.image.rows,
                                 layout.contrasts, layout.caches);
  for (const Grid& grid : layout.references) text += fmt::format(" {}x{}", grid.columns, grid.rows);
  return text;
}

Graph step_graph(const Denoiser& denoiser, const Layout& layout, DType cache_type) {
  const DenoiserConfig& c = denoiser.config();
  const std::int64_t tokens = layout.image.area(), prompts = layout.prompts();
  const Tensor latents = state("latents", DType::f32, {1, 1, tokens, c.in_channels});
  const Tensor sigma = input("sigma", DType::f32, {1});
  const Tensor next_sigma = input("next_sigma", DType::f32, {1});
  const Tensor guidance = input("guidance", DType::f32, {1});
  const Tensor text = input("prompt_embeds", DType::f32, {prompts, prompt_tokens, c.text_width});

  Tensor x = reshape(latents, {1, tokens, c.in_channels});
  Positions positions = Positions().image(layout.image);
  std::vector<KeysValues> caches;
  if (layout.caches) {
    caches = cache_inputs(c, layout, cache_type);
  } else if (!layout.references.empty()) {
    x = concat({x, references_input(c, layout)}, 1);
    positions.references(layout.references);
  }

  Tensor v = denoiser.velocity({expand(x, {prompts, x.size(1), x.size(2)}), positions.ids()},
                               {text, Positions().text(prompt_tokens).ids()},
                               denoiser.embed_time({sigma, guidance}), caches);
  v = slice(v, 1, 0, tokens);
  if (layout.contrasts) {
    const Tensor wanted = slice(v, 0, 0, 1), unwanted = slice(v, 0, 1, 2);
    v = unwanted + guidance * (wanted - unwanted);
  }
  const Tensor next = latents + (next_sigma - sigma) * v;
  return Graph()
      .declare(guidance)
      .update(cache_write(latents, next, full({1}, 0, DType::i32)))
      .output("probe", sum(next, {-1}));
}

Graph cache_graph(const Denoiser& denoiser, const Layout& layout, DType cache_type) {
  const Tensor guidance = input("guidance", DType::f32, {1});
  const Tokens references{references_input(denoiser.config(), layout),
                          Positions().references(layout.references).ids()};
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
  const auto input_for = [vae](Grid tokens) {
    const Grid size = tokens * vae.config().token_pixels();
    return input("input", DType::u8, {size.rows, size.columns, 3});
  };
  const auto enter = [](const Tensor& pixels) {
    return unsqueeze(transpose(cast(pixels, DType::f32) / 127.5 - 1, {2, 0, 1}), 0);
  };
  const auto leave = [vae](const Tensor& latents) {
    const Tensor batch = vae.to_tokens(latents);
    const Tensor tokens = reshape(batch, {batch.size(1), batch.size(2), -1});
    return Graph().output("output", tokens).output("probe", sum(tokens, {-1}));
  };
  return {input_for, enter, vae.encoder(), leave};
}

Coder decoder_of(const Vae& vae) {
  const auto input_for = [vae](Grid tokens) {
    return input("input", DType::f32, {tokens.rows, tokens.columns, vae.config().token_channels()});
  };
  const auto enter = [vae](const Tensor& tokens) { return vae.from_tokens(unsqueeze(tokens, 0)); };
  const auto leave = [](const Tensor& image) {
    const Tensor colours = reshape(transpose(image, {0, 2, 3, 1}), {image.size(2), -1, 3});
    const Tensor levels = round(minimum(maximum(colours / 2 + 0.5, 0), 1) * 255);
    return Graph().output("output", cast(levels, DType::u8)).output("probe", sum(colours, {1, 2}));
  };
  return {input_for, enter, vae.decoder(), leave};
}

}  // namespace warploom::flux2
