#pragma once

// The tasks of turning texts into vectors, and of ranking documents for a query. See
// docs/guides/embeddings.md.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/tasks.h"

namespace warploom {

struct EmbedOptions {
  /// What goes before each text: one of the model's own prompts, such as "query", or any text.
  /// With neither, it is the model's default prompt, if it has one.
  std::string prompt_name;
  std::optional<std::string> prompt;

  std::int64_t dimensions = 0;    ///< Keeps only the first so many; 0 keeps all.
  std::optional<bool> normalize;  ///< To length 1. By default, as the model's files say.
  bool truncate = false;          ///< Cuts a text that is too long, which is otherwise an error.
  Reporter reporter;
};

struct Embeddings {
  Array vectors;            ///< f32 [texts, dimensions]
  std::int64_t tokens = 0;  ///< That the model read, in all.
};

/// May be used from several threads.
class Embedder {
 public:
  virtual ~Embedder() = default;

  virtual Embeddings embed(std::span<const std::string> texts,
                           const EmbedOptions& options = {}) const = 0;

  virtual std::int64_t dimensions() const = 0;

  /// Of a text with its prompt and its special tokens.
  virtual std::int64_t max_tokens() const = 0;
};

struct RerankOptions {
  bool truncate =
      false;  ///< Cuts the longer of a pair that is too long, which is otherwise an error.
  Reporter reporter;
};

struct RankedDocument {
  std::int64_t index = 0;
  double score = 0;
};

/// May be used from several threads.
class Reranker {
 public:
  virtual ~Reranker() = default;

  /// All of the documents, best first. Those with equal scores keep their order.
  virtual std::vector<RankedDocument> rerank(std::string_view query,
                                             std::span<const std::string> documents,
                                             const RerankOptions& options = {}) const = 0;
};

/// For any kind of model that has the task. ModelOptions::context sets the most tokens.
std::shared_ptr<Embedder> open_embedder(const Checkpoint& checkpoint, const Device& device,
                                        const ModelOptions& options = {});
std::shared_ptr<Reranker> open_reranker(const Checkpoint& checkpoint, const Device& device,
                                        const ModelOptions& options = {});

}  // namespace warploom
