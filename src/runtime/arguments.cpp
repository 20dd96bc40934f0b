#include "runtime/arguments.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/fail.h"

namespace warploom::runtime {
namespace {

void require_ports(const std::vector<FunctionPort>& ports, const NamedArrays& arrays) {
  std::vector<std::string_view> names;
  for (const auto& [name, kind, spec] : ports) {
    if (kind != PortKind::output) names.emplace_back(name);
  }
  for (const auto& [name, array] : arrays) {
    if (std::ranges::find(names, name) != names.end()) continue;
    reject("the function has no input or state '{}'; it has {}", name,
           names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", ")));
  }
  for (const auto& [name, kind, spec] : ports) {
    if (kind != PortKind::input || arrays.contains(name)) continue;
    reject("the input '{}', a {}, has not been given", name, to_string(spec));
  }
}

[[noreturn]] void reject_type(const FunctionPort& port, const Array& array,
                              const NamedSizes& sizes) {
  ir::SizeEvaluator known(sizes);
  const std::string where = describe_sizes(port.spec.shape, known);
  reject("'{}' is a {}{}, and cannot take a {}", port.name, to_string(port.spec), where,
         to_string(array.type()));
}

}  // namespace

std::string describe_sizes(const Dims& dims, ir::SizeEvaluator& sizes) {
  std::set<std::string> names;
  for (const Dim& dim : dims) {
    ir::for_each_symbol(dim, [&](const ir::Atom& size) { names.insert(size.key); });
  }
  std::string text;
  for (const std::string& name : names) {
    if (!sizes.find(name)) continue;
    text += fmt::format("{} {} is {}", text.empty() ? ", where" : " and", name, sizes(Dim(name)));
  }
  return text;
}

void read_sizes(const Dims& dims, const Shape& shape, NamedSizes& sizes) {
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    if (const ir::Atom* size = ir::as_symbol(dims[axis])) sizes.try_emplace(size->key, shape[axis]);
  }
}

void require_sizes(const NamedSizes& sizes) {
  for (const auto& [name, size] : sizes) {
    if (size < 0) reject("the size '{}' is {}, and must not be negative", name, size);
  }
}

void check_arguments(const std::vector<FunctionPort>& ports, NamedArrays& arrays,
                     NamedSizes& sizes) {
  require_ports(ports, arrays);
  require_sizes(sizes);
  for (const FunctionPort& port : ports) {
    const auto given = arrays.find(port.name);
    if (port.kind == PortKind::output || given == arrays.end()) continue;
    Array& array = given->second;
    // NumPy makes doubles unless it is told otherwise.
    if (array.dtype() == DType::f64 && port.spec.dtype == DType::f32) array = array.to(DType::f32);
    if (array.dtype() != port.spec.dtype || array.shape().size() != port.spec.shape.size()) {
      reject_type(port, array, {});
    }
    read_sizes(port.spec.shape, array.shape(), sizes);
  }
  ir::SizeEvaluator evaluate(sizes);
  for (const FunctionPort& port : ports) {
    if (port.kind == PortKind::output) continue;
    const Shape shape = evaluate(port.spec.shape);
    const Array& array = arrays.try_emplace(port.name, port.spec.dtype, shape).first->second;
    if (array.shape() != shape) reject_type(port, array, sizes);
  }
}

}  // namespace warploom::runtime
