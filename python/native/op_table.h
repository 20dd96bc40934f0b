#pragma once

#include <nanobind/stl/tuple.h>

#include "bindings.h"

namespace warploom::python {

/// The garbage collector cannot see into a graph, so a graph refers only weakly to the kernels of
/// its custom ops. Each Tensor keeps those that it depends on, in its attribute "_kernels".
struct InheritsKernels {
  static void precall(PyObject** /*args*/, std::size_t /*count*/,
                      nb::detail::cleanup_list* /*cleanup*/) {}
  static void postcall(PyObject** args, std::size_t count, nb::handle result);
};

/// A module or a class, in which to define functions from tensors to tensors.
template <typename Scope>
struct OpsOf {
  Scope& scope;

  template <typename... Arguments>
  const OpsOf& def(const char* name, Arguments&&... arguments) const {
    scope.def(name, std::forward<Arguments>(arguments)..., nb::call_policy<InheritsKernels>());
    return *this;
  }
};

template <typename Function>
struct Named {
  const char* name;
  Function* function;
};

using Binary = Named<Tensor(const Operand&, const Operand&)>;

/// Fills the module warploom._ops, all of whose names the package takes over.
void bind_ops(nb::module_& module);
void bind_blocks(nb::module_& module);

}  // namespace warploom::python
