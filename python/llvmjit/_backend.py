"""The `torch.compile` backend: cuts Dynamo's graph into segments that can be compiled.

Most graphs are one segment. A segment ends at control flow, after an operator with side effects,
and around a node that acts on something other than tensors. Those nodes run in Python.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils.checkpoint import checkpoint

from ._extension import _C
from ._nodes import Role, classify
from ._options import Options, parse_options
from ._scopes import compile_with_cleanup
from ._segment import Segment

_NO_OVERRIDE = torch._C._disabled_torch_function_impl


def compile_graph(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Nothing is compiled yet: the example inputs may be fake, so the first call is recorded."""
    if mode not in (None, "default"):
        raise ValueError(f"llvmjit has no mode {mode!r}. The only valid mode is 'default'.")
    compile_one = functools.partial(_compile, options=parse_options(options))
    function = compile_with_cleanup(module, compile_one)
    return _without_overrides(function) if _has_inlined_overrides(example_inputs) else function


def _has_inlined_overrides(inputs: Sequence[Any]) -> bool:
    """Whether Dynamo has traced the `__torch_function__` of the subclasses into the graph."""
    overriding = [
        x
        for x in inputs
        if isinstance(x, torch.Tensor)
        and type(x) is not torch.Tensor
        and inspect.getattr_static(x, "__torch_function__") is not _NO_OVERRIDE
    ]
    return bool(overriding) and not any(map(is_traceable_wrapper_subclass, overriding))


def _without_overrides(function: Callable[..., Any]) -> Callable[..., Any]:
    """Later releases of Dynamo do this themselves. In 2.11 each override would apply twice."""

    def run(*args: Any) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args)

    return run


def _compile(module: fx.GraphModule, options: Options) -> Callable[..., Any]:
    roles = classify(module.graph)
    if Role.TRANSFORM in roles.values():
        whole = _stitch(module, {}, [], options)
        return _uncompiled(whole, "it uses a torch.func transform or forward-mode AD")
    returned: Any = module.graph.output_node().args[0]
    is_flat = isinstance(returned, tuple) and all(isinstance(value, fx.Node) for value in returned)
    runs = _find_runs(roles)
    if is_flat and [len(run) for run in runs] == [len(roles)]:
        inputs = module.graph.find_nodes(op="placeholder")
        return Segment(inputs, runs[0], returned, options).run
    return _stitch(module, roles, runs, options)


def _find_runs(roles: Mapping[fx.Node, Role]) -> list[list[fx.Node]]:
    runs: list[list[fx.Node]] = [[]]
    is_closing = False
    for node, role in roles.items():
        if role is Role.UNPACKS and not (runs[-1] and node.args[0] in runs[-1]):
            continue
        if role not in (Role.TRACED, Role.LAST, Role.UNPACKS):
            runs.append([])
            continue
        if is_closing and role is not Role.UNPACKS:
            runs.append([])
        is_closing = role is Role.LAST or (is_closing and role is Role.UNPACKS)
        runs[-1].append(node)
    return [run for run in runs if run]


def _stitch(
    module: fx.GraphModule,
    roles: Mapping[fx.Node, Role],
    runs: list[list[fx.Node]],
    options: Options,
) -> Callable[..., Any]:
    """A function that calls the segments and runs the other nodes itself."""
    graph = fx.Graph()
    values: dict[fx.Node, fx.Node] = {}
    run_ending_at = {run[-1]: run for run in runs}
    in_runs = {node for run in runs for node in run}
    callables: dict[str, Any] = {}

    def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Any = None) -> fx.Node:
        name = f"piece_{len(callables)}"
        callables[name] = function
        return graph.call_function(operator.call, (graph.get_attr(name), *args), kwargs)

    for node in module.graph.nodes:
        if run := run_ending_at.get(node):
            members = set(run)
            used = (source for member in run for source in member.all_input_nodes)
            inputs = [source for source in dict.fromkeys(used) if source not in members]
            outputs = [member for member in run if not members.issuperset(member.users)]
            segment = Segment(inputs, run, outputs, options)
            results = call(segment.run, tuple(values[source] for source in inputs))
            for number, output in enumerate(outputs):
                values[output] = graph.call_function(operator.getitem, (results, number))
        elif node in in_runs:
            continue
        elif roles.get(node) in (Role.CONTROL, Role.OPAQUE):
            function, args = _replace_higher_order(module, node, options)
            values[node] = call(function, *fx.map_arg((args, node.kwargs), values.__getitem__))
        else:
            values[node] = graph.node_copy(node, values.__getitem__)
            if node.op in ("get_attr", "call_module"):
                callables[node.target] = operator.attrgetter(node.target)(module)
    for _ in runs[1:]:
        _C.count_graph_break()
    return fx.GraphModule(callables, graph).forward


def _replace_higher_order(
    module: fx.GraphModule, node: fx.Node, options: Options
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """What to call in place of a higher-order operator, and with which arguments."""
    target: Any = node.target
    args: tuple[Any, ...] = node.args

    def compile_body(body: fx.Node) -> Callable[..., Any]:
        return _compile(operator.attrgetter(str(body.target))(module), options)

    if target is torch.ops.higher_order.cond:
        on_true, on_false = map(compile_body, args[1:3])
        return lambda test, operands: (on_true if test else on_false)(*operands), (args[0], args[3])
    if target is torch.ops.higher_order.while_loop:
        test, body = map(compile_body, args[:2])

        def loop(carried: Sequence[Any], fixed: Sequence[Any]) -> tuple[Any, ...]:
            first = carried
            while test(*carried, *fixed):
                carried = body(*carried, *fixed)
            # As in eager, the results never alias the inputs.
            fresh = (x.clone() if isinstance(x, torch.Tensor) else x for x in carried)
            return tuple(fresh if carried is first else carried)

        return loop, args[2:]
    if target.name() == "tag_activation_checkpoint":
        # Dynamo may be on again by the time that the backward pass calls the body.
        forward = torch.compiler.disable(compile_body(args[0]))
        context_fn = operator.attrgetter(args[0].target)(module).meta.get("_checkpoint_context_fn")

        def recompute(*operands: Any, **settings: Any) -> Any:
            if not torch.is_grad_enabled():
                return forward(*operands)
            if context_fn:
                settings["context_fn"] = context_fn
            return checkpoint(forward, *operands, **settings)

        return recompute, args[1:]
    # These only add to autograd's graph, between two of ours.
    if target.name() in ("autograd_function_apply", "register_hook"):
        return target, args
    return _uncompiled(target, f"it uses the higher-order operator {target.name()}"), args


def _uncompiled(function: Callable[..., Any], reason: str) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        _C.count_fallback(f"a graph runs uncompiled because {reason}")
        return function(*args, **kwargs)

    return run
