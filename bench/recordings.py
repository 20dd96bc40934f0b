"""Hard recordings whose words are known, cut from Debian's asterisk-core-sounds-{en,es,fr} and
their -wav packages (real voices), and asterisk-moh-opsound-wav (music)."""

import gzip
import random
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.rows import need
from bench.speech import RATE, read_wav, words_of, write_wav

Samples = NDArray[np.float32]
Clip = tuple[Samples, str]

ASTERISK = Path("/usr/share/asterisk")
SCRIPTS = "/usr/share/doc/asterisk-core-sounds-{0}/core-sounds-{0}.txt.gz"

# Figures or words would be a matter of taste.
NUMBERS = re.compile(
    r"[\d\[(<*#]|\b(zero|one|two|three|four|five|six|seven|eight|nine|z[ée]ro|deux|trois|quatre|"
    r"cinq|sept|huit|neuf|cero|uno|dos|tres|cuatro|cinco|seis|siete|ocho|nueve|sur un|le un)\b",
    re.IGNORECASE,
)


def read_8k(path: Path) -> Samples:
    samples: Samples = need("scipy.signal").resample_poly(read_wav(path) / 32768, 2, 1)
    return samples.astype(np.float32)


def silence(seconds: float) -> Samples:
    return np.zeros(int(seconds * RATE), np.float32)


def prompts(language: str, seed: int) -> Iterator[Clip]:
    """Sentences of four words or more, each once."""
    with gzip.open(SCRIPTS.format(language), "rt", errors="replace") as file:
        lines = re.findall(r"^([\w/-]+): *(.+)$", file.read(), re.MULTILINE)
    random.Random(seed).shuffle(lines)
    for name, text in lines:
        path = ASTERISK / "sounds" / language / f"{name}.wav"
        if path.exists() and len(words_of(text)) >= 4 and not NUMBERS.search(text):
            yield read_8k(path), text


def joined(clips: list[Clip]) -> Clip:
    return np.concatenate([clip[0] for clip in clips]), " ".join(clip[1] for clip in clips)


def talk(source: Iterator[Clip], seconds: float, pauses: tuple[float, float] = (0.1, 0.6)) -> Clip:
    chance = random.Random(0)
    clips: list[Clip] = []
    for clip in source:
        clips += [clip, (silence(chance.uniform(*pauses)), "")]
        if sum(len(samples) for samples, _ in clips) >= seconds * RATE:
            break
    return joined(clips)


def music(seconds: float, start: int = 30) -> Samples:
    """An equal part of each track, all equally loud."""
    tracks = sorted((ASTERISK / "moh").glob("*.wav"))
    size = int(seconds * RATE) // len(tracks) + 1
    parts = [np.resize(read_8k(track)[start * RATE :], size) for track in tracks]
    return np.concatenate([0.1 * part / part.std() for part in parts])[: int(seconds * RATE)]


def under_music(clip: Clip, decibels: int) -> Clip:
    samples, text = clip
    backing = music(len(samples) / RATE + 1)[: len(samples)]
    return samples + backing * samples.std() / backing.std() * 10 ** (decibels / 20), text


def changing_language(seconds: float, seed: int) -> Clip:
    sources = {language: prompts(language, seed) for language in ("en", "fr", "es")}
    turns = [("en", 0.01), ("fr", 0.25), ("en", 0.25), ("es", 0.2), ("en", 0.05), ("fr", 0.15)]
    return joined([talk(sources[language], share * seconds) for language, share in turns])


def between_music(seconds: float, seed: int) -> Clip:
    source, tunes = prompts("fr", seed), np.array_split(music(seconds / 2), 3)
    parts = [(tunes[0], ""), talk(source, seconds / 4), (tunes[1], ""), talk(source, seconds / 4)]
    return joined([*parts, (tunes[2], "")])


def recordings(seconds: float, seed: int) -> dict[str, Callable[[], Clip]]:
    def mixed(decibels: int) -> Callable[[], Clip]:
        return lambda: under_music(talk(prompts("en", seed), seconds), decibels)

    return {
        "clean": lambda: talk(prompts("en", seed), seconds),
        "clean-fr": lambda: talk(prompts("fr", seed), seconds),
        "clean-es": lambda: talk(prompts("es", seed), seconds),
        **{f"music{decibels:+}dB": mixed(decibels) for decibels in (-10, -3, 3)},
        "silences": lambda: talk(prompts("en", seed), 3 * seconds, (8, 40)),
        "languages": lambda: changing_language(seconds, seed),
        "between-music": lambda: between_music(seconds, seed),
        "music-alone": lambda: (music(seconds), ""),
    }


def make_recording(work: Path, name: str, seconds: float, seed: int) -> tuple[Path, str]:
    audio = work / f"{name}-{seconds:g}-{seed}.wav"
    script = audio.with_suffix(".txt")
    if not script.exists():
        samples, text = recordings(seconds, seed)[name]()
        levels = samples * 16000 / np.abs(samples).max()
        write_wav(audio, np.random.default_rng(0).normal(levels, 10).astype(np.int16))
        script.write_text(text)
    return audio, script.read_text()
