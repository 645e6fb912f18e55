"""Greedy `generate` on pretrained models, with `forward` compiled by each engine."""

import copy
import statistics
import sys
import time

import torch

from bench import report
from bench.engines import ENGINES

MODELS = ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
PROMPT = "The history of the printing press begins in the"
TOKENS = 64
WARM_UP_ROUNDS, ROUNDS = 2, 5


def measure(name: str, engines: list[str]) -> list[float]:
    """Each engine's tokens a second, having checked that they are eager's tokens."""
    import transformers

    prompt = transformers.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")
    eager = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    settings = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "do_sample": False}
    expected = eager.generate(**prompt, **settings)
    models = {engine: copy.deepcopy(eager) for engine in engines}
    for engine, model in models.items():
        model.forward = ENGINES[engine].compile(model.forward, dynamic=None)
    times: dict[str, list[float]] = {engine: [] for engine in engines}
    for _ in range(WARM_UP_ROUNDS + ROUNDS):
        for engine, model in models.items():
            start = time.perf_counter()
            tokens = model.generate(**prompt, **settings)
            times[engine].append(time.perf_counter() - start)
            if not torch.equal(tokens, expected):
                sys.exit(f"{engine} gives other tokens than eager for {name}")
    for engine in engines:
        ENGINES[engine].audit()
    return [TOKENS / statistics.median(times[engine][WARM_UP_ROUNDS:]) for engine in engines]


def main(engines: list[str]) -> None:
    report.print_row("model", "figure", engines)
    for name in MODELS:
        rates = (f"{rate:.1f}" for rate in measure(name, engines))
        report.print_row(name.split("/")[1], "tokens a second", rates)
