"""Checks what building the site does not: the marks, and links into the manual from outside it."""

import re

import pytest
from blocks import ROOT, blocks_of


def anchors_of(path):
    titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_links_into_the_manual_lead_somewhere():
    files = [ROOT / "README.md", ROOT / "CHANGELOG.md"]
    for folder in ("bench", "examples", "include", "python", "src", "tests", "tools"):
        files += [f for f in (ROOT / folder).rglob("*") if f.suffix in (".h", ".cpp", ".py", ".sh")]
    links = [
        (file, ROOT / page, anchor)
        for file in files
        for page, anchor in re.findall(r"\b(docs/[\w/-]+\.(?:md|webp))#?([\w-]*)", file.read_text())
    ]
    assert links
    broken = [
        f"{file}: {page}#{anchor}"
        for file, page, anchor in links
        if not page.exists() or (anchor and anchor not in anchors_of(page))
    ]
    assert not broken


def test_an_output_belongs_to_the_example_before_it():
    text = "# A page\n```sh\necho 1\n```\n\n<!-- test: output -->\n```text\n1\n```\n"
    (block,) = blocks_of("page", text)
    assert (str(block), block.code, block.output) == ("page:2", "echo 1\n", "1\n")


def test_no_block_goes_untested_by_a_slip():
    for start in ("```bash", "```", "<!-- test: skip -->\n```sh", "<!-- test: slow -->\n```sh"):
        with pytest.raises(ValueError, match="page:"):
            blocks_of("page", f"{start}\ntrue\n```\n")
