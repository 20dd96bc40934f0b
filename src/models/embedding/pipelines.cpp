#include "models/embedding/pipelines.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "base/fail.h"
#include "base/utf8.h"
#include "models/common/loading.h"
#include "models/common/long_text.h"
#include "text/unicode.h"

namespace warploom::embedding {
namespace {

/// How much a model reads, and what becomes of texts that are longer.
struct Limit {
  Limit(const Checkpoint& checkpoint, const TextEncoder& encoder, const ModelOptions& options,
        std::size_t frame)
      : tokens(read_max_tokens(checkpoint, encoder.positions, options.context)),
        positions(encoder.positions),
        room(tokens - static_cast<std::int64_t>(frame)) {
    if (room < 1)
      reject("a context of {} leaves no room beside the model's {} special tokens", tokens, frame);
  }

  /// `is_cut` has an entry for each text, and `what` is their name.
  void report(const std::vector<char>& is_cut, std::string_view what, bool truncates,
              const Reporter& reporter) const {
    const auto count = std::ranges::count(is_cut, 1);
    if (count == 0) return;
    const std::string problem =
        fmt::format("{} {} of {}{} longer than the {} tokens that the model reads", what,
                    std::ranges::find(is_cut, 1) - is_cut.begin() + 1, is_cut.size(),
                    count == 1 ? " is" : fmt::format(", and {} more, are", count - 1), tokens);
    if (truncates) return reporter.warn(problem + "; the rest is left out");
    reject(
        "{}; split {}{}, or ask for truncation", problem, count == 1 ? "it" : "them",
        tokens < positions ? fmt::format(", raise the context to as much as {}", positions) : "");
  }

  std::int64_t tokens, positions, room;
};

void require_utf8(std::span<const std::string> texts, std::string_view what) {
  const auto broken =
      std::ranges::find_if_not(texts, [](const std::string& text) { return is_utf8(text); });
  if (broken != texts.end())
    reject("{} {} of {} is not valid UTF-8", what, broken - texts.begin() + 1, texts.size());
}

/// The first `dimensions` of each row, which then get length 1 if asked.
Array finished(const Array& vectors, std::int64_t dimensions, bool normalises) {
  const std::int64_t rows = vectors.shape()[0], width = vectors.shape()[1];
  Array result(DType::f32, {rows, dimensions});
  auto to = result.mutable_values<float>().begin();
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::span kept = vectors.values<float>().subspan(row * width, dimensions);
    const double length =
        normalises ? std::sqrt(std::inner_product(kept.begin(), kept.end(), kept.begin(), 0.0)) : 1;
    const auto scale = static_cast<float>(1 / std::max(length, 1e-12));
    to = std::ranges::transform(kept, to, [&](float value) { return value * scale; }).out;
  }
  return result;
}

class EmbeddingPipeline final : public Embedder {
 public:
  EmbeddingPipeline(const Checkpoint& checkpoint, const TextEncoder& encoder, Pooling usual,
                    const Device& device, const ModelOptions& options)
      : tokenizer_(checkpoint),
        modules_(checkpoint, usual),
        limit_(checkpoint, encoder, options, tokenizer_.frame({}).size()),
        batcher_(encoder, modules_, device, options) {}

  Embeddings embed(std::span<const std::string> texts, const EmbedOptions& options) const override {
    if (options.dimensions < 0 || options.dimensions > batcher_.outputs()) {
      reject("the model's vectors have {} dimensions, so it cannot give {}", batcher_.outputs(),
             options.dimensions);
    }
    const std::string prompt = prompt_of(options);
    require_utf8(texts, "text");
    std::vector<char> is_cut(texts.size());
    const std::vector<TypedTokens> tokens = batcher_.tokenize(texts.size(), [&](std::size_t i) {
      std::vector<TokenId> ids =
          encode(prompt + std::string(ample_start(tokenizer_, texts[i], limit_.tokens)));
      is_cut[i] = static_cast<char>(std::ssize(ids) > limit_.room);
      if (is_cut[i] != 0) ids.resize(limit_.room);
      return TypedTokens{tokenizer_.frame(ids)};
    });
    limit_.report(is_cut, "text", options.truncate, options.reporter);
    Embeddings result;
    for (const TypedTokens& text : tokens) {
      if (text.ids.empty())
        reject("text {} of {} is empty, and this model adds no tokens of its own",
               &text - tokens.data() + 1, texts.size());
      result.tokens += std::ssize(text.ids);
    }
    result.vectors = finished(batcher_(tokens, skipped_tokens(prompt), options.reporter),
                              options.dimensions > 0 ? options.dimensions : dimensions(),
                              options.normalize.value_or(modules_.normalises));
    return result;
  }

  std::int64_t dimensions() const override {
    return modules_.dimensions > 0 ? std::min(modules_.dimensions, batcher_.outputs())
                                   : batcher_.outputs();
  }

  std::int64_t max_tokens() const override { return limit_.tokens; }

 private:
  std::vector<TokenId> encode(const std::string& text) const {
    return tokenizer_.encode(modules_.lowers_case ? text::lower_case(text) : text);
  }

