"""The Ray Data example, on a Ray instance of its own. `make test-full` runs it."""

import json
import os
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, SAMPLE, SAMPLE_WORDS, real_whisper, with_package


def test_a_folder_is_transcribed(
    tmp_path: Path,
    tmp_path_factory: pytest.TempPathFactory,
    monkeypatch: pytest.MonkeyPatch,
    capsys: pytest.CaptureFixture[str],
) -> None:
    for index in range(3):
        shutil.copy(SAMPLE, tmp_path / f"{index}.flac")
    (tmp_path / "notes.txt").write_text("not audio")
    monkeypatch.setattr(sys, "argv", ["example", str(tmp_path), "--model", real_whisper()])
    monkeypatch.setenv("PYTHONPATH", with_package()["PYTHONPATH"])
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # This keeps Ray on the loopback interface, on Linux too.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    # Without this file, Ray asks the metadata servers of clouds where it is, reporting or not.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME") or str(cache / "huggingface"))
    monkeypatch.setenv("HOME", str(home))

    import ray

    # One CPU for each actor, and one to read files.
    ray.init("local", num_cpus=3, include_dashboard=False, object_store_memory=200 << 20)
    try:
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        runpy.run_path(str(ROOT / "examples/python/ray_transcribe.py"), run_name="__main__")
    finally:
        ray.shutdown()

    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("{")]
    *speech, notes = sorted(map(json.loads, lines), key=lambda row: row["path"])
    assert [SAMPLE_WORDS in row["text"] for row in speech] == [True] * 3
    assert notes["error"] and not notes["text"]
