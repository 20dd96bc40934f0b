"""Draws the charts of docs/performance.md from the JSON in bench/measured; prints its tables."""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

from bench.program import ROOT
from bench.results import format_value, group_of
from bench.rows import need

AHEAD, BEHIND, INK = "#2a7f62", "#c0392b", "#222222"
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "warploom",  # So that the same figures give the same file.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
}
ZOO_PANELS = {
    "cpu/zoo": "ONNX Runtime",
    "cuda/compile-1": "torch.compile, batch 1",
    "cuda/compile-16": "torch.compile, batch 16",
}


def measured_rows(report: Any, group: str = "") -> list[Any]:
    return [
        row | {"hardware": suite["hardware"]}
        for suite in report["suites"]
        for row in suite["results"]
        if row["value"] is not None and group_of(row["name"]) == group
    ]


def draw_zoo(plot: Any, reports: list[Any]) -> Any:
    """A line for each model, and a panel for each peer and machine. None without any."""
    panels = [
        (peer, rows)
        for group, peer in ZOO_PANELS.items()
        for report in reports
        if (rows := [r for r in measured_rows(report, group) if r["verdict"] in ("met", "missed")])
    ]
    if not panels:
        return None
    works = list(dict.fromkeys(row["work"] for _, rows in panels for row in rows))
    size = (2.5 + 2.4 * len(panels), 1 + 0.2 * len(works))
    figure, grid = plot.subplots(1, len(panels), figsize=size, sharey=True, squeeze=False)
    for axes, (peer, rows) in zip(grid[0], panels, strict=True):
        ratios = {works.index(row["work"]): row["peers"][0]["ratio"] for row in rows}
        for place, ratio in ratios.items():
            axes.barh(place, ratio - 1, left=1, height=0.7, color=AHEAD if ratio >= 1 else BEHIND)
            axes.text(1.04 * max(ratio, 1), place, f"{ratio:.2f}", verticalalignment="center")
        axes.set_xscale("log")
        axes.set_xticks([0.5, 1, 2, 4], ["0.5x", "1x", "2x", "4x"])
        axes.minorticks_off()
        axes.set_xlim(min(0.5, *ratios.values()), 1.5 * max(3, *ratios.values()))
        axes.axvline(1, color=INK, linewidth=0.8)
        mean = statistics.geometric_mean(ratios.values())
        axes.set_title(f"{rows[0]['hardware']}\n{mean:.2f}x {peer}", fontsize=9)
    grid[0][0].set_ylim(len(works) - 0.4, -0.6)
    grid[0][0].set_yticks(range(len(works)), works)
    return figure


def other_program(row: Any) -> Any:
    """Some rows are first compared with another setting of Warploom's."""
    peers = (p for p in row["peers"] if p["ratio"] and not p["name"].startswith("Warploom"))
    return next(peers, None)


def draw_ratios(plot: Any, reports: list[Any]) -> Any:
    rows = [row for report in reports for row in measured_rows(report) if other_program(row)]
    figure, axes = plot.subplots(figsize=(10, 1 + 0.19 * len(rows)))
    labels = []
    for place, row in enumerate(rows):
        peer = other_program(row)
        ratio, highest = peer["ratio"], max(peer["ratios"])
        colour = AHEAD if ratio >= 1 else BEHIND
        axes.barh(place, ratio - 1, left=1, height=0.7, color=colour)
        axes.plot([min(peer["ratios"]), highest], [place, place], color=INK, linewidth=0.8)
        text = f"{ratio:.2f}x {peer['name']}"
        axes.text(1.06 * max(highest, 1), place, text, verticalalignment="center")
        labels.append(f"{row['work']} ({row['name'].split('/')[0].upper()})")
    axes.set_xscale("log")
    ticks = [0.5, 1, 2, 4, 8, 16]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    ratios = [other_program(row)["ratio"] for row in rows]
    axes.set_xlim(0.8 * min(1, *ratios), 20 * max(ratios))
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_yticks(range(len(rows)), labels)
    axes.axvline(1, color=INK, linewidth=0.8)
    axes.set_xlabel("Ratio to the peer. The line spans the rounds.")
    return figure


def draw_scaling(plot: Any, reports: list[Any]) -> Any:
    """Two rows of panels for each device: time, and memory."""
    columns = max(len(report["series"]) for report in reports)
    figure, grid = plot.subplots(
        2 * len(reports), columns, figsize=(11, 4 * len(reports)), squeeze=False
    )
    for index, report in enumerate(reports):
        for column, series in enumerate(report["series"]):
            time, memory = grid[2 * index][column], grid[2 * index + 1][column]
            points = series["points"]
            time_unit = ("s", 1e3) if points[-1]["ms"] >= 2000 else ("ms", 1)
            for axes, key, (unit, scale) in (
                (time, "ms", time_unit),
                (memory, "peak_mib", ("peak GiB", 1024)),
            ):
                sizes, values = [p["size"] for p in points], [p[key] / scale for p in points]
                axes.plot(sizes, values, "o-", color=AHEAD if axes is time else INK, markersize=4)
                axes.tick_params(axis="x", labelrotation=45 if sizes[-1] > 9999 else 0)
                axes.set(xticks=sizes, ylim=(0, 1.15 * max(values) or 1), ylabel=unit)
            time.set_title(
                f"{report['device'].upper()}: " + series["work"].replace(": ", "\n"), fontsize=9
            )
            memory.set_xlabel(series["axis"])
        for unused in grid[2 * index : 2 * index + 2, len(report["series"]) :].flat:
            unused.set_axis_off()
    return figure


def format_ratio(peer: Any) -> str:
    ratios = peer["ratios"]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}" if len(ratios) > 1 else "one round"
    return f"{peer['ratio']:.2f} ({spread})"


def markdown_table(report: Any) -> str:
    def line(*cells: str) -> str:
        return f"| {' | '.join(cells)} |"

    lines = [
        line("Work", "Warploom", "Peer", "Ratio", "Of the ceiling"),
        "|---" * 5 + "|",
    ]
    for row in measured_rows(report):
        peers = [peer for peer in row["peers"] if peer["ratio"]][:1]
        lines.append(
            line(
                row["work"] + (", on Vulkan" if row["name"].startswith("vulkan") else ""),
                format_value(row["value"], row["unit"]),
                "".join(f"{p['name']}, {format_value(p['value'], row['unit'])}" for p in peers),
                "".join(map(format_ratio, peers)),
                f"{row['share']:.0%}" if row["share"] else "",
            )
        )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.charts", description=__doc__)
    parser.add_argument("--measured", type=Path, default=ROOT / "bench/measured", metavar="DIR")
    parser.add_argument("--output", type=Path, default=ROOT / "docs/charts", metavar="DIR")
    parser.add_argument("--format", choices=["svg", "png"], default="svg")
    arguments = parser.parse_args()
    reports = [json.loads(path.read_text()) for path in sorted(arguments.measured.glob("*.json"))]
    plot = need("matplotlib.pyplot")
    plot.rcParams.update(STYLE)
    arguments.output.mkdir(parents=True, exist_ok=True)
    for name, key, draw in (
        ("peers", "suites", draw_ratios),
        ("zoo", "suites", draw_zoo),
        ("scaling", "series", draw_scaling),
    ):
        chosen = [report for report in reports if key in report]
        if chosen and (figure := draw(plot, chosen)):
            path = arguments.output / f"{name}.{arguments.format}"
            figure.savefig(path, metadata={"Date": None, "Creator": None})
    print("\n\n".join(markdown_table(r) for r in reports if "suites" in r and measured_rows(r)))


if __name__ == "__main__":
    main()
