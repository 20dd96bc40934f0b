#pragma once

// What the files of sentence-transformers put around a network.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/gguf_writer.h"
#include "models/common/packed_texts.h"
#include "warploom/checkpoint.h"

namespace warploom::embedding {

enum class Pooling { first, max, mean, root_mean, weighted_mean, last };

struct Modules {
  /// From modules.json and the files that go with it, or from llama.cpp's metadata. With neither,
  /// there is only the `usual` pooling.
  Modules(const Checkpoint& checkpoint, Pooling usual);

  /// From the tokens' features to each text's vector, before any last normalisation.
  Tensor operator()(const PackedTexts& texts, const Tensor& features, const Tensor& skipped) const;

  std::vector<Pooling> poolings;  ///< Their results lie side by side.
  bool pools_prompt = true;
  std::vector<std::function<Tensor(const Tensor&)>> after_pooling;
  bool normalises = false;

  std::map<std::string, std::string> prompts;
  std::string default_prompt;  ///< Its name.
  std::int64_t dimensions = 0;
  bool lowers_case = false;
};

/// Whether the files say that the model is for embeddings.
bool has_pooling(const Checkpoint& checkpoint);

/// By the name of a class in torch.nn.
Activation torch_activation(std::string_view name, const Config& holder);

/// The most tokens that the files say the model reads, or else `wanted`, if that is not 0.
std::int64_t read_max_tokens(const Checkpoint& checkpoint, std::int64_t positions,
                             std::int64_t wanted);

/// Adds the modules' files and weights to a GGUF file of ours.
void carry_modules(const Checkpoint& source, formats::GgufContents& contents);

}  // namespace warploom::embedding
