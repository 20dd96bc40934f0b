"""Records what transformers makes of each "source" in tests/fixtures/tokenizer/templates.json.

To add a case, add its source there and run this. A case without "text" is one that fails.
"""

import json
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template

PATH = Path(__file__).parent.parent / "tests/fixtures/tokenizer/templates.json"
CHAT = [
    {"role": "system", "content": " Be brief. "},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "<t>hm</t>\nCafé"},
]


def outcome(source: str) -> dict[str, str]:
    try:
        [text], _ = render_jinja_template([CHAT], chat_template=source, bos_token="<s>")
    except Exception:
        return {"source": source}
    return {"source": source, "text": text}


def main() -> None:
    sources = [case["source"] for case in json.loads(PATH.read_text())["cases"]]
    cases = ",\n".join(json.dumps(outcome(source), ensure_ascii=False) for source in sources)
    PATH.write_text(f'{{"cases": [\n{cases}\n]}}\n')


if __name__ == "__main__":
    main()
