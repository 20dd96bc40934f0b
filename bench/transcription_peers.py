"""Compares transcription with faster-whisper's, on the CPU, with the same weights.

    accuracy  word error rates, and how far the word times differ, on speech that Piper synthesises
    speed     the time of a whole process at 8 bits with beam 5, in alternating rounds
    memory    Warploom's peak memory for ten minutes and ten hours of mostly silence from a pipe

The speech, the converted model and faster-whisper's transcript are kept in --work.
"""

import argparse
import difflib
import json
import os
import random
import re
import statistics
import subprocess
import sys
import time
import wave
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from program import BUILT

RATE = 16000
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

# No numbers or names, whose spelling would be a matter of taste.
PEOPLE = (
    "the old doctor|my youngest sister|a tired driver|our new teacher|the village baker|his uncle|"
    "a careful student|the captain|her best friend|an angry farmer|the museum guide|a stranger"
)
DEEDS = (
    "carried|painted|forgot|repaired|described|borrowed|found|cleaned|dropped|wanted|measured|hid"
)
THINGS = (
    "a heavy wooden box|the broken window|some yellow flowers|an expensive camera|the empty bottle|"
    "a basket of apples|the kitchen table|a long letter|the silver key|a pair of boots|the map"
)
PLACES = (
    "near the station|behind the church|in the garden|beside the river|under the bridge|"
    "outside the library|at the market|on the mountain|inside the factory|across the street"
)
TIMES = "yesterday|last winter|after dinner|before sunrise|during the storm|this morning|at last"
ENDINGS = (
    "but nobody seemed to notice|and then it began to rain|because the shop was closed|"
    "while the children were asleep|although it was already dark|so we all went home"
)

PEER = """
import json, sys
from faster_whisper import WhisperModel
model, audio, kind, threads, options = sys.argv[1:]
whisper = WhisperModel(model, device="cpu", compute_type=kind, cpu_threads=int(threads))
segments, _ = whisper.transcribe(audio, language="en", **json.loads(options))
print(json.dumps({"segments": [
    {"text": s.text, "words": [{"word": w.word, "start": w.start, "end": w.end}
                               for w in s.words or []]} for s in segments]}))
"""


def make_sentence(chance: random.Random) -> str:
    def pick(choices: str) -> str:
        return chance.choice(choices.split("|"))

    text = f"{pick(PEOPLE)} {pick(DEEDS)} {pick(THINGS)} {pick(PLACES)}"
    text = f"{pick(TIMES)}, {text}" if chance.random() < 0.5 else text
    text = f"{text}, {pick(ENDINGS)}" if chance.random() < 0.5 else text
    return text.capitalize() + "."


def write_wav(path: Path, samples: NDArray[np.int16]) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(samples.tobytes())


def read_wav(path: Path) -> NDArray[np.int16]:
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16)


