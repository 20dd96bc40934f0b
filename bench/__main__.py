"""Measures Warploom beside its peers, in alternating rounds, with its accuracy checked.

The exit status is 1 if a check or a program fails. A missed target is only reported.
"""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path

import torch

from bench import runner
from bench.program import BUILT, ROOT, WORK
from bench.results import HEADING, format_ceilings, format_means, format_table
from bench.setting import Setting
from bench.suites import SUITES


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", default=[""], help="starts of rows' names, in which * is anything")
    add("--list", action="store_true", help="names the rows")
    add("--rounds", type=int, default=3, help="0 only checks the accuracy")
    add("--json", type=Path, default=ROOT / "build/bench.json", help="gets the results")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--jobs", type=int, default=1, help="suites that prepare at once; 5 large need 80 GB")
    add("--toy", action="store_true", help="tries the GPU rows at toy sizes, on a CPU if need be")
    add("--warploom", type=Path, default=BUILT)
    add("--whisper-cpp", type=Path, metavar="DIR", help="has whisper-cli and whisper-quantize")
    add("--whisper-cpp-model", type=Path, metavar="FILE", help="its ggml-base.bin")
    add("--llama-cpp", type=Path, metavar="DIR", help="has llama-bench and llama-batched-bench")
    add("--work", type=Path, default=WORK, help="keeps models and speech")
    return parser


def setting_of(arguments: argparse.Namespace, scratch: Path) -> Setting:
    return Setting(
        warploom=arguments.warploom,
        threads=arguments.threads,
        work=arguments.work,
        scratch=scratch,
        toy=arguments.toy,
        whisper_cpp=arguments.whisper_cpp,
        whisper_cpp_model=arguments.whisper_cpp_model,
        llama_cpp=arguments.llama_cpp,
    )


def measure(jobs: list[runner.Job], setting: Setting, arguments: argparse.Namespace) -> bool:
    """Reports each suite as it ends, so that a run which is cut short keeps what it has."""
    outcomes = []
    for outcome in runner.run(jobs, setting, arguments.jobs):
        outcomes.append(outcome)
        if outcome.ceilings:
            print(f"\n{outcome.hardware}; ceilings: {format_ceilings(outcome.ceilings)}")
        if outcome.ceilings or len(outcomes) == 1:
            print(HEADING)
        print(format_table(outcome.results), flush=True)
        report = {"torch": str(torch.__version__), "rounds": arguments.rounds}
        report["suites"] = [asdict(outcome) for outcome in outcomes]
        arguments.json.write_text(json.dumps(report, indent=1) + "\n")
    results = [result for outcome in outcomes for result in outcome.results]
    print(format_means(results))
    return not any(result.is_faulty for result in results)


def main() -> int:
    os.environ["TQDM_DISABLE"] = "1"  # For the suites' processes.
    parser = make_parser()
    arguments = parser.parse_intermixed_args()
    if arguments.rounds < 0 or min(arguments.jobs, arguments.threads) < 1:
        parser.error("--jobs and --threads must be 1 or more, and --rounds 0 or more")
    with tempfile.TemporaryDirectory() as scratch:
        setting = setting_of(arguments, Path(scratch))
        suites = {suite: suite(setting) for suite in SUITES}
        chosen = set()
        for pattern in arguments.rows:
            names = {
                r.name for rows in suites.values() for r in rows if fnmatch(r.name, pattern + "*")
            }
            if not names:
                parser.error(f"no row's name starts with '{pattern}'; --list names them")
            chosen |= names
        suites = {suite: [r for r in rows if r.name in chosen] for suite, rows in suites.items()}
        if arguments.list:
            print("\n".join(f"{r.name:<36}{r.work}" for rows in suites.values() for r in rows))
            return 0
        for folder in (arguments.work, arguments.json.parent):
            folder.mkdir(parents=True, exist_ok=True)
        jobs = [
            runner.Job(suite, [row.name for row in rows], arguments.rounds)
            for suite, rows in suites.items()
            if rows
        ]
        return 0 if measure(jobs, setting, arguments) else 1


if __name__ == "__main__":
    sys.exit(main())
