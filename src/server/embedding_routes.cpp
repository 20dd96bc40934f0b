// /v1/embeddings, as OpenAI has it, and /v1/rerank, as Cohere and Jina do.

#include <fmt/format.h>

#include "base/base64.h"
#include "server/service.h"
#include "server/text_fields.h"

namespace warploom::server {
namespace {

constexpr std::int64_t most_texts = 2048;

std::vector<std::string> read_texts(const Request& request, const std::string& name) {
  const Json& given = request.require(name);
  if (given.is_object() || given.empty() || std::ssize(given) > most_texts)
    refuse(name, fmt::format("must be a text, or a list of 1 to {}", most_texts));
  std::vector<std::string> texts;
  for (const Json& item : given) {
    const Json& text = item.is_object() ? member(item, "text") : item;
    // Some clients send the ids of OpenAI's tokenizer, which mean nothing to this model.
    if (!text.is_string()) {
      refuse(name,
             "must be text, not token ids or other values; LangChain needs "
             "check_embedding_ctx_length=False");
    }
    texts.push_back(text);
  }
  return texts;
}

}  // namespace

Answer create_embeddings(Service& service, const Request& request) {
  const Model& model = service.model_for(request, Task::embed);
  const bool is_packed = request.choice("encoding_format", {"float", "base64"}) == "base64";
  request.forbid_all({"truncate_prompt_tokens", "input_type"});
  const std::vector<std::string> texts = read_texts(request, "input");
  const Embeddings result = model.embedder->embed(
      texts,
      {.prompt_name = request.text("prompt_name").value_or(""),
       .dimensions = request.integer("dimensions", 1, model.embedder->dimensions()).value_or(0),
       .truncate = request.flag("truncate", model.truncates),
       .reporter = request.reporter(service.log)});
  service.count(request, "prompt_tokens", static_cast<double>(result.tokens));

  // A tree of JSON would take several times the memory, and print each float as a double.
  std::string data;
  const auto width = static_cast<std::size_t>(result.vectors.shape()[1]);
  for (std::size_t index = 0; index < texts.size(); ++index) {
    const std::span row = result.vectors.values<float>().subspan(index * width, width);
    const std::string_view bytes(reinterpret_cast<const char*>(row.data()), row.size_bytes());
    data += fmt::format(
        R"({}{{"object":"embedding","index":{},"embedding":{}}})", index > 0 ? "," : "", index,
        is_packed ? '"' + to_base64(bytes) + '"' : fmt::format("[{}]", fmt::join(row, ",")));
  }
  const Json usage{{"prompt_tokens", result.tokens}, {"total_tokens", result.tokens}};
  return {fmt::format(R"({{"object":"list","model":{},"data":[{}],"usage":{}}})",
                      to_text(model.name), data, to_text(usage))};
}

Answer rerank_documents(Service& service, const Request& request) {
  const Model& model = service.model_for(request, Task::rerank);
  request.forbid_all({"rank_fields", "max_chunks_per_doc", "max_tokens_per_doc"});
  const std::vector<std::string> documents = read_texts(request, "documents");
  const std::int64_t wanted = request.integer("top_n", 1, INT32_MAX).value_or(most_texts);
  const bool has_documents = request.flag("return_documents", true);
  Json results = Json::array();
  for (const auto& [index, score] :
       model.reranker->rerank(request.required_text("query"), documents,
                              {.truncate = request.flag("truncate", model.truncates),
                               .reporter = request.reporter(service.log)})) {
    if (std::ssize(results) == wanted) break;
    results.push_back({{"index", index}, {"relevance_score", score}});
    if (has_documents) results.back()["document"] = {{"text", documents[index]}};
  }
  return {to_text({{"id", new_id("rerank-")}, {"model", model.name}, {"results", results}})};
}

}  // namespace warploom::server
