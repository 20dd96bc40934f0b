#include "warploom/embedder.h"

#include "capi/call.h"

using namespace warploom;
using namespace warploom::capi;

struct warploom_embedder {
  std::shared_ptr<Embedder> model;
};

struct warploom_reranker {
  std::shared_ptr<Reranker> model;
};

namespace {

template <typename Handle, typename Open>
warploom_status open_for(Task task, Open open, const char* model, const warploom_device* device,
                         const warploom_options* options, Handle** handle) {
  return produce(handle, [&] {
    const Call call(options, {"precision", "quantize", "context", "batch"});
    ModelOptions settings{call.precision()};
    call.read("context", settings.context);
    call.read("batch", settings.batch);
    return Arena().release<Handle>(open(call.checkpoint(model, default_model(task)),
                                        required(device, "device").device, settings));
  });
}

std::vector<std::string> import_texts(const char* const* texts, std::size_t count,
                                      const char* name) {
  std::vector<std::string> imported;
  for (const char* text : required_list(texts, count, name))
    imported.push_back(required_text(text, name));
  return imported;
}

}  // namespace

warploom_status warploom_embedder_open(const char* model, const warploom_device* device,
                                       const warploom_options* options,
                                       warploom_embedder** embedder) {
  return open_for(Task::embed, open_embedder, model, device, options, embedder);
}

warploom_status warploom_embedder_embed(const warploom_embedder* embedder, const char* const* texts,
                                        size_t count, const warploom_options* options,
                                        warploom_embeddings** embeddings) {
  return produce(embeddings, [&] {
    const Call call(options, {"prompt_name", "prompt", "dimensions", "normalize", "truncate"});
    EmbedOptions settings{.reporter = call.reporter()};
    call.read("prompt_name", settings.prompt_name);
    call.read("prompt", settings.prompt);
    call.read("dimensions", settings.dimensions);
    call.read("normalize", settings.normalize);
    call.read("truncate", settings.truncate);
    Arena arena;
    const Embeddings& result = arena.keep(
        required(embedder, "embedder").model->embed(import_texts(texts, count, "texts"), settings));
    return arena.release<warploom_embeddings>(count, static_cast<size_t>(result.vectors.shape()[1]),
                                              result.vectors.values<float>().data(), result.tokens);
  });
}

warploom_status warploom_reranker_open(const char* model, const warploom_device* device,
                                       const warploom_options* options,
                                       warploom_reranker** reranker) {
  return open_for(Task::rerank, open_reranker, model, device, options, reranker);
}

warploom_status warploom_reranker_rerank(const warploom_reranker* reranker, const char* query,
                                         const char* const* documents, size_t count,
                                         const warploom_options* options,
                                         warploom_ranking** ranking) {
  return produce(ranking, [&] {
    const Call call(options, {"truncate"});
    const Reranker& model = *required(reranker, "reranker").model;
    Arena arena;
    auto& indices = arena.keep(std::vector<size_t>());
    auto& scores = arena.keep(std::vector<double>());
    for (const auto& [index, score] :
         model.rerank(required_text(query, "query"), import_texts(documents, count, "documents"),
                      {call.get("truncate", false), call.reporter()})) {
      indices.push_back(index);
      scores.push_back(score);
    }
    return arena.release<warploom_ranking>(count, indices.data(), scores.data());
  });
}
