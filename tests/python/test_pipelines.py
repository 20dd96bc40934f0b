import gc
import pickle
import signal
import sys
import threading
import wave
import weakref
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from support import FIXTURES, SAMPLE, SAMPLE_WORDS, expected, real_whisper

import warploom as wl

CPU = wl.Device("cpu", threads=2)
NOISE = np.random.default_rng(0).normal(0, 0.1, 16000)
FOX = "a red fox in snow, 红狐"


def test_whisper_transcribes_the_sample() -> None:
    heard: list[wl.Segment] = []
    transcript = wl.Whisper(real_whisper(), CPU).transcribe(
        SAMPLE.read_bytes(), word_timestamps=True, on_segment=heard.append
    )
    assert SAMPLE_WORDS in transcript.text
    assert transcript.language == "en"
    assert [each.text for each in heard] == [each.text for each in transcript.segments]
    assert "morning" in heard[0].words[1].word
    assert transcript.format("vtt").startswith("WEBVTT")
    cues = transcript.format("srt", max_line_width=20, max_line_count=1).strip().split("\n\n")
    assert all(len(cue.split("\n", 2)[2]) <= 20 for cue in cues)
    assert pickle.loads(pickle.dumps(transcript)).format("json") == transcript.format("json")


def test_whisper_checks_its_audio(tmp_path: Path) -> None:
    whisper = wl.Whisper(FIXTURES / "whisper" / "multilingual", CPU)
    assert whisper.transcribe(NOISE, sample_rate=8000).duration == pytest.approx(2, abs=1e-3)
    with pytest.raises(ValueError, match="needs its sample_rate"):
        whisper.transcribe(NOISE)
    with pytest.raises(ValueError, match="mono floats"):
        whisper.transcribe(NOISE.astype(np.int16), sample_rate=16000)
    with pytest.raises(FileNotFoundError, match="测试"):
        whisper.transcribe(tmp_path / "测试.wav")
    cut = tmp_path / "cut.flac"
    cut.write_bytes(SAMPLE.read_bytes()[:20000])
    with pytest.warns(RuntimeWarning, match="cut.flac"):
        whisper.transcribe(cut, temperatures=[0])


def test_whisper_takes_a_track_and_a_channel(tmp_path: Path) -> None:
    whisper, path = wl.Whisper(FIXTURES / "whisper" / "multilingual", CPU), tmp_path / "stereo.wav"
    right = (NOISE * 2**15).astype(np.int16)
    with wave.open(str(path), "wb") as writer:
        writer.setparams((2, 2, 16000, 0, "NONE", ""))
        writer.writeframes(np.stack([-right, right], 1).tobytes())
    alone = whisper.transcribe(right / 2**15, sample_rate=16000, vad=False, temperatures=[0])
    picked = whisper.transcribe(path, channel=1, vad=False, temperatures=[0])
    assert picked.format("json") == alone.format("json")
    with pytest.raises(FileNotFoundError, match="track"):
        whisper.transcribe(path.read_bytes(), track=1)
    with pytest.raises(ValueError, match="for a file"):
        whisper.transcribe(NOISE, sample_rate=16000, channel=0)


def test_whisper_takes_a_detector_and_the_options_of_batching(tmp_path: Path) -> None:
    whisper = wl.Whisper(FIXTURES / "whisper" / "multilingual", CPU)
    assert not whisper.transcribe(NOISE, sample_rate=16000, vad="builtin").segments
    untimed = whisper.transcribe(
        NOISE, sample_rate=16000, vad=False, timestamps=False, batched=True, temperatures=[0]
    )
    assert [(each.start, each.end) for each in untimed.segments] == [(0, 1)]
    with pytest.raises(FileNotFoundError, match="absent"):
        whisper.transcribe(NOISE, sample_rate=16000, vad=tmp_path / "absent.onnx")


