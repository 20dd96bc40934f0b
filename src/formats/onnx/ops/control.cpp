// Branches and loops whose conditions are known during import. A loop is written out step by step.

#include <algorithm>

#include "formats/onnx/operators.h"

namespace warploom::onnx {
namespace {

const Body& body_of(const Call& call, std::string_view name) {
  const auto& body = call.attribute(name).body;
  require(body != nullptr, "{} must be a graph", name);
  return *body;
}

Values branch(const Call& call) {
  return call.translate(body_of(call, call.known_integer(0) != 0 ? "then_branch" : "else_branch"),
                        {});
}

void require_few_steps(std::int64_t steps) {
  if (steps > max_unrolled_steps) refuse("a loop of more than {} steps", max_unrolled_steps);
}

bool is_true(const Call& call, const Value& condition) {
  require(condition.tensor && element_count(condition.shape()) == 1,
          "the condition must have one element");
  const std::optional<Array> value = call.folder.value_of(condition.tensor);
  if (!value) refuse("a loop whose condition depends on data");
  return value->to(DType::i64).values<std::int64_t>()[0] != 0;
}

/// Otherwise a counter would be worked out from the start at every step.
Value folded(const Value& x) {
  if (!x.tensor || element_count(x.shape()) > max_folded_input) return x;
  const std::optional<Array> value = constant_value(x.tensor);
  return value ? Value(*value) : x;
}

/// What a loop gives for an output of its steps, if it takes none. `sample` is one step's.
Value no_steps_of(const Value& sample, int axis) {
  TensorType type = sample.type;
  type.shape.insert(type.shape.begin() + axis, 0);
  return Value(type);
}

/// The body maps (step, condition, carried...) to (condition, carried..., outputs of the step...).
Values loop(const Call& call) {
  const Body& body = body_of(call, "body");
  Values state{call.has(1) ? call.value(1) : full({}, 1, DType::boolean)};
  for (std::size_t i = 2; i < call.inputs.size(); ++i) state.push_back(call.inputs[i]);
  require(body.outputs.size() >= state.size(), "the body has too few outputs");
  const auto take_step = [&](std::int64_t step) {
    Values arguments{constant(Array(Shape{}, Integers{step}))};
    arguments.insert(arguments.end(), state.begin(), state.end());
    return call.translate(body, arguments);
  };

  const std::int64_t most_steps = call.has(0) ? call.known_integer(0) : INT64_MAX;
  std::vector<Values> collected(body.outputs.size() - state.size());
  for (std::int64_t step = 0; step < most_steps && is_true(call, state[0]); ++step) {
    require_few_steps(step + 1);
    const Values results = take_step(step);
    for (std::size_t i = 0; i < state.size(); ++i) state[i] = folded(results[i]);
    for (std::size_t i = 0; i < collected.size(); ++i) {
      collected[i].push_back(results[state.size() + i]);
    }
  }

  Values outputs(state.begin() + 1, state.end());
  const Values samples = !collected.empty() && collected[0].empty() ? take_step(0) : Values();
  for (std::size_t i = 0; i < collected.size(); ++i) {
    outputs.push_back(samples.empty() ? stacked(collected[i], 0)
                                      : no_steps_of(samples[state.size() + i], 0));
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
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  return reshape(slice(x, axis, index, index + 1), shape);
}

/// `inputs` are the carried values, and then the tensors that are scanned.
Values scan_inputs(const Call& call, const Values& inputs) {
  const Body& body = body_of(call, "body");
  const std::int64_t scanned = call.integer("num_scan_inputs");
  require(scanned > 0 && scanned <= std::ssize(inputs), "num_scan_inputs is {}", scanned);
  Values state(inputs.begin(), inputs.end() - scanned);
  require(body.outputs.size() >= state.size(), "the body has too few outputs");

  std::vector<Tensor> sources;
  for (std::int64_t i = 0; i < scanned; ++i) {
    const Tensor& x = inputs[state.size() + i].tensor;
    if (!x) refuse("scanning a value with no elements");
    const int axis = resolve_axes({entry_of(call, "scan_input_axes", i)}, x.rank())[0];
    std::vector<int> order = ir::identity_order(x.rank());
    std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
    const bool is_reversed =
        entry_of(call, call.opset < 9 ? "directions" : "scan_input_directions", i) != 0;
    sources.push_back(transpose(is_reversed ? flip(x, axis) : x, order));
    require(sources[i].size(0) == sources[0].size(0), "the scanned inputs differ in length");
  }
  require_few_steps(sources[0].size(0));

  std::vector<Values> collected(body.outputs.size() - state.size());
  for (std::int64_t step = 0; step < sources[0].size(0); ++step) {
    Values arguments = state;
    for (const Tensor& x : sources) arguments.emplace_back(element_at(x, 0, step));
    const Values results = call.translate(body, arguments);
    std::copy_n(results.begin(), state.size(), state.begin());
    for (std::size_t i = 0; i < collected.size(); ++i) {
      collected[i].push_back(results[state.size() + i]);
    }
  }
  for (std::size_t i = 0; i < collected.size(); ++i) {
    Values& parts = collected[i];
    if (entry_of(call, "scan_output_directions", i) != 0) std::ranges::reverse(parts);
    const std::int64_t axis = entry_of(call, "scan_output_axes", i);
    state.push_back(stacked(parts, resolve_axes({axis}, parts[0].rank() + 1)[0]));
  }
  return state;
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
