"""Compares the warploom program with transformers, live and at real sizes.

For each Whisper model: the encoder's output and the decoder's logits in f32, and the tokens that
greedy and beam search choose. For each language model: the logits in f32, and the ids of a prompt
and of its greedy reply. Exits with 1 if any check fails.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
import transformers

ROOT = Path(__file__).resolve().parent.parent
MODELS = [
    "openai/whisper-tiny",
    "openai/whisper-base",
    "openai/whisper-small",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]
PROMPT = "A loom turns 2 sets of thread into cloth. Explain how, starting with the"
NEW_TOKENS = 64
TOLERANCE = 1e-4
RATE = 16000


@dataclass
class Warploom:
    """The program, for one model and device."""

    program: Path
    model: str
    device: str

    def call(self, command: str, *arguments: str) -> str:
        common = ["--model", self.model, "--device", self.device, "--precision", "f32", "--quiet"]
        line = [str(self.program), command, *arguments, *common]
        result = subprocess.run(
            line, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
        )
        if result.returncode != 0:
            sys.exit(f"{' '.join(line)} failed:\n{result.stderr}")
        return result.stdout

    def run(self, graph: str, inputs: dict[str, torch.Tensor], output: str) -> torch.Tensor:
        with tempfile.TemporaryDirectory() as folder:
            for name, array in inputs.items():
                np.save(Path(folder) / f"{name}.npy", array.numpy())
            self.call("run", "--graph", graph, "--input-dir", folder, "--output-dir", folder)
            return torch.from_numpy(np.load(Path(folder) / f"{output}.npy"))

    def transcribe(self, audio: Path, *arguments: str) -> Any:
        options = ["--format", "json", "--temperature", "0", "--vad", "off", *arguments]
        return json.loads(self.call("transcribe", str(audio), *options))


def report(name: str, passed: bool, detail: str) -> bool:
    print(f"  {'ok  ' if passed else 'FAIL'} {name:<28} {detail}", flush=True)
    return passed


def check_close(name: str, actual: torch.Tensor, expected: torch.Tensor) -> bool:
    if actual.shape != expected.shape:
        return report(name, False, f"shape {list(actual.shape)}, expected {list(expected.shape)}")
    error = float((actual.double() - expected.double()).norm() / expected.double().norm())
    return report(name, error <= TOLERANCE, f"relative L2 error {error:.1e}")


def check_tokens(name: str, transcript: Any, expected: list[int], tokenizer: Any) -> bool:
    actual = [token for segment in transcript["segments"] for token in segment["tokens"]]
    # Our segments leave out a timestamp that opens one more which never comes.
    first_timestamp = tokenizer.convert_tokens_to_ids("<|notimestamps|>") + 1
    if len(expected) > 1 and min(expected[-2:]) >= first_timestamp:
        expected = expected[:-1]
    if actual == expected:
        return report(name, True, f"{len(actual)} tokens: {transcript['text'][:60]}")
    return report(name, False, f"\n    got      {actual}\n    expected {expected}")


def check_whisper(warploom: Warploom, audio: Path) -> bool:
    library: Any = transformers
    model = library.WhisperForConditionalGeneration.from_pretrained(
        warploom.model, dtype=torch.float32
    )
    processor = library.WhisperProcessor.from_pretrained(warploom.model)
    samples = soundfile.read(audio, dtype="float32")[0]
    features = processor(samples, sampling_rate=RATE, return_tensors="pt").input_features
    hidden = model.model.encoder(features).last_hidden_state
    encoded = library.modeling_outputs.BaseModelOutput(last_hidden_state=hidden)

    def generate(**options: Any) -> list[int]:
        tokens = model.generate(features, **options)[0].tolist()
        return [token for token in tokens if token not in processor.tokenizer.all_special_ids]

    greedy = generate()
    ids = torch.tensor([[model.config.decoder_start_token_id, *greedy]])
    logits = model(encoder_outputs=encoded, decoder_input_ids=ids).logits
    our_hidden = warploom.run("encoder", {"input_features": features}, "last_hidden_state")
    inputs = {"input_ids": ids, "encoder_hidden_states": hidden}
    results = [
        check_close("encoder output", our_hidden, hidden),
        check_close("decoder logits", warploom.run("decoder", inputs, "logits"), logits),
        check_close("prefill logits", warploom.run("prefill", inputs, "logits"), logits),
    ]
    searches = [
        ("greedy", ["--no-timestamps"], greedy),
        ("greedy with timestamps", [], generate(return_timestamps=True)),
        ("beam 5", ["--no-timestamps", "--beam-size", "5"], generate(num_beams=5)),
    ]
    for name, arguments, expected in searches:
        transcript = warploom.transcribe(audio, *arguments)
        results.append(check_tokens(name, transcript, expected, processor.tokenizer))
    return all(results)


def check_decoder(warploom: Warploom) -> bool:
    library: Any = transformers
    model = library.AutoModelForCausalLM.from_pretrained(warploom.model, dtype=torch.float32)
    tokenizer = library.AutoTokenizer.from_pretrained(warploom.model)
    messages = [{"role": "user", "content": PROMPT}]
    chat = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    options = ["--format=json", "--temperature=0", f"--max-tokens={NEW_TOKENS}"]
    results = []
    for name, flags, prompt in (("raw", ["--raw"], tokenizer.encode(PROMPT)), ("chat", [], chat)):
        ids = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=NEW_TOKENS)
        ours = json.loads(warploom.call("generate", PROMPT, *options, *flags))
        actual, expected = ours["prompt_tokens"] + ours["tokens"], ids[0].tolist()
        detail = f"{len(ours['tokens'])} tokens: {ours['text'][:60]!r}"
        if actual != expected:
            detail = f"\n    got      {actual}\n    expected {expected}"
        results.append(report(f"greedy, {name}", actual == expected, detail))
        logits = warploom.run("logits", {"input_ids": ids}, "logits")
        results.append(check_close(f"logits, {name}", logits, model(ids).logits))
    return all(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="hub ids or folders")
    parser.add_argument("--warploom", type=Path, default=ROOT / "build/bin/warploom")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--audio", type=Path, default=ROOT / "samples/hello.flac")
    arguments = parser.parse_args()

    # Resampling and long audio are each program's own affair, and would hide a real difference.
    info = soundfile.info(arguments.audio)
    if info.samplerate != RATE or info.channels != 1 or info.duration > 30:
        parser.error(f"{arguments.audio} must be mono, at {RATE} Hz and at most 30 seconds long")

    torch.set_grad_enabled(False)
    logging: Any = transformers.logging
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    passed = True
    for model in arguments.models:
        warploom = Warploom(arguments.warploom, model, arguments.device)
        if transformers.AutoConfig.from_pretrained(model).model_type == "whisper":
            print(f"{model} on {arguments.device}, {arguments.audio.name}", flush=True)
            passed &= check_whisper(warploom, arguments.audio)
        else:
            print(f"{model} on {arguments.device}", flush=True)
            passed &= check_decoder(warploom)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
