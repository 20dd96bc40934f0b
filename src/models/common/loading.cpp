#include "models/common/loading.h"

#include "base/fail.h"
#include "formats/weight_store.h"

namespace warploom {

std::int64_t read_size(const Config& config, std::string_view key, std::int64_t fallback,
                       std::int64_t largest) {
  const std::int64_t size = config.integer(key, fallback);
  if (size < 1 || size > largest) {
    fail(ErrorKind::bad_data, "{}: '{}' is {}, and must be from 1 to {}", config.origin(), key,
         size, largest);
  }
  return size;
}

void refuse_if(bool is_set, const Config& config, std::string_view key) {
  if (is_set) {
    fail(ErrorKind::unsupported, "{} sets '{}', which is not supported", config.origin(), key);
  }
}

Config object_or_empty(const Config& config, std::string_view key) {
  return config.contains(key) ? config.object(key) : Config();
}

std::optional<Weights> scope_holding(const Weights& weights, const std::string& name) {
  if (weights.contains(name)) return weights;
  std::optional<std::string> prefix;
  for (const std::string& full : weights.names()) {
    if (!full.ends_with("." + name)) continue;
    const std::size_t length = full.size() - name.size() - 1;
    if (!prefix || length < prefix->size()) prefix = full.substr(0, length);
  }
  return prefix ? std::optional(weights / *prefix) : std::nullopt;
}

DType loaded_type(const Weights& layer) {
  const formats::StoredWeight& weight = layer.store().at((layer / "weight").scope());
  return weight.loaded_type().dtype;
}

TokenTables find_token_tables(const Weights& all, const Weights& embedding,
                              const std::string& head_name, bool tied) {
  const std::optional<Weights> owner = scope_holding(all, head_name + ".weight");
  if (!owner && !tied) {
    fail(ErrorKind::bad_data,
         "the config has 'tie_word_embeddings' off, but the weights lack '{}.weight'", head_name);
  }
  const Weights head = owner ? *owner / head_name : embedding;
  return {tied && !embedding.contains("weight") ? head : embedding, head};
}

void check_depth(const Weights& stack, std::int64_t layers, std::string_view name) {
  if ((stack / "layers" / layers).contains(name)) {
    fail(ErrorKind::bad_data,
         "'{}' has more than the {} layers that the config states; the config and the weights "
         "must come from the same model",
         stack.scope(), layers);
  }
}

}  // namespace warploom
