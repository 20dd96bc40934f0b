"""ONNX files on the CPU, beside ONNX Runtime."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.onnx_parity import check, images, minilm, open_peer, resnet, sentences
from bench.program import Arrays
from bench.rows import Entrant, Ready, Row, Target
from bench.setting import Setting
from bench.timing import median_ms


def row(
    setting: Setting, name: str, work: str, model: Callable[[], Path], inputs: Arrays, runs: int
) -> Row:
    def ours() -> Ready:
        program, folder = setting.program(model(), "cpu"), setting.new_folder()
        checks = check(program, folder, inputs, open_peer(model()).run(None, inputs)[0])
        return setting.timed(program, checks, f"--input-dir={folder}", f"--runs={runs}")

    def peer() -> Ready:
        run = partial(open_peer(model(), setting.threads).run, None, inputs)
        return Ready(lambda: {"run": median_ms(run, runs)})

    return Row(
        f"cpu/onnx-{name}",
        work,
        Entrant(f"Warploom, {name}", ours).figure("run"),
        [Entrant("ONNX Runtime", peer).figure("run")],
        Target("ratio", 1),
        ("f32", ["run"]),
    )


def cpu_rows(setting: Setting) -> list[Row]:
    exported = partial(resnet, setting.work)
    return [
        row(setting, "minilm-16", "MiniLM, 16 tokens", minilm, sentences(1, 16), 100),
        row(setting, "minilm-128", "MiniLM, 128 tokens", minilm, sentences(1, 128), 30),
        row(setting, "minilm-8x128", "MiniLM, 8 by 128 tokens", minilm, sentences(8, 128), 5),
        row(setting, "resnet-1", "ResNet-50", exported, images(1), 15),
        row(setting, "resnet-8", "ResNet-50, batch 8", exported, images(8), 3),
    ]
