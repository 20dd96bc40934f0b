// Calls on the memory of another library's tensors, for warploom.torch.

#include <nanobind/stl/map.h>
#include <nanobind/stl/tuple.h>

#include "bindings.h"
#include "warploom/function.h"

namespace warploom::python {
namespace {

using Address = std::uintptr_t;

void* as_pointer(Address address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// A Function whose addresses and sizes are given by position.
class Caller {
 public:
  /// `ports` names the addresses of a call. The function may lack some.
  Caller(Function function, const std::vector<std::string>& ports, std::vector<std::string> sizes)
      : function_(std::move(function)), sizes_(std::move(sizes)) {
    for (const FunctionPort& port : function_.ports()) {
      places_.push_back(std::ranges::find(ports, port.name) - ports.begin());
    }
  }

  std::map<std::string, Shape> shapes(const Shape& sizes) const {
    std::map<std::string, Shape> shapes;
    for (Port& port : function_.ports_at(named(sizes)))
      shapes[port.name] = std::move(port.type.shape);
    return shapes;
  }

  void submit(const std::vector<Address>& given, const Shape& sizes, Address stream) const {
    std::vector<void*> addresses(places_.size());
    for (std::size_t i = 0; i < places_.size(); ++i)
      addresses[i] = as_pointer(given.at(places_[i]));
    function_.submit(addresses, named(sizes), as_pointer(stream));
  }

 private:
  NamedSizes named(const Shape& values) const {
    NamedSizes sizes;
    for (std::size_t i = 0; i < sizes_.size(); ++i) sizes[sizes_[i]] = values.at(i);
    return sizes;
  }

  Function function_;
  std::vector<std::string> sizes_;
  std::vector<std::size_t> places_;  ///< Of each port's address.
};

using Bytes = nb::ndarray<nb::numpy, std::uint8_t, nb::ndim<1>>;

/// A constant, and its bytes, which must be filled before it is used and never changed after.
std::tuple<Tensor, Bytes> empty_constant(DType dtype, Shape shape, std::string name) {
  Array values(dtype, std::move(shape));
  const std::span<std::byte> bytes = values.mutable_bytes();
  const Tensor tensor = constant(std::move(values), std::move(name));
  return {tensor, Bytes(bytes.data(), {bytes.size()}, nb::cast(tensor, nb::rv_policy::copy))};
}

}  // namespace

void bind_calls(nb::module_& module) {
  nb::class_<Caller>(module, "Caller")
      .def(nb::init<Function, const std::vector<std::string>&, std::vector<std::string>>())
      .def("shapes", &Caller::shapes)
      .def("submit", &Caller::submit, WithoutGil());
  module.def("empty_constant", empty_constant);
}

}  // namespace warploom::python
