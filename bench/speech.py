"""Speech whose words are known, synthesised by Piper, and the error rate of its transcripts."""

import json
import random
import re
import unicodedata
import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.rows import need

RATE = 16000
VOICE = "en_US-ljspeech-medium"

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


def make_speech(work: Path, seconds: int, speaker: str = VOICE) -> tuple[Path, str]:
    """Sentences with pauses between them, a few of which are long."""
    audio = work / f"{speaker}-{seconds}.wav"
    script = audio.with_suffix(".txt")
    if not script.exists():
        download = need("huggingface_hub").hf_hub_download
        resample_poly = need("scipy.signal").resample_poly
        model = f"en/{speaker.replace('-', '/')}/{speaker}.onnx"
        files = [download("rhasspy/piper-voices", model + end) for end in ("", ".json")]
        voice = need("piper").PiperVoice.load(files[0], files[1])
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


def text_of_segments(transcript: str) -> str:
    return " ".join(segment["text"] for segment in json.loads(transcript)["segments"])


def words_of(text: str) -> list[str]:
    """Without case and accents, which the scripts do not always have."""
    letters = unicodedata.normalize("NFD", text.lower().replace("\u2019", "'"))
    return re.findall(r"[\w']+", re.sub("[\u0300-\u036f]", "", letters))


def error_rate(text: str, script: str) -> float:
    """The edit distance between the words, in per cent of the script's."""
    expected = words_of(script)
    row = list(range(len(expected) + 1))
    for word in words_of(text):
        above, row = row, [row[0] + 1]
        for i, other in enumerate(expected):
            row.append(min(above[i] + (word != other), above[i + 1] + 1, row[i] + 1))
    return 100 * row[-1] / len(expected)
