"""The benchmark's tables."""

from collections.abc import Iterable
from statistics import geometric_mean

from bench.workloads import WORKLOADS

#: One workload's results: figure, then engine. Times are in seconds and memory in megabytes.
Figures = dict[str, dict[str, float]]

#: Speed-ups are over the fastest engine of each set, chosen per workload.
BASELINES = [["eager"], ["inductor"], ["eager", "inductor"], ["onnxruntime"]]

#: Dynamo's own memory is not the backend's doing.
MEMORY_BASELINE = "dynamo-eager"


def print_row(name: str, label: str, cells: Iterable[str]) -> None:
    print(f"{name:24}{label:34}" + "".join(f"{cell:>14}" for cell in cells), flush=True)


def format_time(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s "


def print_workload(name: str, figures: Figures) -> None:
    for index, (figure, values) in enumerate(figures.items()):
        show = "{:.0%}".format if figure.endswith("limit") else format_time
        show = "{:.0f} MB".format if figure == "memory" else show
        print_row("" if index else name, figure, map(show, values.values()))


def print_group(group: str, rows: list[Figures], engines: list[str]) -> None:
    for figure in (figure for figure in rows[0] if not figure.endswith("limit")):
        results = [row[figure] for row in rows]
        if figure == "memory":
            if MEMORY_BASELINE in engines:
                excess = (max(r[e] - r[MEMORY_BASELINE] for r in results) for e in engines)
                label = f"most memory above {MEMORY_BASELINE}"
                print_row(group, label, (f"{megabytes:+.0f} MB" for megabytes in excess))
            continue
        # Eager has no start-up to compare with.
        for baseline in BASELINES if figure == "steady" else [["inductor"]]:
            if not set(baseline) <= set(engines):
                continue
            speedups = [[min(r[b] for b in baseline) / r[e] for r in results] for e in engines]
            label = f"{figure} vs {baseline[0] if len(baseline) == 1 else 'the faster of both'}"
            print_row(group, label, (f"{geometric_mean(s):.2f}x" for s in speedups))
            if figure == "steady":
                print_row("", "  worst workload", (f"{min(s):.2f}x" for s in speedups))


def print_summary(results: dict[str, Figures], engines: list[str]) -> None:
    groups: dict[str, list[Figures]] = {}
    for name, figures in results.items():
        groups.setdefault(WORKLOADS[name].group, []).append(figures)
    print()
    print_row("group", "speed-up, geometric mean", engines)
    for group, rows in groups.items():
        print_group(group, rows, engines)
