"""Writes tests/fixtures/onnx_ops: models of many small nodes, and what ONNX Runtime makes of them.

ONNX's own test cases have no contrib ops, and only the plainest loops and integer products.
"""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

FOLDER = Path(__file__).resolve().parent.parent / "tests/fixtures/onnx_ops"
OPSETS = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
RANDOM = np.random.default_rng(0)


def floats(*shape: int) -> Any:
    return RANDOM.standard_normal(shape).astype(np.float32)


def scales(*shape: int) -> Any:
    return np.asarray(RANDOM.uniform(0.01, 0.02, shape), np.float32)


def codes(*shape: int, dtype: Any = np.uint8) -> Any:
    limits = np.iinfo(dtype)
    return np.asarray(RANDOM.integers(limits.min, limits.max, shape, endpoint=True), dtype)


def ints(values: Any) -> Any:
    return np.array(values, np.int32)


def save(name: str, model: Any, inputs: dict[str, Any]) -> None:
    onnx.save(model, FOLDER / f"{name}.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(FOLDER / f"{name}.onnx", options)
    outputs = zip(session.get_outputs(), session.run(None, inputs), strict=True)
    save_file(inputs | {port.name: y for port, y in outputs}, FOLDER / f"{name}.safetensors")


class Nodes:
    """An operand is the name of an input, or the values of a weight."""

    def __init__(self, **inputs: Any) -> None:
        self.inputs, self.graph = inputs, helper.make_graph([], "nodes", [], [])
        for name, x in inputs.items():
            kind = helper.np_dtype_to_tensor_dtype(x.dtype)
            self.graph.input.append(helper.make_tensor_value_info(name, kind, [None] * x.ndim))

    def name_of(self, operand: Any) -> str:
        if isinstance(operand, str):
            return operand
        is_tensor = isinstance(operand, onnx.TensorProto)
        tensor = operand if is_tensor else numpy_helper.from_array(np.asarray(operand))
        tensor.name = f"w{len(self.graph.initializer)}"
        self.graph.initializer.append(tensor)
        return str(tensor.name)

    def add(self, op: str, *operands: Any, keep: str = "1", **attributes: Any) -> None:
        """`keep` has a 1 for each output that is wanted. A contrib op has "ms." in front."""
        label = f"{len(self.graph.node)}.{op.removeprefix('ms.')}"
        outputs = [f"{label}.{i}" if kept == "1" else "" for i, kept in enumerate(keep)]
        domain = "com.microsoft" if op.startswith("ms.") else ""
        inputs = [self.name_of(operand) for operand in operands]
        node = helper.make_node(op.removeprefix("ms."), inputs, outputs, None, None, domain)
        node.attribute.extend(helper.make_attribute(*entry) for entry in attributes.items())
        self.graph.node.append(node)
        self.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name)

    def save(self, name: str) -> None:
        save(name, helper.make_model(self.graph, opset_imports=OPSETS, ir_version=10), self.inputs)


def grouped_attention() -> None:
    x, keys, past = floats(2, 3, 64), floats(2, 3, 32), floats(2, 2, 5, 16)
    past[1, :, 3:] = 0  # The second row is shorter.
    nodes = Nodes(q=x, k=keys, past=past, none=past[:, :, :0], packed=floats(2, 1, 128))
    angles = floats(9, 8)
    tables = np.cos(angles), np.sin(angles)
    heads: dict[str, Any] = {"num_heads": 4, "kv_num_heads": 2, "keep": "111"}
    prompt = "q", "k", floats(2, 3, 32), "none", "none", ints([2, 2]), ints(3)
    token = "packed", "", "", "past", past[:, ::-1].copy(), ints([5, 3]), ints(6)
    op = "ms.GroupQueryAttention"
    nodes.add(op, *prompt, **heads)
    nodes.add(op, *prompt, *tables, do_rotary=1, rotary_interleaved=1, local_window_size=2, **heads)
    nodes.add(op, *token, *tables, do_rotary=1, scale=0.1, **heads)
    nodes.add(op, *token, local_window_size=3, softcap=1.5, **heads)
    nodes.add(op, *token, "", "", "", floats(2, 4, 1, 6), floats(4), **heads)
    nodes.add(op, *token, smooth_softmax=1, **heads)
    # A cache with room to spare.
    nodes.add(op, "packed", "", "", "past", "past", ints([3, 3]), ints(4), **heads)
    nodes.save("grouped_attention")


