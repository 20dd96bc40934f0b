#pragma once

// How the arguments of ops come from Python, so that most ops are bound as they are declared.

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "warploom/ops.h"

namespace warploom::python {

/// Python's class Dim. A size that is a number is an int there.
struct NamedSize {
  Dim dim;
};

// Integers come first, or NumPy's would be taken as doubles.
using Scalar = std::variant<std::int64_t, double>;

/// Throws for an integer that would be rounded.
double exact_double(const Scalar& value);

}  // namespace warploom::python

// NOLINTBEGIN(readability-identifier-naming)
namespace nanobind::detail {

/// Takes a `Given`, and leaves its conversion to the call, where an error can say what is wrong.
template <typename T, typename Given>
struct converting_caster {
  using Value = T;
  template <typename>
  using Cast = T;
  static constexpr auto Name = make_caster<Given>::Name;

  template <typename>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(handle source, std::uint32_t flags, cleanup_list* cleanup) noexcept {
    return caster.from_python(source, flags, cleanup);
  }

  Given& given() { return caster.operator Given&(); }

  make_caster<Given> caster;
};

template <>
struct type_caster<warploom::DType> : converting_caster<warploom::DType, std::string_view> {
  explicit operator Value() { return warploom::parse_dtype(given()); }
};

template <>
struct type_caster<warploom::Operand>
    : converting_caster<
          warploom::Operand,
          std::variant<warploom::Tensor, warploom::python::NamedSize, std::int64_t, double>> {
  explicit operator Value() {
    const auto& x = given();
    if (const auto* tensor = std::get_if<warploom::Tensor>(&x)) return *tensor;
    if (const auto* size = std::get_if<warploom::python::NamedSize>(&x)) return size->dim;
    if (const auto* number = std::get_if<double>(&x)) return *number;
    return static_cast<std::int64_t>(warploom::python::exact_double(std::get<std::int64_t>(x)));
  }
};

template <>
struct type_caster<warploom::Dim>
    : converting_caster<warploom::Dim,
                        std::variant<std::int64_t, std::string, warploom::python::NamedSize>> {
  static constexpr auto Name =
      io_name("int | str | warploom._native.Dim", "int | warploom._native.Dim");

  // A list of dims is converted where nothing may throw, so an empty name is turned down here.
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method)
  bool from_python(handle source, std::uint32_t flags, cleanup_list* cleanup) noexcept {
    if (!caster.from_python(source, flags, cleanup)) return false;
    const auto* name = std::get_if<std::string>(&given());
    return name == nullptr || !name->empty();
  }

  explicit operator Value() {
    if (const auto* number = std::get_if<std::int64_t>(&given())) return *number;
    if (const auto* name = std::get_if<std::string>(&given())) return *name;
    return std::get<warploom::python::NamedSize>(given()).dim;
  }

  static handle from_cpp(const Value& dim, rv_policy /*policy*/, cleanup_list* cleanup) noexcept {
    if (dim.is_number()) return PyLong_FromLongLong(dim);
    using warploom::python::NamedSize;
    return make_caster<NamedSize>::from_cpp(NamedSize{dim}, rv_policy::move, cleanup);
  }
};

template <>
struct type_caster<warploom::Dims> : list_caster<warploom::Dims, warploom::Dim> {};

}  // namespace nanobind::detail
// NOLINTEND(readability-identifier-naming)
