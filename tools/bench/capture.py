"""What native capture costs: guards at each call, and start-up as a program grows."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor, nn

import llvmjit
from bench.report import format_time, print_row

SMALL, LARGE = 100, 1000


def time_guards() -> float:
    """One call of BERT-base whose result is unused, which leaves only its guards to run."""
    model = transformers.BertModel(transformers.BertConfig()).eval()

    def discard(ids: Tensor) -> None:
        model(ids)

    compiled, ids = llvmjit.compile(discard, fullgraph=True), torch.randint(1000, (1, 128))
    compiled(ids)
    rounds = []
    for _ in range(25):
        start = time.perf_counter()
        for _ in range(200):
            compiled(ids)
        rounds.append((time.perf_counter() - start) / 200)
    return statistics.median(rounds)


def stack_layers(count: int) -> Callable[[Tensor], Any]:
    layers = (nn.Sequential(nn.Linear(32, 32), nn.LayerNorm(32), nn.GELU()) for _ in range(count))
    return nn.Sequential(*layers).eval()


def chain_operators(count: int) -> Callable[[Tensor], Any]:
    """Straight-line code in which no two steps are alike."""
    steps = (f"    x = (x * {1 + step / 1e4} + {step}).sin()" for step in range(count))
    scope: dict[str, Any] = {}
    exec("\n".join(["def chain(x):", *steps, "    return x"]), scope)
    return scope["chain"]


def time_cold_start(program: Callable[[Tensor], Any]) -> float:
    times = []
    for _ in range(3):
        llvmjit.reset()
        with tempfile.TemporaryDirectory() as os.environ["LLVMJIT_CACHE_DIR"]:
            start = time.perf_counter()
            llvmjit.compile(program, fullgraph=True)(torch.randn(4, 32))
            times.append(time.perf_counter() - start)
    return min(times)


@torch.no_grad()
def main() -> None:
    print_row("bert_base", "guards", [format_time(time_guards())])
    print_row("", "", [str(SMALL), str(LARGE), "ratio"])
    for build in (stack_layers, chain_operators):
        small, large = (time_cold_start(build(count)) for count in (SMALL, LARGE))
        cells = [format_time(small), format_time(large), f"{large / small:.1f}x"]
        print_row(build.__name__, "capture and compile", cells)
