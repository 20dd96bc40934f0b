"""Starts `warploom serve` on loopback, with the small random models."""

import http.client
import json
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import anthropic
import openai

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("WARPLOOM_PROGRAM", str(ROOT / "build/bin/warploom"))
FIXTURES = ROOT / "tests/fixtures"
CHAT = FIXTURES / "decoder/chat"
WHISPER = FIXTURES / "whisper/multilingual"
FLUX = FIXTURES / "flux2/klein"
SAM = FIXTURES / "sam3/published"
ALL_MODELS = [CHAT, f"whisper-1={WHISPER}", FLUX, f"sam={SAM}"]
SPEECH = ROOT / "samples/hello.flac"
PHOTO = FIXTURES / "sam3/photo.jpg"

# What transformers makes of GREETING, and of the text "Hello", in 24 tokens.
EXPECTED = json.loads((CHAT / "expected/results.json").read_text())
GREETING = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]

COMMON = [
    f"--device={os.environ.get('WARPLOOM_SERVER_DEVICE', 'cpu')}",
    "--precision=f32",
    "--threads=1",
    "--quiet",
]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "WARPLOOM_API_KEY"}
ENVIRONMENT["WARPLOOM_VAD"] = "builtin"  # The default would depend on the hub and its cache.


def warploom(*arguments: object) -> subprocess.CompletedProcess[str]:
    line = [PROGRAM, *map(str, arguments), *COMMON]
    return subprocess.run(
        line, input="", capture_output=True, encoding="utf-8", env=ENVIRONMENT, timeout=120
    )


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.01)


def form(*fields: tuple[str, str | Path]) -> tuple[bytes, dict[str, str]]:
    """The body and the headers of a multipart form."""
    body = b""
    for name, value in fields:
        filename = f'; filename="{value.name}"' if isinstance(value, Path) else ""
        body += (
            f'--warp\r\nContent-Disposition: form-data; name="{name}"{filename}\r\n\r\n'.encode()
        )
        body += (value.read_bytes() if isinstance(value, Path) else value.encode()) + b"\r\n"
    return body + b"--warp--\r\n", {"Content-Type": "multipart/form-data; boundary=warp"}


class Server:
    def __init__(
        self, *arguments: object, key: str = "", launcher: Iterable[str] = (), log: Any = None
    ) -> None:
        common = [flag for flag in COMMON if not (log and flag == "--quiet")]
        self.process = subprocess.Popen(
            [*launcher, PROGRAM, "serve", *map(str, arguments), "--port=0", *common],
            stderr=log,
            stdout=subprocess.PIPE,
            text=True,
            env=ENVIRONMENT | ({"WARPLOOM_API_KEY": key} if key else {}),
        )
        assert self.process.stdout
        with self.process.stdout as output:
            self.url = output.readline().strip()
        assert self.url.startswith("http://127.0.0.1:"), self.url
        self.port = int(self.url.rpartition(":")[2])
        self.client: Any = openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key=key or "unused",
            max_retries=0,
            timeout=120,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    def anthropic(self, key: str = "unused") -> Any:
        plain = anthropic.DefaultHttpxClient(trust_env=False)
        return anthropic.Anthropic(
            base_url=self.url, api_key=key, max_retries=0, timeout=120, http_client=plain
        )

    def close(self) -> None:
        self.client.close()
        self.process.kill()
        self.process.wait()

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)

    def send(
        self,
        path: str,
        body: bytes | Iterable[bytes] | None = None,
        headers: dict[str, str] | None = None,
    ) -> tuple[int, bytes]:
        connection = self.connect()
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        with connection.getresponse() as response:
            return response.status, response.read()

    def metric(self, name: str) -> float:
        """The sum of the series that start so."""
        pattern = f"^warploom_{re.escape(name)}.* (\\S+)$"
        return sum(map(float, re.findall(pattern, self.send("/metrics")[1].decode(), re.MULTILINE)))

    def status(self, key: str) -> int:
        lines = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(lines.partition(f"{key}:")[2].split()[0])

    def resident_mib(self) -> float:
        return self.status("VmRSS") / 1024
