"""Loads the native extension, which works only with the torch release that it was built for."""

import importlib
from typing import Any

import torch

from ._built_for import TORCH_VERSION


def _release(version: str) -> str:
    """`2.11.0` for `2.11.0+cpu`: the CPU and CUDA builds of a release have one interface."""
    return version.partition("+")[0]


if _release(torch.__version__) != _release(TORCH_VERSION):
    raise ImportError(
        f"llvmjit was built for torch {_release(TORCH_VERSION)}, but torch {torch.__version__} is "
        f"installed. Either run `pip install torch=={_release(TORCH_VERSION)}`, or rebuild llvmjit "
        "for this torch: `pip install --force-reinstall --no-deps --no-cache-dir <llvmjit source>`."
    )

_C: Any = importlib.import_module("llvmjit._C")
