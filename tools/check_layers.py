"""Checks that every include follows the layers of docs/internals/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Each folder of src/ may use those before it. Its public headers are beside it.
LAYERS = {
    "base": "array error reporter types",
    "ir": "bitwise control_flow custom_op dim graph ops sequence_ops",
    "ops": "",  # And the headers in warploom/ops/.
    "transforms": "",
    "compile": "options",
    "runtime": "cache debug device executable function",
    "backends": "",
    "formats": "checkpoint config npy weights",
    "import": "graph_model onnx onnx_runner torch_graph",
    "media": "audio image segmentation transcript video",
    "text": "chat tokenizer",
    "nn": "flow layers nn",
    "generate": "generator_load",
    "models": "",  # And every public header that is not listed.
    "capi": "c_api",
    "server": "",
    "cli": "",
}
ORDER = list(LAYERS)
INCLUDE = re.compile(r'^\s*#\s*include ["<]([\w/.]+)[">]', re.MULTILINE)


def layer_of(name: Path) -> str:
    """For a file as it is included, such as ir/node.h or warploom/ops.h."""
    if name.parts[0] != "warploom":
        return name.parts[0]
    if name.parent.name == "ops":
        return "ops"
    return next((layer for layer in LAYERS if name.stem in LAYERS[layer].split()), "models")


def fault_of(top: str, user: Path, used: Path) -> str | None:
    if ".." in used.parts:
        return "name it from src/ or include/"
    if used.parts[0] not in (*LAYERS, "warploom"):
        return None
    if top != "src" and used.parts[0] != "warploom":
        return f"{top}/ uses only public headers"
    if top not in ("src", "include"):
        return None
    if ORDER.index(layer_of(used)) > ORDER.index(layer_of(user)):
        return f"{layer_of(user)} comes before {layer_of(used)}"
    if used.parts[0] == "backends" and used.parts[:2] != user.parts[:2]:
        if used.parts[1] == "gpu_common" and user.parts[1] in ("cuda", "vulkan"):
            return None
        return "nothing outside a backend names it"
    return None


def faults() -> Iterator[str]:
    for top in ("include", "src", "python", "examples", "bench"):
        for path in sorted((ROOT / top).rglob("*")):
            if path.suffix not in (".h", ".c", ".cpp", ".cuh"):
                continue
            user = path.relative_to(ROOT / top)
            if top == "src" and user.parts[0] not in LAYERS:
                yield f"src/{user}: its folder is not among the layers of {Path(__file__).name}"
                continue
            for used in INCLUDE.findall(path.read_text(encoding="utf-8")):
                if fault := fault_of(top, user, Path(used)):
                    yield f"{top}/{user} includes {used}: {fault}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or 0)
