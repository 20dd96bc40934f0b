"""faster-whisper as a whole process on the CPU, which prints JSON like Warploom's."""

import json
import sys
from pathlib import Path
from typing import Any

from bench import process
from bench.rows import need

SCRIPT = """
import json, sys
from faster_whisper import WhisperModel
model, audio, kind, threads, options = sys.argv[1:]
whisper = WhisperModel(model, device="cpu", compute_type=kind, cpu_threads=int(threads))
segments, _ = whisper.transcribe(audio, **json.loads(options))
print(json.dumps({"segments": [
    {"text": s.text, "words": [{"word": w.word, "start": w.start, "end": w.end}
                               for w in s.words or []]} for s in segments]}))
"""


def converted(model: str, work: Path) -> Path:
    need("faster_whisper")
    folder = work / (model.strip("/").split("/")[-1] + "-ct2")
    if not folder.exists():
        converter = need("ctranslate2.converters").TransformersConverter
        converter(model, copy_files=["preprocessor_config.json", "tokenizer.json"]).convert(
            str(folder)
        )
    return folder


def transcribe(
    model: Path, audio: Path, kind: str, threads: int, **options: Any
) -> process.Finished:
    return process.run(
        [sys.executable, "-c", SCRIPT, model, audio, kind, threads, json.dumps(options)]
    )
