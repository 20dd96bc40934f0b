#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "compile/boundaries.h"
#include "compile/expr.h"
#include "compile/formula.h"
#include "compile/passes.h"
#include "ir/composites.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"
#include "ir/routine.h"
#include "ir/rules.h"
#include "ir/verifier.h"

namespace warploom::compile {
namespace {

using namespace ir;

// Bounds the registers of a generated kernel, and the work that views of one value can repeat.
constexpr std::size_t max_formula_length = 96;

constexpr std::int64_t max_unpacked_elements = std::int64_t{32} << 20;

std::optional<Layout> apply_view(const Tensor& view, const Layout& layout) {
  if (const auto* op = op_of<Transpose>(view)) return layout.transposed(op->order);
  if (const auto* op = op_of<Slice>(view)) {
    return layout.sliced(op->axis, op->begin, op->count, op->step);
  }
  if (const auto* op = op_of<Unfold>(view)) {
    return layout.unfolded(op->axis, view.dim(op->axis), op->step, op->size, op->dilation);
  }
  if (op_of<Expand>(view) != nullptr) return layout.expanded(view.dims());
  return layout.reshaped(view.dims());
}

/// Walks MIR in order, keeping a formula for each value, and emits a kernel whenever one has to be
/// in memory.
class Scheduler {
 public:
  Scheduler(const Graph& graph, const FusionPolicy& policy, const Target& target)
      : graph_(graph),
        order_(topological_order(roots_of(graph))),
        boundaries_(find_region_boundaries(graph)),
        fuses_(policy.regions),
        target_(target) {}

  Program run() && {
    add_ports();
    for (const Tensor& value : order_) {
      if (value.node().label) label_ = *value.node().label;
      if (op_of<Routine>(value) != nullptr) {
        add_routine(value);
        continue;
      }
      formulas_[&value.node()].push_back(translate(value));
      if (ends_region(value)) view_of(value);
    }
    for (const auto& [name, tensor] : graph_.outputs()) {
      if (!is_empty(tensor)) store(formula(tensor), outputs_.at(name));
    }
    return std::move(program_);
  }

 private:
  void add_ports() {
    for (const Tensor& value : inputs_of(graph_)) {
      const Input& port = *op_of<Input>(value);
      const StorageKind kind = port.is_state ? StorageKind::state : StorageKind::input;
      ports_[port.label] = add_storage({kind, port.type, port.label});
    }
    for (const auto& [name, tensor] : graph_.outputs()) {
      outputs_[name] = add_storage({StorageKind::output, tensor.spec(), name});
      if (tensor.result() == 0) read_.insert(&tensor.node());
    }
    for (const Tensor& value : order_) {
      const std::vector<Tensor>& inputs = value.node().inputs;
      const bool writes = !inputs.empty() && is_state_version(Node::sibling(value, 0));
      if (writes) overwritten_.insert(&inputs[0].node());
      for (const Tensor& input : std::span(inputs).subspan(writes ? 1 : 0)) {
        if (input && input.result() == 0) read_.insert(&input.node());
      }
    }
  }

  bool ends_region(const Tensor& x) {
    if (x.node().inputs.empty() || op_of<ViewOp>(x) != nullptr) return false;
    return !fuses_ || boundaries_.contains(&x.node()) || formula(x).length() > max_formula_length;
  }

  Formula translate(const Tensor& x) {
    const Node& node = x.node();
    if (const auto* op = node.as<Input>()) return state_or_input(x, ports_.at(op->label));
    if (node.as<Constant>() != nullptr) return weight(x, x);
    if (const auto* op = node.as<Hoisted>()) return weight(x, op->source);
    if (const auto* op = node.as<Literal>()) return Formula::literal(op->type, op->value);
    if (const auto* op = node.as<Iota>()) return Formula::iota(op->count, op->first);
    if (const auto* op = node.as<Elementwise>()) return elementwise(x, op->op);
    if (const auto* op = node.as<Reduce>()) return reduce(input_of(x), op->op);
    if (node.as<ViewOp>() != nullptr) return view(x);
    if (const auto* op = node.as<Concat>()) return concatenate(x, op->axis);
    if (const auto* op = node.as<Take>()) return take(x, op->axis);
    if (node.as<CacheWrite>() != nullptr) return write_cache(x);
    if (node.as<Dot>() != nullptr) return dot(x);
    if (const auto* op = node.as<Attention>()) return attend(x, *op);
    fail(ErrorKind::unsupported, "no kernel computes {}", node.op->name());
  }

