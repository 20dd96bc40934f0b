#include "import/torch/translator.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "formats/limits.h"
#include "import/torch/alias.h"
#include "import/torch/operators.h"
#include "ir/polynomial.h"
#include "warploom/graph_model.h"

namespace warploom::torch {
namespace {

using Kind = Value::Kind;
using Scope = std::unordered_map<std::string, Value>;

/// With the present values of the results that it refers to.
Value resolved(const Value& argument, const Scope& scope) {
  if (argument.kind == Kind::reference) {
    const auto found = scope.find(argument.text);
    if (found == scope.end())
      fail(ErrorKind::bad_data, "'{}' is used before anything has made it", argument.text);
    Value value = found->second;
    if (value.kind == Kind::reference)
      refuse(fmt::format("the use of '{}', {},", argument.text, value.text));
    if (value.alias) value.tensor = value.alias->read();
    return value;
  }
  Value value = argument;
  for (Value& item : value.items) item = resolved(item, scope);
  return value;
}

bool has_same_layout(const TensorMeta& a, const TensorMeta& b) {
  if (a.dtype != b.dtype || a.is_complex != b.is_complex || a.device != b.device ||
      a.sizes.size() != b.sizes.size())
    return false;
  for (std::size_t axis = 0; axis < a.sizes.size(); ++axis) {
    if (a.sizes[axis].typical > 1 && a.strides[axis].typical != b.strides[axis].typical)
      return false;
  }
  return true;
}

Values apply(const Match& match, const Call& call) {
  return match.is_by_parts ? run_by_parts(*match.op, call) : match.op->run(call);
}

class Translator final : public Context {
 public:
  Translator(const Program& program, const TranslationOptions& options)
      : program_(program), options_(options), key_(options.random_key) {}

  Translation translate(const Values& arguments) {
    const Body& body = program_.body;
    Scope scope = enter(body, arguments);
    const Scope inputs = scope;
    for (const Value& output : run(body, scope)) {
      const bool has_value = output.tensor || output.is_number();
      result_.outputs.push_back(has_value ? output.as(output.dtype()) : Tensor());
    }
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (body.inputs[i].kind != Kind::reference) continue;
      const std::shared_ptr<Alias>& alias = inputs.at(body.inputs[i].text).alias;
      if (alias && alias->was_written()) result_.updates[i] = alias->read();
    }
    return std::move(result_);
  }

  Values run(const Body& body, const Values& arguments) override {
    Scope scope = enter(body, arguments);
    return run(body, scope);
  }

  Values run_apart(const Body& body, const Values& arguments) override {
    Values copies = arguments;
    for (Value& value : copies) value.alias = nullptr;
    const Symbols outer = symbols_;
    ++branches_;
    Values results = run(body, copies);
    --branches_;
    symbols_ = outer;
    for (Value& value : results) value.alias = nullptr;
    return results;
  }

  const Symbols& symbols() const override { return symbols_; }

  bool may_be_negative(const Size& size) const override {
    if (!size.formula) return size.traced < 0;
    const auto range = program_.ranges.find(size.formula->name);
    return range == program_.ranges.end() || range->second.least.value_or(-1) < 0;
  }

  Tensor random_key() override {
    if (!key_) key_ = input(std::string(random_key_input), DType::i64, {});
    return fold_in(key_, draws_++);
  }

  void assert_that(const Tensor& condition, const std::string& message) override {
    if (branches_ == 0) result_.assertions.push_back({condition, message});
  }

 private:
  Scope enter(const Body& body, const Values& arguments) {
    require(arguments.size() == body.inputs.size(), "the graph has {} inputs, and is given {}",
            body.inputs.size(), arguments.size());
    // An input of the size 2*s0 may come before the one that shows s0.
    for (const bool only_symbols : {true, false}) {
      for (std::size_t i = 0; i < arguments.size(); ++i)
        learn(body, body.inputs[i].text, arguments[i], only_symbols);
    }
    Scope scope;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (body.inputs[i].kind != Kind::reference) continue;
      const std::string& name = body.inputs[i].text;
      Value& value = scope[name] = arguments[i];
      const TensorMeta* meta = body.meta_of(name);
      if (meta == nullptr || value.alias) continue;
      require(value.kind == Kind::tensor, "the input '{}' must be a tensor", name);
      value.is_complex = meta->is_complex;
      value.tensor = conformed(cast(value.tensor, meta->dtype), *meta);
      value.alias = std::make_shared<Alias>(value.tensor, *meta);
    }
    return scope;
  }

  void learn(const Body& body, const std::string& name, const Value& value,
             bool only_symbols = false) {
    const auto bind = [&](const Size& size, const Dim& actual) {
      if (size.formula && (!only_symbols || size.formula->is_symbol())) symbols_.bind(size, actual);
    };
    if (const auto size = body.integers.find(name);
        size != body.integers.end() && value.is_whole()) {
      bind(size->second, value.integer);
    }
    const TensorMeta* meta = body.meta_of(name);
    if (meta == nullptr || !value.tensor) return;
    for (std::size_t axis = 0; axis < std::min(meta->sizes.size(), value.tensor.dims().size());
         ++axis) {
      bind(meta->sizes[axis], value.tensor.dims()[axis]);
    }
  }

