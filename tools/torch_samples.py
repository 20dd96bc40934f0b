from collections.abc import Iterator
from typing import Any


def further_calls() -> Iterator[Any]:
    yield from ()
