// The rows of the table of ops for complex numbers, decompositions and indexed products.

#include "op_table.h"
#include "warploom/ops/decompositions.h"
#include "warploom/ops/indexed_matmul.h"
#include "warploom/ops/linalg.h"

namespace warploom::python {
namespace {

using Z = const Complex&;

// clang-format off

void bind_complex(const Ops& ops) {
  nb::class_<Complex> type(ops.scope, "Complex", nb::dynamic_attr(), "Complex numbers, as a pair of real tensors.");
  const OpsOf<nb::class_<Complex>> methods{type};
  for (const auto& [name, part] : {std::pair("real", &Complex::real), std::pair("imag", &Complex::imag)}) {
    type.def_prop_ro(name, [part](nb::pointer_and_handle<Complex> z) {
      nb::typed<nb::object, Tensor> value = nb::cast(Tensor(z.p->*part));
      inherit_kernels(value, {z.h});
      return value;
    });
  }
  const std::vector<Named<Complex(Z, Z)>> binary = {
      {"__add__", operator+}, {"__sub__", operator-}, {"__mul__", operator*}, {"__truediv__", operator/}, {"__matmul__", matmul}};
  for (const auto& [name, function] : binary) methods.def(name, function, nb::is_operator());
  const std::vector<Named<Complex(Z, const Operand&)>> scaling = {
      {"__mul__", operator*}, {"__rmul__", operator*}, {"__truediv__", operator/}};
  for (const auto& [name, function] : scaling) methods.def(name, function, nb::is_operator());
  const std::vector<Named<Complex(Z)>> unary = {{"__neg__", operator-}, {"conj", conj}, {"exp", exp}, {"log", log}, {"sqrt", sqrt}};
  for (const auto& [name, function] : unary) methods.def(name, function);
  methods.def("__init__", [](Complex* self, T real, const Operand& imag) { new (self) Complex(real, imag); }, "real"_a, "imag"_a = 0)
      .def("__abs__", [](Z z) { return abs(z); })
      .def("angle", angle);
  ops.def("as_complex", as_complex, "pairs"_a).def("as_real", as_real, "z"_a).def("polar", polar, "radius"_a, "angle"_a);
}

void bind_decompositions(const Ops& ops) {
  const auto a = "a"_a;
  const auto upper = "upper"_a = false, full = "full_matrices"_a = false;
  const std::vector<Named<Tensor(T, bool)>> of_triangles = {
      {"cholesky", cholesky}, {"cholesky_inverse", cholesky_inverse}, {"triangular_inverse", triangular_inverse}, {"eigvalsh", eigvalsh}};
  for (const auto& [name, function] : of_triangles) ops.def(name, function, a, upper);
  ops.def("qr", [](T x, bool whole) { const Qr y = qr(x, whole); return std::tuple(y.q, y.r); }, a, full)
      .def("lu", [](T x) { const Lu y = lu(x); return std::tuple(y.rows, y.lower, y.upper); }, a,
           "Rows, lower and upper, such that a[rows] is lower @ upper.")
      .def("eigh", [](T x, bool is_upper) { const auto y = eigh(x, is_upper); return std::tuple(y.values, y.vectors); }, a, upper)
      .def("eig", [](T x) { const auto y = eig(x); return std::tuple(y.values, y.vectors); }, a)
      .def("eigvals", eigvals, a)
      .def("svd", [](T x, bool whole) { const Svd y = svd(x, whole); return std::tuple(y.u, y.s, y.vt); }, a, full)
      .def("svdvals", svdvals, a)
      .def("solve_triangular", solve_triangular, a, "b"_a, upper)
      .def("pinv", pinv, a, "cutoff"_a = nb::none())
      .def("slogdet", [](T x) { const LogDeterminant y = slogdet(x); return std::tuple(y.sign, y.log_abs); }, a)
      .def("matrix_norm", [](T x, Choice norm) {
             return matrix_norm(x, named<MatrixNorm>(norm, {"frobenius", "nuclear", "max_singular", "min_singular", "max_column",
                                                            "min_column", "max_row", "min_row"}));
           }, a, "norm"_a = "frobenius");
}

void bind_products(const Ops& ops) {
  ops.def("vecdot", vecdot, "a"_a, "b"_a, "axis"_a = -1)
      .def("bilinear", [](T a, T b, T weight, Optional bias) { return bilinear(a, b, weight, present(bias)); },
           "a"_a, "b"_a, "weight"_a, "bias"_a = nb::none())
      .def("gather_matmul", [](T a, T b, Optional left, Optional right) { return gather_matmul(a, b, present(left), present(right)); },
           "a"_a, "b"_a, "a_indices"_a = nb::none(), "b_indices"_a = nb::none())
      .def("gather_linear", gather_linear, "x"_a, "weights"_a, "indices"_a)
      .def("block_masked_matmul", [](T a, T b, std::int64_t block, Optional result, Optional left, Optional right) {
             return block_masked_matmul(a, b, block, {present(result), present(left), present(right)});
           }, "a"_a, "b"_a, "block"_a, nb::kw_only(), "result_mask"_a = nb::none(), "a_mask"_a = nb::none(), "b_mask"_a = nb::none())
      .def("segmented_matmul", segmented_matmul, "a"_a, "b"_a, "segments"_a);
}

// clang-format on

}  // namespace

void bind_matrix_ops(const Ops& ops) {
  for (const auto bind : {bind_complex, bind_decompositions, bind_products}) bind(ops);
}

}  // namespace warploom::python
