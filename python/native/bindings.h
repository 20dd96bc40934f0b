#pragma once

// The native half of the Python package. It stays thin: defaults, conversions and documentation are
// in python/warploom. Every call that can take long, or wait for a lock, releases the GIL.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "casters.h"
#include "warploom/array.h"
#include "warploom/reporter.h"

namespace warploom::python {

namespace nb = nanobind;
using namespace nb::literals;

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
using HostArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

/// Refers to the memory of `array`, which must outlive the result.
Array view_of(const HostArray& array);

/// NumPy has no bf16 or quantised types, so those become f32.
nb::object to_numpy(Array array);

/// A __repr__ in the manner of a dataclass.
inline auto repr_of(const std::vector<const char*>& fields) {
  return [fields](nb::handle self) {
    std::string text;
    for (const char* field : fields) {
      text.append(text.empty() ? "(" : ", ").append(field).append("=");
      text.append(nb::repr(self.attr(field)).c_str());
    }
    return nb::cast<std::string>(self.type().attr("__name__")) + text + ")";
  };
}

template <typename T>
using Pickled = std::conditional_t<std::is_enum_v<T>, int, T>;

/// Lets pickle and copy take a struct, by these members.
template <typename T, typename... Members>
nb::class_<T> picklable(nb::class_<T> type, Members T::*... members) {
  return type
      .def("__getstate__",
           [=](const T& self) { return nb::make_tuple(Pickled<Members>(self.*members)...); })
      .def("__setstate__", [=](T& self, const nb::tuple& state) {
        T value;
        std::size_t index = 0;
        ((value.*members = Members(nb::cast<Pickled<Members>>(state[index++]))), ...);
        new (&self) T(std::move(value));
      });
}

void bind_arrays(nb::module_& module);
void bind_graphs(nb::module_& module);
void bind_functions(nb::module_& module);
void bind_calls(nb::module_& module);
void bind_runtime(nb::module_& module);
void bind_pipelines(nb::module_& module);
void bind_segmentation(nb::module_& module);
void bind_embeddings(nb::module_& module);

}  // namespace warploom::python

// NOLINTBEGIN(readability-identifier-naming)
namespace nanobind::detail {

/// An Array is a NumPy array in Python. On the way in it is copied, as the library may keep it.
template <>
struct type_caster<warploom::Array> {
  NB_TYPE_CASTER(warploom::Array, const_name("numpy.typing.NDArray[typing.Any]"))

  bool from_python(handle source, std::uint32_t flags, cleanup_list* cleanup) noexcept {
    make_caster<warploom::python::HostArray> host;
    if (!host.from_python(source, flags, cleanup)) return false;
    try {
      value = warploom::python::view_of(host.value);
      value.mutable_bytes();
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  static handle from_cpp(warploom::Array array, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    try {
      return warploom::python::to_numpy(std::move(array)).release();
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_MemoryError, error.what());
      return {};
    }
  }
};

}  // namespace nanobind::detail
// NOLINTEND(readability-identifier-naming)
