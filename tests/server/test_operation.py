"""What an operator relies on: keep-alive, warm-up, origins, the log, metrics and large uploads."""

import json
import re
import socket
import tempfile
import unittest
from pathlib import Path

from harness import (
    ALL_MODELS,
    CHAT,
    EXPECTED,
    GREETING,
    SPEECH,
    WHISPER,
    Server,
    form,
    wait_until,
    warploom,
)

SHORT = {"prompt": "Hello", "max_tokens": 24}
ROUTE = "/v1/completions"


class Operation(unittest.TestCase):
    def serve(self, *arguments, **options):
        server = Server(*arguments, **options)
        self.addCleanup(server.close)
        return server

    def ask(self, server, method, headers):
        connection = server.connect()
        self.addCleanup(connection.close)
        connection.request(method, ROUTE, json.dumps(SHORT) if method == "POST" else None, headers)
        with connection.getresponse() as response:
            return response.status, response.headers

    def test_one_connection_carries_many_requests(self):
        server = self.serve(CHAT)
        connection = server.connect()
        self.addCleanup(connection.close)
        connection.connect()
        first = connection.sock
        for body, status in [
            (SHORT, 200),
            (SHORT | {"stream": True}, 200),
            ({}, 400),
            (SHORT, 200),
        ]:
            connection.request("POST", ROUTE, json.dumps(body))
            with connection.getresponse() as response:
                reply = response.read()
            self.assertEqual((response.status, connection.sock), (status, first))
        self.assertEqual(json.loads(reply)["choices"][0]["text"], EXPECTED["raw"]["text"])
        server.process.terminate()
        self.assertEqual(server.process.wait(3), 0)

    def test_idle_connections_give_way_at_the_limit(self):
        server = self.serve(CHAT, "--max-connections=4")
        address = "127.0.0.1", server.port
        idle = [self.enterContext(socket.create_connection(address, 5)) for _ in range(8)]
        self.assertEqual(server.send("/health")[0], 200)
        self.assertEqual(idle[0].recv(1), b"")

    def test_every_kind_of_model_warms_up_unless_told_not_to(self):
        with tempfile.TemporaryFile("w+") as log:
            server = self.serve(*ALL_MODELS, log=log)
            log.seek(0)
            self.assertNotIn("could not be warmed up", log.read())
        self.assertGreater(server.metric("cache_pages_free") + server.metric("cache_pages_idle"), 0)
        self.assertEqual(server.metric("generated_tokens_total"), 0)
        self.assertEqual(self.serve(CHAT, "--no-warm-up").metric("cache_pages_"), 0)

    def test_only_its_own_page_and_named_origins_get_in(self):
        server = self.serve(CHAT, "--allow-origin=HTTPS://App.Example:443/")
        named = "https://app.example"
        status, headers = self.ask(
            server, "OPTIONS", {"Origin": named, "Access-Control-Request-Headers": "x-a"}
        )
        self.assertEqual((status, headers["Access-Control-Allow-Headers"]), (200, "x-a"))
        status, headers = self.ask(server, "POST", {"Origin": named})
        self.assertEqual((status, headers["Access-Control-Allow-Origin"]), (200, named))
        self.assertEqual(self.ask(server, "POST", {"Origin": server.url})[0], 200)
        for origin, host in [
            ("https://app.example.org", server.url[7:]),
            ("http://127.0.0.1:1", server.url[7:]),
            ("http://rebound.example", "rebound.example"),
        ]:
            for method in ("POST", "OPTIONS"):
                status, headers = self.ask(server, method, {"Origin": origin, "Host": host})
                self.assertEqual((status, headers["Access-Control-Allow-Origin"]), (403, None))
        keyed = self.serve(CHAT, f"--allow-origin={named}", key="sesame")
        self.assertEqual(self.ask(keyed, "OPTIONS", {"Origin": named})[0], 200)
        status, headers = self.ask(keyed, "POST", {"Origin": named})
        self.assertEqual((status, headers["Access-Control-Allow-Origin"]), (401, named))
        for wrong in ("*", "app.example", "https://app.example/chat"):
            self.assertIn(
                "is not an origin", warploom("serve", CHAT, "--allow-origin", wrong).stderr
            )

    def test_the_log_and_the_metrics_count_work_and_show_no_content(self):
        with tempfile.TemporaryFile("w+") as log:
            server = self.serve(CHAT, log=log)
            server.client.chat.completions.create(model="chat", messages=GREETING, max_tokens=24)
            server.send("/Hello")
            server.send(ROUTE, json.dumps({"model": "Hello"}).encode())
            self.assertEqual(server.metric('time_to_first_token_seconds_count{model="chat"}'), 1)
            self.assertEqual(server.metric("time_between_tokens_seconds_count"), 23)
            log.seek(0)
            lines = re.findall(r"\d{4}-\S+Z (.*) seconds=[\d.]+(.*)", text := log.read())
        prompt = len(EXPECTED["chat"]["prompt_tokens"])
        work = f" model=chat cached_tokens=0 generated_tokens=24 prompt_tokens={prompt}"
        wanted = [
            ("route=/v1/chat/completions status=200", work),
            ("route=other status=404", ""),
            (f"route={ROUTE} status=404", ""),
        ]
        self.assertEqual(lines, wanted)
        self.assertNotIn("Hello", text)

    def test_metrics_show_the_queue_and_the_cache(self):
        server = self.serve(CHAT, "--batch=1")
        body = json.dumps({"prompt": "Hello", "min_tokens": 240, "max_tokens": 240, "n": 128})
        connections = [server.connect() for _ in range(3)]
        for connection in connections:
            connection.request("POST", ROUTE, body)
        wait_until(lambda: server.metric("chats_waiting") == 2)
        wait_until(
            lambda: server.metric("chats_running") == 1 and server.metric("cache_pages_used") > 0
        )
        for connection in connections:
            connection.close()
        wait_until(lambda: server.metric("chats_") + server.metric("cache_pages_used") == 0)

    def test_a_request_sets_what_the_command_does(self):
        server = self.serve(WHISPER)
        for fields, flags in [
            (
                {"vad_filter": "false", "timestamps": "false", "temperatures": "0"},
                ["--vad=off", "--no-timestamps", "--temperature=0"],
            ),
            (
                {
                    "start": "0.5",
                    "end": "1.5",
                    "temperatures": "0,0.9",
                    "logprob_threshold": "0",
                    "no_speech_threshold": "2",
                },
                [
                    "--start=0.5",
                    "--end=1.5",
                    "--temperature=0,0.9",
                    "--logprob-threshold=0",
                    "--no-speech-threshold=2",
                ],
            ),
            (
                {"max_line_width": "9", "max_line_count": "1", "word_timestamps": "false"},
                ["--max-line-width=9", "--max-line-count=1", "--no-word-timestamps"],
            ),
        ]:
            wanted = warploom(
                "transcribe", SPEECH, "--model", WHISPER, "--format=srt", *flags
            ).stdout
            usual = ("file", SPEECH), ("response_format", "srt")
            status, reply = server.send("/v1/audio/transcriptions", *form(*usual, *fields.items()))
            self.assertEqual((status, reply.decode()), (200, wanted))
            self.assertNotEqual(reply, server.send("/v1/audio/transcriptions", *form(*usual))[1])

    def test_an_hour_of_mp3_at_its_highest_rate_uploads(self):
        # A silent frame of 1152 samples, at 320 kbit/s and 48 kHz.
        frame = b"\xff\xfb\xe4\xc0".ljust(960, b"\0")
        hour = Path(self.enterContext(tempfile.TemporaryDirectory())) / "hour.mp3"
        hour.write_bytes(frame * (3600 * 48000 // 1152))
        reply = self.serve(WHISPER).client.audio.transcriptions.create(
            model="multilingual", file=hour, response_format="verbose_json"
        )
        self.assertAlmostEqual(reply.duration, 3600, 0)
