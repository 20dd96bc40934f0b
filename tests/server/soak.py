"""Keeps 32 clients busy on every route, and checks their answers and the server's memory."""

import argparse
import json
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import openai
from harness import ALL_MODELS, EXPECTED, GREETING, PHOTO, SPEECH, Server, form

CLIENTS = 32
MOST_GROWTH = 1.05


def questions(server: Server) -> list[Callable[[], object]]:
    client = server.client

    def chat() -> object:
        reply = client.chat.completions.create(model="chat", messages=GREETING, max_tokens=24)
        return reply.choices[0].message.content

    def stream(number: int) -> object:
        pieces = client.completions.create(
            model="chat", prompt=f"{number} " * number, max_tokens=5 + number, stream=True
        )
        return "".join(piece.choices[0].text for piece in pieces)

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

    return [chat, transcribe, imagine, segment, *(partial(stream, n) for n in range(1, 30, 3))]


def load(queue: int, seconds: float) -> tuple[Counter[str], list[float]]:
    """What the clients got, and the server's resident memory in each second."""
    server = Server(*ALL_MODELS, f"--queue={queue}")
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
                except openai.RateLimitError:
                    answer = None
                outcomes[
                    "429" if answer is None else "right" if answer == answers[turn] else "wrong"
                ] += 1
            return outcomes

        memory = []
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(keep_asking, number) for number in range(CLIENTS)]
            while wait(clients, timeout=1).not_done:
                memory.append(server.resident_mib())
        return sum((client.result() for client in clients), Counter()), memory
    finally:
        server.close()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120)
    outcomes, memory = load(CLIENTS, parser.parse_args().seconds)
    length = len(memory) // 4
    quarters = [statistics.median(memory[i * length : (i + 1) * length]) for i in range(4)]
    print(
        f"a queue of {CLIENTS}: {dict(outcomes)}; MiB by quarter: {[round(q, 1) for q in quarters]}"
    )
    crowded, _ = load(2, 5)
    print(f"a queue of 2: {dict(crowded)}")
    is_flat = quarters[3] <= MOST_GROWTH * quarters[1]  # The first has the compiling.
    return 0 if set(outcomes) == {"right"} and set(crowded) == {"right", "429"} and is_flat else 1


if __name__ == "__main__":
    sys.exit(main())
