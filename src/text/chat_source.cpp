#include "text/chat_source.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "formats/json.h"
#include "formats/lfs_pointer.h"
#include "formats/limits.h"
#include "text/gguf_keys.h"

namespace warploom::text {
namespace {

std::optional<ChatSource> read_from_json(const std::filesystem::path& path) {
  constexpr const char* key = "chat_template";
  nlohmann::json tree = formats::read_settings(path);
  const bool is_list = tree.contains(key) && tree[key].is_array();
  const Config file = formats::to_config(std::move(tree), path.string());
  if (!file.contains(key)) return std::nullopt;
  if (!is_list) return ChatSource{file.string(key), file.origin()};
  for (const Config& entry : file.objects(key)) {
    if (entry.string("name") == "default")
      return ChatSource{entry.string("template"), file.origin()};
  }
  fail(ErrorKind::bad_data, "{} lists chat templates, but none named \"default\"", file.origin());
}

}  // namespace

std::optional<ChatSource> find_chat_source(const Checkpoint& checkpoint) {
  const std::optional<Config> metadata = checkpoint.gguf();
  if (metadata && metadata->contains(chat_template_key)) {
    return ChatSource{metadata->string(chat_template_key), metadata->origin()};
  }
  // A GGUF file with a tokenizer is complete; the files beside it may be another model's.
  if (metadata && metadata->contains("tokenizer.ggml.tokens")) return std::nullopt;
  if (const auto path = checkpoint.optional_file("chat_template.jinja")) {
    ChatSource source{formats::read_model_text(*path), path->string()};
    formats::refuse_lfs_pointer(source.text, source.origin);
    if (source.text.empty()) fail(ErrorKind::bad_data, "{} is empty", source.origin);
    return source;
  }
  for (const char* file : {"tokenizer_config.json", "chat_template.json"}) {
    const auto path = checkpoint.optional_file(file);
    if (auto source = path ? read_from_json(*path) : std::nullopt) return source;
  }
  return std::nullopt;
}

}  // namespace warploom::text
