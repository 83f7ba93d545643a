"""The results, as a Markdown table and an SVG plot."""

from dataclasses import dataclass
from html import escape
from statistics import median


@dataclass
class Sample:
    """One timed run. `mib` is the peak resident memory of the process that did the work, and `alive` its lifetime."""

    seconds: float
    mib: float | None = None
    alive: float = 0
    # CPU seconds: of that process, of the API server and etcd, and left unused.
    own_cpu: float = 0
    server_cpu: float = 0
    idle_cpu: float = 0
    # The bytes by which the repository grew.
    uploaded: int = 0
    # It was stopped before its end, so it needs longer than `seconds`.
    stopped: bool = False


@dataclass
class Figure:
    """What was measured, beside the floor that it is judged by. A `target` is a ratio; the other two are limits."""

    work: str
    samples: list[Sample]
    floor_name: str = ""
    floor: list[Sample] | None = None
    target: float | None = None
    note: str = ""
    mib: float | None = None
    within_seconds: float | None = None

    def peak(self) -> float:
        return max(sample.mib or 0 for sample in self.samples)

    def ratio(self) -> float | None:
        return seconds(self.samples) / seconds(self.floor) if self.floor else None

    def row(self) -> str:
        ratio, peak = self.ratio(), self.peak()
        verdicts = [f"{self.target:g}× {met(ratio <= self.target)}"] if self.target and ratio else []
        verdicts += [f"{self.mib:g} MiB {met(0 < peak <= self.mib)}"] if self.mib else []
        if self.within_seconds:
            verdicts.append(f"{self.within_seconds:g} s {met(seconds(self.samples) <= self.within_seconds)}")
        cells = [
            self.work,
            spread(self.samples),
            f"{spread(self.floor)} {self.floor_name}" if self.floor else "",
            f"{ratio:.2f}×" if ratio else "",
            "; ".join(verdicts),
            f"{peak:.0f} MiB" if peak else "",
            self.note,
        ]
        return f"| {' | '.join(cells)} |"


BySize = dict[int, list[Figure]]


def growth(small: list[Figure], large: list[Figure]) -> str:
    """How each work's time, floor and memory grew from one size of the workload to another."""
    lines = ["| Work | Time grew | Its floor grew | Memory grew | Target of 16 MiB |", "|---" * 5 + "|"]
    for before, after in zip(small, large, strict=True):
        if before.floor and after.floor:
            time, floor = seconds(after.samples) / seconds(before.samples), seconds(after.floor) / seconds(before.floor)
            more = after.peak() - before.peak()
            lines.append(f"| {after.work} | {time:.1f}× | {floor:.1f}× | {more:.1f} MiB | {met(more <= 16)} |")
    return "\n".join(lines)


def met(holds: bool) -> str:
    return "met" if holds else "**missed**"


def seconds(samples: list[Sample]) -> float:
    return median(sample.seconds for sample in samples)


def cpu(samples: list[Sample]) -> str:
    spent = [(sample.own_cpu, sample.server_cpu, sample.idle_cpu) for sample in samples]
    own, servers, idle = map(median, zip(*spent, strict=True))
    return f"CPU seconds: client {own:.1f}, API server and etcd {servers:.1f}, idle {idle:.1f}"


def spread(samples: list[Sample]) -> str:
    times = [sample.seconds for sample in samples]
    extremes = f"{min(times):.1f}–{max(times):.1f}, " if len(times) > 1 else ""
    return f"{median(times):.1f} s ({extremes}n={len(times)})"


HEADER = "| Work | Median (range, runs) | Floor | Ratio | Target | Peak memory | Notes |\n" + "|---" * 7 + "|"


def plot(figures: list[Figure]) -> str:
    """One bar for each ratio, cut off at five times the floor, with a tick at its target."""
    left, unit, step = 400, 80, 24
    bars = [(figure, ratio) for figure in figures if (ratio := figure.ratio())]
    height = step * (len(bars) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="870" height="{height}" font-family="sans-serif" '
        'font-size="12"><rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="16">Time as a multiple of the floor (dashed); ticks are targets</text>',
    ]
    for n, (figure, ratio) in enumerate(bars):
        y, width = step * (n + 1), unit * min(ratio, 5)
        colour = "#999" if figure.target is None else "#2a7ab0" if ratio <= figure.target else "#d1703c"
        parts.append(f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{escape(figure.work)}</text>')
        parts.append(f'<rect x="{left}" y="{y + 2}" width="{width:.0f}" height="16" fill="{colour}"/>')
        parts.append(f'<text x="{left + unit * 5 + 8}" y="{y + 14}">{ratio:.2f}×</text>')
        if figure.target:
            parts.append(f'<path d="M{left + unit * figure.target:.0f} {y}v20" stroke="black" stroke-width="2"/>')
    parts.append(f'<path d="M{left + unit} {step}V{height - step}" stroke="black" stroke-dasharray="3"/></svg>\n')
    return "\n".join(parts)
