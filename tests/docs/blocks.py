"""Finds the examples in the manual. docs/internals/testing.md describes their marks."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

BLOCK = re.compile(r"^(?:<!-- test: (\w+),? ?([^\n]*?) -->\n)?```(\w*)\n(.*?)^```$", re.M | re.S)
LANGUAGES = ("sh", "python", "c", "cpp")


@dataclass
class Block:
    page: str
    line: int
    language: str
    code: str
    mark: str
    argument: str
    output: str = ""

    def __str__(self) -> str:
        return f"{self.page}:{self.line}"


def blocks_of(page: str, text: str) -> list[Block]:
    blocks: list[Block] = []
    for match in BLOCK.finditer(text):
        mark, argument, language, code = match.groups("")
        block = Block(page, text.count("\n", 0, match.start(3)) + 1, language, code, mark, argument)
        if mark not in ("", "skip", "full", "server", "output", "file"):
            raise ValueError(f"{block}: '{mark}' is no mark")
        if mark in ("skip", "file") and not argument:
            raise ValueError(f"{block}: '{mark}' needs a reason or a name")
        if mark == "output":
            blocks[-1].output = code
        elif language in LANGUAGES or mark == "file":
            blocks.append(block)
        elif language not in ("text", "json", "cmake"):
            raise ValueError(f"{block}: a block in '{language}' would go untested")
    return blocks


def all_blocks() -> list[Block]:
    """But for the page on installing, whose commands change the machine."""
    pages = [page for page in PAGES if page.name != "install.md"]
    return [b for page in pages for b in blocks_of(str(page.relative_to(ROOT)), page.read_text())]
