#include "warploom/ops/reductions.h"

#include "import/onnx/operators.h"
#include "warploom/ops/activations.h"
#include "warploom/ops/indexing.h"
#include "warploom/ops/shapes.h"
#include "warploom/ops/sorting.h"

namespace warploom::onnx {
namespace {

using Axes = std::vector<int>;

Tensor l1(const Tensor& x, const Axes& axes, bool keep) { return sum(abs(x), axes, keep); }
Tensor squares(const Tensor& x, const Axes& axes, bool keep) { return sum(x * x, axes, keep); }
Tensor l2(const Tensor& x, const Axes& axes, bool keep) { return sqrt(squares(x, axes, keep)); }
Tensor log_sum(const Tensor& x, const Axes& axes, bool keep) { return log(sum(x, axes, keep)); }

/// Integers stay exact, where `mean` would make them f32.
Tensor average(const Tensor& x, const Axes& axes, bool keep) {
  Dim count = 1;
  for (const int axis : axes) count *= x.dim(axis);
  return sum(x, axes, keep) / count;
}

/// A formula of several steps `widens` its operand, so that only its result is rounded or wrapped.
template <Tensor (*reduce)(const Tensor&, const Axes&, bool), bool widens = true>
Tensor reduction(const Call& call) {
  Tensor x = call[0];
  Axes axes = resolve_axes(call.list("axes", 1), x.rank());
  if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = ir::identity_order(x.rank());
  if (widens || x.dtype() == DType::boolean) {
    x = is_float(x.dtype()) ? widened(x)
                            : cast(x, x.dtype() == DType::u64 ? DType::u64 : DType::i64);
  }
  const Tensor y = reduce(x, axes, call.flag("keepdims", true));
  return call[0].dtype() == DType::boolean ? y > 0 : cast(y, call[0].dtype());
}

template <Tensor (*find)(const Tensor&, int, bool)>
Tensor index_of(const Call& call) {
  const int axis = call.axis(call[0].rank(), 0);
  const bool keep = call.flag("keepdims", true);
  if (!call.flag("select_last_index")) return find(call[0], axis, keep);
  return call[0].dim(axis) - 1 - find(flip(call[0], axis), axis, keep);
}

Values top_k_node(const Call& call) {
  const auto [values, indices] =
      top_k(call[0], call.has(1) ? call.known_dim(1) : Dim(call.integer("k")),
            call.axis(call[0].rank(), -1), call.flag("largest", true));
  return {values, indices};
}

template <Tensor (*scan)(const Tensor&, int, CumulativeOptions)>
Tensor cumulative(const Call& call) {
  const int axis = resolve_axes({call.known_integer(1)}, call[0].rank())[0];
  return cast(scan(call[0], axis, {call.flag("reverse"), call.flag("exclusive")}), call[0].dtype());
}

Tensor hardmax(const Tensor& x, int axis) {
  return one_hot(argmax(x, axis), x.dim(axis), axis, x.dtype());
}

/// Before opset 13, these worked on all the axes from "axis" on, as one.
template <Tensor (*function)(const Tensor&, int)>
Tensor like_softmax(const Call& call) {
  const Tensor& x = call[0];
  if (call.opset >= 13) return function(x, call.axis(x.rank(), -1));
  const int axis = call.axis(x.rank(), 1);
  return reshape(function(flatten(x, axis), axis), x.dims());
}

}  // namespace

Operators reduction_operators() {
  constexpr std::string_view reduce = "axes keepdims noop_with_empty_axes";
  constexpr std::string_view pick = "axis keepdims select_last_index";
  return {
      {"ReduceSum", reduction<sum>, reduce},
      {"ReduceMean", reduction<average>, reduce},
      {"ReduceMax", reduction<max, false>, reduce},
      {"ReduceMin", reduction<min, false>, reduce},
      {"ReduceProd", reduction<prod>, reduce},
      {"ReduceL1", reduction<l1>, reduce},
      {"ReduceL2", reduction<l2>, reduce},
      {"ReduceSumSquare", reduction<squares>, reduce},
      {"ReduceLogSum", reduction<log_sum>, reduce},
      {"ReduceLogSumExp", reduction<logsumexp>, reduce},
      {"ArgMax", index_of<argmax>, pick},
      {"ArgMin", index_of<argmin>, pick},
      {"TopK", top_k_node, "axis k largest sorted"},
      {"CumSum", cumulative<cumsum>, "exclusive reverse"},
      {"CumProd", cumulative<cumprod>, "exclusive reverse"},
      {"Softmax", like_softmax<softmax>, "axis"},
      {"LogSoftmax", like_softmax<log_softmax>, "axis"},
      {"Hardmax", like_softmax<hardmax>, "axis"},
  };
}

}  // namespace warploom::onnx
