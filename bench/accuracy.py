"""The project's accuracy limits, as checks."""

from typing import Any

import numpy as np

from bench.program import Arrays
from bench.rows import Check

F32_TOLERANCE = 1e-4
LEAST_QUANTISED_COSINE = 0.99


def relative_error(actual: Any, expected: Any) -> float:
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def check_errors(actual: Arrays, exact: Arrays, rounded: Arrays | None = None) -> list[Check]:
    """`rounded` is what the reference itself gives in 16 bits, if that is the precision."""
    return [
        Check(
            f"{name}: relative L2 error",
            relative_error(values, exact[name]),
            most=2 * relative_error(rounded[name], exact[name]) if rounded else F32_TOLERANCE,
        )
        for name, values in actual.items()
    ]


def check_cosines(actual: Arrays, unquantised: Arrays) -> list[Check]:
    def cosine(a: Any, b: Any) -> float:
        a, b = (x.astype(np.float64).ravel() for x in (a, b))
        return float(a @ b / np.linalg.norm(a) / np.linalg.norm(b))

    return [
        Check(f"{name}: cosine", cosine(values, unquantised[name]), least=LEAST_QUANTISED_COSINE)
        for name, values in actual.items()
    ]
