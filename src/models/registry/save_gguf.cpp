#include <algorithm>

#include "base/cpus.h"
#include "base/fail.h"
#include "base/files.h"
#include "formats/gguf_reader.h"
#include "formats/gguf_types.h"
#include "formats/quantise_policy.h"
#include "models/embedding/modules.h"
#include "models/registry/registry.h"
#include "warploom/gguf.h"

namespace warploom {
namespace {

using formats::GgufContents;
using formats::GgufTensor;

GgufContents describe(const Checkpoint& source, const Reporter& reporter) {
  const registry::ModelKind* kind = registry::find_kind(source);
  if (kind != nullptr && kind->describe_for_gguf != nullptr) {
    if (auto contents = kind->describe_for_gguf(source, reporter)) return std::move(*contents);
  }
  if (!source.gguf()) return registry::describe_as_named(source, source.weights());
  GgufContents contents{formats::copy_gguf_metadata(source.weights().store().origin)};
  registry::carry_weights(source.weights(), "", contents);
  return contents;
}

void choose_types(std::vector<GgufTensor>& tensors, const GgufOptions& options) {
  std::optional<formats::QuantisePolicy> policy;
  if (is_quantised(options.type)) policy.emplace(options.type);
  for (GgufTensor& tensor : tensors) {
    const TensorType& stored = tensor.source.type();
    if (!is_float(tensor.dtype) || !formats::is_quantisable(tensor.name, stored.shape)) continue;
    const DType half = stored.dtype == DType::bf16 ? DType::bf16 : DType::f16;
    tensor.dtype = policy ? policy->choose(tensor.name, stored).value_or(half) : options.type;
  }
  if (policy) policy->report(options.reporter);
}

}  // namespace

void registry::carry_weights(const Weights& weights, const std::string& prefix,
                             GgufContents& contents) {
  for (const std::string& name : weights.names()) {
    const formats::StoredWeight& weight = weights.store().at(name);
    DType type = weight.type().dtype;
    if (is_quantised(type) || type == DType::f64) type = DType::f32;
    // GGUF has no unsigned types and no booleans, and older releases do not read its i16.
    if (is_unsigned(type) || type == DType::boolean || type == DType::i16) {
      type = size_of(type) < 4 ? DType::i32 : DType::i64;
    }
    contents.tensors.push_back({prefix + name, weight, type});
  }
}

GgufContents registry::describe_as_named(const Checkpoint& source, const Weights& weights) {
  GgufContents contents;
  contents.metadata.set("general.architecture", source.config().string("model_type", "unknown"));
  for (const char* file : {"config.json", "generation_config.json", "preprocessor_config.json",
                           "tokenizer_config.json", "special_tokens_map.json",
                           "chat_template.jinja", "chat_template.json", "processor_config.json"}) {
    carry_file(source, file, contents);
  }
  if (!carry_file(source, "tokenizer.json", contents)) {
    for (const char* file : {"vocab.json", "merges.txt", "vocab.txt", "added_tokens.json"}) {
      carry_file(source, file, contents);
    }
  }
  const std::string& packing = weights.store().foreign_packing;
  if (!packing.empty()) throw Error(ErrorKind::unsupported, packing);
  carry_weights(weights, "", contents);
  embedding::carry_modules(source, contents);
  return contents;
}

bool registry::carry_file(const Checkpoint& source, std::string_view file, GgufContents& contents) {
  const std::optional<std::filesystem::path> path = source.optional_file(file);
  if (!path) return false;
  contents.metadata.set(fmt::format("{}{}", formats::gguf_file_prefix, file),
                        read_text_file(*path));
  return true;
}

void save_gguf(const Checkpoint& source, const std::filesystem::path& path,
               const GgufOptions& options) {
  if (options.type == DType::f64 || (!is_float(options.type) && !is_quantised(options.type))) {
    reject("weights cannot be stored as {}; use a type such as q8_0", to_string(options.type));
  }
  if (path.extension() != ".gguf") reject("the name {} must end in .gguf", path.string());
  const std::uint32_t file_type = formats::gguf_type_of(options.type).file_type;

  GgufContents contents = describe(source, options.reporter);
  contents.metadata.set("general.file_type", file_type);
  contents.metadata.set("general.quantization_version", 2U);
  contents.metadata.set(std::string(formats::gguf_version_key), formats::gguf_format_version);
  std::ranges::sort(contents.tensors, {}, &GgufTensor::name);
  choose_types(contents.tensors, options);
  formats::write_gguf(path, std::move(contents),
                      options.threads > 0 ? options.threads : usable_cpus(), options.reporter);
}

}  // namespace warploom
