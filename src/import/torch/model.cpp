#include "import/torch/model.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "import/examples.h"
#include "import/torch/arithmetic.h"
#include "import/torch/operators.h"
#include "import/torch/package.h"
#include "import/torch/translator.h"

namespace warploom::torch {
namespace {

ModelPort port_of(const std::string& name, const Value& value, const Body& body) {
  ModelPort port{name, DType::f64, std::vector<ModelAxis>()};
  const TensorMeta* meta = body.meta_of(value.text);
  if (meta == nullptr) {
    if (value.is_number()) port.dtype = value.dtype();
    if (body.integers.contains(value.text)) port.dtype = DType::i64;
    return port;
  }
  port.dtype = meta->dtype;
  for (const Size& size : meta->sizes) {
    port.axes->push_back(!size.formula
                             ? ModelAxis{size.traced}
                             : ModelAxis{{}, size.formula->is_symbol() ? size.formula->name : ""});
  }
  if (meta->is_complex) port.axes->push_back({2});
  return port;
}

Shape traced_shape(const TensorMeta* meta) {
  if (meta == nullptr) return {};
  Shape shape;
  for (const Size& size : meta->sizes) shape.push_back(size.traced);
  return meta->is_complex ? shape + Shape{2} : shape;
}

std::int64_t integer_in(const Array& array) {
  return array.to(DType::i64).values<std::int64_t>()[0];
}

class Model final : public imports::ModelFile {
 public:
  Model(Package package, const std::string& name)
      : package_(std::make_shared<const Package>(std::move(package))) {
    origin = name;
    lacking_ = fmt::format("{}", fmt::join(list_lacking(package_->program), ", "));
    declare_inputs();
    declare_outputs(lacking_.empty() ? find_updates() : std::set<std::size_t>());
    for (const std::string& text : package_->guards) {
      if (std::optional<Expression> guard = parse_expression(text))
        guards_.emplace_back(text, std::move(*guard));
    }
  }

  imports::Inventory inventory() const override {
    imports::Inventory all{"exported by PyTorch " + package_->torch_version};
    for (const Body* each : bodies_of(body())) {
      for (const Node& node : each->nodes) ++all.ops[node.target];
    }
    std::set<const formats::StoredWeight*> seen;
    for (const auto& [name, weight] : package_->weights) {
      if (!seen.insert(weight.get()).second) continue;
      all.parameters += static_cast<double>(element_count(weight->type().shape));
      all.bytes += static_cast<double>(weight->type().bytes());
    }
    return all;
  }

  std::string lacking() const override { return lacking_; }
  bool has_weight(const std::string& name) const override {
    return package_->weights.contains(name);
  }

  /// As the module that torch.export.load gives does. The graph may be wrong at any other sizes.
  void check_sizes(const NamedArrays& given) const override {
    Symbols symbols;
    std::map<std::string, Value> paths;
    for (const bool only_symbols : {true, false}) {
      for (const auto& [name, index] : arguments_) {
        const std::string &path = package_->sources[index].path, &inner = body().inputs[index].text;
        const Shape& shape = given.at(name).shape();
        const TensorMeta* meta = body().meta_of(inner);
        for (std::size_t axis = 0; meta != nullptr && axis < meta->sizes.size(); ++axis) {
          const Size& size = meta->sizes[axis];
          paths[fmt::format("{}.size()[{}]", path, axis)] = Value::of_integer(shape[axis]);
          if (!size.formula || size.formula->is_symbol() != only_symbols) continue;
          symbols.bind(size, shape[axis]);
          const Dim wanted = symbols.resolve(size).value_or(shape[axis]);
          require(wanted == shape[axis],
                  "axis {} of the input '{}' is {}, and was exported as a size that is {} for "
                  "these inputs",
                  axis, name, shape[axis], wanted);
          check_range(size, shape[axis], name, axis);
        }
        if (body().integers.contains(inner))
          paths[path] = Value::of_integer(integer_in(given.at(name)));
      }
    }
    for (const auto& [text, guard] : guards_) {
      const Value holds = evaluate(guard, [&](const std::string& path) {
        return paths.contains(path) ? paths.at(path) : Value();
      });
      require(holds.known() != 0, "{} was exported only for inputs where {}", origin, text);
    }
  }

