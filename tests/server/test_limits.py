"""Access, limits, clients that leave, and stopping."""

import gzip
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import unittest
import wave
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import openai
from harness import (
    CHAT,
    EXPECTED,
    FIXTURES,
    FLUX,
    SPEECH,
    WHISPER,
    Server,
    form,
    wait_until,
    warploom,
)

SHORT = json.dumps({"prompt": "Hello", "max_tokens": 24}).encode()
SLOW_HEAD = b"POST /v1/completions HTTP/1.1\r\nA: "
SLOW_BODY = b"POST /v1/completions HTTP/1.1\r\nContent-Length: 9999\r\n\r\n"


def trickle_until_dropped(client: socket.socket) -> None:
    def is_dropped() -> bool:
        try:
            client.send(b"a")
        except ConnectionError:
            return True
        return False

    wait_until(is_dropped)


class Limits(unittest.TestCase):
    def serve(self, *arguments: object, **options: Any) -> Server:
        server = Server(*arguments, **options)
        self.addCleanup(server.close)
        return server

    def folder(self) -> Path:
        return Path(self.enterContext(tempfile.TemporaryDirectory()))

    def long_winded_model(self) -> Path:
        model = Path(shutil.copytree(CHAT, self.folder() / "chat"))
        config = json.loads((model / "config.json").read_text())
        (model / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 4096}))
        return model

    def begin_upload(self, server: Server) -> http.client.HTTPConnection:
        """Sends a request but for its body."""
        before = server.metric("requests_in_flight")
        connection = server.connect()
        self.addCleanup(connection.close)
        connection.request("POST", "/v1/completions", headers={"Content-Length": str(len(SHORT))})
        wait_until(lambda: server.metric("requests_in_flight") == before + 1)
        return connection

    def hold_a_place(self, server: Server) -> http.client.HTTPConnection:
        """Starts a reply that goes on for long."""
        connection = server.connect()
        self.addCleanup(connection.close)
        body = json.dumps({"prompt": "Hello", "max_tokens": 4000, "n": 128, "stream": True})
        connection.request("POST", "/v1/completions", body)
        assert connection.sock
        self.assertEqual(connection.sock.recv(12), b"HTTP/1.1 200")
        return connection

    def dawdle(self, server: Server, start: bytes = b"") -> socket.socket:
        client = self.enterContext(socket.create_connection(("127.0.0.1", server.port), 60))
        client.sendall(start)
        return client

    def finish(self, connection: http.client.HTTPConnection) -> None:
        connection.send(SHORT)
        with connection.getresponse() as response:
            self.assertEqual(json.load(response)["choices"][0]["text"], EXPECTED["raw"]["text"])

    def expect_error(self, response: tuple[int, bytes], status: int) -> None:
        self.assertEqual(response[0], status, response[1])
        error = json.loads(response[1].decode())["error"]
        self.assertEqual(sorted(error), ["code", "message", "param", "type"])

    def test_other_addresses_need_a_key(self) -> None:
        for host in ("0.0.0.0", "::"):
            refusal = warploom("serve", CHAT, "--host", host, "--port=0")
            self.assertEqual((refusal.returncode, refusal.stdout), (1, ""))
            self.assertIn("needs an API key", refusal.stderr)

    def test_mistakes_are_named_at_start(self) -> None:
        self.assertIn("two models are named", warploom("serve", CHAT, CHAT, "--port=0").stderr)
        self.assertIn(
            "cannot listen", warploom("serve", CHAT, "--port", self.serve(CHAT).port).stderr
        )
        self.assertEqual(warploom("serve").returncode, 2)

    def test_a_key_guards_all_but_health(self) -> None:
        server = self.serve(CHAT, key="sesame")
        self.assertEqual(len(server.client.models.list().data), 1)
        for key in ("sesam", "sesamesesame", "Sesame"):
            self.assertRaises(
                openai.AuthenticationError, server.client.with_options(api_key=key).models.list
            )
        self.expect_error(server.send("/v1/completions", SHORT), 401)
        self.expect_error(server.send("/metrics"), 401)
        self.assertEqual(server.send("/health")[0], 200)

    def test_only_models_given_at_start_can_be_named(self) -> None:
        server = self.serve(CHAT)
        for model in (CHAT, FIXTURES / "recurrent/mamba2", f"{server.url}/health"):
            with self.assertRaises(openai.NotFoundError) as caught:
                server.client.completions.create(model=str(model), prompt="Hello")
            self.assertEqual(caught.exception.code, "model_not_found")
        self.assertEqual(server.metric('requests_total{route="/health"'), 0)

    def test_errors_have_openais_shape(self) -> None:
        server = self.serve(CHAT)
        nested = b'{"prompt": ' + b"[[" * 100000 + b"]]" * 100000 + b"}"
        for body in (b"", b"{", b"[]", b"{}", b'{"prompt": "\xc3"}', b'{"n": 1e999}', nested):
            self.expect_error(server.send("/v1/completions", body), 400)
        self.expect_error(server.send("/v1/audio/transcriptions", *form(("file", SPEECH))), 400)
        body, headers = form(("prompt", "Hello"))
        self.expect_error(server.send("/v1/completions", body[:30], headers), 400)
        self.expect_error(server.send("/v1/moderations", SHORT), 404)
        self.expect_error(server.send("/%FF"), 404)
        self.expect_error(server.send("/v1/completions"), 405)
        self.expect_error(server.send("/health", SHORT), 405)
        self.expect_error(server.send("/v1/completions", SHORT, {"Origin": "null"}), 403)

    def test_bodies_have_a_limit(self) -> None:
        server = self.serve(CHAT, "--max-body=4KiB")
        self.assertEqual(server.send("/v1/completions", SHORT.ljust(4096))[0], 200)
        self.assertEqual(server.send("/v1/completions", iter([SHORT.ljust(4096)]))[0], 200)
        self.expect_error(server.send("/v1/completions", SHORT.ljust(4097)), 413)
        self.expect_error(server.send("/v1/completions", SHORT.ljust(1 << 22)), 413)
        chunks = b"1001\r\n" + SHORT.ljust(4097) + b"\r\n0\r\n\r\n"
        self.expect_error(
            server.send("/v1/completions", chunks, {"Transfer-Encoding": "chunked"}), 413
        )
        packed = gzip.compress(SHORT.ljust(100000))
        self.expect_error(server.send("/v1/completions", packed, {"Content-Encoding": "gzip"}), 413)
        self.expect_error(server.send("/v1/audio/transcriptions", *form(("file", SPEECH))), 413)
        asking = self.dawdle(server, SLOW_BODY[:-2] + b"Expect: 100-continue\r\n\r\n")
        self.assertEqual(asking.recv(12), b"HTTP/1.1 413")
        many = form(*[("stop", "a")] * 257)
        self.expect_error(self.serve(CHAT).send("/v1/completions", *many), 413)

    def test_headers_have_a_limit(self) -> None:
        server = self.serve(CHAT)
        many = {f"X-{i}": "1" for i in range(200)}
        self.assertEqual(server.send("/health", None, dict(list(many.items())[:90]))[0], 200)
        self.expect_error(server.send("/health", None, many), 431)
        chunked = b"POST /v1/completions HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
        endless = [
            (b"GET /health HTTP/1.1\r\n", b"A: b\r\n"),
            (b"GET /health HTTP/1.1\r\nA: ", b"b"),
            (b"GET /", b"a"),
            (chunked, b"0"),
        ]
        for start, piece in endless:
            connection = server.connect()
            self.addCleanup(connection.close)
            with self.subTest(start), self.assertRaises(ConnectionError):
                connection.send(start + piece * ((32 << 20) // len(piece)))
        self.assertEqual(server.send("/v1/completions", SHORT)[0], 200)

    def test_the_queue_has_a_limit(self) -> None:
        server = self.serve(self.long_winded_model(), "--queue=2")
        first = self.hold_a_place(server)
        for stream in (b"true", b"false") * 10:
            body = SHORT[:-1] + b', "stream": ' + stream + b"}"
            self.assertEqual(server.send("/v1/completions", body)[0], 200)
        self.hold_a_place(server)
        self.assertRaises(
            openai.RateLimitError, server.client.completions.create, model="chat", prompt="a"
        )
        self.assertEqual(server.send("/health")[0], 200)
        first.close()
        wait_until(lambda: server.send("/v1/completions", SHORT)[0] == 200)

    def test_all_uploads_together_have_a_limit(self) -> None:
        server = self.serve(CHAT, "--body-memory=9999")
        client = self.dawdle(server, SLOW_BODY + b" " * 9990)
        wait_until(lambda: server.send("/v1/completions", SHORT)[0] == 429)
        client.close()
        wait_until(lambda: server.send("/v1/completions", SHORT)[0] == 200)
        self.dawdle(server, SLOW_BODY + b" " * 5000)
        packed = gzip.compress(SHORT.ljust(6000)), {"Content-Encoding": "gzip"}
        wait_until(lambda: server.send("/v1/completions", *packed)[0] == 429)
        self.assertEqual(server.send("/v1/completions", SHORT)[0], 200)

    def test_slow_clients_take_no_thread_and_no_place_and_are_dropped(self) -> None:
        server = self.serve(CHAT)
        threads = server.status("Threads")
        idle = [self.dawdle(server) for _ in range(500)]
        slow = [self.dawdle(server, start) for start in (SLOW_HEAD, SLOW_BODY) * 160]
        wait_until(lambda: server.metric("requests_in_flight") == 160)
        self.assertEqual(server.status("Threads"), threads)
        self.assertEqual(server.send("/v1/completions", SHORT)[0], 200)
        trickle_until_dropped(slow[0])
        self.assertEqual(idle[-1].recv(1), b"")

        server.process.terminate()
        trickle_until_dropped(slow[1])
        self.assertEqual(server.process.wait(60), 0)

    def test_idle_clients_give_way_when_files_run_out(self) -> None:
        server = self.serve(CHAT, launcher=["prlimit", "--nofile=64"])
        slow = [self.dawdle(server, SLOW_BODY) for _ in range(100)]
        self.assertEqual(server.send("/v1/completions", SHORT)[0], 200)
        self.assertLess(server.metric("requests_in_flight"), len(slow) / 2)

    @unittest.skipIf(os.getuid() != 0, "only root can start a user with no other processes")
    def test_requests_share_the_few_threads_that_are_allowed(self) -> None:
        reading = "+dac_read_search"
        stranger = ["setpriv", "--reuid=54321", "--inh-caps", reading, "--ambient-caps", reading]
        if subprocess.run([*stranger, "true"], capture_output=True).returncode != 0:
            self.skipTest("the container does not let root pass on the right to read")
        server = self.serve(CHAT, launcher=[*stranger, "prlimit", "--nproc=4"])
        with ThreadPoolExecutor(16) as pool:
            replies = pool.map(lambda _: server.send("/v1/completions", SHORT)[0], range(32))
        self.assertEqual(set(replies), {200})
        server.process.terminate()
        self.assertEqual(server.process.wait(60), 0)

    def test_a_long_request_holds_up_no_other_and_ends_with_its_client(self) -> None:
        server = self.serve(self.long_winded_model(), WHISPER, FLUX, "--vad=off")
        hours = self.folder() / "long.wav"
        with wave.open(str(hours), "wb") as writer:
            writer.setparams((1, 1, 8000, 0, "NONE", ""))
            writer.writeframes(bytes(range(200)) * 40 * 3000)
        text: dict[str, Any] = {"prompt": "Hello", "max_tokens": 4000, "n": 128}
        image = {"prompt": "a", "steps": 200, "n": 10, "size": "512x512"}
        requests: list[tuple[str, bytes, dict[str, str]]] = [
            ("/v1/completions", json.dumps(text).encode(), {}),
            ("/v1/completions", json.dumps(text | {"stream": True}).encode(), {}),
            ("/v1/audio/transcriptions", *form(("file", hours))),
            ("/v1/images/generations", json.dumps(image).encode(), {}),
        ]
        for path, body, headers in requests:
            with self.subTest(path):
                cancelled = f'requests_total{{route="{path}",status="499"}}'
                before = server.metric(cancelled)
                connection = server.connect()
                connection.request("POST", path, body, headers)
                wait_until(lambda: server.metric("requests_in_flight") == 1)
                short = json.loads(server.send("/v1/completions", SHORT)[1])
                self.assertEqual(short["choices"][0]["text"], EXPECTED["raw"]["text"])
                self.assertEqual(
                    server.send("/v1/audio/transcriptions", *form(("file", SPEECH)))[0], 200
                )
                connection.close()
                wait_until(lambda: server.metric("requests_in_flight") == 0)
                self.assertEqual(server.metric(cancelled), before + 1)

    def test_a_silent_stream_is_kept_alive(self) -> None:
        server = self.serve(self.long_winded_model())
        tokens = json.loads((CHAT / "tokenizer.json").read_text())["added_tokens"]
        unspoken = next(token["id"] for token in tokens if token["content"] == "<s>")
        body = {"prompt": "Hello", "max_tokens": 4000, "n": 128, "logit_bias": {unspoken: 100}}
        connection = server.connect()
        self.addCleanup(connection.close)
        connection.request("POST", "/v1/completions", json.dumps(body | {"stream": True}))
        wait_until(lambda: server.metric("chats_running") == 1)
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(5)
        server.process.send_signal(signal.SIGCONT)
        self.assertIn(b": working\n", connection.getresponse())

    def test_sigterm_finishes_the_work_under_way(self) -> None:
        server = self.serve(CHAT)
        held = self.begin_upload(server)
        stream = server.client.completions.create(
            model="chat", prompt="Hello", max_tokens=24, n=128, stream=True
        )
        server.process.terminate()
        wait_until(lambda: server.send("/health")[0] == 503)
        self.expect_error(server.send("/v1/completions", SHORT), 503)
        self.finish(held)
        self.assertEqual(
            "".join(piece.choices[0].text for piece in stream), EXPECTED["raw"]["text"] * 128
        )
        self.assertEqual(server.process.wait(60), 0)

    def test_reproducible_answers_reuse_no_cache(self) -> None:
        server = self.serve(CHAT, "--reproducible")
        for _ in range(2):
            reply = json.loads(server.send("/v1/completions", SHORT)[1])
            self.assertEqual(reply["choices"][0]["text"], EXPECTED["raw"]["text"])
        self.assertEqual(server.metric("cached_tokens_total"), 0)


if __name__ == "__main__":
    unittest.main()
