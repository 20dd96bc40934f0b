"""Runs a program, and watches its time and memory."""

import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20
POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Finished:
    output: str
    log: str
    ms: float
    peak_mib: float


def resident_peak(pid: int) -> int:
    """From the kernel's record for the program, since that of wait4 counts its parent too."""
    sizes = re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * max(map(int, sizes), default=0)


def run(line: Sequence[object], memory: Callable[[int], int] = resident_peak) -> Finished:
    words = [str(word) for word in line]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as log:
        began, peak = time.perf_counter(), 0
        with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=output, stderr=log) as child:
            while child.poll() is None:
                peak = max(peak, memory(child.pid))
                time.sleep(POLL_SECONDS)
        ms = 1e3 * (time.perf_counter() - began)
        output.seek(0)
        log.seek(0)
        texts = [file.read().decode(errors="replace") for file in (output, log)]
    if child.returncode != 0:
        raise RuntimeError(f"{' '.join(words)} ended with {child.returncode}: {texts[1][-1000:]}")
    return Finished(texts[0], texts[1], ms, peak / MIB)
