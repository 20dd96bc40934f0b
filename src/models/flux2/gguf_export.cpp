#include "models/flux2/gguf_export.h"

#include <fmt/core.h>

#include "base/files.h"
#include "models/flux2/denoiser.h"
#include "models/flux2/names.h"
#include "models/flux2/source.h"

namespace warploom::flux2 {

formats::GgufContents describe_for_gguf(const Checkpoint& source, const Reporter& reporter) {
  const Part part = open_denoiser(source);
  const Denoiser checks_the_shapes(DenoiserConfig(part.config), part.weights);

  formats::GgufContents contents;
  contents.metadata.set("general.architecture", std::string("flux"));
  const std::string carried(formats::gguf_file_prefix);
  contents.metadata.set(carried + "config.json", part.json);
  // Only this says whether the model is distilled.
  if (const auto index = source.optional_file("model_index.json")) {
    contents.metadata.set(carried + "model_index.json", read_text_file(*index));
  }
  for (const auto& [name, weight] : to_bfl_names(part.weights).weights) {
    // Other readers want vectors in f32.
    const TensorType& stored = weight.type();
    const bool keeps_type = stored.shape.size() > 1 && !is_quantised(stored.dtype);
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
