"""What a benchmark is made of: programs that take turns, and rows that compare their figures."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Figures = dict[str, float]
Unit = Literal["ms", "MiB", "tokens/s"]
Ceiling = Literal["f32", "half", "fp8", "int8", "memory"]
Ceilings = dict[Ceiling, float]  # Operations or bytes in a second.


class Absent(Exception):
    """Something that an entrant needs is not on this machine."""


def need(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise Absent(f"{package} is not installed") from error


@dataclass(frozen=True)
class Check:
    name: str
    value: float
    least: float | None = None
    most: float | None = None

    @property
    def passed(self) -> bool:
        above = self.least is None or self.value >= self.least
        return above and (self.most is None or self.value <= self.most)

    def __str__(self) -> str:
        limit = f"at least {self.least:.3g}" if self.most is None else f"at most {self.most:.3g}"
        return f"{self.name} {self.value:.4g}, {limit}{'' if self.passed else ': INACCURATE'}"


@dataclass
class Ready:
    """An entrant that is compiled and checked. `measure` is called once in each round."""

    measure: Callable[[], Figures]
    checks: Sequence[Check] = ()


@dataclass(eq=False)
class Entrant:
    """A program in one configuration. It is prepared only if a chosen row needs it."""

    name: str
    prepare: Callable[[], Ready]

    def figure(self, *keys: str) -> "Figure":
        return Figure(self, keys)


@dataclass(frozen=True)
class Figure:
    """The sum of some of an entrant's figures."""

    entrant: Entrant
    keys: tuple[str, ...]


@dataclass(frozen=True)
class Target:
    """The least ratio to the first peer, the least share of the ceiling, or the longest time."""

    kind: Literal["ratio", "share", "ms"]
    value: float


@dataclass(frozen=True)
class Row:
    name: str
    work: str
    ours: Figure
    peers: Sequence[Figure] = ()
    target: Target | None = None
    # The ceiling that bounds the work, and our stages whose operations or bytes it is made of.
    bound: tuple[Ceiling, Sequence[str]] | None = None
    unit: Unit = "ms"


def compile_rows(prefix: str, work: str, ours: Entrant, peer: Entrant, *stages: str) -> list[Row]:
    def figure(cache: str) -> Figure:
        return ours.figure(*(f"{stage}.{cache}" for stage in stages))

    return [
        Row(
            f"{prefix}-compile-cold",
            f"{work}: compile and upload, cold",
            figure("cold"),
            [peer.figure("compile")],
            Target("ms", 5000),
        ),
        Row(
            f"{prefix}-compile-cached",
            f"{work}: compile and upload, cached",
            figure("cached"),
            target=Target("ms", 500),
        ),
    ]