  std::shared_ptr<const ModelFile> with_outputs(
      const std::vector<std::string>& names) const override {
    const auto wider = std::make_shared<Model>(*this);
    for (const std::string& name : names) {
      if (std::ranges::count(wider->outputs, name, &ModelPort::name) > 0) continue;
      const auto has_it = [&](const Body* each) { return each->meta_of(name) != nullptr; };
      if (!buffers.contains(name) && std::ranges::none_of(bodies_of(body()), has_it)) {
        fail(ErrorKind::not_found, "no node of {} has the output '{}'", origin, name);
      }
      if (!buffers.contains(name)) wider->kept_.push_back(name);
      wider->outputs.push_back({name});
    }
    return wider;
  }

  imports::Trace trace(const NamedArrays& given,
                       const imports::TraceOptions* options) const override {
    imports::Trace result;
    imports::Examples examples(given, nullptr);
    const ir::ExampleSizes sizes(examples.sizes(), &result.guards);
    Values values = weights();
    for (const auto& [name, index] : arguments_) {
      values[index] =
          declare(name, index, given.at(name),
                  options != nullptr ? options->variation : imports::Variation(), examples, result);
    }
    for (const auto& [index, name] : updated_) {
      if (!buffers.contains(name)) continue;
      values[index] = input(name, buffers.at(name).dtype(), buffers.at(name).shape());
      result.graph.declare(values[index].tensor);
    }
    Translation made = translate(package_->program, values, {.keep = kept_});
    for (std::size_t i = 0; i < made.outputs.size(); ++i) {
      const Destination& destination = package_->destinations[i];
      if (destination.kind == Destination::Kind::update)
        made.updates[destination.input] = made.outputs[i];
    }
    for (const auto& [name, index] : results_) result.graph.output(name, made.outputs[index]);
    for (const auto& [index, name] : updated_) {
      const Tensor& old = values[index].tensor;
      result.graph.output(name, made.updates.contains(index)
                                    ? reshape(cast(made.updates[index], old.dtype()), old.dims())
                                    : old);
    }
    for (const std::string& name : kept_) {
      if (!made.kept.contains(name))
        reject("'{}' is an input, or is inside a branch or a loop", name);
      result.graph.output(name, made.kept[name]);
    }
    for (std::size_t i = 0; options != nullptr && i < made.assertions.size(); ++i) {
      const std::string name = fmt::format("warploom.assertion.{}", i);
      result.graph.output(name, made.assertions[i].holds);
      result.assertions[name] = made.assertions[i].message;
    }
    return result;
  }

 private:
  const Body& body() const { return package_->program.body; }

  /// A name that no other port has.
  static std::string unique(std::string name, const std::vector<ModelPort>& ports) {
    while (std::ranges::count(ports, name, &ModelPort::name) > 0) name += '_';
    return name;
  }

  void declare_inputs() {
    for (std::size_t i = 0; i < body().inputs.size(); ++i) {
      const Source& source = package_->sources[i];
      const Value& value = body().inputs[i];
      if (source.kind == Source::Kind::weight && lacking_.empty() &&
          (!has_weight(source.name) || body().meta_of(value.text) == nullptr)) {
        fail(ErrorKind::bad_data, "{} is damaged: the weight '{}' is missing", origin, source.name);
      }
      if (source.kind != Source::Kind::argument || value.kind != Value::Kind::reference) continue;
      const std::string name = unique(source.name, inputs);
      inputs.push_back(port_of(name, value, body()));
      arguments_.emplace_back(name, i);
      traced_shapes[name] = traced_shape(body().meta_of(value.text));
      if (body().integers.contains(value.text))
        traced_integers[name] = body().integers.at(value.text).traced;
    }
  }

  /// The inputs that the model writes. Writes go through views, so only a translation can tell,
  /// and that also shows any option of an op that is lacking.
  std::set<std::size_t> find_updates() {
    Values values(body().inputs.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::string& name = body().inputs[i].text;
      const TensorMeta* meta = body().meta_of(name);
      const auto size = body().integers.find(name);
      values[i] = meta != nullptr ? Value(input(name, meta->dtype, traced_shape(meta)))
                  : size != body().integers.end() ? Value::of_integer(size->second.traced)
                                                  : Value::of_real(1);
    }
    std::set<std::size_t> written;
    try {
      for (const auto& [index, value] : translate(package_->program, values).updates)
        written.insert(index);
    } catch (const Error& error) {
      lacking_ = error.what();
    }
    for (const Destination& destination : package_->destinations) {
      if (destination.kind == Destination::Kind::update && values[destination.input].tensor)
        written.insert(destination.input);
    }
    return written;
  }