  /// Those who read a version of a state that is later overwritten get a copy. Every other load of
  /// a state so sees its final contents, and may be delayed or moved freely.
  Formula state_or_input(const Tensor& x, const View& memory) {
    versions_[&x.node()] = memory;
    const Formula direct = Formula::load(memory);
    const bool needs_copy = overwritten_.contains(&x.node()) && read_.contains(&x.node());
    return needs_copy ? Formula::load(store(direct)) : direct;
  }

  Formula weight(const Tensor& x, const Tensor& source) {
    return Formula::load(
        add_storage({StorageKind::weight, x.spec(), x.node().op->attributes(), source}));
  }

  Formula elementwise(const Tensor& x, ScalarOp op) {
    Dim most = 0;
    for (const Tensor& input : x.node().inputs) {
      const Dim count = formula(input).reduction_count();
      if (example_of(count) > example_of(most)) most = count;
    }
    std::vector<Formula> operands;
    for (const Tensor& input : x.node().inputs) {
      const Formula& operand = formula(input);
      if (operand.has_reductions() && !known_equal(operand.reduction_count(), most)) view_of(input);
      operands.push_back(formula(input));
    }
    return Formula::apply(op, x.dtype(), operands);
  }

  Formula reduce(const Tensor& input, ReduceOp op) {
    if (std::optional<Formula> fused = formula(input).reduced(op)) return *fused;
    store_under_views(input);
    return *formula(input).reduced(op);
  }

  /// Stores the value that `x` is a view of, so that its other users need not compute it again.
  void store_under_views(const Tensor& x) {
    if (op_of<ViewOp>(x) == nullptr) {
      view_of(x);
      return;
    }
    store_under_views(input_of(x));
    formula(x) = view(x);
  }

  Formula view(const Tensor& x) {
    const Tensor& input = input_of(x);
    const bool repeats =
        example_of(element_count(x.dims())) > example_of(element_count(input.dims()));
    // What follows from a reduction is computed once for each row, however wide the row becomes.
    if (repeats && formula(input).is_costly() && !formula(input).has_reductions()) view_of(input);
    if (repeats && outgrows_its_reductions(x)) view_of(input);
    if (repeats && has_scattered_windows(x)) copy_of(input);
    const auto change = [&](const Layout& layout) { return apply_view(x, layout); };
    if (std::optional<Formula> fused = formula(input).viewed(change)) return *fused;
    return *Formula::load(copy_of(input)).viewed(change);
  }

  /// The threads that reduce a row would have to do all the work on a much longer one.
  bool outgrows_its_reductions(const Tensor& x) {
    constexpr std::int64_t long_row = 1 << 14, most_growth = 16;
    const Formula& values = formula(input_of(x));
    if (!values.has_reductions()) return false;
    const std::int64_t row =
        example_of(element_count(x.dims())) / example_of(values.reduction_count());
    return row >= long_row && row > most_growth * values.longest_reduction();
  }

  /// Windows over an image whose channels lie apart. It is better transposed once than gathered
  /// again for each window.
  bool has_scattered_windows(const Tensor& x) {
    const auto* windows = op_of<Unfold>(x);
    if (windows == nullptr || windows->axis == input_of(x).rank() - 1) return false;
    const std::optional<View> image = formula(input_of(x)).as_view();
    return image && example_of(image->layout.axes.back().step()) > 1;
  }

  Formula concatenate(const Tensor& x, int axis) {
    const View whole = add_scratch(x.spec());
    Dim begin = 0;
    for (const Tensor& part : x.node().inputs) {
      View place = whole;
      place.layout = *whole.layout.sliced(axis, begin, part.dim(axis), 1);
      store(formula(part), place);
      begin += part.dim(axis);
    }
    return Formula::load(whole);
  }

  Formula take(const Tensor& x, int axis) {
    View table = view_of(input_of(x));
    if (!table.layout.axes[axis].is_simple() || has_scattered_rows(table, x, axis)) {
      table = copy_of(input_of(x));
    }
    return Formula::take(table, axis, indices(input_of(x, 1)));
  }

