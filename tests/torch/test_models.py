"""A part of what tools/torch_suite.py and tools/torch_opinfo.py check in full."""

import subprocess
import sys
from pathlib import Path

import torch

TOOLS = Path(__file__).parents[2] / "tools"


def last_line(tool: str, *arguments: str) -> str:
    command = [sys.executable, str(TOOLS / tool), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()[-1]


def test_architectures_give_eagers_results_by_both_routes() -> None:
    names = ["torchvision/squeezenet", "transformers/qwen3_moe", "transformers/wav2vec2"]
    assert last_line("torch_suite.py", *names) == "3 of 3 architectures passed"


def test_opinfo_samples_pass() -> None:
    assert int(last_line("torch_opinfo.py", "--shard=0/8").split()[0]) > 1000


def test_the_table_has_all_of_core_aten() -> None:
    from warploom._native import imports_torch_op

    names = (name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names())
    parts = [name.partition(".") for name in names if "::" not in name]
    ops = [getattr(getattr(torch.ops.aten, op), overload or "default") for op, _, overload in parts]
    core = [str(op) for op in ops if torch.Tag.core in op.tags]
    assert len(core) > 150 and [name for name in core if not imports_torch_op(name)] == []
