"""Runs the manual's examples: each page in a folder of its own, and its blocks in order."""

import contextlib
import functools
import io
import os
import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import workspace
from blocks import ROOT, all_blocks

BUILD = ROOT / "build"
CLIENT_PYTHON = ROOT / ".venv-client/bin/python"
DEFAULT_URL = "http://127.0.0.1:8000"
COMPILERS = {"c": ["cc", "-std=c99"], "cpp": ["c++", "-std=c++20"]}


def run(*command):
    done = subprocess.run(command, input="", capture_output=True, encoding="utf-8", timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Page:
    def __init__(self, folder):
        self.folder = folder
        self.names = {"__name__": "example"}
        self.server = self.url = None

    def run(self, block):
        """Gives what the block printed."""
        code = block.code
        if DEFAULT_URL in code:
            assert self.url, "no server of this page is running"
            code = code.replace(DEFAULT_URL, self.url)
        if block.mark == "file":
            (self.folder / block.argument).write_text(code)
            return ""
        if block.mark == "server":
            return self.serve(code)
        if block.language == "sh":
            return run("bash", "-euo", "pipefail", "-c", code)
        if block.language == "python":
            return self.interpret(code, str(block))
        return self.compile(code, block.language)

    def serve(self, code):
        command = ["bash", "-c", f"exec {code.strip()} --port 0"]
        self.server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.url = self.server.stdout.readline().strip()
        assert self.url.startswith("http://127.0.0.1:")
        return self.url

    def interpret(self, code, name):
        if re.search(r"^import (openai|anthropic)$", code, re.M):
            return run(CLIENT_PYTHON, "-c", code)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, name, "exec"), self.names)
        return printed.getvalue()

    def compile(self, code, language):
        source = self.folder / f"example.{language}"
        source.write_text(code)
        command = [*COMPILERS[language], f"-I{ROOT}/include", source]
        if "int main(" not in code:
            return run(*command, f"-I{ROOT}/src", "-fsyntax-only")
        run(*command, f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lwarploom", "-o", "example")
        return run("./example")

    def close(self):
        self.names.clear()
        if self.server:
            self.server.terminate()
            self.server.communicate(timeout=60)


@pytest.fixture(scope="session")
def template():
    command = [BUILD / "bin/warploom", "models", "pull", *workspace.REAL_MODELS]
    pulled = subprocess.run(command, capture_output=True, text=True)
    if pulled.returncode:
        pytest.skip(f"the examples need models from the hub: {pulled.stderr}")
    with TemporaryDirectory() as name:
        folder = Path(name)
        workspace.add_models(folder)
        workspace.add_media(folder)
        workspace.add_data(folder)
        yield folder


@contextlib.contextmanager
def opened(folder):
    with pytest.MonkeyPatch.context() as patch, contextlib.closing(Page(folder)) as page:
        patch.chdir(folder)
        patch.setenv("PATH", str(BUILD / "bin"), prepend=os.pathsep)
        # No example may download anything, or touch the user's caches.
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_HUB_CACHE", str(folder / "hub"))
        patch.setenv("WARPLOOM_CACHE", str(folder / "cache"))
        patch.setenv("WARPLOOM_VAD", "builtin")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.delenv("WARPLOOM_API_KEY", raising=False)
        yield page


@pytest.fixture(scope="module")
def page_named(template):
    """Keeps a page open until another is asked for."""
    with contextlib.ExitStack() as stack:

        @functools.lru_cache(maxsize=1)
        def page_named(name):
            stack.close()
            folder = Path(stack.enter_context(TemporaryDirectory()))
            workspace.copy_for(name, template, folder)
            return stack.enter_context(opened(folder))

        yield page_named


def case_of(block):
    skip = pytest.mark.skipif(block.mark == "skip", reason=f"{block}: {block.argument}")
    return pytest.param(block, id=str(block), marks=skip)


@pytest.mark.parametrize("block", [*map(case_of, all_blocks())])
def test_example(page_named, block):
    printed = page_named(block.page).run(block)
    assert " ".join(block.output.split()) in " ".join(printed.split())
