"""Keeps 256 clients busy on every route, beside 1000 idle connections.

Their answers must be right, the memory flat, and /health must answer within a second.
"""

import argparse
import json
import resource
import select
import socket
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing import Pipe, Process
from multiprocessing.connection import Connection

import anthropic
import openai
from harness import ALL_MODELS, EXPECTED, FIXTURES, GREETING, PHOTO, SPEECH, Server, form

CLIENTS, IDLE = 256, 1000
MOST_GROWTH = 1.05
MODELS = [*ALL_MODELS, FIXTURES / "embedding/bert", FIXTURES / "embedding/bert_reranker"]


def questions(server: Server) -> list[Callable[[], object]]:
    client, claude = server.client, server.anthropic()

    def chat() -> object:
        reply = client.chat.completions.create(model="chat", messages=GREETING, max_tokens=24)
        return reply.choices[0].message.content

    def stream(number: int) -> object:
        pieces = client.completions.create(
            model="chat", prompt=f"{number} " * number, max_tokens=5 + number, stream=True
        )
        return "".join(piece.choices[0].text for piece in pieces)

    def respond() -> object:
        return client.responses.create(model="chat", input="Hi", max_output_tokens=9).output_text

    def message() -> object:
        with claude.messages.stream(model="chat", messages=GREETING[1:], max_tokens=9) as events:
            return events.get_final_text()

    def embed() -> object:
        return client.embeddings.create(model="bert", input=["A loom", "Weft"]).data[1].embedding

    def rerank() -> object:
        status, body = server.send("/v1/rerank", b'{"query": "a", "documents": ["b", "c d"]}')
        return None if status == 429 else json.loads(body)["results"]

    def transcribe() -> object:
        return client.audio.transcriptions.create(model="whisper-1", file=SPEECH).text

    def imagine() -> object:
        return (
            client.images.generate(prompt="a fox", size="32x32", extra_body={"seed": 1})
            .data[0]
            .b64_json
        )

    def segment() -> object:
        status, body = server.send("/v1/segment", *form(("image", PHOTO), ("point", "10,12")))
        return None if status == 429 else json.loads(body)["objects"]

    others = [chat, respond, message, embed, rerank, transcribe, imagine, segment]
    return others + [partial(stream, n) for n in range(1, 30, 3)]


def keep_idle(server: Server, idle: dict[int, socket.socket]) -> None:
    """Replaces the connections that the server has closed."""
    watch = select.poll()
    for number in idle:
        watch.register(number, select.POLLIN)
    for number, _ in watch.poll(0):
        idle.pop(number).close()
    while len(idle) < IDLE:
        connection = socket.create_connection(("127.0.0.1", server.port))
        idle[connection.fileno()] = connection


def watch(server: Server, deadline: float, results: Connection) -> None:
    """In a process of its own, so that the clients' threads do not delay it."""
    idle: dict[int, socket.socket] = {}
    memory, slowest = [], 0.0
    while time.monotonic() < deadline:
        keep_idle(server, idle)
        began = time.monotonic()
        assert server.send("/health")[0] == 200
        slowest = max(slowest, time.monotonic() - began)
        memory.append(server.resident_mib())
        time.sleep(0.5)
    results.send((memory, slowest))


def load(seconds: float, *flags: str) -> tuple[Counter[str], list[float], float]:
    """What the clients got, the server's resident memory over time, and the slowest /health."""
    server = Server(*MODELS, *flags)
    try:
        asks = questions(server)
        answers = [ask() for ask in asks]
        assert answers[0] == EXPECTED["chat"]["text"]
        deadline = time.monotonic() + seconds

        def keep_asking(turn: int) -> Counter[str]:
            outcomes: Counter[str] = Counter()
            while time.monotonic() < deadline:
                turn = (turn + 1) % len(asks)
                try:
                    answer = asks[turn]()
                except (openai.RateLimitError, anthropic.RateLimitError):
                    answer = None
                outcomes[
                    "429" if answer is None else "right" if answer == answers[turn] else "wrong"
                ] += 1
            return outcomes

        results, sender = Pipe(duplex=False)
        Process(target=watch, args=(server, deadline, sender)).start()
        sender.close()
        with ThreadPoolExecutor(CLIENTS) as pool:
            outcomes = sum(pool.map(keep_asking, range(CLIENTS)), Counter[str]())
        return outcomes, *results.recv()
    finally:
        server.close()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    outcomes, memory, slowest = load(parser.parse_args().seconds)
    length = len(memory) // 4
    quarters = [statistics.median(memory[i * length : (i + 1) * length]) for i in range(4)]
    print(f"{dict(outcomes)}; MiB by quarter: {[round(q, 1) for q in quarters]}")
    print(f"the slowest /health took {slowest:.3f} s")
    crowded, *_ = load(5, "--queue=2")
    print(f"a queue of 2: {dict(crowded)}")
    is_flat = quarters[3] <= MOST_GROWTH * quarters[1]  # The first has the compiling.
    is_right = set(outcomes) == {"right"} and set(crowded) == {"right", "429"}
    return 0 if is_right and is_flat and slowest < 1 else 1


if __name__ == "__main__":
    sys.exit(main())
