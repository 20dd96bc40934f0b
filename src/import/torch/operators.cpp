#include "import/torch/operators.h"

#include <algorithm>

#include "base/parse.h"

namespace warploom::torch {
namespace {

using Table = std::map<std::string_view, Operator, std::less<>>;

Table table_of(std::initializer_list<Operators (*)()> families) {
  Table table;
  for (const auto family : families) {
    for (const Operator& op : family()) {
      for (std::string_view rest = op.targets; !rest.empty();)
        table.emplace(take_until(rest, ' '), op);
    }
  }
  return table;
}

const Table& real_table() {
  static const Table table = table_of(
      {activation_operators, attention_operators,   control_operators,  convolution_operators,
       creation_operators,   elementwise_operators, gradient_operators, indexing_operators,
       layout_operators,     loss_operators,        norm_operators,     number_operators,
       pooling_operators,    product_operators,     random_operators,   recurrent_operators,
       reduction_operators,  resampling_operators,  sorting_operators,  view_operators});
  return table;
}

const Table& complex_table() {
  static const Table table = table_of({complex_operators});
  return table;
}

Match find_row(std::string_view target, bool on_complex) {
  const auto in = [&](const Table& table) {
    const auto found = table.find(target);
    return found == table.end() ? nullptr : &found->second;
  };
  if (!on_complex || target.starts_with("higher_order.wrap")) return {in(real_table())};
  if (const Operator* own = in(complex_table())) return {own};
  for (std::string_view rest = targets_by_parts(); !rest.empty();) {
    if (take_until(rest, ' ') == target) return {.op = in(real_table()), .is_by_parts = true};
  }
  return {};
}

}  // namespace

Operator::Operator(std::string_view targets, Tensor (*op)(const Call&), Sharing sharing)
    : targets(targets), run([op](const Call& c) { return Values{op(c)}; }), sharing(sharing) {}

Operator::Operator(std::string_view targets, Tensors (*op)(const Call&), Sharing sharing)
    : targets(targets),
      run([op](const Call& c) {
        const Tensors results = op(c);
        return Values(results.begin(), results.end());
      }),
      sharing(sharing) {}

Operator::Operator(std::string_view targets, Values (*op)(const Call&))
    : targets(targets), run(op) {}

Operator::Operator(std::string_view targets, Tensor (*op)(const Tensor&))
    : targets(targets), run([op](const Call& c) { return Values{op(c.operand(0))}; }) {}

Operator::Operator(std::string_view targets, Tensor (*op)(const Tensor&, const Tensor&))
    : targets(targets),
      run([op](const Call& c) { return Values{op(c.operand(0), c.operand(1))}; }) {}

Operator::Operator(std::string_view targets, Tensor (*op)(const Operand&, const Operand&))
    : targets(targets),
      run([op](const Call& c) { return Values{op(c.operand(0), c.operand(1))}; }) {}

Match find_operator(std::string_view target, bool on_complex) {
  Match match = find_row(target, on_complex);
  if (match.op != nullptr) return match;
  const std::string name(target.substr(0, target.find('.'))), overload(target.substr(name.size()));
  if (name.ends_with("_copy")) {
    match = find_row(name.substr(0, name.size() - 5) + overload, on_complex);
    match.is_copy = true;
    return match.op != nullptr && match.op->sharing != Sharing::none ? match : Match();
  }
  if (!name.ends_with('_')) return {};
  const std::string pure =
      name.starts_with("__i") ? "__" + name.substr(3) : name.substr(0, name.size() - 1);
  match = find_row(pure + overload, on_complex);
  // The in-place form of a view, such as unsqueeze_, changes no element.
  match.is_in_place = match.op != nullptr && match.op->sharing == Sharing::none;
  return match;
}

bool is_complex(const Node& node, const Body& body) {
  bool found = false;
  const auto look_at = [&](const std::string& name) {
    const TensorMeta* meta = body.meta_of(name);
    found = found || (meta != nullptr && meta->is_complex);
  };
  for (const Argument& argument : node.arguments) {
    found = found || argument.value.is_complex;
    for_each_reference(argument.value, look_at);
  }
  std::ranges::for_each(node.results, look_at);
  return found;
}

std::vector<std::string> operator_targets() {
  std::set<std::string> targets;
  for (const Table* table : {&real_table(), &complex_table()}) {
    for (const auto& [target, op] : *table) targets.emplace(target);
  }
  return {targets.begin(), targets.end()};
}

std::vector<std::string> list_lacking(const Program& program) {
  std::set<std::string> lacking = program.unsupported;
  for (const Body* body : bodies_of(program.body)) {
    for (const Node& node : body->nodes) {
      if (find_operator(node.target, is_complex(node, *body)).op != nullptr) continue;
      const bool has_real_form = find_operator(node.target).op != nullptr;
      lacking.insert(has_real_form ? node.target + " on complex numbers" : node.target);
    }
  }
  return {lacking.begin(), lacking.end()};
}

}  // namespace warploom::torch
