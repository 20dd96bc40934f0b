"""Sentences to vectors beside sentence-transformers, with MiniLM's shape and random weights."""

import itertools
import string
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from bench.accuracy import check_cosines, check_errors
from bench.c_api import Library
from bench.rows import Check, Entrant, Ready, Row, Target, need
from bench.setting import Setting
from bench.timing import median_ms

TRANSFORMERS: Any = transformers
SENTENCES, CHECKED = 10_000, 200
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "##ing"]
TOY = {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 1}
Encode = Callable[[list[str]], Any]


class Model:
    def __init__(self, setting: Setting, device: str) -> None:
        self.setting, self.wanted = setting, device
        self.config = setting.config("minilm-l6", TOY)

    @cached_property
    def words(self) -> list[str]:
        spelled = map("".join, itertools.product(string.ascii_lowercase, repeat=4))
        return list(itertools.islice(spelled, self.config["vocab_size"] - len(SPECIAL)))

    @cached_property
    def sentences(self) -> list[str]:
        """Of 1 to 100 words, and 18 at the median. A fifth of the words are two tokens."""
        generator = np.random.default_rng(0)
        count = CHECKED if self.setting.toy else SENTENCES
        lengths = generator.lognormal(np.log(18), 0.6, count).clip(1, 100).astype(int)
        words = np.array([word + "ing" * (i % 5 == 0) for i, word in enumerate(self.words)])
        return [" ".join(generator.choice(words, n)).capitalize() + "." for n in lengths]

    @cached_property
    def folder(self) -> Path:
        folder = self.setting.new_folder()
        TRANSFORMERS.BertModel(TRANSFORMERS.BertConfig(**self.config)).save_pretrained(folder)
        names = {name: index for index, name in enumerate([*SPECIAL, *self.words])}
        TRANSFORMERS.BertTokenizer(names).save_pretrained(folder)
        return folder

    def reference(self, half: bool = False, batch: int = 32) -> Encode:
        maker = need("sentence_transformers").SentenceTransformer
        model = maker(str(self.folder), device=self.setting.device(self.wanted))
        return partial((model.half() if half else model).encode, batch_size=batch)

    def timed(self, encode: Encode, checks: list[Check]) -> Ready:
        action, runs = partial(encode, self.sentences), 1 if self.wanted == "cpu" else 2
        return Ready(lambda: {"all": median_ms(action, runs)}, checks)

    def ours(self, **options: str) -> Entrant:
        def prepare() -> Ready:
            library, device = Library(self.setting.warploom), self.setting.device(self.wanted)
            threads = library.options({"threads": self.setting.threads})
            opened = library.make("device_open", device.encode(), threads)
            model = library.make(
                "embedder_open", bytes(self.folder), opened, library.options(options)
            )
            encode = partial(library.embed, model)
            some = self.sentences[:CHECKED]
            actual, exact = {"vectors": encode(some)}, {"vectors": self.reference()(some)}
            if options:
                return self.timed(encode, check_cosines(actual, exact))
            rounded = {"vectors": self.reference(half=True)(some)} if device != "cpu" else None
            return self.timed(encode, check_errors(actual, exact, rounded))

        return Entrant("Warploom", prepare)

    def peer(self, half: bool, batch: int) -> Entrant:
        name = f"sentence-transformers, {'f16' if half else 'f32'}, batch {batch}"
        return Entrant(name, lambda: self.timed(self.reference(half, batch), []))


def row(name: str, precision: str, ours: Entrant, peers: list[Entrant], ratio: float) -> Row:
    work = f"MiniLM-L6, {SENTENCES} sentences, {precision}"
    figures = [peer.figure("all") for peer in peers]
    return Row(name, work, ours.figure("all"), figures, Target("ratio", ratio))


def gpu_rows(setting: Setting) -> list[Row]:
    model = Model(setting, "cuda")
    peers = [model.peer(True, 512), model.peer(False, 32)]
    return [row("cuda/embed", "f16", model.ours(), peers, 3)]


def cpu_rows(setting: Setting) -> list[Row]:
    model = Model(setting, "cpu")
    peers = [model.peer(False, 32)]
    return [
        row("cpu/embed-f32", "f32", model.ours(), peers, 2),
        row("cpu/embed-q8_0", "q8_0", model.ours(quantize="q8_0"), peers, 2),
    ]
