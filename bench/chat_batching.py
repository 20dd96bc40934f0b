"""The tokens per second of many chats at once, against one; on random weights, prompts included."""

import argparse
import sys
from pathlib import Path

from program import BUILT, Program

CONFIG = Path(__file__).resolve().parent / "configs/qwen3-4b/config.json"
TARGET_CHATS, TARGET_RATIO = 32, 8


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, default=CONFIG)
    parser.add_argument("--warploom", type=Path, default=BUILT)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--chats", type=int, default=TARGET_CHATS)
    parser.add_argument("--prompt-tokens", type=int, default=128)
    parser.add_argument("--new-tokens", type=int, default=256)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.chats < 2:
        parser.error("--chats must be 2 or more")

    stages = Program(arguments.warploom, str(arguments.config), arguments.device, "auto").stages(
        arguments.runs,
        "--random-weights",
        f"--batch={arguments.chats}",
        f"--prompt-tokens={arguments.prompt_tokens}",
        f"--new-tokens={arguments.new_tokens}",
    )
    alone = stages["one_chat"]["tokens_per_second"]
    print(
        f"one chat: {alone:.0f} tokens/s; a bare step takes {stages['token']['median_ms']:.3f} ms"
    )
    ratios = []
    for name in ("chats", "sampled_chats"):
        rate = stages[name]["tokens_per_second"]
        ratios.append(rate / alone)
        print(f"{arguments.chats} {name.replace('_', ' ')}: {rate:.0f} tokens/s, {ratios[-1]:.1f}x")
    has_target = arguments.chats == TARGET_CHATS and arguments.device != "cpu"
    return 1 if has_target and min(ratios) < TARGET_RATIO else 0


if __name__ == "__main__":
    sys.exit(main())
