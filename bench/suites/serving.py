"""Llama 3.1 8B's shape in FP8 behind the HTTP server, with as many clients as it runs at once."""

import json
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from bench.random_gguf import random_gguf
from bench.rows import Entrant, Figures, Ready, Row
from bench.setting import Setting
from bench.suites.decoder import TOY

CLIENTS, TOKENS = 512, 1000


def complete(address: str, prompt: list[int], new_tokens: int) -> int:
    body = {"prompt": prompt, "min_tokens": new_tokens, "max_tokens": new_tokens, "temperature": 0}
    request = urllib.request.Request(
        f"{address}/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return int(json.load(response)["usage"]["completion_tokens"])


def rate_of(address: str, clients: int, tokens: int) -> float:
    prompts = np.random.default_rng().integers(1000, size=(clients, tokens)).tolist()
    began = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        made = sum(pool.map(partial(complete, address, new_tokens=tokens), prompts))
    return made / (time.perf_counter() - began)


def saturated(setting: Setting) -> Ready:
    clients, tokens = (4, 16) if setting.toy else (CLIENTS, TOKENS)
    line = [setting.warploom, "serve", f"--device={setting.device('cuda')}", "--port=0", "--quiet"]
    line += [random_gguf(setting.config("llama-3.1-8b", TOY), "bf16", setting.work)]
    line += ["--quantize=fp8", "--quantize-cache", "--draft=none", f"--batch={clients}"]
    line += [f"--queue={clients}", f"--cache-dir={setting.work / 'cache'}"]

    def measure() -> Figures:
        with subprocess.Popen([*map(str, line)], stdout=subprocess.PIPE, text=True) as server:
            try:
                address = next(iter(server.stdout or ()), "").strip()
                if not address:
                    raise RuntimeError(f"the server ended with {server.wait()}")
                return {"rate": rate_of(address, clients, tokens)}
            finally:
                server.terminate()

    return Ready(measure)


def gpu_rows(setting: Setting) -> list[Row]:
    ours = Entrant("Warploom's server", partial(saturated, setting))
    work = f"Llama 3.1 8B, fp8, through HTTP: {CLIENTS} clients, {TOKENS} in and {TOKENS} out"
    return [Row("cuda/served", work, ours.figure("rate"), unit="tokens/s")]
