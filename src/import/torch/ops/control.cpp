// Higher-order ops: regions, branches and loops. Their arguments go by position.

#include <algorithm>

#include "import/torch/arithmetic.h"
#include "import/torch/operators.h"

namespace warploom::torch {
namespace {

/// More steps than this run one at a time, from the host.
constexpr std::int64_t max_unrolled = 32;

const Body& graph_at(const Call& c, int position) {
  require(c[position].graph != nullptr, "argument {} must be a graph", position);
  return *c[position].graph;
}

Values joined(const Tensors& first, const Values& rest) {
  Values all(first.begin(), first.end());
  all.insert(all.end(), rest.begin(), rest.end());
  return all;
}

Tensors as_tensors(const Values& values) {
  Tensors tensors;
  for (const Value& value : values) tensors.push_back(value.as(value.dtype()));
  return tensors;
}

/// The types that autocast chose are in the file, and gradients are never kept.
Values region(const Call& c) {
  const auto body = std::ranges::find(c.arguments, Value::Kind::graph, &Value::kind);
  require(body != c.arguments.end(), "needs a graph");
  return c.context().run(*body->graph, Values(body + 1, c.arguments.end()));
}

/// Numbers pass through a branch or a loop as tensors.
Values like(const Tensors& tensors, const Body& body, const Values& references) {
  require(tensors.size() <= references.size(), "has too many values");
  Values values;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    values.push_back(body.meta_of(references[i].text) != nullptr ? Value(tensors[i])
                                                                 : number_in(tensors[i]));
  }
  return values;
}

Values results_of(const Call& c, const Tensors& tensors) {
  Values references(c.result_count());
  for (std::size_t i = 0; i < references.size(); ++i) references[i].text = c.node().results[i];
  return like(tensors, c.body(), references);
}

Values branch(const Call& c) {
  const auto side = [&](int position) {
    return c.context().run_apart(graph_at(c, position), c[3].items);
  };
  if (const std::optional<double> holds = c[0].known()) return side(*holds != 0 ? 1 : 2);
  return results_of(c,
                    cond(
                        reshape(c[0].as(DType::boolean), {}), [&] { return as_tensors(side(1)); },
                        [&] { return as_tensors(side(2)); }));
}

Values loop(const Call& c) {
  const auto run = [&](int position, const Tensors& carried) {
    const Body& body = graph_at(c, position);
    Values arguments = like(carried, body, body.inputs);
    arguments.insert(arguments.end(), c[3].items.begin(), c[3].items.end());
    return as_tensors(c.context().run_apart(body, arguments));
  };
  const auto goes_on = [&](const Tensors& carried) {
    const Tensors results = run(0, carried);
    require(results.size() == 1, "its condition must give one value");
    return reshape(cast(results[0], DType::boolean), {});
  };
  return results_of(c, while_loop(
                           goes_on, [&](const Tensors& carried) { return run(1, carried); },
                           as_tensors(c[2].items)));
}

/// Runs the graph on each place along the first axes of `sequences`. It gives the values that are
/// carried to the next step, and then those that are stacked.
Tensors scanned(const Call& c, Tensors carried, const Tensors& sequences, const Values& shared) {
  require(!sequences.empty(), "needs a sequence");
  const Dim steps = sequences[0].dim(0);
  const std::ptrdiff_t kept = std::ssize(carried);
  const auto step = [&](Tensors values, const std::function<Tensor(const Tensor&)>& item_of) {
    values.resize(kept);
    for (const Tensor& sequence : sequences) values.push_back(item_of(sequence));
    values = as_tensors(c.context().run_apart(graph_at(c, 0), joined(values, shared)));
    require(values.size() == c.result_count() && kept <= std::ssize(values),
            "its graph has the wrong number of results");
    return values;
  };
  if (steps.is_number() && steps > 0 && steps <= max_unrolled) {
    std::vector<Tensors> stacked(c.result_count());
    for (std::int64_t i = 0; i < steps; ++i) {
      carried = step(carried, [&](const Tensor& x) { return squeeze(slice(x, 0, i, i + 1), 0); });
      for (std::size_t j = kept; j < carried.size(); ++j) stacked[j].push_back(carried[j]);
    }
    for (std::size_t j = kept; j < carried.size(); ++j) carried[j] = stack(stacked[j]);
    return carried;
  }
  for (std::size_t j = kept; j < c.result_count(); ++j) {
    const std::optional<Dims> dims = c.result_dims(j);
    if (!dims) refuse("a stacked result whose size depends on data");
    carried.push_back(full(*dims, 0, c.result(j).dtype));
  }
  carried.push_back(full({}, 0, DType::i64));
  const auto body = [&](const Tensors& now) {
    const Tensor& i = now.back();
    Tensors next = step(now, [&](const Tensor& x) { return gather(x, i); });
    for (std::size_t j = kept; j < next.size(); ++j) next[j] = scatter(now[j], i, next[j]);
    next.push_back(i + 1);
    return next;
  };
  return while_loop([&](const Tensors& now) { return now.back() < steps; }, body, carried);
}

}  // namespace

Operators control_operators() {
  return {
      {"higher_order.wrap higher_order.wrap_with_autocast higher_order.wrap_with_set_grad_enabled",
       region},
      {"higher_order.cond", branch},
      {"higher_order.while_loop", loop},
      {"higher_order.scan",
       [](const Call& c) { return scanned(c, c.tensors(1), c.tensors(2), c[3].items); }},
      {"higher_order.map_impl",
       [](const Call& c) { return scanned(c, {}, c.tensors(1), c[2].items); }},
  };
}

}  // namespace warploom::torch