  /// `x` with its sizes in the file's forms, so that those which PyTorch knew to be equal are so.
  Tensor conformed(const Tensor& x, const TensorMeta& meta) const {
    Dims dims = x.dims();
    const std::size_t rank = meta.sizes.size() + (meta.is_complex ? 1 : 0);
    if (dims.size() != rank && always_equal(product(dims), meta.is_complex ? 2 : 1))
      dims = Dims(meta.sizes.size(), 1) + Dims(meta.is_complex ? 1 : 0, 2);
    require(dims.size() == rank, "a tensor is {}, and is declared with {} axes",
            to_string(x.spec()), rank);
    for (std::size_t axis = 0; axis < meta.sizes.size(); ++axis) {
      const std::optional<Dim> size = symbols_.resolve(meta.sizes[axis]);
      if (!size) continue;
      require(ir::can_equal(*size, dims[axis]),
              "a tensor is {}, and axis {} was exported as {}; the model does not take these sizes",
              to_string(x.spec()), axis, *size);
      if (!dims[axis].is_number()) dims[axis] = *size;
    }
    return reshape(x, dims);
  }

  Values run(const Body& body, Scope& scope) {
    for (const Node& node : body.nodes) {
      try {
        const NameScope named(node.name);
        translate(node, body, scope);
      } catch (const Error& error) {
        fail(error.kind(), "{} '{}': {}", node.target, node.name, error.what());
      }
    }
    Values outputs;
    outputs.reserve(body.outputs.size());
    for (const Value& output : body.outputs) outputs.push_back(resolved(output, scope));
    return outputs;
  }

  void translate(const Node& node, const Body& body, Scope& scope) {
    // Loops within loops multiply the nodes of a small file.
    if (++nodes_ > formats::max_entries)
      refuse(fmt::format("a model of over {} nodes", formats::max_entries));
    const Match match = find_operator(node.target, is_complex(node, body));
    Values arguments;
    arguments.reserve(node.arguments.size());
    for (const Argument& argument : node.arguments)
      arguments.push_back(resolved(argument.value, scope));
    const auto call = std::make_shared<Call>(node, body, std::move(arguments), *this);
    if (match.op->sharing == Sharing::storage) {
      require((*call)[0].alias != nullptr, "needs a tensor");
      Value& first = call->arguments[0];
      first.alias = Alias::root_of(first.alias);
      first.tensor = first.alias->read();
    }
    Values results = apply(match, *call);
    results.resize(node.results.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      const std::string& name = node.results[i];
      if (name.empty()) continue;
      Value& result = results[i];
      learn(body, name, result);
      if (result.is_none()) {
        result.kind = Kind::reference;
        result.text = fmt::format("result {} of {}", i, node.target);
      } else if (result.tensor && !result.alias) {
        place(result, i, match, call);
      }
      if (branches_ == 0 && std::ranges::count(options_.keep, name) > 0 && result.tensor)
        result_.kept[name] = result.tensor;
      scope[name] = std::move(result);
    }
  }

  /// Gives a result its declared type, and its place in memory.
  void place(Value& result, std::size_t index, const Match& match,
             const std::shared_ptr<const Call>& call) {
    const TensorMeta& meta = call->result(index);
    const Value& first = (*call)[0];
    result.is_complex = meta.is_complex;
    result.tensor = conformed(cast(result.tensor, meta.dtype), meta);
    if (match.is_in_place || call->has("out")) {
      const Key target = match.is_in_place ? Key(0) : Key("out");
      call->write(target, result.tensor);
      result.alias = (*call)[target].alias;
      return;
    }
    const Sharing sharing = match.is_copy || !first.alias ? Sharing::none : match.op->sharing;
    if (sharing == Sharing::same_if_possible) {
      const bool is_same =
          !call->flag("copy") && !call->flag("train") && has_same_layout(first.alias->meta(), meta);
      if (is_same) result.alias = first.alias;
    } else if (sharing != Sharing::none) {
      // A reshape copies only what is not contiguous, and the copy then is.
      const bool is_copy = sharing == Sharing::view_if_possible &&
                           !first.alias->meta().is_contiguous() && meta.is_contiguous();
      const auto view = [=, dims = result.tensor.dims()](const Tensor& base) {
        Call again = *call;
        again.arguments[0].tensor = base;
        return reshape(apply(match, again).at(index).tensor, dims);
      };
      if (!is_copy) result.alias = std::make_shared<Alias>(result.tensor, meta, first.alias, view);
    }
    if (!result.alias) result.alias = std::make_shared<Alias>(result.tensor, meta);
  }

  const Program& program_;
  const TranslationOptions& options_;
  Symbols symbols_;
  Tensor key_;
  std::int64_t draws_ = 0;
  int branches_ = 0;  ///< How many branches and loops the present node is in.
  std::size_t nodes_ = 0;
  Translation result_;
};

}  // namespace

Translation translate(const Program& program, const Values& arguments,
                      const TranslationOptions& options) {
  if (const std::vector<std::string> lacking = list_lacking(program); !lacking.empty()) {
    fail(ErrorKind::unsupported, "the graph needs what Warploom does not support: {}",
         fmt::join(lacking, ", "));
  }
  return Translator(program, options).translate(arguments);
}

}  // namespace warploom::torch
