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
    #: Whether it runs unless `--engines` says otherwise.
    is_default: bool = True


def _audit_inductor() -> None:
    from torch._inductor.cpu_vec_isa import valid_vec_isa_list

    if not valid_vec_isa_list():
        raise SystemExit("Inductor made scalar code. With conda's torch, preload libsleef.so.")


def _compile_frozen_inductor(function: Callable[..., Any], dynamic: bool | None) -> Any:
    return torch.compile(function, dynamic=dynamic, options={"freezing": True, "cpp_wrapper": True})


def _compile_for_onnx_runtime(function: Callable[..., Any], dynamic: bool | None) -> Any:
    """For one result and fixed sizes. The first call exports the function."""
    import onnxruntime

    class Wrapper(torch.nn.Module):
        def forward(self, *arguments: torch.Tensor) -> Any:
            return function(*arguments)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Or its threads would spin through the next engine's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session: Any = None
    names: list[str] = []

    def run(*arguments: torch.Tensor) -> torch.Tensor:
        nonlocal session
        if session is None:
            exported: Any = torch.onnx.export(Wrapper().eval(), arguments, verbose=False)
            session = onnxruntime.InferenceSession(
                exported.model_proto.SerializeToString(), options
            )
            names.extend(given.name for given in session.get_inputs())
        inputs = {name: x.numpy() for name, x in zip(names, arguments, strict=True)}
        return torch.from_numpy(session.run(None, inputs)[0])

    return run


def _compile_natively(
    function: Callable[..., Any], dynamic: bool | None, freeze: bool = False
) -> Any:
    # Imported late, so that the other engines' memory figures do not include it.
    import llvmjit

    return llvmjit.compile(function, dynamic=dynamic, options={"freeze": freeze})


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
    "native-frozen": Engine(partial(_compile_natively, freeze=True), _audit_llvmjit, False),
    "inductor-frozen": Engine(_compile_frozen_inductor, _audit_inductor, False),
    "onnxruntime": Engine(_compile_for_onnx_runtime, is_default=False),
}
