"""Take one measurement in this process, and print it as a line of JSON.

Usage: python -m bench.measure start|steady|needs WORKLOAD ENGINE...
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import bench.training  # noqa: F401
from bench.engines import ENGINES
from bench.limits import count_needs
from bench.workloads import WORKLOADS, Arguments, Workload

STARTUP_PASSES = 3
DYNAMIC_SHAPES = 5
ROUNDS = 15
SECONDS_PER_TURN = 0.04

#: The largest error allowed, as a share of the norm of eager's result.
TOLERANCES = {torch.bfloat16: 1e-2, torch.float16: 2e-3, torch.float32: 1e-4, torch.float64: 1e-10}


def draw_calls(workload: Workload, draw: Callable[[], Arguments]) -> list[Arguments]:
    return [draw() for _ in range(DYNAMIC_SHAPES if workload.dynamic else 1)]


def time_passes(function: Callable[..., Any], calls: list[Arguments], passes: int) -> float:
    """Return the mean seconds per call."""
    schedule = calls * passes
    start = time.perf_counter()
    for arguments in schedule:
        function(*arguments)
    return (time.perf_counter() - start) / len(schedule)


def read_peak_megabytes() -> float:
    # `ru_maxrss` would not do: it starts from the size of the parent process.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def require_same(engine: str, actual: Any, expected: Any) -> None:
    for got, want in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            sys.exit(f"{engine} gave {got.dtype} {got.shape}, eager {want.dtype} {want.shape}")
        error, norm = (got.double() - want.double()).norm(), want.double().norm()
        if not error <= TOLERANCES.get(want.dtype, 0) * norm:
            sys.exit(f"{engine} differs from eager by {error / norm:.1e}")


def measure_start(workload: Workload, engine: str) -> dict[str, float]:
    """Time compilation and the first calls, with the imports that they cause."""
    program, draw = workload.build()
    calls = draw_calls(workload, draw)
    start = time.perf_counter()
    compiled = ENGINES[engine].compile(program, dynamic=workload.dynamic)
    time_passes(compiled, calls, STARTUP_PASSES)
    return {"seconds": time.perf_counter() - start, "megabytes": read_peak_megabytes()}


def measure_steady(workload: Workload, *engines: str) -> dict[str, float]:
    """Return each engine's median seconds per call, having checked its results on new inputs."""
    program, draw = workload.build()
    calls = draw_calls(workload, draw)
    compiled, passes = {}, {}
    for engine in engines:
        compiled[engine] = ENGINES[engine].compile(program, dynamic=workload.dynamic)
        time_passes(compiled[engine], calls, STARTUP_PASSES)
        seconds_per_pass = time_passes(compiled[engine], calls, 3) * len(calls)
        passes[engine] = max(2, round(SECONDS_PER_TURN / seconds_per_pass))

    # The engines take turns, so that a change in the machine's load reaches them all alike.
    rounds = [
        {engine: time_passes(compiled[engine], calls, passes[engine]) for engine in engines}
        for _ in range(ROUNDS)
    ]

    for arguments in draw_calls(workload, draw):
        expected = program(*(argument.clone() for argument in arguments))
        for engine in engines:
            actual = compiled[engine](*(argument.clone() for argument in arguments))
            require_same(engine, actual, expected)
    for engine in engines:
        ENGINES[engine].audit()
    return {engine: statistics.median(times[engine] for times in rounds) for engine in engines}


def measure_needs(workload: Workload) -> dict[str, float]:
    program, draw = workload.build()
    return count_needs(program, draw())


def main() -> None:
    kind, name, *engines = sys.argv[1:]
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    measures: dict[str, Callable[..., dict[str, float]]] = {
        "start": measure_start,
        "steady": measure_steady,
        "needs": measure_needs,
    }
    print(json.dumps(measures[kind](WORKLOADS[name], *engines)))


if __name__ == "__main__":
    main()