def test_decoder_matches_transformers() -> None:
    decoder, wanted = wl.Decoder(FIXTURES / "decoder" / "chat", CPU), expected("decoder/chat")
    pieces: list[str] = []
    raw = decoder.complete(
        "Hello", max_tokens=24, temperature=0, repetition_penalty=1, on_text=pieces.append
    )
    assert (raw.tokens, raw.finish_reason) == (wanted["raw"]["tokens"], "max_tokens")
    assert repr(raw) == f"Generation(text={raw.text!r}, finish_reason='max_tokens')"
    assert raw.text == "".join(pieces) == wanted["raw"]["text"]
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
    reply = decoder.chat(turns, max_tokens=24, temperature=0, repetition_penalty=1)
    assert reply.tokens == wanted["chat"]["tokens"]
    stopped = decoder.complete("Hello", temperature=0, repetition_penalty=1, stop="m2")
    assert stopped.text == raw.text.partition("m2")[0]
    with pytest.raises(ValueError, match="tool_calls"):
        decoder.chat([{"role": "assistant", "content": "", "tool_calls": "[]"}])


def test_decoder_takes_a_schema_and_a_bias() -> None:
    decoder = wl.Decoder(FIXTURES / "decoder" / "chat", CPU, draft="none", quantize_cache=True)
    assert decoder.chat("Hi", json_schema={"const": [1, True]}).text.replace(" ", "") == "[1,true]"
    biased = decoder.complete("Hi", max_tokens=2, logit_bias={65: 100}, logprobs=1)
    assert biased.tokens == [65, 65]
    assert biased.logprobs[0].logprob < biased.logprobs[0].top[0].logprob


def test_decoder_takes_settings_as_clients_mean_them() -> None:
    decoder = wl.Decoder(FIXTURES / "decoder" / "chat", CPU, reproducible=True)
    stopped = decoder.complete("Hello", max_tokens=-1, top_k=-1, min_p=1, stop_token_ids=[76])
    assert (stopped.text, stopped.finish_reason) == ("\ufffd22", "end_token")

    def sample(seed: int | None) -> wl.Generation:
        return decoder.complete("Hello", min_tokens=24, max_tokens=24, temperature=2, seed=seed)

    first = pickle.loads(pickle.dumps(sample(None)))
    assert first.tokens == sample(first.seed).tokens != sample(-1).tokens
    assert first.finish_reason == "max_tokens"

    parts = [{"type": "text", "text": text} for text in ("one", "two")]
    loose: list[dict[str, object]] = [
        {"role": "assistant", "content": None, "tool_calls": None},
        {"role": "user", "content": parts},
    ]
    plain = [{"role": "assistant", "content": ""}, {"role": "user", "content": "one\ntwo"}]
    assert (
        decoder.chat(loose, max_tokens=0).prompt_tokens
        == decoder.chat(plain, max_tokens=0).prompt_tokens
    )
    with pytest.raises(ValueError, match="far more"):
        decoder.chat("a" * 4_000_000)


@pytest.mark.parametrize(
    ("kind", "fixture"), [(wl.Decoder, "decoder/chat"), (wl.Sam3, "sam3/published")]
)
def test_a_model_that_reports_to_its_owner_is_freed(kind: type, fixture: str) -> None:
    class Owner:
        def __init__(self) -> None:
            self.model = kind(FIXTURES / fixture, CPU, on_progress=lambda *_: self)

    model = weakref.ref(Owner().model)
    gc.collect()
    assert model() is None


def test_flux2_matches_diffusers(tmp_path: Path) -> None:
    folder = FIXTURES / "flux2"
    flux = wl.Flux2(folder / "klein", CPU, loras=[(folder / "lora" / "bfl.safetensors", 0.7)])
    pixels = flux.imagine(FOX, size=(80, 48), steps=3, seed=5)
    wl.write_image(tmp_path / "fox.png", pixels)
    written = wl.read_image(tmp_path / "fox.png").astype(int)
    assert np.abs(written - wl.read_image(folder / "expected" / "lora.png")).max() <= 1
    reference = folder / "expected" / "reference_0.png"
    edited = flux.imagine(FOX, size=(80, 48), steps=3, seed=5, references=[reference])
    assert (edited != pixels).any()


