"""The training workloads, and the figures of peak memory and of optimizer steps."""

import itertools
import statistics
import timeit
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn, randint, randn

from bench.workloads import Arguments, Program, workload

Task = tuple[nn.Module, Callable[..., Tensor], Callable[[], Arguments]]


def _classifier(model: nn.Module, *sizes: int) -> Task:
    def loss(x: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(model(x), labels)

    return model, loss, lambda: (randn(sizes), randint(10, sizes[:1]))


def _mlp() -> Task:
    layers = nn.Linear(48, 96), nn.SiLU(), nn.LayerNorm(96), nn.Linear(96, 10)
    return _classifier(nn.Sequential(*layers), 64, 48)


def _convnet() -> Task:
    model = nn.Sequential()
    for inputs, outputs in ((3, 32), (32, 64), (64, 64)):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        model.extend([convolution, nn.BatchNorm2d(outputs), nn.SiLU(), nn.AvgPool2d(2)])
    model.extend([nn.Flatten(), nn.Linear(64 * 16, 10)])
    return _classifier(model, 32, 3, 32, 32)


def _gpt() -> Task:
    import transformers

    config = transformers.GPT2Config(
        n_layer=2,
        n_embd=96,
        n_head=3,
        vocab_size=256,
        use_cache=False,
        activation_function="gelu",
        attn_pdrop=0,
        resid_pdrop=0,
        embd_pdrop=0,
    )
    model = transformers.GPT2LMHeadModel(config)
    return model, lambda ids: model(ids, labels=ids).loss, lambda: (randint(256, (16, 64)),)


def _llama() -> Task:
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=1000,
        hidden_size=192,
        intermediate_size=512,
        num_hidden_layers=3,
        num_attention_heads=6,
        use_cache=False,
    )
    model = transformers.LlamaForCausalLM(config)
    return model, lambda ids: model(ids, labels=ids).loss, lambda: (randint(1000, (6, 96)),)


def _with_backward(task: Task) -> Program:
    model, loss, draw = task
    first = next(model.parameters())

    def run(*arguments: Tensor) -> Any:
        with torch.enable_grad():
            value = loss(*arguments)
        value.backward()
        gradient = first.grad
        model.zero_grad()
        return value.detach(), gradient

    return run, draw


@workload("training")
def train_small_mlp() -> Program:
    return _with_backward(_mlp())


@workload("training")
def train_convnet() -> Program:
    return _with_backward(_convnet())


@workload("training")
def train_small_gpt() -> Program:
    return _with_backward(_gpt())


@workload("training")
def train_llama() -> Program:
    return _with_backward(_llama())


def peak_megabytes(step: Callable[[], Any]) -> float:
    """The most tensor memory that `step` holds at once, beyond what there was before."""
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    results: Any = profile.profiler
    events = [event for event in results.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return max(itertools.accumulate(changes)) / 2**20


def _report_memory(name: str, task: Task, jit: Callable[[Any], Any]) -> None:
    model, loss, draw = task
    arguments = draw()

    def measure(function: Callable[..., Tensor]) -> float:
        model.zero_grad()
        return peak_megabytes(lambda: function(*arguments).backward())

    compiled = jit(loss)
    eager, first, _, later = map(measure, (loss, compiled, compiled, compiled))
    print(f"{name}: peak MB: eager {eager:.1f}, recording call {first:.1f}, later {later:.1f}")


def _report_adamw(name: str, model: nn.Module, jit: Callable[[Any], Any]) -> None:
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    steps = {
        "eager": torch.optim.AdamW(model.parameters()).step,
        "fused": torch.optim.AdamW(model.parameters(), fused=True).step,
        "native": jit(torch.optim.AdamW(model.parameters()).step),
    }
    rounds = [
        {key: timeit.timeit(step, number=10) / 10 for key, step in steps.items()} for _ in range(21)
    ]
    times = (f"{key} {statistics.median(r[key] for r in rounds) * 1e6:.0f}" for key in steps)
    print(f"{name}: microseconds for an AdamW step: {', '.join(times)}")


def main() -> None:
    import llvmjit

    for name, build in (("mlp", _mlp), ("convnet", _convnet), ("gpt", _gpt), ("llama", _llama)):
        _report_memory(name, build(), llvmjit.compile)
        _report_adamw(name, build()[0], llvmjit.compile)
    _report_adamw("one matrix of 16M", nn.Linear(4096, 4096, bias=False), llvmjit.compile)
