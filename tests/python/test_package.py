"""The examples, the command and the type stubs."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support import FIXTURES, ROOT, SAMPLE, SAMPLE_WORDS, real_whisper, with_package

import warploom as wl


def python(*arguments: object) -> str:
    command = [sys.executable, *map(str, arguments)]
    output = subprocess.run(command, env=with_package(), stdout=subprocess.PIPE, check=True).stdout
    return output.decode()


def example(name: str, *arguments: object) -> str:
    return python(ROOT / "examples" / "python" / f"{name}.py", *arguments)


def test_graph_example() -> None:
    assert example("graph") == "[[10.  0.  4.]]\n[[4. 2. 2.]]\n"


def test_transcribe_example() -> None:
    assert SAMPLE_WORDS in example("transcribe", real_whisper(), SAMPLE)


def test_chat_example() -> None:
    assert example("chat", FIXTURES / "decoder" / "chat", "Hello").endswith(" tokens)\n")


def test_imagine_example(tmp_path: Path) -> None:
    example("imagine", FIXTURES / "flux2" / "klein", "a fox", 32, tmp_path / "fox.png")
    assert wl.read_image(tmp_path / "fox.png").shape == (32, 32, 3)


def test_segment_example() -> None:
    folder = FIXTURES / "sam3"
    assert "shoe 0.25: " in example("segment", folder / "published", folder / "photo.jpg", "shoe")


def test_onnx_example() -> None:
    folder = FIXTURES / "onnx" / "settings"
    assert "../y float32 (3, 2)" in example("run_onnx", folder / "model.onnx", folder / "inputs")


def test_a_daemon_thread_may_be_in_a_call_at_exit() -> None:
    script = """
import threading, warploom as wl
add = wl.Executable({"y": wl.input("x", "f32", [1]) + 1}, "cpu")
began = threading.Event()
def work():
    while add(x=[1]):
        began.set()
threading.Thread(target=work, daemon=True).start()
print(began.wait())
"""
    assert python("-c", script) == "True\n"


def test_the_command_and_the_wheel_have_the_version_of_the_library() -> None:
    assert wl.__version__ in python("-m", "warploom", "--version")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["version"] == wl.__version__


@pytest.mark.parametrize("module", ["_native", "_ops"])
def test_the_stub_is_that_of_the_module(module: str, tmp_path: Path) -> None:
    python("-m", "nanobind.stubgen", "-qP", "-m", f"warploom.{module}", "-o", tmp_path / "made.pyi")
    committed = ROOT / "python" / "warploom" / f"{module}.pyi"
    assert (tmp_path / "made.pyi").read_text() == committed.read_text(), "run `make stubs`"
