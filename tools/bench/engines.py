"""The ways to run a workload. Adding an engine is adding a row to `ENGINES`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch


@dataclass(frozen=True)
class Engine:
    #: Called as `compile(function, dynamic=...)`.
    compile: Callable[..., Callable[..., Any]]
    #: Called after the runs. Exits if the engine silently took a slower path than its name says.
    audit: Callable[[], None] = lambda: None


def _audit_inductor() -> None:
    from torch._inductor.cpu_vec_isa import valid_vec_isa_list

    if not valid_vec_isa_list():
        raise SystemExit("Inductor made scalar code. With conda's torch, preload libsleef.so.")


def _compile_natively(function: Callable[..., Any], dynamic: bool) -> Any:
    # Imported late, so that the other engines' memory figures do not include it.
    import llvmjit

    return llvmjit.compile(function, dynamic=dynamic)


def _audit_llvmjit() -> None:
    import llvmjit

    stats = llvmjit.stats()
    if stats["fallbacks"] or not stats["graph_runs"]:
        raise SystemExit(f"llvmjit ran some of the workload uncompiled: {stats}")


ENGINES = {
    "eager": Engine(lambda function, dynamic: function),
    "dynamo-eager": Engine(partial(torch.compile, backend="eager")),
    "inductor": Engine(partial(torch.compile, backend="inductor"), _audit_inductor),
    "backend": Engine(partial(torch.compile, backend="llvmjit"), _audit_llvmjit),
    "native": Engine(_compile_natively, _audit_llvmjit),
}
