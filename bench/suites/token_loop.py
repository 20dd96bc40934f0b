"""Qwen3-4B beside llama.cpp, from one file of random weights: long contexts, and many chats."""

import json
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from bench import process
from bench.accuracy import check_cosines
from bench.random_gguf import random_gguf
from bench.rows import Check, Entrant, Figure, Figures, Ready, Row, Target
from bench.setting import Setting, given
from bench.suites.decoder import SHORTENED, TOY, our_logits

PROMPT, LONG, PREFIX, REPLY = 512, 16384, 8000, 128
CHATS = (32, 128)


@dataclass
class Model:
    """Makes the entrants of one file on one device."""

    setting: Setting
    weights: str
    device: str = "cuda"
    name: str = "qwen3-4b"

    def file(self, **sizes: int) -> Path:
        config = self.setting.config(self.name, TOY) | sizes
        return random_gguf(config, self.weights, self.setting.work)

    def tokens(self, count: int) -> int:
        return max(count // 64, 4) if self.setting.toy else count

    @cached_property
    def checks(self) -> list[Check]:
        """Against the CPU backend, which has rows that check it against transformers."""
        setting, short = self.setting, self.file(**SHORTENED)
        if self.device == "cpu":
            return []
        actual, on_cpu = (
            our_logits(setting.program(short, name), setting.new_folder())
            for name in (setting.device(self.device), "cpu")
        )
        return check_cosines(actual, on_cpu)

    def ours(self, *flags: str, threads: int = 0, runs: int = 3, **counts: int) -> Entrant:
        def prepare() -> Ready:
            program = self.setting.program(self.file(), self.setting.device(self.device))
            lengths = [f"--{name}-tokens={self.tokens(count)}" for name, count in counts.items()]
            if threads:
                program = replace(program, flags=(f"--threads={threads}",))
            cached = program.with_flags(f"--cache-dir={self.setting.work / 'cache'}")
            return Ready(partial(cached.bench, f"--runs={runs}", *lengths, *flags), self.checks)

        name = f"Warploom, {self.weights}"
        return Entrant(f"{name}, {threads} threads" if threads else name, prepare)

    def llama_line(self, program: str) -> list[object]:
        line: list[object] = [given(self.setting.llama_cpp, "--llama-cpp") / program]
        line += ["-m", self.file(), "-t", self.setting.threads, "-fa", "on"]
        return line + (["-dev", "none"] if self.device == "cpu" else ["-ngl", 99])

    def llama(self, prompt: int, cached: int = 0) -> Entrant:
        def measure(line: list[object]) -> Figures:
            figures = {}
            for stage, tokens, depth in (("-p", prompt, 0), ("-n", 32, cached)):
                sizes = {"-p": 0, "-n": 0, "-d": depth and self.tokens(depth)}
                sizes[stage] = self.tokens(tokens)
                flags = [word for pair in sizes.items() for word in pair]
                (result,) = json.loads(process.run([*line, "-r", 2, "-o", "json", *flags]).output)
                figures[stage] = result["avg_ts"]
            return {"prompt.rate": figures["-p"], "token": 1e3 / figures["-n"]}

        return Entrant("llama.cpp", lambda: Ready(partial(measure, self.llama_line("llama-bench"))))

    def llama_chats(self) -> Entrant:
        """It runs all the prompts and then all the steps, so its waits have no spread."""
        prompt, reply = self.tokens(PROMPT), self.tokens(REPLY)
        flags = ["-c", (prompt + reply + 128) * max(CHATS), "-npp", prompt, "-ntg", reply]
        flags += ["-npl", ",".join(map(str, CHATS)), "--output-format", "jsonl"]

        def measure(line: list[object]) -> Figures:
            figures = {}
            for result in map(json.loads, process.run([*line, *flags]).output.strip().splitlines()):
                count = result["pl"]
                figures[f"{count}.rate"] = count * reply / result["t"]
                figures[f"{count}.first_token_ms"] = 1e3 * result["t_pp"]
                figures[f"{count}.between_tokens_ms"] = 1e3 * result["t_tg"] / reply
            return figures

        return Entrant(
            "llama.cpp", lambda: Ready(partial(measure, self.llama_line("llama-batched-bench")))
        )


class Entrants:
    def __init__(self, setting: Setting, weights: str) -> None:
        model = Model(setting, weights)
        self.weights = weights
        self.long = model.ours("--no-kernels", prompt=LONG, cached=LONG)
        self.chats = {
            count: model.ours("--no-kernels", f"--batch={count}", prompt=PROMPT, new=REPLY)
            for count in CHATS
        }
        self.short = model.ours("--no-kernels", runs=15, prompt=PROMPT)
        self.reuse = model.ours("--no-kernels", "--reuse", runs=7, prompt=PREFIX, new=REPLY)
        self.llama_short, self.llama_long = model.llama(PROMPT), model.llama(LONG, LONG)
        self.llama_chats = model.llama_chats()

    def row(self, name: str, work: str, ours: Figure, peers: list[Figure], ratio: float) -> Row:
        return Row(
            f"cuda/loop-{self.weights}-{name}",
            f"Qwen3-4B, {self.weights}: {work}",
            ours,
            peers,
            Target("ratio", ratio) if ratio else None,
            unit="tokens/s" if ours.keys[0].endswith(".rate") else "ms",
        )


def single_rows(e: Entrants, dense: Entrants) -> list[Row]:
    """Quantised prompts are measured against those in bf16."""
    rows = []
    for name, tokens, ours, in_bf16, llama in (
        ("prompt", PROMPT, e.short, dense.short, e.llama_short),
        ("long-prompt", LONG, e.long, dense.long, e.llama_long),
    ):
        peers = [
            peer.figure("prompt.rate") for peer in ([llama] if e is dense else [in_bf16, llama])
        ]
        least = 1.9 if e is dense else 0.85
        rows.append(e.row(name, f"a prompt of {tokens}", ours.figure("prompt.rate"), peers, least))
    late = e.long.figure("token"), [e.llama_long.figure("token")], 1.4 if e is dense else 1.8
    return [
        *rows,
        e.row("token", "a token", e.short.figure("token"), [e.llama_short.figure("token")], 1),
        e.row("late-token", f"a token after {LONG}", *late),
    ]


def chat_rows(e: Entrants, dense: Entrants, count: int) -> list[Row]:
    ours, rate = e.chats[count], e.chats[count].figure("chats.rate")
    peers = [e.llama_chats.figure(f"{count}.rate")]
    least = {32: 1.9, 128: 1.8}[count]
    if e is not dense:
        peers, least = [dense.chats[count].figure("chats.rate"), *peers], {32: 1, 128: 0.85}[count]
    sampled = ours.figure("sampled_chats.rate")
    rows = [
        e.row(f"chats-{count}", f"{count} chats", rate, peers, least),
        e.row(f"sampled-{count}", f"{count} chats, sampled", sampled, [rate], 0.95),
    ]
    for name, wait, key in (
        ("first", "to the first token", "first_token_ms"),
        ("between", "between tokens", "between_tokens_ms"),
    ):
        for which in ("median", "p99"):
            figures = ours.figure(f"chats.{key}.{which}"), [e.llama_chats.figure(f"{count}.{key}")]
            rows.append(
                e.row(f"{name}-{which}-{count}", f"{count} chats, {wait}, {which}", *figures, 0)
            )
    return rows


def reuse_rows(e: Entrants) -> list[Row]:
    def row(name: str, work: str, stage: str, without: str, ratio: float) -> Row:
        return e.row(name, work, e.reuse.figure(stage), [e.reuse.figure(without)], ratio)

    return [
        row("prefix", f"first token after a known {PREFIX}", "repeated_prompt", "prompt", 10),
        row("copy", "speculating on a copy", "copy.rate", "copy_unaided.rate", 2),
        row("misses", "speculating in vain", "misleading_copy.rate", "copy_unaided.rate", 0.97),
    ]


def gpu_rows(setting: Setting) -> list[Row]:
    dense, rows = Entrants(setting, "bf16"), []
    for e in (dense, Entrants(setting, "q4_k")):
        rows += single_rows(e, dense) + reuse_rows(e)
        rows += [row for count in CHATS for row in chat_rows(e, dense, count)]
    return rows


def cpu_rows(setting: Setting) -> list[Row]:
    model = Model(setting, "q4_k", "cpu")
    ours, llama = model.ours(prompt=PROMPT), model.llama(PROMPT)
    fewer = model.ours("--no-kernels", threads=max(setting.threads // 4, 1), prompt=PROMPT)
    return [
        Row(
            "cpu/loop-prompt",
            f"Qwen3-4B, q4_k: a prompt of {PROMPT}",
            ours.figure("prompt.rate"),
            [fewer.figure("prompt.rate"), llama.figure("prompt.rate")],
            Target("ratio", 3),
            unit="tokens/s",
        ),
        Row(
            "cpu/loop-token",
            "Qwen3-4B, q4_k: a token",
            ours.figure("token"),
            [llama.figure("token"), fewer.figure("token")],
            Target("share", 0.8),
            ("memory", ["token"]),
        ),
    ]
