"""Checks of transcription on the CPU that are not about speed.

    accuracy  word error rates beside faster-whisper's, and how far the word times differ
    memory    Warploom's peak memory for ten minutes and ten hours of mostly silence from a pipe

The speech, the converted model and faster-whisper's transcript are kept in --work.
"""

import argparse
import difflib
import json
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from bench import faster_whisper, process
from bench.program import BUILT, WORK, Program
from bench.speech import RATE, VOICE, error_rate, make_speech, read_wav, text_of_segments, words_of


def time_differences(ours: Any, theirs: Any) -> str:
    a, b = ([word for s in t["segments"] for word in s["words"]] for t in (ours, theirs))
    left, right = ([" ".join(words_of(word["word"])) for word in words] for words in (a, b))
    blocks = difflib.SequenceMatcher(None, left, right, autojunk=False).get_matching_blocks()
    pairs = [(a[i + k], b[j + k]) for i, j, size in blocks for k in range(size)]
    parts = []
    for key in ("start", "end"):
        median, high = np.percentile([abs(x[key] - y[key]) * 1000 for x, y in pairs], [50, 95])
        parts.append(f"{key}s differ by {median:.0f} ms (95%: {high:.0f} ms)")
    return f"{len(pairs)} words: " + ", ".join(parts)


def accuracy(arguments: argparse.Namespace) -> None:
    audio, script = make_speech(arguments.work, arguments.seconds, arguments.voice)
    beams, threads = arguments.beam_size, arguments.threads
    model = faster_whisper.converted(arguments.model, arguments.work)
    kept = arguments.work / f"{model.name}-{audio.stem}-{beams}"
    if not kept.exists():
        options = {"language": "en", "beam_size": beams, "word_timestamps": True}
        kept.write_text(
            faster_whisper.transcribe(model, audio, "float32", threads, **options).output
        )
    theirs = kept.read_text()
    print(f"{len(read_wav(audio)) / RATE:.0f} s, {len(words_of(script))} words, f32, beam {beams}")
    print(f"faster-whisper  WER {error_rate(text_of_segments(theirs), script):.2f}%", flush=True)
    program = Program(arguments.warploom, arguments.model, "cpu", (f"--threads={threads}",))
    for name, batch in [("sequential", 1), ("batched", 8)]:
        ours = program.transcribe(
            audio, "--word-timestamps", f"--beam-size={beams}", f"--batch={batch}"
        )
        rate = error_rate(text_of_segments(ours.output), script)
        differences = time_differences(json.loads(ours.output), json.loads(theirs))
        print(f"{name:<15} WER {rate:.2f}% in {ours.ms / 1e3:.0f} s; {differences}", flush=True)


def memory(arguments: argparse.Namespace) -> None:
    """Every ten minutes hold ten seconds of speech, and faint noise."""
    period = np.random.default_rng(0).normal(0, 10, 600 * RATE).astype(np.int16)
    audio, _ = make_speech(arguments.work, arguments.seconds, arguments.voice)
    speech = read_wav(audio)[: 10 * RATE]
    period[60 * RATE :][: len(speech)] = speech
    line = [arguments.warploom, "transcribe", "-", "--pcm=s16le", f"--model={arguments.model}"]
    line += [f"--threads={arguments.threads}", "--device=cpu", "--language=en", "--format=json"]
    for count in (1, 60):
        with subprocess.Popen(
            [*line, "-q"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as child:
            assert child.stdin is not None
            assert child.stdout is not None
            for _ in range(count):
                child.stdin.write(period.tobytes())
            peak = process.resident_peak(child.pid) / process.MIB
            child.stdin.close()
            transcript = json.load(child.stdout)
        words = len(words_of(transcript["text"]))
        print(f"{transcript['duration'] / 60:.0f} min, {words} words: {peak:.0f} MiB", flush=True)


def main() -> None:
    checks = {"accuracy": accuracy, "memory": memory}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=checks)
    parser.add_argument("--model", default="openai/whisper-base", help="a hub id or a folder")
    parser.add_argument("--voice", default=VOICE, help="an English one of Piper's")
    parser.add_argument("--seconds", type=int, default=600, help="of speech")
    parser.add_argument("--beam-size", type=int, default=1, help="for accuracy")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--warploom", type=Path, default=BUILT)
    parser.add_argument("--work", type=Path, default=WORK)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    checks[arguments.check](arguments)


if __name__ == "__main__":
    main()
