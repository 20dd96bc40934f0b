#include <nanobind/stl/shared_ptr.h>

#include "bindings.h"
#include "warploom/embedder.h"

namespace warploom::python {
namespace {

template <auto open>
auto open_with(const Checkpoint& files, const Device& device, std::string_view precision,
               std::int64_t context, int batch) {
  return open(files, device,
              {.precision = parse_precision(precision), .batch = batch, .context = context});
}

Array embed(const Embedder& model, const std::vector<std::string>& texts, std::string prompt_name,
            std::optional<std::string> prompt, std::int64_t dimensions,
            std::optional<bool> normalize, bool truncate, const Reporter& reporter) {
  return model
      .embed(texts,
             {std::move(prompt_name), std::move(prompt), dimensions, normalize, truncate, reporter})
      .vectors;
}

std::vector<RankedDocument> rerank(const Reranker& model, std::string_view query,
                                   const std::vector<std::string>& documents, bool truncate,
                                   const Reporter& reporter) {
  return model.rerank(query, documents, {truncate, reporter});
}

}  // namespace

void bind_embeddings(nb::module_& module) {
  nb::class_<Embedder>(module, "Embedder")
      .def_static("open", open_with<open_embedder>, WithoutGil())
      .def("embed", embed, WithoutGil())
      .def("dimensions", &Embedder::dimensions)
      .def("max_tokens", &Embedder::max_tokens);
  picklable(nb::class_<RankedDocument>(module, "RankedDocument"), &RankedDocument::index,
            &RankedDocument::score)
      .def("__repr__", repr_of({"index", "score"}))
      .def_ro("index", &RankedDocument::index)
      .def_ro("score", &RankedDocument::score);
  nb::class_<Reranker>(module, "Reranker")
      .def_static("open", open_with<open_reranker>, WithoutGil())
      .def("rerank", rerank, WithoutGil());
  module.attr("default_embedder") = default_model(Task::embed);
  module.attr("default_reranker") = default_model(Task::rerank);
}

}  // namespace warploom::python
