"""Runs each suite in a process of its own, which frees its models and contains its crashes."""

import contextlib
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from bench import pytorch
from bench.ceilings import cpu_ceilings, gpu_ceilings
from bench.results import Record, Records, Result, result_of
from bench.rows import Absent, Ceilings, Entrant, Ready, Row
from bench.setting import Setting, devices_of

Suite = Callable[[Setting], list[Row]]

# The thread pools of peers spin for a while after their work, which would slow the next entrant.
SETTLING_SECONDS = 0.25


@dataclass
class Job:
    suite: Suite
    rows: list[str]
    rounds: int

    @property
    def on_cpu(self) -> bool:
        return self.rows[0].startswith("cpu/")


@dataclass
class Outcome:
    results: list[Result]
    hardware: str = ""
    ceilings: Ceilings = field(default_factory=dict)


def chosen_rows(job: Job, setting: Setting) -> list[Row]:
    return [row for row in job.suite(setting) if row.name in job.rows]


def unmeasured(job: Job, setting: Setting, verdict: str) -> Outcome:
    rows = chosen_rows(job, setting)
    return Outcome([Result(row.name, row.work, row.unit, row.target, verdict) for row in rows])


@contextlib.contextmanager
def recording_problems(record: Record) -> Iterator[None]:
    try:
        yield
    except Absent as absent:
        record.problem = f"skipped: {absent}"
    except Exception as error:
        traceback.print_exc(limit=-6)
        record.problem = f"failed: {type(error).__name__}: {str(error).strip()[-200:]}"


def prepare(job: Job, records: Records) -> dict[Entrant, Ready]:
    ready = {}
    for entrant, record in records.items():
        began = time.perf_counter()
        with recording_problems(record):
            ready[entrant] = entrant.prepare()
            record.checks = ready[entrant].checks
        state = record.problem or f"ready in {time.perf_counter() - began:.0f} s"
        lines = [f"{job.rows[0]}, {entrant.name}: {state}", *map(str, record.checks)]
        print("\n  ".join(lines), file=sys.stderr, flush=True)
    return ready


def take_rounds(job: Job, ready: dict[Entrant, Ready], records: Records) -> None:
    for _ in range(job.rounds):
        for entrant, record in records.items():
            if record.problem:
                continue
            time.sleep(SETTLING_SECONDS if job.on_cpu else 0)
            with recording_problems(record):
                record.rounds.append(ready[entrant].measure())


def hardware_of(setting: Setting, on_cpu: bool) -> str:
    if not on_cpu:
        return str(torch.cuda.get_device_name())
    processor = devices_of(setting.warploom)["cpu"].rpartition(",")[0]
    return f"{processor}, {setting.threads} threads"


def work(job: Job, setting: Setting, parent: Connection) -> None:
    pytorch.configure()
    torch.set_num_threads(setting.threads)
    with tempfile.TemporaryDirectory(dir=setting.scratch) as scratch:
        # An earlier run's cache would shorten the peer's compile time.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = scratch
        rows = chosen_rows(job, replace(setting, scratch=Path(scratch)))
        records = {f.entrant: Record() for row in rows for f in (row.ours, *row.peers)}
        ready = prepare(job, records)
        torch.cuda.empty_cache()
        parent.send("ready")
        parent.recv()
        on_cpu = job.on_cpu or not torch.cuda.is_available()
        measure_ceilings = cpu_ceilings if on_cpu else gpu_ceilings
        before = measure_ceilings() if job.rounds > 0 and any(r.bound for r in rows) else {}
        take_rounds(job, ready, records)
        # A shared machine has slow spells, so the better of two readings counts.
        after = measure_ceilings() if before else {}
        ceilings = {name: max(rate, after[name]) for name, rate in before.items()}
    hardware = hardware_of(setting, on_cpu)
    results = [result_of(row, records, ceilings, hardware) for row in rows]
    parent.send(Outcome(results, hardware, ceilings))


def run_together(jobs: Sequence[Job], setting: Setting) -> Iterator[Outcome]:
    """The jobs prepare side by side. Once all are idle, they are timed one after another."""
    context = multiprocessing.get_context("spawn")
    workers = []
    for job in jobs:
        near, far = context.Pipe()
        worker = context.Process(target=work, args=(job, setting, far))
        worker.start()
        far.close()
        workers.append((job, worker, near))
    for _, _, pipe in workers:
        with contextlib.suppress(EOFError):
            pipe.recv()
    for job, worker, pipe in workers:
        try:
            pipe.send("go")
            outcome = pipe.recv()
        except (EOFError, ConnectionError):
            outcome = unmeasured(job, setting, "failed: its process died")
        worker.join()
        yield outcome


def run(jobs: Sequence[Job], setting: Setting, at_once: int) -> Iterator[Outcome]:
    on_gpu, on_cpu = ([job for job in jobs if job.on_cpu == wanted] for wanted in (False, True))
    if not (setting.toy or torch.cuda.is_available()):
        yield from (unmeasured(job, setting, "skipped: PyTorch sees no GPU") for job in on_gpu)
        on_gpu = []
    for group in (on_gpu, on_cpu):
        for first in range(0, len(group), at_once):
            yield from run_together(group[first : first + at_once], setting)
