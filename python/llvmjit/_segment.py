"""A straight run of FX nodes: recorded by its first call, native code from its second."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from ._errors import warn_of_internal_error
from ._extension import _C
from ._nodes import EFFECTLESS, example_of, source_of
from ._options import Options

# Recordings of one segment, for calls that differ in ways that Dynamo's guards let through.
MAX_VARIANTS = 16


class Segment:
    def __init__(
        self,
        inputs: Sequence[fx.Node],
        nodes: Sequence[fx.Node],
        outputs: Sequence[fx.Node],
        options: Options,
    ) -> None:
        # Dynamo may clear the nodes' metadata once the backend has returned.
        self._inputs = {node: _describe(example_of(node)) for node in inputs}
        self._nodes = {node: source_of(node) for node in nodes}
        self._outputs = outputs
        self._options = options
        self._variants = _C.Variants()
        self._failure: str | None = None

    def run(self, *args: Any) -> Any:
        results = self._variants.run(args)
        return results if type(results) is tuple else self._miss(results, args)

    def _miss(self, miss: Any, args: tuple[Any, ...]) -> Any:
        if miss == _C.Miss.RAISES:
            return self._uncompiled(*args)
        if miss == _C.Miss.OVERLAP:
            reason = "it writes to an argument that shares memory with another"
        elif len(self._variants) >= MAX_VARIANTS:
            reason = f"it has been compiled {MAX_VARIANTS} times already"
        else:
            reason = self._failure or _C.recording_obstacle()
        if not reason:
            return self._record(args)
        self._count_fallback(reason)
        return self._uncompiled(*args)

    @functools.cached_property
    def _uncompiled(self) -> Callable[..., Any]:
        graph = fx.Graph()
        values = {source: graph.placeholder(source.name) for source in self._inputs}
        for node in self._nodes:
            values[node] = graph.node_copy(node, values.__getitem__)
        graph.output(tuple(values[output] for output in self._outputs))
        return fx.GraphModule({}, graph).forward

    def _where(self) -> str:
        return "the graph at {}:{}".format(*next(iter(self._nodes.values())))

    def _count_fallback(self, reason: str) -> None:
        _C.count_fallback(f"{self._where()} runs uncompiled because {reason}")

    def _record(self, args: tuple[Any, ...]) -> Any:
        if self._variants:
            _C.log_recompile(f"{self._where()} is recorded again: no variant fits this call")
        recorder = _C.Recorder(self._options.freeze)
        stand_ins = recorder.add_arguments(args, list(self._inputs.values()))
        values = dict(zip(self._inputs, stand_ins, strict=True))
        del stand_ins
        last_users = {source: node for node in self._nodes for source in node.all_input_nodes}
        last_users.update({output: output for output in self._outputs})
        for node, (file, line) in self._nodes.items():
            function = node.target
            if node.op == "call_method":
                function = functools.partial(_call_method, str(node.target))
            elif function is torch.ops.aten._assert_scalar.default:
                function = _assert_by_guard
            node_args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            effectless = node.target in EFFECTLESS
            values[node] = recorder.call(function, node_args, kwargs, file, line, effectless)
            # Free each tensor when eager would.
            del node_args, kwargs
            for source in node.all_input_nodes:
                if last_users[source] is node:
                    del values[source]

        traced = tuple(values[output] for output in self._outputs)
        results = recorder.unwrap(traced)
        if compiled := recorder.finish(traced):
            self._variants.add(compiled)
        else:
            self._failure = recorder.failure
            self._count_fallback(recorder.failure)
            if recorder.failed_internally:
                warn_of_internal_error(f"{self._where()}: {recorder.failure}")
        return results


def _describe(example: Any) -> tuple[list[str | None], bool]:
    """The names of the symbolic sizes of a tensor, or of an integer, and whether strides vary."""

    def name(number: Any) -> str | None:
        is_symbolic = isinstance(number, torch.SymInt) and not number.node.expr.is_number
        return str(number) if is_symbolic else None

    if (
        isinstance(example, torch.Tensor)
        and example.layout == torch.strided
        and not example.is_nested
    ):
        return [name(size) for size in example.shape], any(map(name, example.stride()))
    return [name(example)], False


def _call_method(name: str, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(receiver, name)(*args, **kwargs)


def _assert_by_guard(condition: Any, message: str) -> None:
    """Testing a symbolic condition guards it, which leaves nothing to call at run time."""
    if not condition:
        torch.ops.aten._assert_scalar.default(False, message)