  /// Whether `table` is better transposed once than gathered into `x` an element at a time.
  bool has_scattered_rows(const View& table, const Tensor& x, int axis) const {
    return target_.loops_over_rows() && axis != x.rank() - 1 &&
           program_.storages[table.storage].kind != StorageKind::weight &&
           example_of(table.layout.axes.back().step()) > 1 &&
           2 * example_of(element_count(x.dims())) >=
               example_of(element_count(table.layout.dims()));
  }

  Formula write_cache(const Tensor& x) {
    const View cache = versions_.at(&input_of(x).node());
    const Tensor& values = input_of(x, 1);
    const Dims& shape = values.dims();
    const auto spread = [&](const Tensor& index, const Dim& tokens) {
      return *indices(index).viewed([&](const Layout& layout) {
        return layout.reshaped({shape[0], 1, tokens, 1})->expanded(shape);
      });
    };
    const Formula slots = spread(input_of(x, 2), 1), positions = spread(input_of(x, 3), shape[2]);
    const std::vector<Axis>& axes = cache.layout.axes;
    View destination = cache;
    destination.layout.axes = {Axis(shape[0], 0), axes[1], Axis(shape[2], 0), axes[3]};
    const std::array<Formula::Index, 2> places{
        {{&slots, axes[0].step(), axes[0].dim()}, {&positions, axes[2].step(), axes[2].dim()}}};
    program_.steps.emplace_back(RegionKernel{formula(values).stored(destination, places)});
    return state_or_input(x, cache);
  }

  Formula dot(const Tensor& x) {
    MatmulKernel kernel{.lhs = view_of(input_of(x, 0)), .rhs = view_of(input_of(x, 1))};
    if (x.node().inputs.size() == 3) kernel.choices = view_of(input_of(x, 2));
    const View result = add_scratch(x.spec());
    kernel.epilogue = plain_epilogue(
        {result.storage, result.dtype, Layout::dense({x.dim(0) * x.dim(1), x.dim(2)})});
    for (const int operand : {0, 1}) {
      View& view = operand == 0 ? kernel.lhs : kernel.rhs;
      if (!view.layout.is_dense() && !target_.accepts(kernel, program_)) {
        view = copy_of(input_of(x, operand));
      }
    }
    if (is_quantised(kernel.rhs.dtype) && !target_.accepts(kernel, program_)) {
      multiply_unpacked(kernel);
    } else {
      program_.steps.emplace_back(std::move(kernel));
    }
    return Formula::load(result);
  }

  /// Unpacks quantised weights into scratch for a dense matmul, a band of rows at a time.
  void multiply_unpacked(const MatmulKernel& whole) {
    const std::int64_t bands =
        ceil_div(whole.rhs.size(0) * whole.n() * whole.k(), max_unpacked_elements);
    const std::int64_t band = round_up(ceil_div(whole.n(), bands), 256);
    for (std::int64_t first = 0; first < whole.n(); first += band) {
      const auto band_of = [&](View view) {
        view.layout = *view.layout.sliced(1, first, std::min(band, whole.n() - first), 1);
        return view;
      };
      const View packed = band_of(whole.rhs);
      MatmulKernel kernel = whole;
      kernel.rhs =
          store(Formula::load(packed), add_scratch({whole.lhs.dtype, packed.layout.dims()}));
      kernel.epilogue = plain_epilogue(band_of(whole.epilogue.stores[0].access.view));
      program_.steps.emplace_back(std::move(kernel));
    }
  }

