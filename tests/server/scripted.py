"""Language models whose weights recite a script, in each family's format for calls of tools.

A script is cut into marks, which may recur, and longer pieces, which are a token each and occur
once. Attention finds the latest piece, or else the cue in the prompt, and the MLP looks up what
follows it and the last token.
"""

import json
import re
import struct
from array import array
from pathlib import Path

CHAT = Path(__file__).resolve().parents[1] / "fixtures/decoder/chat"

WEATHER, TIME = {"city": "Paris"}, {"city": "Oslo", "hours": 2}
ANSWER, THOUGHT = "It is warm.", "I should look."

# Words that choose a script. The last two are the tools' results.
CUES = ["<both>", "<sunny>", "<noon>"]


def as_object(name, arguments, key="arguments"):
    return json.dumps({"name": name, key: arguments})


def in_tags(name, arguments):
    tags = "".join(
        f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items()
    )
    return f"<tool_call>\n<function={name}>\n{tags}</function>\n</tool_call>"


def for_gemma(name, arguments):
    pairs = ",".join(f"{key}:{json.dumps(value)}" for key, value in arguments.items())
    return "<|tool_call>call:" + name + "{" + pairs.replace('"', '<|"|>') + "}<tool_call|>"


def for_deepseek(name, arguments):
    return f"<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>{json.dumps(arguments)}<｜tool▁call▁end｜>"


def for_harmony(name, arguments):
    header = f"<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>"
    return header + json.dumps(arguments)


def each(write, separator="", opening="", closing=""):
    return lambda *calls: opening + separator.join(write(*call) for call in calls) + closing


THINK = "<think>\n{}\n</think>\n\n"

# What shows the format in a template, how calls are written, and how reasoning is.
FAMILIES = {
    "hermes": (
        "<tool_call>",
        each(lambda *c: f"<tool_call>\n{as_object(*c)}\n</tool_call>", "\n"),
        THINK,
    ),
    "qwen3.5": ("<parameter=", each(in_tags, "\n"), THINK),
    "gemma4": ("<|tool_call>", each(for_gemma), "<|channel>thought\n{}\n<channel|>"),
    "mistral": (
        "[ARGS]",
        each(lambda n, a: f"[TOOL_CALLS]{n}[ARGS]{json.dumps(a)}"),
        "[THINK]{}[/THINK]",
    ),
    "nemo": ("[TOOL_CALLS]", each(as_object, ", ", "[TOOL_CALLS][", "]"), ""),
    "granite": ("<|tool_call|>", each(as_object, ", ", "<|tool_call|>[", "]"), ""),
    "granite3.1": ("<|tool_call|>", each(as_object, ", ", "<tool_call>[", "]"), ""),
    "llama": ("ipython", each(lambda *c: as_object(*c, "parameters")), ""),
    "deepseek": (
        "<｜tool▁call▁begin｜>",
        each(for_deepseek, "", "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"),
        THINK,
    ),
    "gpt-oss": (
        "<|channel|>",
        each(for_harmony),
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant",
    ),
}
HAVE_ONE_CALL = ["llama", "gpt-oss"]

SPECIAL = r"<\|[^>]+>|<\w+\|>|\[/?[A-Z_]+\]"
ADDED = r"</?think>|</?tool_call>|<｜[^>]+>"

TEMPLATE = """{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{% for message in messages %}<turn>{{ message.role }}: {{ message.content }}
{% for call in message.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}</s>
{% endfor %}"""


def scripts_of(family):
    """The first has no cue."""
    _, write, reasoning = FAMILIES[family]
    header = "<|channel|>final<|message|>" if family == "gpt-oss" else ""
    both = [("get_time", {"city": "Rome", "hours": 1}), ("get_weather", {"city": "Lima"})]
    return [
        reasoning.format(THOUGHT) + write(("get_weather", WEATHER)),
        write(*both[: 1 if family in HAVE_ONE_CALL else 2]),
        write(("get_time", TIME)),
        header + ANSWER,
    ]


def in_bytes(text):
    """As a byte-level vocabulary spells it."""
    return "".join(chr(byte + 256 * (byte <= 32)) for byte in text.encode())