def test_sam3_matches_transformers() -> None:
    sam, cases = wl.Sam3(FIXTURES / "sam3" / "published", CPU), expected("sam3/published")["photo"]
    pixels = wl.read_image(FIXTURES / "sam3" / "photo.jpg")
    image, box = sam.encode(pixels), (47, 8, 85, 40)
    results = {
        "shoe": sam.detect(pixels, "shoe", threshold=0.1),
        "examples": sam.detect(
            image, examples=[box], negative_examples=[(9, 30, 37, 62)], threshold=0.05
        ),
        "points": sam.select(image, points=[(66, 24)], negative_points=[(20, 45)], multimask=True),
        "box": sam.select(image, box=box),
        "mask": sam.select(image, mask=FIXTURES / "sam3" / "rough.png", multimask=True),
    }
    for name, (best, *_) in results.items():
        wanted = cases[name]["objects"][0]
        assert best.score == pytest.approx(wanted["score"], abs=1e-4), name
        assert best.box == pytest.approx(wanted["box"], abs=0.01), name
    boxed = sam.detect(image, [], examples=[box], threshold=0.05)
    assert boxed and repr(boxed) == repr(sam.detect(image, examples=[box], threshold=0.05))
    best = results["box"][0]
    assert best.mask.shape == pixels.shape[:2] and best.mask.dtype == np.bool_
    assert np.flatnonzero(best.mask.any(0))[0] == best.box[0]
    copy = pickle.loads(pickle.dumps(best))
    assert repr(copy) == repr(best) and (copy.mask == best.mask).all()


def long_call(kind: str) -> Callable[[], object]:
    if kind == "whisper":
        whisper = wl.Whisper(FIXTURES / "whisper" / "multilingual", CPU)
        noise = np.tile(NOISE, 600)
        return lambda: whisper.transcribe(noise, sample_rate=16000, vad=False, beam_size=8)
    if kind == "decoder":
        decoder = wl.Decoder(FIXTURES / "decoder" / "chat", CPU)
        return lambda: decoder.complete("Hello", temperature=0, repetition_penalty=1)
    flux = wl.Flux2(FIXTURES / "flux2" / "klein", CPU)
    return lambda: flux.imagine(FOX, size=(256, 256), steps=1000)


@pytest.mark.parametrize("kind", ["whisper", "decoder", "flux2"])
def test_ctrl_c_comes_from_inside_a_call(kind: str) -> None:
    """The signal is raised as the first callback starts, where Python would handle it."""
    call, callbacks = long_call(kind), []

    def on_call(frame: object, event: str, argument: object) -> None:
        if event == "call" and sys._getframe(1).f_code.co_name in ("report", "let_ctrl_c_in"):
            callbacks.append(frame)
            signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.setprofile(on_call)
    try:
        with pytest.raises(KeyboardInterrupt):
            call()
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGINT, previous)
    assert len(callbacks) == 1


def test_other_threads_run_during_a_call() -> None:
    x = wl.input("x", "f32", [512, 512])
    y = x
    for _ in range(20):
        y = wl.tanh(y @ x)
    context = wl.Context(wl.Executable({"y": y}, wl.Device("cpu", threads=1)))
    context.set("x", np.ones(x.shape))
    go, ran = threading.Event(), threading.Event()

    def note_a_turn() -> None:
        go.wait()
        ran.set()

    other = threading.Thread(target=note_a_turn)
    other.start()

    # With this interval, Python never takes the GIL from a thread.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        go.set()
        for _ in range(50):
            if not ran.is_set():
                context.run()
        assert ran.is_set()
    finally:
        sys.setswitchinterval(interval)
        other.join()