def attention() -> None:
    mask = ints([[1, 1, 1, 1, 1, 1, 1], [0, 1, 1, 1, 1, 0, 0]])
    nodes = Nodes(x=floats(2, 3, 16), memory=floats(2, 7, 16), past=floats(2, 2, 4, 8), mask=mask)
    op, bias = "ms.MultiHeadAttention", floats(48)
    nodes.add(op, "x", "memory", floats(2, 7, 16), bias, "mask", num_heads=2, scale=0.2)
    nodes.add(op, "x", "memory", "memory", "", ints([7, 4]), floats(1, 2, 3, 7), num_heads=2)
    nodes.add(op, "x", "past", floats(2, 2, 4, 8), num_heads=2)
    cached = "x", "x", floats(2, 3, 16), bias, "", "", "past", floats(2, 2, 4, 8)
    nodes.add(op, *cached, num_heads=2, unidirectional=1, keep="111")

    op, weight, cache = "ms.Attention", floats(16, 48) / 4, floats(2, 2, 2, 4, 8)
    nodes.add(op, "memory", weight, bias, ints([7, 2]), num_heads=2)
    nodes.add(op, "memory", weight, bias, ints([7, 5, 1, 2]), num_heads=2)
    nodes.add(op, "memory", weight, bias, "mask", num_heads=4, qkv_hidden_sizes=[12, 12, 24])
    nodes.add(op, "x", weight, bias, "mask", cache, num_heads=2, unidirectional=1, keep="11")

    op, angles = "ms.RotaryEmbedding", floats(9, 4)
    tables = np.cos(angles), np.sin(angles)
    nodes.add(op, "x", np.array([2]), *tables)
    nodes.add(op, "past", RANDOM.integers(9, size=(2, 4)), *tables, interleaved=1)
    nodes.add(
        op, "x", RANDOM.integers(9, size=(2, 3)), *tables, num_heads=1, rotary_embedding_dim=8
    )
    nodes.save("attention")


def fused() -> None:
    nodes = Nodes(x=floats(2, 3, 8), ids=ints([[4, 0, 2], [1, 1, 3]]))
    gain, bias, skip = floats(8), floats(8), floats(2, 3, 8)
    nodes.add("SimplifiedLayerNormalization", "x", gain, axis=-1, epsilon=0.01)
    nodes.add("ms.SkipLayerNormalization", "x", skip, gain, bias, floats(8), keep="1001")
    nodes.add("ms.SkipSimplifiedLayerNormalization", "x", skip[0], gain, epsilon=0.1, keep="1001")
    tables = floats(5, 8), floats(4, 8), floats(2, 8)
    kinds, mask = ints([[0, 0, 1], [0, 1, 1]]), ints([[1, 1, 1], [1, 1, 0]])
    nodes.add("ms.EmbedLayerNormalization", "ids", kinds, *tables, gain, bias, mask, keep="111")
    nodes.add("ms.Gelu", "x")
    nodes.add("ms.BiasGelu", "x", bias)
    nodes.add("ms.FastGelu", "x", bias)
    nodes.add("ms.QuickGelu", "x")
    nodes.add("ms.FusedMatMul", "x", skip, transB=1, alpha=0.5)
    nodes.add("ms.CausalConvWithState", "x", floats(3, 1, 4), floats(3), floats(2, 3, 3), keep="11")
    heads: dict[str, Any] = {"q_num_heads": 4, "kv_num_heads": 2, "keep": "11"}
    recurrent = "x", floats(2, 3, 4) / 2, floats(2, 3, 6), floats(2, 2, 2, 3), -50 * scales(2, 3, 2)
    nodes.add("ms.LinearAttention", *recurrent, 40 * scales(2, 3, 1), **heads)
    nodes.add("ms.LinearAttention", *recurrent, update_rule="gated", **heads)
    nodes.save("fused")


