"""Adds Doxygen's pages to the site as files of MkDocs, which then checks the links to them."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[2]


def on_files(files: Files, config: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        settings = (ROOT / "tools/site/Doxyfile").read_text() + f'OUTPUT_DIRECTORY = "{folder}"\n'
        subprocess.run(["doxygen", "-"], input=settings, text=True, cwd=ROOT, check=True)
        for path in Path(folder).rglob("*.*"):
            name = f"reference/doxygen/{path.relative_to(folder)}"
            files.append(File.generated(config, name, content=path.read_bytes()))
