"""ONNX files on the CPU, beside ONNX Runtime."""

from collections.abc import Callable
from functools import cache, partial

from bench.onnx_parity import Case, case_of, check, images, minilm, open_peer, resnet, sentences
from bench.onnx_quantised import prompt_and_token, smollm
from bench.rows import Entrant, Ready, Row, Target
from bench.setting import Setting
from bench.timing import Action, median_ms, runs_in

ROUND_MS = 300


def entrants(setting: Setting, name: str, make: Callable[[], Case]) -> tuple[Entrant, Entrant]:
    """Ours and the peer, which take the same number of runs in a round."""
    case = cache(make)

    @cache
    def theirs() -> tuple[Action, int]:
        run = partial(open_peer(case().model, setting.threads).run, None, case().inputs)
        return run, runs_in(ROUND_MS, run)

    def ours() -> Ready:
        program, folder = setting.program(case().model, "cpu"), setting.new_folder()
        checks = check(program, folder, case())
        return setting.timed(program, checks, f"--input-dir={folder}", f"--runs={theirs()[1]}")

    def peer() -> Ready:
        return Ready(lambda: {"run": median_ms(*theirs())})

    return Entrant(f"Warploom, {name}", ours), Entrant("ONNX Runtime", peer)


def row(setting: Setting, name: str, work: str, make: Callable[[], Case]) -> Row:
    ours, peer = entrants(setting, name, make)
    return Row(
        f"cpu/onnx-{name}",
        work,
        ours.figure("run"),
        [peer.figure("run")],
        Target("ratio", 1),
        None if name.startswith(("minilm-int8", "smollm")) else ("f32", ["run"]),
    )


def cpu_rows(setting: Setting) -> list[Row]:
    def text(batch: int, tokens: int) -> Callable[[], Case]:
        return lambda: case_of(minilm(), sentences(batch, tokens))

    def int8(batch: int, tokens: int) -> Callable[[], Case]:
        return lambda: case_of(minilm("model_quantized"), sentences(batch, tokens), minilm())

    def pictures(batch: int) -> Callable[[], Case]:
        return lambda: case_of(resnet(setting.work), images(batch))

    def step(index: int) -> Case:
        precise = smollm(setting.work, 1)
        inputs = list(prompt_and_token(precise, open_peer(precise), 1, 128))[index]
        return case_of(smollm(setting.work, 4), inputs, precise)

    return [
        row(setting, "minilm-16", "MiniLM, 16 tokens", text(1, 16)),
        row(setting, "minilm-128", "MiniLM, 128 tokens", text(1, 128)),
        row(setting, "minilm-8x128", "MiniLM, 8 by 128 tokens", text(8, 128)),
        row(setting, "minilm-int8-16", "MiniLM in int8, 16 tokens", int8(1, 16)),
        row(setting, "minilm-int8-128", "MiniLM in int8, 128 tokens", int8(1, 128)),
        row(setting, "minilm-int8-8x128", "MiniLM in int8, 8 by 128 tokens", int8(8, 128)),
        row(setting, "smollm-prompt", "SmolLM2-135M in int4, prompt", partial(step, 0)),
        row(setting, "smollm-token", "SmolLM2-135M in int4, token", partial(step, 1)),
        row(setting, "resnet-1", "ResNet-50", pictures(1)),
        row(setting, "resnet-8", "ResNet-50, batch 8", pictures(8)),
    ]
