#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "warploom/graph.h"
#include "warploom/weights.h"

namespace warploom {

/// Assembles a graph from stages. It carries a current value, named values and a weight scope.
///
///     Flow flow(weights);
///     flow.from(flow.input("ids", DType::i32, {1, 8}))
///         .block<Embedding>("embed")
///         .repeat("layers", 4, [](Flow& f, auto) { f.block<Linear>("proj").then(gelu); })
///         .output("hidden");
///
/// An error inside a stage is prefixed with the stage's name and its weight scope.
class Flow {
 public:
  using Stage = std::function<void(Flow&)>;

  explicit Flow(Weights weights = Weights()) : weights_(std::move(weights)) {}

  /// The weights under the current scope.
  const Weights& weights() const { return weights_; }
  const Graph& graph() const { return graph_; }

  // ---- Ports ----

  /// These become named values too, and stay in the graph even if nothing reads them.
  Tensor input(const std::string& name, DType dtype, const Dims& shape);
  Tensor state(const std::string& name, DType dtype, const Dims& shape);

  Flow& output(std::string name) { return output(std::move(name), value()); }
  Flow& output(std::string name, Tensor value);

  /// Keeps the result of a cache_write.
  Flow& update(Tensor written_state);

  // ---- Values ----

  const Tensor& value() const;
  Flow& from(Tensor value);

  /// Names a value for later stages, such as a table that several layers share.
  Flow& set(const std::string& name, Tensor value);

  /// For an unknown name, `get` throws and `find` gives an absent tensor.
  Tensor get(std::string_view name) const;
  Tensor find(std::string_view name) const;

  // ---- Stages ----

  /// Runs any callable: one that takes the flow, or one that maps the current value to the next.
  template <typename Callable>
  Flow& then(const Callable& callable) {
    if constexpr (std::is_invocable_v<const Callable&, Flow&>) {
      callable(*this);
      return *this;
    } else {
      return from(callable(value()));
    }
  }

  /// As `then`, under a name that errors report.
  template <typename Callable>
  Flow& stage(std::string_view name, const Callable& callable) {
    return enter(name, weights_, [&](Flow& flow) { flow.then(callable); });
  }

  /// As `then`, with the weights under `scope`.
  template <typename Callable>
  Flow& within(std::string_view scope, const Callable& callable) {
    return enter({}, weights_ / scope, [&](Flow& flow) { flow.then(callable); });
  }

  /// Applies Block(weights under `scope`, arguments...) to the current value.
  template <typename Block, typename... Arguments>
  Flow& block(std::string_view scope, const Arguments&... arguments) {
    return within(scope, [&](Flow& flow) { flow.then(Block(flow.weights(), arguments...)); });
  }

  /// Runs `layer` for each index below `count`, with the weights under "scope.index".
  Flow& repeat(std::string_view scope, std::int64_t count,
               const std::function<void(Flow&, std::int64_t)>& layer);

 private:
  Flow& enter(std::string_view name, Weights weights, const Stage& body);
  Tensor declare(const std::string& name, Tensor port);
  std::string location() const;

  Weights weights_;
  Graph graph_;
  Tensor value_;
  std::map<std::string, Tensor, std::less<>> named_;
  std::string stage_;
};

}  // namespace warploom
