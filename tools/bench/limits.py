"""The least time that this machine could take for a model."""

import functools
import json
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

PROGRAM = Path(__file__).parents[2] / "build" / "bin" / "machine-limits"


@functools.cache
def measure_limits() -> dict[str, float]:
    """Float32 operations a second, and bytes read from memory a second."""
    return dict(json.loads(subprocess.check_output([PROGRAM, str(torch.get_num_threads())])))


class _WeightCounter(TorchDispatchMode):
    """Notes the parameters that operators read whole."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[int, int] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.ops.aten.embedding.default:
            self.sizes |= {id(x): x.nbytes for x in args if isinstance(x, torch.nn.Parameter)}
        return func(*args, **(kwargs or {}))


def count_needs(program: Callable[..., Any], arguments: Any) -> dict[str, float]:
    """The operations in one call's products and convolutions, and the bytes of its weights."""
    with FlopCounterMode(display=False) as operations, _WeightCounter() as weights:
        program(*arguments)
    return {"flops": operations.get_total_flops(), "bytes": sum(weights.sizes.values())}


def find_floor(needs: dict[str, float]) -> tuple[float, str]:
    """The seconds that the tighter limit allows, and its name."""
    limits = measure_limits()
    return max(
        (needs["flops"] / limits["flops"], "FLOP"), (needs["bytes"] / limits["bytes"], "bandwidth")
    )