def narrow(kind: int, *shape: int) -> Any:
    return helper.make_tensor("", kind, shape, codes(int(np.prod(shape)) // 2).tobytes(), raw=True)


def integers() -> None:
    """Weights have 7 bits: without VNNI, ONNX Runtime's own products would saturate."""
    nodes = Nodes(x=floats(2, 5, 70), a=codes(2, 5, 70), image=codes(2, 4, 6, 7))
    b, b_scale, b_zero = codes(70, 9, dtype=np.int8) // 2, scales(9), codes(9, dtype=np.int8) // 8
    nodes.add("MatMulInteger", "a", b, codes(), b_zero)
    nodes.add("MatMulInteger", "a", codes(2, 70, 3), codes(), codes())
    nodes.add("ms.MatMulIntegerToFloat", "a", b, scales(), b_scale, codes(), b_zero, floats(9))
    nodes.add("ms.DynamicQuantizeMatMul", "x", b, b_scale, b_zero, floats(9))
    result = np.float32(0.5), np.uint8(120)
    nodes.add("QLinearMatMul", "a", scales(), codes(), b, b_scale, b_zero, *result)

    filters = codes(6, 2, 3, 2)
    nodes.add("ConvInteger", "image", filters, codes(), codes(), group=2, pads=[1, 0, 2, 1])
    nodes.add("ConvInteger", "image", filters, group=2, strides=[2, 2], auto_pad="SAME_LOWER")
    weight = codes(3, 4, 2, 2, dtype=np.int8) // 2, scales(3), np.zeros(3, np.int8)
    operands = "image", scales(), codes(), *weight, *result, ints([900, -5000, 0])
    nodes.add("QLinearConv", *operands, dilations=[2, 1], pads=[1, 1, 1, 1])

    int4, uint4 = onnx.TensorProto.INT4, onnx.TensorProto.UINT4
    blocks = narrow(int4, 4, 32), scales(4, 2), narrow(int4, 4, 2)
    nodes.add("DequantizeLinear", *blocks, axis=1, block_size=16)
    nodes.add("QuantizeLinear", "x", scales() / 100, codes(dtype=np.int16))
    step, zero = nodes.name_of(scales(2) * 20), nodes.name_of(narrow(uint4, 2))
    nodes.graph.node.append(helper.make_node("QuantizeLinear", ["x", step, zero], ["q"], axis=0))
    nodes.add("DequantizeLinear", "q", step, zero, axis=0)

    op, rows = "ms.GatherBlockQuantized", np.array([[3, -1], [0, 2]])
    nodes.add(op, codes(4, 16), rows, scales(4, 2), block_size=16)
    nodes.add(op, codes(4, 24), rows, scales(4, 3), codes(4, 2), block_size=16)
    nodes.add(op, codes(4, 32), rows, scales(4, 2), block_size=16, bits=8)
    nodes.add(op, narrow(int4, 4, 32), rows, scales(4, 2), narrow(int4, 4, 2), block_size=16)
    nodes.add(op, narrow(uint4, 32, 2), rows, scales(2, 2), block_size=16, quantize_axis=0)
    nodes.save("integers")


def block_matmul(nodes: Nodes, bits: int, block: int, *more: Any, **attributes: Any) -> None:
    """A weight [6, 128]. `more` follows the scales, which `round` makes ones that f16 holds."""
    steps = scales(6, 128 // block)
    steps = steps.astype(np.float16).astype(np.float32) if attributes.pop("round", 0) else steps
    operands = "x", codes(6, 128 // block, block * bits // 8), steps, *more
    nodes.add("ms.MatMulNBits", *operands, K=128, N=6, bits=bits, block_size=block, **attributes)


def block_weights() -> None:
    nodes = Nodes(x=floats(2, 3, 128))
    block_matmul(nodes, 4, 32, round=True)
    block_matmul(nodes, 4, 64, "", "", floats(6))
    block_matmul(nodes, 4, 128, codes(6, 1))
    block_matmul(nodes, 8, 32)
    block_matmul(nodes, 2, 32, codes(6, 1))
    # No quantised type holds these.
    block_matmul(nodes, 4, 16, codes(6, 4))
    block_matmul(nodes, 4, 32, floats(6, 4) + 8)
    block_matmul(nodes, 8, 32, codes(6, 4))
    nodes.save("block_weights")


def rounded_activations() -> None:
    nodes = Nodes(x=floats(2, 3, 128), steps=floats(4, 2, 8))
    block_matmul(nodes, 4, 32, accuracy_level=4)
    block_matmul(nodes, 4, 32, codes(6, 2), accuracy_level=4)
    weights = codes(2, 8, 20, dtype=np.int8) // 2, codes(2, 5, 20, dtype=np.int8) // 2
    ranges = scales(2, 20) / 2, np.zeros((2, 20), np.int8), scales(2) / 2, np.zeros(2, np.int8)
    operands = "steps", *weights, floats(2, 40), "", "", "", "", *ranges
    layer: dict[str, Any] = {"hidden_size": 5, "direction": "bidirectional", "keep": "111"}
    nodes.add("ms.DynamicQuantizeLSTM", *operands, **layer)
    nodes.save("rounded_activations")


CONTROL = """
<ir_version: 10, opset_import: ["": 18, "local": 1]>
control (float[n, 3] x, int64 count) => (float[n, 3] power, float[?, n, 3] powers,
    float[?, 4, 3] no_steps, float[n] total, float[n, 3] totals, float[n, ?, ?] parts,
    float[n, 3] by_default, float[n, 3] nested) {
  yes = Constant <value = bool {1}> ()
  zero = Constant <value_int = 0> ()
  one = Constant <value_int = 1> ()
  unused, power, powers = Loop ("", yes, zero, x) <
    body = step (int64 i, bool go, int64 done, float[n, 3] y) =>
                (bool more, int64 next, float[n, 3] product, float[n, 3] shown) {
      next = Add (done, one)
      more = Less (next, count)
      product = Mul (y, x)
      shown = Neg (product)
    }>
  no_steps = Loop (zero, yes) <body = never (int64 i, bool go) => (bool more, float[4, 3] same) {
      more = Identity (go)
      same = Identity (x)
    }>

  start = ReduceMax <keepdims = 0> (x, last)
  last = Constant <value_ints = [1]> ()
  total, totals = Scan (start, x) <
    num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
    scan_output_axes = [-1], scan_output_directions = [1],
    body = add (float[n] before, float[n] column) => (float[n] after, float[n] copy) {
      after = Add (before, column)
      copy = Identity (after)
    }>

  columns = SplitToSequence <axis = 1> (x)
  first = SequenceAt (columns, zero)
  fewer = SequenceErase (columns, one)
  maybe = Optional (fewer)
  surely = OptionalGetElement (maybe)
  all = SequenceInsert (surely, first)
  doubled = SequenceMap (all, first) <
    body = each (float[n, 1] item, float[n, 1] other) => (float[n, 1] sum) {
      sum = Add (item, other)
    }>
  parts = ConcatFromSequence <axis = 1, new_axis = 1> (doubled)

  by_default = local.Leak (x)
  nested = local.Twice <steepness = 0.5> (x)
}

<domain: "local", opset_import: ["": 18]>
Leak <slope: float = 0.25> (x, least) => (y) {
  total = LeakyRelu <alpha: float = @slope> (x)
  y = Clip (total, least)
}

<domain: "local", opset_import: ["": 18, "local": 1]>
Twice <steepness> (x) => (y) {
  total = local.Leak <slope: float = @steepness> (x)
  least = Constant <value_float = -0.2> ()
  y = local.Leak <slope: float = @steepness> (total, least)
}
"""


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    for make in (grouped_attention, attention, fused, integers, block_weights, rounded_activations):
        make()
    save("control", onnx.parser.parse_model(CONTROL), {"x": floats(4, 3), "count": np.array(3)})


if __name__ == "__main__":
    main()