  std::string prompt_of(const EmbedOptions& options) const {
    if (options.prompt && !options.prompt_name.empty())
      reject("give a prompt or the name of one, not both");
    if (options.prompt) return *options.prompt;
    const std::string& name =
        options.prompt_name.empty() ? modules_.default_prompt : options.prompt_name;
    if (name.empty()) return "";
    if (modules_.prompts.contains(name)) return modules_.prompts.at(name);
    reject("the model has no prompt named '{}'; {}", name,
           modules_.prompts.empty()
               ? "its files list none, so give the prompt's text"
               : fmt::format("it has: {}", fmt::join(std::views::keys(modules_.prompts), ", ")));
  }

  /// Those that pooling leaves out: the prompt, and what the tokenizer puts before it.
  std::int32_t skipped_tokens(const std::string& prompt) const {
    if (modules_.pools_prompt || prompt.empty()) return 0;
    const std::vector<TokenId> ids = tokenizer_.frame(encode(prompt));
    return static_cast<std::int32_t>(ids.size()) -
           (!ids.empty() && tokenizer_.is_special(ids.back()) ? 1 : 0);
  }

  Tokenizer tokenizer_;
  Modules modules_;
  Limit limit_;
  TextBatcher batcher_;
};

/// sentence-transformers has named it in three places over time.
Activation score_activation(const Checkpoint& checkpoint) {
  const Config config = checkpoint.optional_config("config.json").value_or(Config());
  const std::string older =
      object_or_empty(config, "sentence_transformers")
          .string("activation_fn",
                  config.string("sbert_ce_default_activation_function", "Sigmoid"));
  const Config own =
      checkpoint.optional_config("config_sentence_transformers.json").value_or(config);
  return torch_activation(own.string("activation_fn", older), own);
}

class RerankingPipeline final : public Reranker {
 public:
  RerankingPipeline(const Checkpoint& checkpoint, const TextEncoder& encoder,
                    const std::function<Tensor(const Tensor&)>& classify, const Device& device,
                    const ModelOptions& options)
      : tokenizer_(checkpoint),
        limit_(checkpoint, encoder, options, tokenizer_.frame({}, {}).ids.size()),
        batcher_(
            encoder,
            [&](const PackedTexts& texts, const Tensor& features, const Tensor& /*skipped*/) {
              return score_activation(checkpoint)(classify(texts.at(features, 0)));
            },
            device, options) {}

  std::vector<RankedDocument> rerank(std::string_view query, std::span<const std::string> documents,
                                     const RerankOptions& options) const override {
    if (!is_utf8(query)) reject("the query is not valid UTF-8");
    require_utf8(documents, "document");
    const std::vector<TokenId> asked = encode(query);
    std::vector<char> is_cut(documents.size());
    const std::vector<TypedTokens> pairs = batcher_.tokenize(documents.size(), [&](std::size_t i) {
      const std::vector<TokenId> document = encode(documents[i]);
      const auto [first, second] = shares(std::ssize(asked), std::ssize(document));
      is_cut[i] = static_cast<char>(first + second < std::ssize(asked) + std::ssize(document));
      return tokenizer_.frame(std::span(asked).first(first), std::span(document).first(second));
    });
    limit_.report(is_cut, "with the query, document", options.truncate, options.reporter);
    const Array scores = batcher_(pairs, 0, options.reporter);
    std::vector<RankedDocument> ranking;
    for (const float score : scores.values<float>())
      ranking.push_back({std::ssize(ranking), score});
    std::ranges::stable_sort(ranking, std::greater(), &RankedDocument::score);
    return ranking;
  }

 private:
  std::vector<TokenId> encode(std::string_view text) const {
    return tokenizer_.encode(ample_start(tokenizer_, text, limit_.tokens));
  }

  /// How many tokens each text of a pair keeps. The shorter has up to half of the room.
  std::pair<std::int64_t, std::int64_t> shares(std::int64_t first, std::int64_t second) const {
    const std::int64_t shorter = std::min({first, second, limit_.room / 2});
    const std::int64_t longer = std::min(std::max(first, second), limit_.room - shorter);
    return first <= second ? std::pair(shorter, longer) : std::pair(longer, shorter);
  }

  Tokenizer tokenizer_;
  Limit limit_;
  TextBatcher batcher_;
};

}  // namespace

std::shared_ptr<Embedder> make_embedder(const Checkpoint& checkpoint, const TextEncoder& encoder,
                                        Pooling usual, const Device& device,
                                        const ModelOptions& options) {
  return std::make_shared<EmbeddingPipeline>(checkpoint, encoder, usual, device, options);
}

std::shared_ptr<Reranker> make_reranker(const Checkpoint& checkpoint, const TextEncoder& encoder,
                                        const std::function<Tensor(const Tensor&)>& classify,
                                        const Device& device, const ModelOptions& options) {
  return std::make_shared<RerankingPipeline>(checkpoint, encoder, classify, device, options);
}

}  // namespace warploom::embedding
