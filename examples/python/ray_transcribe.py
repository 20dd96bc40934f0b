"""Transcribes a folder with Ray Data, which needs `pip install "ray[data]"`.

Each actor loads one model. Ray spreads the files over the actors, on this machine or on the cluster
that $RAY_ADDRESS names. The output is one line of JSON for each file.
"""

import argparse
import json
from typing import Any

import ray

import warploom as wl


class Transcriber:
    def __init__(self, model: str, device: str, threads: int) -> None:
        self.whisper = wl.Whisper(model, wl.Device(device, threads=threads))

    def __call__(self, row: dict[str, Any]) -> dict[str, str]:
        result = {"path": row["path"], "language": "", "text": "", "error": ""}
        try:
            transcript = self.whisper.transcribe(row["bytes"])
        except (wl.errors.BadDataError, wl.errors.UnsupportedError) as error:
            # One file that is not audio should not end the job.
            return result | {"error": str(error)}
        return result | {"language": transcript.language, "text": transcript.text}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="on a cluster, one that every node can read")
    parser.add_argument("--model", default="openai/whisper-small")
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--cpus", type=int, default=1, help="for each actor")
    parser.add_argument("--gpus", type=float, default=0, help="for each actor; may be a fraction")
    options = parser.parse_args()

    files = ray.data.read_binary_files(options.folder, include_paths=True)
    transcripts = files.map(
        Transcriber,
        fn_constructor_args=(options.model, "cuda" if options.gpus else "cpu", options.cpus),
        compute=ray.data.ActorPoolStrategy(size=options.actors),
        num_cpus=options.cpus,
        num_gpus=options.gpus,
    )
    for row in transcripts.iter_rows():
        print(json.dumps(row))


if __name__ == "__main__":
    main()
