"""Turns the rounds of a row into its result, and results into text."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from bench.rows import Ceilings, Check, Entrant, Figure, Figures, Row, Target, Unit

# The targets that are times are for an H200.
H100_ALLOWANCE = 1.15
FAULTS = ("failed", "inaccurate")


@dataclass
class Record:
    """All that an entrant gave."""

    rounds: list[Figures] = field(default_factory=list)
    checks: Sequence[Check] = ()
    problem: str = ""  # Starts with "skipped" or "failed".


Records = dict[Entrant, Record]


@dataclass
class PeerResult:
    name: str
    problem: str
    checks: Sequence[Check]
    value: float | None = None
    ratio: float | None = None  # Above 1, Warploom is ahead.
    ratios: Sequence[float] = ()


@dataclass
class Result:
    name: str
    work: str
    unit: Unit
    target: Target | None
    verdict: str = ""
    value: float | None = None
    share: float | None = None
    peak_mib: float | None = None
    checks: Sequence[Check] = ()
    peers: Sequence[PeerResult] = ()

    @property
    def is_faulty(self) -> bool:
        texts = [self.verdict, *(peer.problem for peer in self.peers)]
        return any(text.startswith(FAULTS) for text in texts)


def by_round(figure: Figure, records: Records) -> dict[int, float]:
    return {
        index: sum(figures[key] for key in figure.keys)
        for index, figures in enumerate(records[figure.entrant].rounds)
        if all(key in figures for key in figure.keys)
    }


def median_of(figure: Figure, records: Records) -> float | None:
    values = by_round(figure, records).values()
    return statistics.median(values) if values else None


def problem_of(record: Record) -> str:
    return record.problem or ("" if all(c.passed for c in record.checks) else "inaccurate")


def compare(row: Row, peer: Figure, records: Records) -> PeerResult:
    record = records[peer.entrant]
    result = PeerResult(
        peer.entrant.name, problem_of(record), record.checks, median_of(peer, records)
    )
    ours, theirs = by_round(row.ours, records), by_round(peer, records)
    power = -1 if row.unit == "tokens/s" else 1
    result.ratios = [(theirs[i] / ours[i]) ** power for i in theirs if ours.get(i)]
    result.ratio = statistics.median(result.ratios) if result.ratios else None
    return result


def share_of(row: Row, records: Records, ceilings: Ceilings) -> float | None:
    if row.bound is None or row.bound[0] not in ceilings:
        return None
    ceiling, stages = row.bound
    kind = "bytes" if ceiling == "memory" else "flops"
    work = median_of(row.ours.entrant.figure(*(f"{stage}.{kind}" for stage in stages)), records)
    ms = median_of(row.ours, records)
    return 1e3 * work / ms / ceilings[ceiling] if work and ms else None


def verdict_of(result: Result, hardware: str) -> str:
    if result.value is None:
        return "not timed"
    if result.target is None:
        return "no target"
    wanted = result.target.value
    if result.target.kind == "ms":
        met = result.value <= wanted * (H100_ALLOWANCE if "H100" in hardware else 1)
    else:
        reached = result.share if result.target.kind == "share" else result.peers[0].ratio
        if reached is None:
            return "not judged"
        met = reached >= wanted
    return "met" if met else "missed"


def result_of(row: Row, records: Records, ceilings: Ceilings, hardware: str) -> Result:
    record = records[row.ours.entrant]
    result = Result(
        row.name,
        row.work,
        row.unit,
        row.target,
        value=median_of(row.ours, records),
        share=share_of(row, records, ceilings),
        peak_mib=median_of(row.ours.entrant.figure("peak"), records),
        checks=record.checks,
        peers=[compare(row, peer, records) for peer in row.peers],
    )
    result.verdict = problem_of(record) or verdict_of(result, hardware)
    return result


def format_value(value: float | None, unit: str) -> str:
    if value is None:
        return "-"
    if unit == "ms" and value >= 2000:
        value, unit = value / 1e3, "s"
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def format_target(target: Target | None) -> str:
    if target is None:
        return ""
    if target.kind == "ms":
        return format_value(target.value, "ms")
    return f"{target.value:.0%}" if target.kind == "share" else f"{target.value:g}x"


def format_peer(peer: PeerResult, unit: str) -> str:
    if peer.ratio is None:
        return f"{peer.name}: {peer.problem or 'not timed'}"
    spread = f"{min(peer.ratios):.2f} to {max(peer.ratios):.2f}"
    text = f"{peer.ratio:.2f}x ({spread}) {peer.name}, {format_value(peer.value, unit)}"
    return f"{text} {peer.problem}".strip()


def format_ceilings(ceilings: Ceilings) -> str:
    return ", ".join(
        f"{name} {rate / 1e9:.0f} {'GB/s' if name == 'memory' else 'GOP/s'}"
        for name, rate in ceilings.items()
    )


def line(name: str, value: str, share: str, target: str, verdict: str, peer: str) -> str:
    return f"{name:<36}{value:>14}{share:>9}{target:>8}  {verdict:<10} {peer}".rstrip()


HEADING = line("row", "Warploom", "ceiling", "target", "verdict", "ratio (range) to the peer")


def format_table(results: Sequence[Result]) -> str:
    lines = []
    for r in results:
        first, *others = [format_peer(peer, r.unit) for peer in r.peers] or [""]
        share = "" if r.share is None else f"{r.share:.0%}"
        value = format_value(r.value, r.unit)
        lines.append(line(r.name, value, share, format_target(r.target), r.verdict, first))
        lines += [line("", "", "", "", "", peer) for peer in others]
    return "\n".join(lines)


def group_of(name: str) -> str:
    """Rows named DEVICE/GROUP/MODEL do the same work on many models. Others have no group."""
    return name.rpartition("/")[0] if name.count("/") == 2 else ""


def format_means(results: Sequence[Result]) -> str:
    lines = []
    for group in filter(None, dict.fromkeys(group_of(r.name) for r in results)):
        rows = [r for r in results if group_of(r.name) == group]
        ratios = [r.peers[0].ratio for r in rows if not r.is_faulty and r.peers]
        if timed := [ratio for ratio in ratios if ratio]:
            lines.append(
                f"{group}: {statistics.geometric_mean(timed):.2f}x by geometric mean, over"
                f" {len(timed)} of {len(rows)} rows; {sum(ratio < 1 for ratio in timed)} below 1x"
            )
    return "\n".join(lines)
