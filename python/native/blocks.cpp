// The blocks of warploom/nn.h and warploom/layers.h, and Flow.

#include "op_table.h"
#include "warploom/layers.h"

namespace warploom::python {
namespace {

using W = const Weights&;
using Size = std::int64_t;

// clang-format off

/// The class of a block, as yet without a constructor. `names` are those of a call's arguments.
template <typename Block>
nb::class_<Block> block(nb::module_& module, const char* name, const auto& call, const auto&... names) {
  nb::class_<Block> type(module, name, nb::dynamic_attr());
  OpsOf<nb::class_<Block>>{type}.def("__call__", call, names...);
  return type;
}

template <typename Block>
nb::class_<Block> block(nb::module_& module, const char* name) {
  return block<Block>(module, name, &Block::operator(), "x"_a);
}

template <typename Block>
void convolution_block(nb::module_& module, const char* name) {
  const auto make = [](Block* self, W w, const Shape& stride, const Shape& padding, const Shape& dilation, Size groups) {
    new (self) Block(w, {stride, padding, dilation, groups});
  };
  block<Block>(module, name).def("__init__", make, "weights"_a, nb::kw_only(), "stride"_a = Shape(),
                                 "padding"_a = Shape(), "dilation"_a = Shape(), "groups"_a = 1);
}

void bind_plain_blocks(nb::module_& module) {
  const auto weights = "weights"_a;
  const auto epsilon = "epsilon"_a = 1e-5;
  block<Linear>(module, "Linear").def(nb::init<W>(), weights);
  block<Bilinear>(module, "Bilinear", &Bilinear::operator(), "a"_a, "b"_a).def(nb::init<W>(), weights);
  block<Embedding>(module, "Embedding").def(nb::init<W>(), weights);
  convolution_block<Conv>(module, "Conv");
  convolution_block<ConvTranspose>(module, "ConvTranspose");
  block<LayerNorm>(module, "LayerNorm").def(nb::init<W, double>(), weights, epsilon);
  block<RmsNorm>(module, "RmsNorm").def(nb::init<W, double>(), weights, "epsilon"_a = 1e-6);
  block<GroupNorm>(module, "GroupNorm").def(nb::init<W, Size, double>(), weights, "groups"_a, epsilon);
  block<BatchNorm>(module, "BatchNorm").def(nb::init<W, double>(), weights, epsilon);
  block<InstanceNorm>(module, "InstanceNorm").def(nb::init<W, double>(), weights, epsilon);
  block<Mlp>(module, "Mlp").def("__init__", [](Mlp* self, W w, Choice activation, Choice up, Choice down) {
    new (self) Mlp(w, activation_named(activation), up, down);
  }, weights, "activation"_a, "up"_a = "fc1", "down"_a = "fc2");
  block<GatedMlp>(module, "GatedMlp").def("__init__", [](GatedMlp* self, W w, Choice activation, Choice gate, Choice up, Choice down) {
    new (self) GatedMlp(w, activation_named(activation), gate, up, down);
  }, weights, "activation"_a, "gate"_a = "gate_proj", "up"_a = "up_proj", "down"_a = "down_proj");
}

AttentionOptions masking(bool causal, Optional key_mask, Optional bias) {
  return {.mask = causal ? Mask::causal : Mask::none, .key_mask = present(key_mask), .bias = present(bias)};
}

template <typename Layer>
void transformer_layer(nb::class_<Layer> type) {
  type.def("__init__", [](Layer* self, W w, Size heads, Choice activation, bool norm_first, double epsilon) {
    new (self) Layer(w, heads, {activation_named(activation), norm_first, epsilon});
  }, "weights"_a, "heads"_a, nb::kw_only(), "activation"_a = "relu", "norm_first"_a = false, "epsilon"_a = 1e-5);
}

void bind_transformer(nb::module_& module) {
  const auto key_mask = "key_mask"_a = nb::none(), bias = "bias"_a = nb::none();
  block<MultiheadAttention>(module, "MultiheadAttention",
      [](const MultiheadAttention& self, T queries, T keys, T values, bool causal, Optional mask, Optional b) {
        return self(queries, keys, values, masking(causal, mask, b));
      }, "queries"_a, "keys"_a, "values"_a, nb::kw_only(), "causal"_a = false, key_mask, bias)
      .def(nb::init<W, Size>(), "weights"_a, "heads"_a);
  transformer_layer(block<TransformerEncoderLayer>(module, "TransformerEncoderLayer",
      [](const TransformerEncoderLayer& self, T x, bool causal, Optional mask, Optional b) {
        return self(x, masking(causal, mask, b));
      }, "x"_a, nb::kw_only(), "causal"_a = false, key_mask, bias));
  transformer_layer(block<TransformerDecoderLayer>(module, "TransformerDecoderLayer",
      [](const TransformerDecoderLayer& self, T x, T memory, bool causal, Optional mask, Optional b, Optional memory_mask) {
        return self(x, memory, masking(causal, mask, b), masking(false, memory_mask, {}));
      }, "x"_a, "memory"_a, nb::kw_only(), "causal"_a = true, key_mask, bias, "memory_mask"_a = nb::none()));
}

/// Runs a stage that is written in Python. Its exception gets a note of where it was raised.
void run_stage(Flow& flow, Choice name, const std::function<void()>& stage) {
  try {
    stage();
  } catch (const nb::python_error& error) {
    const std::string stage_part = name.empty() ? "" : "in the stage '" + std::string(name) + "', ";
    error.value().attr("add_note")(stage_part + "with the weights under '" + flow.weights().scope() + "'");
    throw;
  }
}

// A stage is called with a pointer, as Python would be given a copy for a reference.
void bind_stages(nb::class_<Flow>& type) {
  const auto self = nb::rv_policy::reference;
  const auto then = [](Flow& flow, nb::handle function) -> Flow& {
    const nb::object object = nb::find(flow);
    object.attr("from_")(function(object.attr("value")()));
    return flow;
  };
  type.def("then", [=](Flow& flow, const nb::typed<nb::callable, Tensor(Tensor)>& function) -> Flow& { return then(flow, function); },
           "function"_a, self, "Maps the current value to the next.")
      .def("stage", [](Flow& flow, Choice name, const nb::typed<nb::callable, nb::object(Flow)>& stage) -> Flow& {
             return flow.stage(name, [&](Flow& inner) { run_stage(inner, name, [&] { stage(&inner); }); });
           }, "name"_a, "stage"_a, self, "Calls stage(flow), under a name that errors report.")
      .def("within", [](Flow& flow, Choice scope, const nb::typed<nb::callable, nb::object(Flow)>& stage) -> Flow& {
             return flow.within(scope, [&](Flow& inner) { run_stage(inner, {}, [&] { stage(&inner); }); });
           }, "scope"_a, "stage"_a, self, "Calls stage(flow), with the weights under `scope`.")
      .def("repeat", [](Flow& flow, Choice scope, Size count, const nb::typed<nb::callable, nb::object(Flow, int)>& layer) -> Flow& {
             return flow.repeat(scope, count, [&](Flow& inner, Size i) { run_stage(inner, {}, [&] { layer(&inner, i); }); });
           }, "scope"_a, "count"_a, "layer"_a, self, "Calls layer(flow, i), with the weights under 'scope.i'.")
      .def("block", [=](Flow& flow, const nb::callable& kind, Choice scope, const nb::args& args, const nb::kwargs& options) -> Flow& {
             return flow.within(scope, [&](Flow& inner) {
               run_stage(inner, {}, [&] { then(inner, kind(Weights(inner.weights()), *args, **options)); });
             });
           }, "kind"_a, "scope"_a, "args"_a, "options"_a, self,
           "Applies kind(the weights under `scope`, *args, **options) to the current value.");
}

void bind_flow(nb::module_& module) {
  const auto self = nb::rv_policy::reference;
  nb::class_<Flow> type(module, "Flow", nb::dynamic_attr(),
                        "Assembles a graph from stages. Give it to a Function or an Executable.");
  type.def(nb::init<>()).def(nb::init<Weights>(), "weights"_a)
      .def_prop_ro("weights", [](const Flow& flow) { return flow.weights(); })
      .def("_graph", [](const Flow& flow) { return flow.graph(); });
  OpsOf<nb::class_<Flow>>{type}
      .def("input", &Flow::input, "name"_a, "dtype"_a, "shape"_a)
      .def("state", &Flow::state, "name"_a, "dtype"_a, "shape"_a)
      .def("output", [](Flow& flow, const std::string& name, Optional value) -> Flow& {
             return flow.output(name, value ? *value : flow.value());
           }, "name"_a, "value"_a = nb::none(), self)
      .def("update", &Flow::update, "written_state"_a, self)
      .def("value", [](const Flow& flow) { return flow.value(); })
      .def("from_", &Flow::from, "value"_a, self)
      .def("set", &Flow::set, "name"_a, "value"_a, self)
      .def("get", &Flow::get, "name"_a)
      .def("find", [](const Flow& flow, Choice name) { return flow.find(name) ? std::optional(flow.get(name)) : std::nullopt; }, "name"_a);
  bind_stages(type);
}

void bind_cache(nb::module_& module) {
  nb::class_<KvCache> type(module, "KvCache", nb::dynamic_attr(),
                           "One layer's keys and values, kept between runs. Without a flow, it keeps nothing.");
  type.def(nb::init<>());
  OpsOf<nb::class_<KvCache>>{type}
      .def("__init__", [](nb::pointer_and_handle<KvCache> self, Flow& flow, const std::string& name, DType dtype,
                          const Shape& shape, T starts, Optional slots) {
             new (self.p) KvCache(flow, name, {dtype, shape}, starts, present(slots));
             self.h.attr("_flow") = nb::find(flow);
           }, "flow"_a, "name"_a, "dtype"_a, "shape"_a, "starts"_a, "slots"_a = nb::none())
      .def("append", [](nb::pointer_and_handle<KvCache> self, nb::pointer_and_handle<Tensor> keys, nb::pointer_and_handle<Tensor> values) {
             const KeysValues all = self.p->append(*keys.p, *values.p);
             inherit_kernels(self.h, {keys.h, values.h});
             // The flow now has the writes among its updates.
             inherit_kernels(nb::getattr(self.h, "_flow", nb::none()), {self.h});
             return std::tuple(all.keys, all.values);
           }, "keys"_a, "values"_a, "Writes [batch, heads, tokens, d] in place, and returns the whole cache.")
      .def("contents", [](const KvCache& cache) -> std::optional<std::tuple<Tensor, Tensor>> {
             if (!cache.contents().keys) return std::nullopt;
             return std::tuple(cache.contents().keys, cache.contents().values);
           });
}

void bind_rotary(nb::module_& module) {
  const auto adjacent = "adjacent"_a = false;
  const auto inherits = nb::call_policy<InheritsKernels>();
  module.def("rope_frequencies", rope_frequencies, "features"_a, "base"_a = 10000.0);
  block<Rotary>(module, "Rotary")
      .def("__init__", [](Rotary* self, T cos, T sin, bool pairs) { new (self) Rotary(cos, sin, rope_pairs(pairs)); },
           "cos"_a, "sin"_a, nb::kw_only(), adjacent, inherits)
      .def_static("at", [](T positions, Size features, double base, bool pairs) { return Rotary::at(positions, features, base, rope_pairs(pairs)); },
                  "positions"_a, "features"_a, "base"_a = 10000.0, nb::kw_only(), adjacent, inherits)
      .def_static("at", [](T positions, T frequencies, bool pairs) { return Rotary::at(positions, frequencies, rope_pairs(pairs)); },
                  "positions"_a, "frequencies"_a, nb::kw_only(), adjacent, inherits)
      .def_static("rows", [](T positions, T cos, T sin, bool pairs) { return Rotary::rows(positions, cos, sin, rope_pairs(pairs)); },
                  "positions"_a, "cos"_a, "sin"_a, nb::kw_only(), adjacent, inherits)
      .def_static("in_", [](const Flow& flow, Choice slot, bool pairs) { return Rotary::in(flow, slot, rope_pairs(pairs)); },
                  "flow"_a, "slot"_a = "", nb::kw_only(), adjacent, inherits);
  block<RopeTables>(module, "RopeTables", [](const RopeTables& self, Flow& flow) -> Flow& { return flow.then(self); },
                    "flow"_a, nb::rv_policy::reference)
      .def(nb::init<Tensor, Tensor, std::string>(), "cos"_a, "sin"_a, "slot"_a = "", inherits);
}

// clang-format on

}  // namespace

void bind_blocks(nb::module_& module) {
  for (const auto bind :
       {bind_plain_blocks, bind_transformer, bind_flow, bind_cache, bind_rotary}) {
    bind(module);
  }
}

}  // namespace warploom::python
