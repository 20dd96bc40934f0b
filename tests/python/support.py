import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.typing import ArrayLike

import warploom as wl

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
SAMPLE = ROOT / "samples" / "hello.flac"
SAMPLE_WORDS = "short recording checks that the computer can listen"


def expected(fixture: str) -> Any:
    return json.loads((FIXTURES / fixture / "expected" / "results.json").read_text())


def assert_close(actual: ArrayLike, wanted: ArrayLike) -> None:
    """By the project's measure: a relative L2 error of at most 1e-4."""
    a, b = np.asarray(actual, np.float64), np.asarray(wanted, np.float64)
    assert a.shape == b.shape
    assert np.linalg.norm(a - b) <= 1e-4 * np.linalg.norm(b)


def real_whisper() -> str:
    try:
        wl.load_weights("openai/whisper-tiny")
    except wl.errors.NetworkError as error:
        pytest.skip(str(error))
    return "openai/whisper-tiny"


def with_package() -> dict[str, str]:
    """The environment in which another process imports the package under test."""
    return os.environ | {"PYTHONPATH": str(Path(wl.__file__).parents[1])}