  /// Another weight that the graph reads from the same memory, if there is one.
  std::string sharer_of(const std::string& weight) const {
    std::set<std::string> used;
    const auto use = [&](const std::string& name) { used.insert(name); };
    for (const Node& node : body().nodes) {
      for (const Argument& argument : node.arguments) for_each_reference(argument.value, use);
    }
    for (const Value& output : body().outputs) for_each_reference(output, use);
    for (std::size_t i = 0; i < body().inputs.size(); ++i) {
      const Source& other = package_->sources[i];
      if (other.kind == Source::Kind::weight && other.name != weight &&
          used.contains(body().inputs[i].text) &&
          package_->records.at(other.name) == package_->records.at(weight)) {
        return other.name;
      }
    }
    return {};
  }

  void declare_outputs(const std::set<std::size_t>& written) {
    for (const std::size_t index : written) {
      const Source& source = package_->sources[index];
      if (source.kind != Source::Kind::weight) continue;
      buffers[updated_[index] = source.name] = package_->weights.at(source.name)->values();
      if (const std::string other = sharer_of(source.name); !other.empty())
        lacking_ =
            fmt::format("a write to '{}', which shares its memory with '{}'", source.name, other);
    }
    const auto add_output = [&](std::string name, const Value& value) {
      while (buffers.contains(name = unique(name, outputs))) name += '_';
      outputs.push_back(port_of(name, value, body()));
      return name;
    };
    for (std::size_t i = 0; i < body().outputs.size(); ++i) {
      const Value& value = body().outputs[i];
      if (package_->destinations[i].kind == Destination::Kind::result &&
          (value.is_number() || value.kind == Value::Kind::reference)) {
        results_.emplace_back(add_output(package_->destinations[i].name, value), i);
      }
    }
    for (const auto& [name, index] : arguments_) {
      if (written.contains(index)) updated_[index] = add_output(name, body().inputs[index]);
    }
  }

  /// Sizes of 0 and 1 pass a lower bound of 2, which is only how PyTorch marks a dynamic size.
  void check_range(const Size& size, std::int64_t actual, const std::string& name,
                   std::size_t axis) const {
    const auto found = package_->program.ranges.find(size.formula->name);
    if (found == package_->program.ranges.end()) return;
    const std::int64_t least = found->second.least.value_or(0),
                       most = found->second.most.value_or(actual);
    require(least <= 2 || actual >= least,
            "axis {} of the input '{}' is {}, and was exported as at least {}", axis, name, actual,
            least);
    require(actual <= most, "axis {} of the input '{}' is {}, and was exported as at most {}", axis,
            name, actual, most);
  }

  /// A value for each input of the graph, of which only the weights are set.
  Values weights() const {
    Values values(body().inputs.size());
    std::map<const formats::StoredWeight*, Tensor> made;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const Source& source = package_->sources[i];
      if (source.kind != Source::Kind::weight) continue;
      const formats::StoredWeight& weight = *package_->weights.at(source.name);
      Tensor& x = made[&weight];
      values[i] = x = x ? x : constant(weight.values(), source.name);
    }
    return values;
  }

  Value declare(const std::string& name, std::size_t index, const Array& array,
                const imports::Variation& variation, imports::Examples& examples,
                imports::Trace& result) const {
    const std::string& inner = body().inputs[index].text;
    Dims& dims = result.axes[name] = array.shape();
    if (body().integers.contains(inner) && !variation.values.contains(name)) {
      (result.fixed_inputs[name] = array)
          .mutable_bytes();  // A copy, as the caller may only have lent it.
      return Value::of_integer(integer_in(array));
    }
    const ModelPort& port = *std::ranges::find(inputs, name, &ModelPort::name);
    for (std::size_t axis = 0; axis < dims.size(); ++axis) {
      // Sizes of 0 and 1 mean too much to broadcasting to stand for others.
      if (dims[axis] < 2 || !variation.axes.contains({name, axis}) || !port.axes) continue;
      dims[axis] = examples.named_size((*port.axes)[axis].name, fmt::format("{}[{}]", name, axis),
                                       dims[axis]);
    }
    const Tensor x = input(name, array.dtype(), dims);
    result.graph.declare(x);
    return body().meta_of(inner) != nullptr ? Value(x) : number_in(x);
  }

  std::shared_ptr<const Package> package_;
  std::string lacking_;
  /// The names of ports, with their places among the graph's inputs or outputs.
  std::vector<std::pair<std::string, std::size_t>> arguments_, results_;
  std::map<std::size_t, std::string> updated_;  ///< The output for each input that is written.
  std::vector<std::string> kept_;
  std::vector<std::pair<std::string, Expression>> guards_;
};

}  // namespace

std::shared_ptr<const imports::ModelFile> open_model(const std::filesystem::path& path,
                                                     const std::string& origin) {
  return std::make_shared<const Model>(read_package(path), origin);
}

}  // namespace warploom::torch
