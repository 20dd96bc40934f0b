#include "runtime/program_codec.h"

#include <cstring>
#include <unordered_map>

#include "base/fail.h"
#include "ir/rewrite.h"
#include "runtime/program_fields.h"

namespace warploom::runtime {
namespace {

using namespace ir;
using Count = std::uint32_t;

template <typename T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;
template <typename T>
concept Listed = requires(T& part) { fields_of(part); };

/// Calls `visit(place, type)` for each of the plain ops, until it returns true.
template <typename Visit, typename... Ops>
bool any_plain_op(const Visit& visit, std::type_identity<std::tuple<Ops...>> /*list*/) {
  Count place = 0;
  return (visit(place++, std::type_identity<Ops>()) || ...);
}

constexpr std::type_identity<PlainOps> plain_ops;

/// What many parts share, polynomials and nodes, is written once and then named by a number.
class Writer {
 public:
  explicit Writer(GraphOps ops) : graph_ops_(ops.size()) {
    for (Count i = 0; i < ops.size(); ++i) ops_.emplace(ops[i].get(), i);
  }

  std::optional<std::string> take() {
    return is_whole_ ? std::optional(std::move(bytes_)) : std::nullopt;
  }

  template <Scalar T>
  void put(T value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  void put(const Listed auto& part) {
    std::apply([&](const auto&... fields) { (put(fields), ...); }, fields_of(part));
  }

  template <typename T>
  void put(const std::vector<T>& list) {
    put_count(list.size());
    for (const T& each : list) put(each);
  }

  template <typename T>
  void put(const std::optional<T>& part) {
    put(part.has_value());
    if (part) put(*part);
  }

  void put(const std::string& text) {
    put_count(text.size());
    bytes_ += text;
  }

  void put(const compile::Kernel& kernel) {
    put_count(kernel.index());
    std::visit([&](const auto& kind) { put(kind); }, kernel);
  }

  void put(const compile::Axis& axis) { put(std::vector<compile::Run>(axis.runs())); }

  void put(const Guards& guards) {
    put_count(guards.all().size());
    for (const auto& [key, dim] : guards.all()) {
      put(key.first);
      put(dim);
    }
  }

  void put(const Dim& dim) {
    const Polynomial* polynomial = Polynomial::of(dim);
    if (polynomial == nullptr) {
      put_count(0);
      return put(static_cast<std::int64_t>(dim));
    }
    const auto [known, is_new] = polynomials_.try_emplace(key_of(dim), polynomials_.size() + 1);
    put(known->second);
    if (is_new) put(polynomial->terms);
  }

  void put(const std::shared_ptr<const Atom>& atom) {
    put(atom->key);
    put(atom->bounds);
    put(atom->operation);
    put(atom->a);
    put(atom->b);
  }

  /// Passes make only small constants, and from those that the graph's key holds.
  void put(const Array& array) {
    put(TensorSpec(array.type()));
    bytes_.append(reinterpret_cast<const char*>(array.bytes().data()), array.bytes().size());
  }

  void put(const std::shared_ptr<const Op>& op) {
    if (const auto found = ops_.find(op.get()); found != ops_.end()) return put(found->second);
    const auto put_if_it_is = [&]<typename T>(Count place, std::type_identity<T>) {
      const auto* plain = dynamic_cast<const T*>(op.get());
      if (plain == nullptr) return false;
      put_count(graph_ops_ + place);
      put(*plain);
      return true;
    };
    is_whole_ = is_whole_ && any_plain_op(put_if_it_is, plain_ops);
  }

  /// The nodes that are new, inputs first, and then which result `x` is.
  void put(const Tensor& x) {
    const auto is_known = [&](const Tensor& y) { return nodes_.contains(&y.node()); };
    const std::vector<Tensor> fresh =
        x && !is_known(x) ? topological_order({x}, is_known) : std::vector<Tensor>();
    put_count(fresh.size());
    for (const Tensor& y : fresh) {
      put(y.node().op);
      put_count(y.node().inputs.size());
      for (const Tensor& input : y.node().inputs) put_use(input);
      nodes_.emplace(&y.node(), nodes_.size() + 1);
    }
    put_use(x);
  }

 private:
  void put_count(std::size_t count) { put(static_cast<Count>(count)); }

  void put_use(const Tensor& x) {
    put_count(x ? nodes_.at(&x.node()) : 0);
    if (x) put_count(x.result());
  }

  std::string bytes_;
  bool is_whole_ = true;
  std::size_t graph_ops_;
  std::unordered_map<const Op*, Count> ops_;
  std::unordered_map<const Node*, Count> nodes_;
  std::unordered_map<std::string, Count> polynomials_;
};

/// The mirror of Writer.
class Reader {
 public:
  Reader(std::span<const std::byte> bytes, GraphOps ops) : bytes_(bytes), ops_(ops) {}