  Formula attend(const Tensor& x, const Attention& op) {
    const auto features = [&](int operand) {
      const View view = view_of(input_of(x, operand));
      const bool fits = view.layout.is_simple() && view.layout.axes[3].is_contiguous();
      return fits ? view : copy_of(input_of(x, operand));
    };
    const auto optional = [&](int operand, const Dims& shape) -> std::optional<View> {
      const Tensor& input = input_of(x, operand);
      if (!input) return std::nullopt;
      if (const std::optional<View> view = formula(input).as_view();
          !view || !view->layout.is_simple()) {
        // A mask that heads or rows share is stored once.
        View compact = store(formula(input).without_repeats());
        compact.layout = compact.layout.expanded(input.dims());
        formula(input) = Formula::load(compact);
      }
      View view = view_of(input);
      view.layout = view.layout.expanded(shape);
      return view;
    };
    const Dim& batch = x.dim(0);
    const auto as_given = [&](int operand) {
      return optional(operand, input_of(x, operand) ? input_of(x, operand).dims() : Dims());
    };
    const Tensor& pages = input_of(x, Attention::pages);
    const Dim keys = input_of(x, Attention::keys).dim(2) * (pages ? pages.dim(1) : Dim(1));
    // With the heads of a token side by side, merging them afterwards is a view.
    View result = add_scratch({x.dtype(), {batch, x.dim(2), x.dim(1), x.dim(3)}});
    result.layout = result.layout.transposed({0, 2, 1, 3});
    AttentionKernel kernel{
        .queries = features(Attention::queries),
        .keys = features(Attention::keys),
        .values = features(Attention::values),
        .result = result,
        .bias = optional(Attention::bias, with_size(x.dims(), 3, keys)),
        .key_lengths = as_given(Attention::key_lengths),
        .slots = optional(Attention::slots, {batch, keys}),
        .pages = as_given(Attention::pages),
        .query_starts = as_given(Attention::query_starts),
        .key_scales = as_given(Attention::key_scales),
        .value_scales = as_given(Attention::value_scales),
        .sinks = as_given(Attention::sinks),
        .scale = static_cast<float>(op.scale),
        .mask = op.mask,
        .window = keys.is_number() ? std::min<std::int64_t>(op.window, keys) : op.window};
    program_.steps.emplace_back(std::move(kernel));
    return Formula::load(result);
  }

  void add_routine(const Tensor& x) {
    const Node& node = x.node();
    const bool in_place = node.as<Routine>()->is_in_place();
    RoutineKernel kernel{.op = node.op};
    for (const Tensor& input : node.inputs) {
      std::optional<View>& view = kernel.inputs.emplace_back();
      if (in_place && kernel.inputs.size() == 1) {
        view = versions_.at(&input.node());
      } else if (input) {
        view = view_of(input).layout.is_dense() ? view_of(input) : copy_of(input);
      }
    }
    for (const TensorSpec& type : node.types) {
      const bool is_state = in_place && kernel.results.empty();
      kernel.results.push_back(is_state ? *kernel.inputs[0] : add_scratch(type));
    }
    program_.steps.emplace_back(kernel);
    std::vector<Formula>& results = formulas_[&node];
    for (const View& view : kernel.results) {
      results.push_back(in_place && results.empty() ? state_or_input(x, view)
                                                    : Formula::load(view));
    }
  }

  Formula& formula(const Tensor& x) { return formulas_.at(&x.node())[x.result()]; }

  const Formula& indices(const Tensor& x) {
    if (formula(x).has_reductions()) view_of(x);
    return formula(x);
  }

  /// Where `x` is in memory, after storing it if it was not.
  View view_of(const Tensor& x) {
    const std::optional<View> view = formula(x).as_view();
    return view ? *view : copy_of(x);
  }

  /// Stores `x` densely; later users load it from there.
  View copy_of(const Tensor& x) {
    View view = store(formula(x));
    formula(x) = Formula::load(view);
    return view;
  }

  View store(const Formula& values) {
    return store(values, add_scratch({values.dtype(), values.dims()}));
  }

  View store(const Formula& values, const View& destination) {
    program_.steps.emplace_back(RegionKernel{values.stored(destination)});
    return destination;
  }

  View add_scratch(const TensorSpec& type) {
    return add_storage({StorageKind::scratch, type, label_});
  }

  View add_storage(Storage storage) {
    View whole{static_cast<StorageId>(program_.storages.size()), storage.type.dtype,
               Layout::dense(storage.type.shape)};
    program_.storages.push_back(std::move(storage));
    return whole;
  }

  const Graph& graph_;
  std::vector<Tensor> order_;
  std::unordered_set<const Node*> boundaries_;
  bool fuses_;
  const Target& target_;

  std::string label_;  ///< Of the latest node that had one.
  Program program_;
  std::map<std::string, View> ports_, outputs_;
  std::unordered_map<const Node*, std::vector<Formula>> formulas_;
  std::unordered_map<const Node*, View> versions_;
  std::unordered_set<const Node*> overwritten_;
  std::unordered_set<const Node*> read_;
};

}  // namespace

Program schedule(const Graph& graph, const FusionPolicy& policy, const Target& target) {
  return Scheduler(graph, policy, target).run();
}

}  // namespace warploom::compile