def make_speech(work: Path, seconds: int) -> tuple[Path, str]:
    """Sentences with pauses between them, a few of which are long."""
    audio, script = work / f"speech-{seconds}.wav", work / f"speech-{seconds}.txt"
    if not script.exists():
        from huggingface_hub import hf_hub_download
        from piper import PiperVoice
        from scipy.signal import resample_poly

        files = [hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json")]
        voice = PiperVoice.load(files[0], files[1])
        chance = random.Random(0)
        sentences: list[str] = []
        parts: list[NDArray[np.float32]] = []
        while sum(map(len, parts)) < seconds * RATE:
            sentences.append(make_sentence(chance))
            for chunk in voice.synthesize(sentences[-1]):
                parts.append(resample_poly(chunk.audio_float_array, RATE, chunk.sample_rate))
            pause = 4 if chance.random() < 0.05 else chance.uniform(0.2, 0.9)
            parts.append(np.zeros(int(pause * RATE), np.float32))
        samples = np.concatenate(parts) * 16000
        samples += np.random.default_rng(0).normal(0, 10, len(samples))
        write_wav(audio, samples.astype(np.int16))
        script.write_text(" ".join(sentences))
    return audio, script.read_text()


def convert(model: str, work: Path) -> Path:
    folder = work / (model.strip("/").split("/")[-1] + "-ct2")
    if not folder.exists():
        from ctranslate2.converters import TransformersConverter

        TransformersConverter(model, copy_files=["tokenizer.json"]).convert(str(folder))
    return folder


def run(line: list[str]) -> tuple[Any, float]:
    start = time.perf_counter()
    output = subprocess.run(line, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output), time.perf_counter() - start


def our_line(arguments: argparse.Namespace, audio: Path | str, *options: str) -> list[str]:
    common = [f"--model={arguments.model}", f"--threads={arguments.threads}", "--device=cpu"]
    fixed = ["--language=en", "--format=json", "--quiet"]
    return [str(arguments.program), "transcribe", str(audio), *common, *fixed, *options]


def peer_line(arguments: argparse.Namespace, audio: Path, kind: str, **options: Any) -> list[str]:
    model = convert(arguments.model, arguments.work)
    values = [model, audio, kind, arguments.threads, json.dumps(options)]
    return [sys.executable, "-c", PEER, *map(str, values)]


def words_of(text: str) -> list[str]:
    return re.findall(r"[a-z0-9']+", text.lower())


def error_rate(transcript: Any, script: str) -> float:
    """The edit distance between the words, in per cent of the script's."""
    expected = words_of(script)
    row = list(range(len(expected) + 1))
    for word in words_of(" ".join(segment["text"] for segment in transcript["segments"])):
        above, row = row, [row[0] + 1]
        for i, other in enumerate(expected):
            row.append(min(above[i] + (word != other), above[i + 1] + 1, row[i] + 1))
    return 100 * row[-1] / len(expected)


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
    audio, script = make_speech(arguments.work, arguments.seconds)
    beams = arguments.beam_size
    kept = arguments.work / f"{convert(arguments.model, arguments.work).name}-{audio.stem}-{beams}"
    if not kept.exists():
        line = peer_line(arguments, audio, "float32", beam_size=beams, word_timestamps=True)
        kept.write_text(json.dumps(run(line)[0]))
    theirs = json.loads(kept.read_text())
    print(f"{len(read_wav(audio)) / RATE:.0f} s, {len(words_of(script))} words, f32, beam {beams}")
    print(f"faster-whisper  WER {error_rate(theirs, script):.2f}%", flush=True)
    for name, batch in [("sequential", 1), ("batched", 8)]:
        options = ["--word-timestamps", f"--beam-size={beams}", f"--batch={batch}"]
        ours, seconds = run(our_line(arguments, audio, *options))
        rate = error_rate(ours, script)
        differences = time_differences(ours, theirs)
        print(f"{name:<15} WER {rate:.2f}% in {seconds:.0f} s; {differences}", flush=True)


def speed(arguments: argparse.Namespace) -> None:
    audio, script = make_speech(arguments.work, arguments.seconds)
    lines = {
        "warploom": our_line(arguments, audio, "--quantize=q8_0", "--beam-size=5"),
        "faster-whisper": peer_line(arguments, audio, "int8", beam_size=5),
    }
    ratios = []
    for _ in range(arguments.rounds):
        times = {}
        for name, line in lines.items():
            transcript, times[name] = run(line)
            print(f"{name:<15} {times[name]:.1f} s, WER {error_rate(transcript, script):.2f}%")
        ratios.append(times["faster-whisper"] / times["warploom"])
    print(f"ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


def memory(arguments: argparse.Namespace) -> None:
    """Every ten minutes hold ten seconds of speech, and faint noise."""
    period = np.random.default_rng(0).normal(0, 10, 600 * RATE).astype(np.int16)
    speech = read_wav(make_speech(arguments.work, arguments.seconds)[0])[: 10 * RATE]
    period[60 * RATE :][: len(speech)] = speech
    line = our_line(arguments, "-", "--pcm=s16le")
    for count in (1, 60):
        with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdin is not None
            assert process.stdout is not None
            for _ in range(count):
                process.stdin.write(period.tobytes())
            # From the kernel's record for the program, since that of wait4 counts its parent too.
            status = Path(f"/proc/{process.pid}/status").read_text()
            process.stdin.close()
            transcript = json.load(process.stdout)
        peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024
        words = len(words_of(transcript["text"]))
        print(f"{transcript['duration'] / 60:.0f} min, {words} words: {peak:.0f} MiB", flush=True)


def main() -> None:
    checks = {"accuracy": accuracy, "speed": speed, "memory": memory}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=checks)
    parser.add_argument("--model", default="openai/whisper-base", help="a hub id or a folder")
    parser.add_argument("--seconds", type=int, default=600, help="of speech")
    parser.add_argument("--beam-size", type=int, default=1, help="for accuracy")
    parser.add_argument("--rounds", type=int, default=3, help="for speed")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--program", type=Path, default=BUILT)
    parser.add_argument("--work", type=Path, default=BUILT.parent.parent / "transcription")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    checks[arguments.check](arguments)


if __name__ == "__main__":
    main()
