"""Activation checkpointing inside compiled code: PyTorch's own, around a compiled body."""

import functools
import inspect
import operator
import weakref
from collections.abc import Callable
from typing import Any

import torch.utils.checkpoint

from ._extension import _C

CHECKPOINT_OPTIONS = frozenset(
    "use_reentrant preserve_rng_state context_fn determinism_check debug early_stop "
    "respect_saved_tensors_hooks".split()
)

# By the code or the class of a body, and then by settings: a compiled `operator.call`. Bodies are
# often new closures, and equal layers share one trace.
_callers: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()


def _kind_of(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    if inspect.ismethod(function):
        return type(function.__self__)
    return function.__code__ if inspect.isfunction(function) else type(function)


def checkpoint_compiled(
    settings: tuple[bool | None, bool], function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """`settings` are `dynamic`, and whether kernels are generated."""
    callers = _callers.setdefault(_kind_of(function), {})
    if settings not in callers:
        callers[settings] = _C.compile_function(operator.call, False, *settings, False, None)
    body = functools.partial(callers[settings], function)
    return torch.utils.checkpoint.checkpoint(body, *args, **kwargs)
