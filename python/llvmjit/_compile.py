"""`llvmjit.compile`, and the markers that steer it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch

from ._extension import _C
from ._options import parse_options

F = TypeVar("F", bound=Callable[..., Any])

_BACKENDS = ("llvmjit", "eager")


def compile(
    fn: Any = None,
    *,
    backend: str = "llvmjit",
    fullgraph: bool = False,
    dynamic: bool | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Compile a function, a method or a module. Without `fn`, return a decorator that does.

    `backend="eager"` runs each captured graph operator by operator in LibTorch. With `fullgraph`,
    a graph break raises `GraphBreakError`. Sizes are symbolic from the start if `dynamic` is True,
    never if it is False, and by default once they have been seen to change.
    """
    if backend not in _BACKENDS:
        raise ValueError(
            f"llvmjit has no backend {backend!r}. The backends are: {', '.join(_BACKENDS)}."
        )
    if dynamic is not None and not isinstance(dynamic, bool):
        raise TypeError(f"`dynamic` takes True, False or None, not {dynamic!r}.")
    freeze = parse_options(options).freeze
    again = functools.partial(
        compile, backend=backend, fullgraph=fullgraph, dynamic=dynamic, options=options
    )
    if fn is None:
        return again
    if not callable(fn):
        raise TypeError(f"llvmjit.compile takes a function or a module, not {type(fn).__name__}.")

    def wrap(target: Any) -> Any:
        has_kernels = backend == "llvmjit"
        return _C.compile_function(target, bool(fullgraph), dynamic, has_kernels, freeze, None)

    if isinstance(fn, torch.nn.Module):
        return _twin_of(fn, wrap, again)
    return _name_after(wrap(fn), fn)


def _name_after(compiled: Any, fn: Any) -> Any:
    for name in functools.WRAPPER_ASSIGNMENTS:
        if hasattr(fn, name):
            setattr(compiled, name, getattr(fn, name))
    return compiled


def _twin_of(module: torch.nn.Module, wrap: Callable[[Any], Any], again: Callable[..., Any]) -> Any:
    """A module with the class and the very attributes of `module`, whose calls are compiled."""
    cls: Any = type(module)
    members = {
        "__call__": wrap(module),
        "forward": staticmethod(_name_after(wrap(module.forward), module.forward)),
        "__reduce_ex__": lambda self, protocol: (again, (module,)),
        "__module__": cls.__module__,
        "__qualname__": cls.__qualname__,
    }
    twin = object.__new__(type(cls)(cls.__name__, (cls,), members))
    object.__setattr__(twin, "__dict__", module.__dict__)
    return twin


def graph_break() -> None:
    """End the graph here. In code that is not compiled it does nothing."""


def disable(fn: F) -> F:
    """Keep `fn`, and all that it calls, uncompiled wherever it is called from."""

    @functools.wraps(fn)
    def uncompiled(*args: Any, **kwargs: Any) -> Any:
        return fn(*args, **kwargs)

    # The mark that `torch.compiler.disable` leaves, which both entry points honour.
    vars(uncompiled)["_torchdynamo_disable"] = True
    return uncompiled  # type: ignore[return-value]
