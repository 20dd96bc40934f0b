// Branches and loops. One whose condition is known during import, and that is short, is written
// out. The others become nodes.

#include <algorithm>

#include "import/onnx/operators.h"
#include "ir/polynomial.h"
#include "warploom/control_flow.h"
#include "warploom/ops/shapes.h"

namespace warploom::onnx {
namespace {

const Body& body_of(const Call& call, std::string_view name) {
  const auto& body = call.attribute(name).body;
  require(body != nullptr, "{} must be a graph", name);
  return *body;
}

Tensors tensors_of(const Values& values) {
  Tensors tensors;
  for (const Value& x : values) {
    if (!x.tensor) refuse("a sequence or an optional in a branch or loop that depends on data");
    tensors.push_back(x.tensor);
  }
  return tensors;
}

Values values_of(const Tensors& tensors) { return {tensors.begin(), tensors.end()}; }

/// Absent if only the run can tell.
std::optional<bool> known_condition(const Call& call, const Tensor& condition) {
  require(ir::can_equal(element_count(condition.dims()), 1), "the condition must have one element");
  const std::optional<Dims> value = call.size_folder.known_dims_of(condition);
  if (value && ir::has_example(value->at(0))) return value->at(0) != 0;
  if (!call.size_folder.reads_data()) refuse_data("a branch or loop that depends on data");
  return std::nullopt;
}

Values branch(const Call& call) {
  const auto take = [&](bool is_true) {
    return call.translate(body_of(call, is_true ? "then_branch" : "else_branch"), {});
  };
  if (const std::optional<bool> known = known_condition(call, call[0])) return take(*known);
  try {
    return values_of(cond(
        call[0], [&] { return tensors_of(take(true)); }, [&] { return tensors_of(take(false)); }));
  } catch (const Error&) {
    // The branches differ in rank, or one does not fit these shapes: a guard then chooses.
    const Dim condition = call.known_dim(0);
    if (!ir::has_example(condition)) throw;
    return take(condition != 0);
  }
}

void require_few_steps(std::int64_t steps) {
  if (steps > max_unrolled_steps) refuse("a loop of more than {} steps", max_unrolled_steps);
}

/// Whether so many steps are written out. Few are, unless they have to be.
bool is_unrolled(const Call& call, const Dim& steps, const Values& carried) {
  constexpr std::int64_t few_steps = 32;
  const bool has_sequence = std::ranges::any_of(carried, [](const Value& x) { return !x.tensor; });
  return !call.size_folder.reads_data() || has_sequence ||
         (steps.is_number() && steps <= few_steps);
}

/// Otherwise a counter would be worked out from the start at every step.
Value folded(const Value& x) {
  const std::optional<Array> value = x.tensor ? constant_value(x.tensor) : std::nullopt;
  return value && value->size() <= max_folded_input ? constant(*value) : x;
}

/// Maps (step, condition, carried...) to (condition, carried..., outputs of the step...).
using LoopBody = std::function<Values(const Tensor& step, const Values& state)>;

/// The steps from `first` on, as a node. Gives the carried values, and then the steps' outputs.
Values looped(std::int64_t first, const Tensor& most_steps, const Values& state,
              const LoopBody& take_step) {
  Tensors values = tensors_of(state);
  values.insert(values.begin(), scalar(first));
  values[1] = reshape(values[1], {});
  const Values samples = take_step(values[0], state);
  for (const Tensor& sample : tensors_of({samples.begin() + std::ssize(state), samples.end()})) {
    values.push_back(full(Dims{0} + sample.dims(), 0, sample.dtype()));
  }
  const auto goes_on = [&](const Tensors& now) {
    return most_steps ? logical_and(now[1], now[0] < reshape(most_steps, {})) : now[1];
  };
  const auto body = [&](const Tensors& now) {
    Tensors next =
        tensors_of(take_step(now[0], {now.begin() + 1, now.begin() + 1 + std::ssize(state)}));
    next.insert(next.begin(), now[0] + 1);
    next[1] = reshape(next[1], {});
    for (std::size_t i = 1 + state.size(); i < next.size(); ++i)
      next[i] = concat({now[i], unsqueeze(next[i], 0)}, 0);
    return next;
  };
  const Tensors results = while_loop(goes_on, body, values);
  return {results.begin() + 2, results.end()};
}

Values loop(const Call& call) {
  const Body& body = body_of(call, "body");
  Values state{call.has(1) ? call.value(1) : full({}, 1, DType::boolean)};
  for (std::size_t i = 2; i < call.inputs.size(); ++i) state.push_back(call.inputs[i]);
  require(body.outputs.size() >= state.size(), "the body has too few outputs");
  const LoopBody take_step = [&](const Tensor& step, Values arguments) {
    arguments.insert(arguments.begin(), step);
    return call.translate(body, arguments);
  };

  std::vector<Values> collected(body.outputs.size() - state.size());
  std::optional<Values> rest;
  for (std::int64_t step = 0;; ++step) {
    Tensor goes_on = reshape(state[0].tensor, {});
    if (call.has(0)) goes_on = logical_and(goes_on, step < reshape(call[0], {}));
    const std::optional<Dims> most =
        call.has(0) ? call.size_folder.known_dims_of(call[0]) : Dims{0};
    const bool is_short =
        is_unrolled(call, most && !most->at(0).is_number() ? most->at(0) : Dim(step), state);
    const std::optional<bool> known = is_short ? known_condition(call, goes_on) : std::nullopt;
    if (!known) rest = looped(step, call.optional(0), state, take_step);
    if (known != true) break;
    require_few_steps(step + 1);
    const Values results = take_step(scalar(step), state);
    for (std::size_t i = 0; i < state.size(); ++i) state[i] = folded(results[i]);
    for (std::size_t i = 0; i < collected.size(); ++i) {
      collected[i].emplace_back(unsqueeze(results[state.size() + i].tensor, 0));
    }
  }

  Values outputs = rest.value_or(Values(state.begin() + 1, state.end()));
  if (!rest && !collected.empty()) {
    // A loop that took no step has the shapes that one would have given.
    const Values samples = collected[0].empty() ? take_step(scalar(0), state) : Values();
    for (std::size_t i = 0; i < collected.size(); ++i) {
      outputs.emplace_back(slice(
          samples.empty() ? collected[i][0].tensor : unsqueeze(samples[state.size() + i].tensor, 0),
          0, 0, 0));
    }
  }
  for (std::size_t i = 0; i < collected.size(); ++i) {
    Value& output = outputs[state.size() - 1 + i];
    collected[i].push_back(output);
    output = concat(tensors_of(collected[i]), 0);
  }
  return outputs;
}

/// Entry `index` of a list that has one for each of Scan's inputs or outputs; by default, 0.
std::int64_t entry_of(const Call& call, std::string_view name, std::size_t index) {
  if (!call.has(name)) return 0;
  require(index < call.attribute(name).integers.size(), "{} is too short", name);
  return call.attribute(name).integers[index];
}

Tensor element_at(const Tensor& x, int axis, std::int64_t index) {
  return squeeze(slice(x, axis, index, index + 1), axis);
}

/// Along the first axis of `sources`. Gives the carried values, and then the steps' outputs.
Values scan_sources(const Call& call, Values state, const Tensors& sources) {
  const Body& body = body_of(call, "body");
  const Dim& steps = sources[0].dim(0);
  if (!is_unrolled(call, steps, state)) {
    state.insert(state.begin(), full({}, 1, DType::boolean));
    return looped(0, scalar(steps), state, [&](const Tensor& step, const Values& now) {
      Values arguments(now.begin() + 1, now.end());
      for (const Tensor& x : sources) arguments.emplace_back(gather(x, step));
      Values results = call.translate(body, arguments);
      results.insert(results.begin(), now[0]);
      return results;
    });
  }
  require(steps > 0, "there is nothing to scan");
  require_few_steps(steps);
  std::vector<Values> collected(body.outputs.size() - state.size());
  for (std::int64_t step = 0; step < steps; ++step) {
    Values arguments = state;
    for (const Tensor& x : sources) arguments.emplace_back(element_at(x, 0, step));
    const Values results = call.translate(body, arguments);
    std::copy_n(results.begin(), state.size(), state.begin());
    for (std::size_t i = 0; i < collected.size(); ++i)
      collected[i].push_back(results[state.size() + i]);
  }
  for (const Values& parts : collected) state.push_back(stacked(parts, 0));
  return state;
}

/// `inputs` are the carried values, and then the tensors that are scanned.
Values scan_inputs(const Call& call, const Values& inputs) {
  const Body& body = body_of(call, "body");
  const std::int64_t scanned = call.integer("num_scan_inputs");
  require(scanned > 0 && scanned <= std::ssize(inputs), "num_scan_inputs is {}", scanned);
  const Values state(inputs.begin(), inputs.end() - scanned);
  require(body.outputs.size() >= state.size(), "the body has too few outputs");

  std::vector<Tensor> sources;
  for (std::int64_t i = 0; i < scanned; ++i) {
    const Tensor& x = inputs[state.size() + i].tensor;
    const int axis = resolve_axes({entry_of(call, "scan_input_axes", i)}, x.rank())[0];
    std::vector<int> order = ir::identity_order(x.rank());
    std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
    const bool is_reversed =
        entry_of(call, call.opset < 9 ? "directions" : "scan_input_directions", i) != 0;
    sources.push_back(transpose(is_reversed ? flip(x, axis) : x, order));
    require(ir::can_equal(sources[i].dim(0), sources[0].dim(0)),
            "the scanned inputs differ in length");
  }

  Values outputs = scan_sources(call, state, sources);
  for (std::size_t i = 0; state.size() + i < outputs.size(); ++i) {
    Tensor& y = outputs[state.size() + i].tensor;
    if (entry_of(call, "scan_output_directions", i) != 0) y = flip(y, 0);
    y = move_axis(y, 0, resolve_axes({entry_of(call, "scan_output_axes", i)}, y.rank())[0]);
  }
  return outputs;
}

/// The results of `each` for `count` rows, regrouped as the rows of each result.
template <typename Each>
std::vector<Values> map_rows(const Call& call, std::int64_t count, const Each& each) {
  require_few_steps(count);
  std::vector<Values> outputs(body_of(call, "body").outputs.size());
  for (std::int64_t row = 0; row < count; ++row) {
    const Values results = each(row);
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(results[i]);
  }
  return outputs;
}

/// In opset 8, every input and output has a batch axis in front.
Values scan(const Call& call) {
  if (call.opset >= 9) return scan_inputs(call, call.inputs);
  if (call.has(0)) refuse("sequence_lens");
  const auto scan_row = [&](std::int64_t row) {
    Values inputs;
    for (std::size_t i = 1; i < call.inputs.size(); ++i) {
      require(call[i].size(0) == call[1].size(0), "the inputs differ in their batch size");
      inputs.emplace_back(element_at(call[i], 0, row));
    }
    return scan_inputs(call, inputs);
  };
  Values outputs;
  for (const Values& rows : map_rows(call, call[1].size(0), scan_row)) {
    outputs.push_back(stacked(rows, 0));
  }
  return outputs;
}

Values map_sequence(const Call& call) {
  const std::size_t count = items_of(call.value(0)).size();
  const auto map_item = [&](std::int64_t index) {
    Values arguments;
    for (const Value& x : call.inputs) {
      require(!x.sequence || x.sequence->size() == count, "the sequences differ in length");
      arguments.push_back(x.sequence ? (*x.sequence)[index] : x);
    }
    return call.translate(body_of(call, "body"), arguments);
  };
  Values outputs;
  for (Values& items : map_rows(call, static_cast<std::int64_t>(count), map_item)) {
    outputs.push_back(make_sequence(std::move(items)));
  }
  return outputs;
}

}  // namespace

Operators control_operators() {
  return {
      {"If", branch, "then_branch else_branch"},
      {"Loop", loop, "body"},
      {"Scan", scan,
       "body num_scan_inputs directions scan_input_axes scan_input_directions scan_output_axes "
       "scan_output_directions"},
      {"SequenceMap", map_sequence, "body"},
  };
}

}  // namespace warploom::onnx
