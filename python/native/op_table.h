#pragma once

#include <nanobind/stl/tuple.h>

#include <algorithm>

#include "bindings.h"
#include "warploom/error.h"

namespace warploom::python {

/// The garbage collector cannot see into a graph, so a graph refers only weakly to the kernels of
/// its custom ops. Each Tensor, Dim, block and Flow keeps those that it depends on, in its
/// attribute "_kernels". This gives `heirs`, an object or a sequence, those of `sources` too.
void inherit_kernels(nb::handle heirs, const std::vector<nb::handle>& sources);

/// A call's results inherit from its arguments, and so does the object that a constructor makes.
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

using Ops = OpsOf<nb::module_>;
using T = const Tensor&;
using Optional = const std::optional<Tensor>&;
using Choice = std::string_view;

inline Tensor present(Optional tensor) { return tensor.value_or(Tensor()); }

inline RopePairs rope_pairs(bool adjacent) {
  return adjacent ? RopePairs::adjacent : RopePairs::half_split;
}

/// The enumerator that has the place of `word` among `words`.
template <typename Enum>
Enum named(Choice word, const std::vector<Choice>& words) {
  const auto found = std::ranges::find(words, word);
  if (found != words.end()) return static_cast<Enum>(found - words.begin());
  std::string message = "'" + std::string(word) + "' is not one of";
  for (const Choice each : words) message.append(each == words[0] ? " " : ", ").append(each);
  throw Error(ErrorKind::invalid_argument, message);
}

/// Fills the module warploom._ops, all of whose names the package takes over.
void bind_ops(nb::module_& module);
void bind_blocks(nb::module_& module);

// Parts of bind_ops.
void bind_matrix_ops(const Ops& ops);
void bind_sequence_ops(const Ops& ops);

}  // namespace warploom::python
