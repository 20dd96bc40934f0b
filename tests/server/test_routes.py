"""Every route, through OpenAI's own client where it knows the route."""

import base64
import gzip
import io
import json
import shutil
import tempfile
import unittest
import wave
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import openai
from harness import (
    ALL_MODELS,
    EXPECTED,
    FIXTURES,
    FLUX,
    GREETING,
    PHOTO,
    SAM,
    SPEECH,
    WHISPER,
    Server,
    form,
    warploom,
)
from PIL import Image


def silence(frames: int) -> tuple[str, bytes]:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 16000, 0, "NONE", ""))
        writer.writeframes(bytes(2 * frames))
    return "silence.wav", file.getvalue()


def picture(encoded: str) -> Any:
    return Image.open(io.BytesIO(base64.b64decode(encoded, validate=True)))


class Routes(unittest.TestCase):
    server: Server
    client: Any

    @classmethod
    def setUpClass(cls) -> None:
        cls.server = Server(*ALL_MODELS)
        cls.addClassCleanup(cls.server.close)
        cls.client = cls.server.client

    def chat(self, **options: Any) -> Any:
        usual = {"model": "chat", "messages": GREETING, "max_tokens": 24}
        return self.client.chat.completions.create(**usual | options)

    def complete(self, **options: Any) -> Any:
        usual = {"model": "chat", "prompt": "Hello", "max_tokens": 24}
        return self.client.completions.create(**usual | options)

    def transcribe(self, **options: Any) -> Any:
        usual = {"model": "whisper-1", "file": SPEECH}
        return self.client.audio.transcriptions.create(**usual | options)

    def test_models(self) -> None:
        names = [model.id for model in self.client.models.list()]
        self.assertEqual(names, ["chat", "whisper-1", "klein", "sam"])
        self.assertEqual(self.client.models.retrieve("sam").object, "model")
        self.assertRaises(openai.NotFoundError, self.client.models.retrieve, "gpt")

    def test_chat_matches_transformers(self) -> None:
        reply = self.chat()
        self.assertEqual(reply.choices[0].message.content, EXPECTED["chat"]["text"])
        self.assertEqual(reply.choices[0].finish_reason, "length")
        self.assertEqual(reply.usage.prompt_tokens, len(EXPECTED["chat"]["prompt_tokens"]))
        self.assertEqual(reply.usage.completion_tokens, 24)
        parts = [{"type": "text", "text": "Hello"}]
        messages = [GREETING[0] | {"role": "developer"}, {"role": "user", "content": parts}]
        again = self.chat(messages=messages, max_tokens=None, max_completion_tokens=24)
        self.assertEqual(again.choices[0].message.content, EXPECTED["chat"]["text"])
        self.assertEqual(
            again.usage.prompt_tokens_details.cached_tokens, again.usage.prompt_tokens - 1
        )

    def test_chat_streams(self) -> None:
        *pieces, usage = self.chat(stream=True, stream_options={"include_usage": True})
        text = "".join(piece.choices[0].delta.content or "" for piece in pieces)
        self.assertEqual(text, EXPECTED["chat"]["text"])
        self.assertGreater(len(pieces), 5)
        self.assertEqual(pieces[-1].choices[0].finish_reason, "length")
        self.assertEqual((usage.choices, usage.usage.completion_tokens), ([], 24))
        # This helper takes a reply that was cut off for an error.
        options = {"model": "chat", "messages": GREETING, "n": 2, "stop": text[-4:]}
        with self.client.chat.completions.stream(**options) as stream:
            messages = [choice.message for choice in stream.get_final_completion().choices]
        wanted = ("assistant", text.partition(text[-4:])[0])
        self.assertEqual([(message.role, message.content) for message in messages], [wanted] * 2)

    def test_seeds(self) -> None:
        def texts(**options: Any) -> list[str]:
            return [c.message.content for c in self.chat(temperature=3, **options).choices]

        self.assertEqual(texts(seed=7, n=2), texts(seed=7) + texts(seed=8))
        self.assertNotEqual(texts(n=4), texts(n=4))
        self.assertNotEqual(texts(n=4, seed=-1), texts(n=4, seed=-1))
        fresh = self.chat(temperature=3)
        self.assertEqual(texts(seed=fresh.seed), [fresh.choices[0].message.content])

    def test_fields_mean_what_clients_mean(self) -> None:
        def reply(*messages: dict[str, Any]) -> tuple[int, str]:
            whole = self.chat(messages=messages)
            return whole.usage.prompt_tokens, whole.choices[0].message.content

        parts = [{"type": "text", "text": text} for text in ("one", "two")]
        self.assertEqual(
            reply({"role": "assistant", "content": None}, {"role": "user", "content": parts}),
            reply({"role": "assistant", "content": ""}, {"role": "user", "content": "one\ntwo"}),
        )
        text = EXPECTED["raw"]["text"]
        self.assertEqual(self.complete(stop="", extra_body={"top_k": -1}).choices[0].text, text)
        self.assertEqual(
            self.complete(temperature=3, extra_body={"min_p": 1}).choices[0].text, text
        )
        self.assertEqual(self.complete(max_tokens=24.0).choices[0].text, text)
        self.assertGreater(self.complete(max_tokens=-1).usage.completion_tokens, 24)
        stopped = self.complete(extra_body={"stop_token_ids": [76]}).choices[0]
        self.assertEqual((stopped.text, stopped.finish_reason), ("\ufffd22", "stop"))

    def test_bodies_come_in_many_forms(self) -> None:
        fields = {"prompt": "Hello", "max_tokens": "24", "stream": "False", "suffix": ""}
        plain = json.dumps({"prompt": "Hello", "max_tokens": 24}).encode()
        parts, headers = form(*fields.items())
        for body, more in [
            (gzip.compress(plain[:9]) + gzip.compress(plain[9:]), {"Content-Encoding": "gzip"}),
            (zlib.compress(plain), {"Content-Encoding": "deflate"}),
            # One block of Brotli, stored as it is.
            (
                ((len(plain) - 1 << 4) | 1 << 20).to_bytes(3, "little") + plain + b"\3",
                {"Content-Encoding": "br"},
            ),
            (parts, headers),
            (parts.replace(b'; name="prompt"', b";name=prompt"), headers),
            (
                b"Preamble\r\n" + parts.replace(b"--warp", b"--w").rstrip(),
                {"Content-Type": 'multipart/form-data; charset=utf-8; boundary="w"'},
            ),
            (parts + b"\r\n", {"Content-Type": headers["Content-Type"] + "; charset=UTF-8"}),
            (gzip.compress(parts), headers | {"Content-Encoding": "gzip"}),
        ]:
            with self.subTest(more):
                status, reply = self.server.send("/v1/completions", body, more)
                self.assertEqual(status, 200, reply)
                self.assertEqual(json.loads(reply)["choices"][0]["text"], EXPECTED["raw"]["text"])
        cut = gzip.compress(plain)[:-9]
        self.assertEqual(
            self.server.send("/v1/completions", cut, {"Content-Encoding": "gzip"})[0], 400
        )

    def test_huge_fields_are_refused_by_their_limits(self) -> None:
        def complaint(path: str, body: bytes, headers: dict[str, str]) -> str:
            status, reply = self.server.send(path, body, headers)
            self.assertEqual(status, 400)
            return str(json.loads(reply)["error"]["message"])

        chat, huge = "/v1/chat/completions", "a" * 4_000_000
        packed = gzip.compress(b"[" * 8_000_000)
        self.assertIn("64 levels", complaint(chat, packed, {"Content-Encoding": "gzip"}))
        self.assertIn("JSON values", complaint(chat, b"[" + b"0," * 2**20 + b"0]", {}))
        self.assertIn("a mebibyte", complaint(chat, b"\n" * 5_000_000, {}))
        message = json.dumps({"messages": [{"role": "user", "content": huge}]}).encode()
        self.assertIn("far more", complaint(chat, message, {}))
        for path, fields in [
            ("/v1/images/generations", form(("prompt", huge))),
            ("/v1/images/generations", form(("prompt", "a"), ("n", "[" * 4_000_000))),
            ("/v1/audio/transcriptions", form(("file", SPEECH), ("hotwords", huge))),
            ("/v1/segment", form(("image", PHOTO), ("text", huge))),
        ]:
            self.assertIn("may have at most", complaint(path, *fields))

    def test_completions(self) -> None:
        text, tokens = EXPECTED["raw"]["text"], EXPECTED["raw"]["prompt_tokens"]
        self.assertEqual(self.complete().choices[0].text, text)
        self.assertEqual(self.complete(prompt=tokens).choices[0].text, text)
        self.assertEqual([c.text for c in self.complete(prompt=["Hello"] * 2).choices], [text] * 2)
        self.assertEqual(self.complete(max_tokens=None).usage.completion_tokens, 16)
        pieces = self.complete(stream=True, echo=True)
        self.assertEqual("".join(piece.choices[0].text for piece in pieces), "Hello" + text)
        stopped = self.complete(stop="2m").choices[0]
        self.assertEqual((stopped.text, stopped.finish_reason), ("\ufffd2", "stop"))
        penalised = self.complete(extra_body={"repetition_penalty": 1.7})
        self.assertEqual(penalised.choices[0].text, EXPECTED["penalised"]["text"])

    def test_concurrent_requests_get_their_own_answers(self) -> None:
        def ask(number: int) -> str:
            if number % 4 == 0:
                return str(self.transcribe(prompt=str(number)).text)
            return str(
                self.complete(prompt="ab" * number, temperature=1, seed=number).choices[0].text
            )

        with ThreadPoolExecutor(32) as pool:
            together = list(pool.map(ask, range(32)))
        self.assertEqual(together, list(map(ask, range(32))))

    def test_bad_chats_are_refused_by_name(self) -> None:
        cases: list[dict[str, Any]] = [
            {"messages": []},
            {"messages": [{"role": "robot", "content": "x"}]},
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            {"temperature": "hot"},
            {"top_p": 2},
            {"max_tokens": -2},
            {"seed": 2**63},
            {"stop": [1]},
            {"model": "sam"},
            {"top_logprobs": 2},
            {"logit_bias": {"a": 1}},
            {"presence_penalty": 3},
            {"tools": [{"type": "function"}]},
            {"tool_choice": "some"},
            {"response_format": {"type": "yaml"}},
        ]
        for case in cases:
            with self.subTest(case):
                with self.assertRaises(openai.BadRequestError) as caught:
                    self.chat(**case)
                self.assertEqual([caught.exception.param], list(case))
        for name, value in [("min_p", 2), ("stop_token_ids", ["a"]), ("guided_regex", "a+")]:
            with self.assertRaises(openai.BadRequestError) as caught:
                self.chat(extra_body={name: value})
            self.assertEqual(caught.exception.param, name)
        self.chat(reasoning_effort="none", extra_body={"typical_p": 1.0, "ignore_eos": False})
        self.chat(presence_penalty=0, tools=[], logprobs=False, response_format={"type": "text"})
        self.chat(tool_choice="auto", function_call="none")
        for stream in (False, True):
            with self.assertRaisesRegex(openai.BadRequestError, "context is full"):
                self.complete(prompt="x" * 300, stream=stream)
        for echo in (False, True):
            with self.assertRaisesRegex(openai.BadRequestError, "9999") as caught:
                self.complete(prompt=[9999], echo=echo)
            self.assertNotIn("tokenizer.json", caught.exception.message)

    def test_transcriptions_match_the_command(self) -> None:
        command = ["transcribe", SPEECH, "--model", WHISPER]
        wanted = json.loads(warploom(*command, "--format=json", "--word-timestamps").stdout)
        verbose = self.transcribe(
            response_format="verbose_json", timestamp_granularities=["word", "segment"]
        )
        self.assertTrue(verbose.text and verbose.words)
        self.assertEqual(verbose.text, wanted["text"].strip())
        self.assertAlmostEqual(verbose.duration, wanted["duration"], 2)
        self.assertEqual(
            [s.text for s in verbose.segments], [s["text"] for s in wanted["segments"]]
        )
        self.assertEqual(
            [s.language for s in verbose.segments],
            [s.get("language", "") for s in wanted["segments"]],
        )
        words = [word["word"].strip() for s in wanted["segments"] for word in s["words"]]
        self.assertEqual([word.word.strip() for word in verbose.words], words)

        text = self.transcribe().text
        self.assertEqual(
            text, json.loads(warploom(*command, "--format=json").stdout)["text"].strip()
        )
        self.assertEqual(self.transcribe(response_format="text"), text + "\n")
        for kind in ("srt", "vtt"):
            self.assertEqual(
                self.transcribe(response_format=kind),
                warploom(*command, "--format", kind).stdout,
            )
        *pieces, last = self.transcribe(stream=True)
        self.assertEqual("".join(piece.delta for piece in pieces), last.text)
        self.assertEqual((last.type, last.text.strip()), ("transcript.text.done", text))

    def test_translations_match_the_command(self) -> None:
        wanted = warploom(
            "transcribe", SPEECH, "--model", WHISPER, "--task=translate", "--format=json"
        )
        actual = self.client.audio.translations.create(model="whisper-1", file=SPEECH)
        self.assertEqual(actual.text, json.loads(wanted.stdout)["text"].strip())

    def test_empty_audio_is_fine_and_bad_audio_is_not(self) -> None:
        for frames in (0, 32000):
            self.assertEqual(self.transcribe(file=silence(frames)).text, "")
        cases: list[dict[str, Any]] = [
            {"file": ("empty.wav", b"")},
            {"file": PHOTO, "stream": True},
            {"language": "xx"},
            {"extra_body": {"channel": 5}},
            {"extra_body": {"track": 1}},
            {"extra_body": {"languages": ["de"]}},
            {"extra_body": {"keywords": ["loom"]}},
            {"timestamp_granularities": ["word"]},
            {"response_format": "diarized_json"},
        ]
        for case in cases:
            self.assertRaises(openai.BadRequestError, self.transcribe, **case)

    def test_a_request_names_the_variant_that_the_files_do_not(self) -> None:
        options = {"prompt": "a fox", "size": "32x32"}

        def pixels(client: Any, **fields: str) -> bytes:
            [image] = client.images.generate(extra_body={"seed": 4, **fields}, **options).data
            return bytes(picture(image.b64_json).tobytes())

        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        shutil.copytree(FLUX / "transformer", folder / "tuned")
        server = Server(folder / "tuned", "--text-encoder", FLUX, "--vae", FLUX)
        self.addCleanup(server.close)
        with self.assertRaisesRegex(openai.BadRequestError, "give the 'variant'"):
            pixels(server.client)
        self.assertEqual(pixels(server.client, variant="distilled"), pixels(self.client))
        self.assertNotEqual(pixels(server.client, variant="base"), pixels(self.client))

    def test_images_match_the_command(self) -> None:
        def wanted(*more: object) -> bytes:
            with tempfile.TemporaryDirectory() as folder:
                file = Path(folder, "image.png")
                warploom("imagine", "a fox", "--model", FLUX, "--size=80x48", "-o", file, *more)
                with Image.open(file) as image:
                    return bytes(image.tobytes())

        options = {"prompt": "a fox", "size": "80x48", "extra_body": {"seed": 4}}
        images = self.client.images.generate(n=2, **options).data
        self.assertEqual(
            [picture(image.b64_json).tobytes() for image in images],
            [wanted("--seed=4"), wanted("--seed=5")],
        )
        [event] = self.client.images.generate(stream=True, output_format="webp", **options)
        self.assertEqual(
            (event.type, picture(event.b64_json).format), ("image_generation.completed", "WEBP")
        )

        references = [FIXTURES / f"flux2/expected/reference_{i}.png" for i in range(2)]
        for image, files in ((references, references), (references[0], references[:1])):
            [edited] = self.client.images.edit(model="klein", image=image, **options).data
            self.assertEqual(
                picture(edited.b64_json).tobytes(), wanted("--seed=4", "--image", *files)
            )

        cases: list[dict[str, Any]] = [
            {"size": "9999x16"},
            {"response_format": "url"},
            {"mask": PHOTO},
            {"image": SPEECH},
        ]
        for case in cases:
            self.assertRaises(
                openai.BadRequestError, self.client.images.edit, **options | {"image": PHOTO} | case
            )

    def test_segments_match_the_command(self) -> None:
        for fields in (
            [("text", "a cat"), ("text", "dog"), ("threshold", "0")],
            [("point", "10,12"), ("negative_point", "20,5"), ("box", "2,3,30,25")],
        ):
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in fields]
            wanted = json.loads(
                warploom("segment", PHOTO, "--model", SAM, "--format=json", *flags).stdout
            )
            status, body = self.server.send("/v1/segment", *form(("image", PHOTO), *fields))
            self.assertEqual(status, 200, body)
            self.assertTrue(wanted["objects"])
            self.assertEqual(json.loads(body), wanted | {"image": PHOTO.name})
        for fields in (
            [],
            [("point", "1")],
            [("point", "9999,1")],
            [("text", "a"), ("point", "1,1")],
        ):
            self.assertEqual(
                self.server.send("/v1/segment", *form(("image", PHOTO), *fields))[0], 400
            )
        by_path = form(("image", str(PHOTO)), ("text", "a"))
        self.assertEqual(self.server.send("/v1/segment", *by_path)[0], 400)

    def test_health_and_metrics(self) -> None:
        self.assertEqual(self.server.send("/health"), (200, b'{"status":"ok"}'))
        names = [
            'generated_tokens_total{model="chat"}',
            'requests_total{route="/v1/completions",status="200"}',
            'request_duration_seconds_bucket{route="/v1/completions",le="300"}',
        ]
        before = [self.server.metric(name) for name in names]
        self.complete()
        self.assertEqual(
            [self.server.metric(n) - b for n, b in zip(names, before, strict=True)], [24, 1, 1]
        )


if __name__ == "__main__":
    unittest.main()