  template <typename T>
  T next() {
    T value{};
    get(value);
    return value;
  }

 private:
  std::span<const std::byte> next_bytes(std::size_t count) {
    if (count > bytes_.size()) fail(ErrorKind::internal, "a cached program ends too soon");
    return std::exchange(bytes_, bytes_.subspan(count)).first(count);
  }

  template <Scalar T>
  void get(T& value) {
    std::memcpy(&value, next_bytes(sizeof value).data(), sizeof value);
  }

  void get(Listed auto& part) {
    std::apply([&](auto&... fields) { (get(fields), ...); }, fields_of(part));
  }

  template <typename T>
  void get(std::vector<T>& list) {
    const auto count = next<Count>();
    list.reserve(count);
    while (list.size() < count) list.push_back(next<T>());
  }

  template <typename T>
  void get(std::optional<T>& part) {
    if (next<bool>()) part = next<T>();
  }

  void get(std::string& text) {
    const std::span<const std::byte> bytes = next_bytes(next<Count>());
    text.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }

  template <typename... Kinds>
  void get(std::variant<Kinds...>& kernel) {
    const auto wanted = next<Count>();
    Count place = 0;
    ((place++ == wanted ? get(kernel.template emplace<Kinds>()) : void()), ...);
  }

  void get(compile::Axis& axis) { axis = compile::Axis(next<std::vector<compile::Run>>()); }

  void get(Guards& guards) {
    for (auto count = next<Count>(); count > 0; --count) {
      const auto kind = next<Guards::Kind>();
      guards.add(kind, next<Dim>());
    }
  }

  void get(Dim& dim) {
    const auto number = next<Count>();
    if (number > polynomials_.size()) {
      polynomials_.emplace_back();
      const Dim sum = Polynomial::sum(next<std::vector<Term>>());
      polynomials_.at(number - 1) = sum;
    }
    dim = number == 0 ? Dim(next<std::int64_t>()) : polynomials_.at(number - 1);
  }

  void get(std::shared_ptr<const Atom>& atom) {
    atom = std::make_shared<Atom>(Atom{next<std::string>(), next<Bounds>(),
                                       next<std::optional<Dim::Operation>>(), next<Dim>(),
                                       next<Dim>()});
  }

  void get(Array& array) {
    const TensorType type = next<TensorSpec>().type();
    array = Array(type.dtype, type.shape);
    std::ranges::copy(next_bytes(type.bytes()), array.mutable_bytes().begin());
  }

  /// In braces, they are read in order.
  template <typename... Fields>
  std::tuple<Fields...> next_fields(std::type_identity<std::tuple<Fields&...>> /*types*/) {
    return {next<Fields>()...};
  }

  void get(std::shared_ptr<const Op>& op) {
    const auto wanted = next<Count>();
    if (wanted < ops_.size()) op = ops_[wanted];
    const auto get_if_it_is = [&]<typename T>(Count place, std::type_identity<T>) {
      if (ops_.size() + place != wanted) return false;
      using Fields = decltype(fields_of(std::declval<T&>()));
      op = std::make_shared<T>(std::make_from_tuple<T>(next_fields(std::type_identity<Fields>())));
      return true;
    };
    if (!op) any_plain_op(get_if_it_is, plain_ops);
  }

  void get(Tensor& x) {
    for (auto fresh = next<Count>(); fresh > 0; --fresh) {
      auto op = next<std::shared_ptr<const Op>>();
      std::vector<Tensor> inputs(next<Count>());
      for (Tensor& input : inputs) input = next_use();
      nodes_.push_back(make_results(std::move(op), std::move(inputs))[0]);
    }
    x = next_use();
  }

  Tensor next_use() {
    const auto number = next<Count>();
    if (number == 0) return {};
    return Node::sibling(nodes_.at(number - 1), static_cast<int>(next<Count>()));
  }

  std::span<const std::byte> bytes_;
  GraphOps ops_;
  std::vector<Tensor> nodes_;
  Dims polynomials_;
};

}  // namespace

std::optional<std::string> encode(const Compilation& compilation, GraphOps ops) {
  Writer writer(ops);
  writer.put(compilation);
  return writer.take();
}

Compilation decode(std::span<const std::byte> bytes, GraphOps ops) {
  // Examples of the caller's must not decide anything about this program's layouts.
  SizeEvaluator no_sizes({});
  const ExampleSizes none(no_sizes, nullptr);
  return Reader(bytes, ops).next<Compilation>();
}

}  // namespace warploom::runtime
