"""A JIT compiler for PyTorch. Call `llvmjit.compile`, or `torch.compile(backend="llvmjit")`."""

from typing import Any

from ._compile import compile, disable, graph_break
from ._errors import GraphBreakError
from ._explain import Explanation, explain
from ._extension import _C

__all__ = [
    "Explanation",
    "GraphBreakError",
    "compile",
    "disable",
    "explain",
    "graph_break",
    "reset",
    "stats",
]


def stats() -> dict[str, Any]:
    """Counts for the whole process, since the last `reset()`.

    `graphs` compiled or loaded, `graph_runs` of native code, `graph_breaks`, `fallbacks` (calls
    that ran uncompiled), `kernels`, `cache_hits` (graphs that needed no code generated), and
    `library_ops` (by operator name, the call sites left to LibTorch).
    """
    return _C.stats()


def reset() -> None:
    """Drop all compiled code and zero the counts. The disk cache stays."""
    _C.reset()
