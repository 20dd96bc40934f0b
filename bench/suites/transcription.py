"""Whole processes that transcribe synthetic speech with Whisper base, on the CPU."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench import faster_whisper, process
from bench.rows import Check, Entrant, Figures, Ready, Row, Target
from bench.setting import Setting, given
from bench.speech import error_rate, make_speech, text_of_segments

MODEL = "openai/whisper-base"
# Seconds of speech. Its last sentence runs past them.
ONE_WINDOW, LONG = 22, 180
MOST_WORD_ERRORS = 5


def checked_process(
    setting: Setting,
    seconds: int,
    transcribe: Callable[[Path], process.Finished],
    text_of: Callable[[str], str],
    more: Callable[[process.Finished], Figures] = lambda _: {},
) -> Ready:
    """The checked run also fills the caches."""
    audio, script = make_speech(setting.work, seconds)
    rate = error_rate(text_of(transcribe(audio).output), script)

    def measure() -> Figures:
        finished = transcribe(audio)
        return {"process": finished.ms, "peak": finished.peak_mib} | more(finished)

    return Ready(measure, [Check("word error rate in per cent", rate, most=MOST_WORD_ERRORS)])


def our_process(
    setting: Setting, model: Callable[[], Path | str], seconds: int, *flags: str
) -> Entrant:
    def prepare() -> Ready:
        transcribe = setting.program(model(), "cpu", *flags).transcribe
        return checked_process(setting, seconds, transcribe, text_of_segments)

    return Entrant(" ".join(["warploom transcribe", *flags]), prepare)


def whisper_cpp_timings(finished: process.Finished) -> Figures:
    """Its encoder's time includes the cross keys and values; its token's leaves out the search."""
    timings = re.findall(r"(encode|decode) time =.*\(\s*([\d.]+) ms per run", finished.log)
    return {stage: float(ms) for stage, ms in timings}


def whisper_cpp(setting: Setting, weights: str) -> Entrant:
    def prepare() -> Ready:
        programs = given(setting.whisper_cpp, "--whisper-cpp")
        model = given(setting.whisper_cpp_model, "--whisper-cpp-model")
        if weights != "f16":
            source, model = model, setting.new_folder() / "model.bin"
            process.run([programs / "whisper-quantize", source, model, weights])
        line = [programs / "whisper-cli", "--model", model, "--threads", setting.threads]
        line += ["--no-gpu", "--language", "en", "--beam-size", 1, "--best-of", 1]
        return checked_process(
            setting,
            ONE_WINDOW,
            lambda audio: process.run([*line, "--file", audio]),
            lambda output: re.sub(r"\[.*?\]", "", output),
            whisper_cpp_timings,
        )

    return Entrant(f"whisper.cpp {weights}", prepare)


def faster_whisper_int8(setting: Setting) -> Ready:
    model = faster_whisper.converted(MODEL, setting.work)
    transcribe = partial(
        faster_whisper.transcribe,
        model,
        kind="int8",
        threads=setting.threads,
        beam_size=5,
        language="en",
    )
    return checked_process(setting, LONG, transcribe, text_of_segments)


def cpu_rows(setting: Setting) -> list[Row]:
    ours = our_process(setting, lambda: MODEL, LONG, "--quantize=q8_0", "--beam-size=5")
    peer = Entrant("faster-whisper int8", partial(faster_whisper_int8, setting))
    return [
        Row(
            "cpu/transcription",
            "A process that transcribes 3 minutes, q8_0, beam 5",
            ours.figure("process"),
            [peer.figure("process")],
            Target("ratio", 1.5),
        )
    ]