def write_safetensors(path, tensors):
    header, data = {}, b""
    for name, (shape, entries) in tensors.items():
        values = array("f", bytes(4 * shape[0] * shape[-1] ** (len(shape) - 1)))
        for (row, column), value in entries.items():
            values[row * shape[-1] + column] = value
        offsets = [len(data), len(data) + 4 * len(values)]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += values.tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def tokenizer_for(words):
    """And the id of each word."""
    tokenizer = json.loads((CHAT / "tokenizer.json").read_text())
    vocabulary, added = tokenizer["model"]["vocab"], tokenizer["added_tokens"]
    vocabulary |= {token["content"]: token["id"] for token in added}
    ids = {}
    for word in words:
        is_added = word in CUES or re.fullmatch(f"{SPECIAL}|{ADDED}", word)
        ids[word] = vocabulary.setdefault(word if is_added else in_bytes(word), len(vocabulary))
        if is_added:
            special = bool(re.fullmatch(SPECIAL, word))
            added.append(added[0] | {"id": ids[word], "content": word, "special": special})
    return tokenizer, ids


def weights_for(scripts, words, ids, size):
    # The features are the last token, the latest piece, the next token, and a constant.
    slots, width, one = 64, 194, 192
    slot = {word: index + 1 for index, word in enumerate(words)}
    every = [word for script in scripts for word in script]
    is_piece = {
        w: w in CUES
        or (every.count(w) == 1 and len(w) > 1 and not re.fullmatch(f"{SPECIAL}|{ADDED}", w))
        for w in words
    }
    steps = {}
    for cue, script in zip([None, *CUES], scripts, strict=True):
        piece, last = slot.get(cue, 0), one
        for word in script:
            assert steps.setdefault((piece, last), word) == word
            last = slot[word]
            piece = last if is_piece[word] else piece
    slot_of_id = {ids[word]: slot[word] for word in words}
    embedding = {(i, place): 1 for i in range(size) for place in (slot_of_id.get(i, 0), one)}
    pieces = [slot[word] for word in words if is_piece[word]]
    values = {(s if s in pieces else 0, s): 0.1 for s in range(slots)}
    square, inner, layer = [width, width], [len(steps), width], "model.layers.0."
    slowest = width // 2 - 1  # RoPE hardly turns this feature.
    ones = [width], {(0, feature): 1 for feature in range(width)}
    # A step that names the last token outweighs the one with which a script starts.
    down = {
        (2 * slots + slot[word], i): 1 if last == one else 3
        for i, ((_, last), word) in enumerate(steps.items())
    }
    return {
        "model.embed_tokens.weight": ([size, width], embedding),
        layer + "input_layernorm.weight": ones,
        layer + "self_attn.q_proj.weight": (square, {(slowest, one): 5}),
        layer + "self_attn.k_proj.weight": (square, {(slowest, s): s for s in pieces}),
        layer + "self_attn.v_proj.weight": (square, values),
        layer + "self_attn.o_proj.weight": (square, {(slots + s, s): 1 for s in range(slots)}),
        layer + "post_attention_layernorm.weight": ones,
        layer + "mlp.gate_proj.weight": (
            inner,
            {(i, slots + p): 1 for i, (p, _) in enumerate(steps)},
        ),
        layer + "mlp.up_proj.weight": (inner, {(i, last): 1 for i, (_, last) in enumerate(steps)}),
        layer + "mlp.down_proj.weight": (inner[::-1], down),
        "model.norm.weight": ones,
        "lm_head.weight": ([size, width], {(ids[w], 2 * slots + slot[w]): 3 for w in words}),
    }


def write_model(folder: Path, family: str) -> Path:
    scripts = [
        [word for word in re.split(f"({SPECIAL}|{ADDED})", text) if word] + ["</s>"]
        for text in scripts_of(family)
    ]
    # Later pieces have larger keys, and a cue's is just below those of its script.
    in_order = [
        word
        for cue, script in zip([[], *([c] for c in CUES)], scripts, strict=True)
        for word in cue + script
    ]
    words = list(dict.fromkeys(in_order))
    tokenizer, ids = tokenizer_for(words)
    size = len(tokenizer["model"]["vocab"])
    weights = weights_for(scripts, words, ids, size)
    hidden, width = weights["model.layers.0.mlp.up_proj.weight"][0]
    config = {
        "model_type": "llama",
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "vocab_size": size,
        "rope_theta": 1e12,
        "max_position_embeddings": 4096,
        "eos_token_id": ids["</s>"],
    }
    opening = "<|start|>assistant" if family == "gpt-oss" else "<turn>assistant:"
    files = {
        "config.json": json.dumps(config),
        "tokenizer.json": json.dumps(tokenizer),
        "chat_template.jinja": "{# " + FAMILIES[family][0] + " #}" + TEMPLATE + opening,
    }
    model = folder / family
    model.mkdir()
    for name, text in files.items():
        (model / name).write_text(text, encoding="utf-8")
    write_safetensors(model / "model.safetensors", weights)
    return model
