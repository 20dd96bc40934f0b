#include "models/flux2/gguf_export.h"

#include <fmt/core.h>

#include "models/flux2/denoiser.h"
#include "models/flux2/names.h"
#include "models/flux2/recipe.h"
#include "models/flux2/source.h"

namespace warploom::flux2 {

formats::GgufContents describe_for_gguf(const Checkpoint& source, const Reporter& reporter) {
  const Part part = open_denoiser(source);
  const Denoiser denoiser(DenoiserConfig(part.config), part.weights);  // It checks the shapes.

  formats::GgufContents contents;
  contents.metadata.set("general.architecture", std::string("flux"));
  const std::string carried(formats::gguf_file_prefix);
  contents.metadata.set(carried + "config.json", part.json);
  // Only this says which klein it is.
  const std::string_view variant = denoiser.config().embeds_guidance ? "" : variant_of(source);
  if (!variant.empty()) {
    contents.metadata.set(
        carried + "model_index.json",
        fmt::format(R"({{"_class_name": "Flux2Klein{}Pipeline", "is_distilled": {}}})",
                    variant == "kv" ? "KV" : "", variant != "base"));
  }
  for (const auto& [name, weight] : to_bfl_names(part.weights).weights) {
    // Other readers want vectors in f32.
    const TensorType& stored = weight.type();
    const bool keeps_type =
        stored.shape.size() > 1 && !is_quantised(stored.dtype) && stored.dtype != DType::f64;
    contents.tensors.push_back({name, weight, keeps_type ? stored.dtype : DType::f32});
  }
  if (pipeline_folder(source, text_part)) {
    reporter.warn(fmt::format(
        "the file gets the denoiser alone; to use it, add --text-encoder and --vae, for which {} "
        "will do",
        source.name()));
  }
  return contents;
}

}  // namespace warploom::flux2
