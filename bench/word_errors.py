"""Word error rates of default settings on hard recordings, beside faster-whisper with and without
its voice detector. For music alone, the figure is the number of words.

The recordings, the converted model and faster-whisper's transcripts are kept in --work.
"""

import argparse
import json
import os
from pathlib import Path

from bench import faster_whisper
from bench.program import BUILT, WORK, Program
from bench.recordings import make_recording, recordings
from bench.speech import error_rate, text_of_segments, words_of


def figure(transcript: str, script: str) -> str:
    text = text_of_segments(transcript)
    return f"{error_rate(text, script):.1f}%" if script else f"{len(words_of(text))} words"


def peer(arguments: argparse.Namespace, audio: Path, *, filtered: bool) -> str:
    """Its defaults, but told to expect other languages where there are any."""
    model = faster_whisper.converted(arguments.model, arguments.work)
    name = f"{model.name}-{audio.stem}-{'vad' if filtered else 'all'}.json"
    kept: Path = arguments.work / name
    if not kept.exists():
        options = {"vad_filter": filtered, "multilingual": audio.name.startswith("languages")}
        finished = faster_whisper.transcribe(
            model, audio, arguments.peer_type, arguments.threads, **options
        )
        kept.write_text(finished.output)
    return kept.read_text()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(recordings(0, 0)), help="of recordings")
    parser.add_argument("--model", default="openai/whisper-base", help="a hub id or a folder")
    parser.add_argument("--seconds", type=float, default=180, help="of each recording")
    parser.add_argument("--seed", type=int, default=0, help="for the order of the sentences")
    parser.add_argument("--flags", action="append", help="a column for Warploom with these flags")
    parser.add_argument("--no-peer", action="store_true", help="leaves faster-whisper out")
    parser.add_argument("--peer-type", default="float32", help="faster-whisper's compute type")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--warploom", type=Path, default=BUILT)
    parser.add_argument("--work", type=Path, default=WORK)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    variants = arguments.flags or [""]
    program = Program(arguments.warploom, arguments.model, arguments.device)
    fixed = [f"--model={arguments.model}", f"--threads={arguments.threads}", "--format=json"]

    peers = {} if arguments.no_peer else {"faster-whisper": False, "with its detector": True}
    titles = ["Recording", "Words", *(flags or "Warploom" for flags in variants), "Languages"]
    print("|", " | ".join([*titles, *peers]), "|")
    for name in arguments.names:
        audio, script = make_recording(arguments.work, name, arguments.seconds, arguments.seed)
        ours = [program.call("transcribe", audio, *fixed, *v.split()).output for v in variants]
        heard = {s["language"] for text in ours for s in json.loads(text)["segments"]}
        cells = [name, str(len(words_of(script))), *(figure(text, script) for text in ours)]
        cells.append(" ".join(sorted(heard)))
        cells += [figure(peer(arguments, audio, filtered=on), script) for on in peers.values()]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
