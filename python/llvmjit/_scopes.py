"""Leaves `no_grad`, `autocast` and `inference_mode` blocks when a graph raises.

Dynamo flattens a `with` block into a call that enters it and one that exits, so an exception
between them would leave the thread in that mode.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.amp import autocast_mode
from torch.autograd import grad_mode


class _Open(threading.local):
    def __init__(self) -> None:
        self.blocks: list[Any] = []


_open = _Open()


def enter_autocast(*args: Any) -> Any:
    _open.blocks.append(autocast_mode._enter_autocast(*args))
    return _open.blocks[-1]


def enter_inference_mode(mode: bool) -> Any:
    _open.blocks.append(grad_mode._enter_inference_mode(mode))
    return _open.blocks[-1]


def exit_autocast(block: Any) -> None:
    _forget(block)
    autocast_mode._exit_autocast(block)


def exit_inference_mode(block: Any) -> None:
    _forget(block)
    grad_mode._exit_inference_mode(block)


def _forget(block: Any) -> None:
    if block in _open.blocks:
        _open.blocks.remove(block)


_TRACKED: dict[Any, Callable[..., Any]] = {
    autocast_mode._enter_autocast: enter_autocast,
    autocast_mode._exit_autocast: exit_autocast,
    grad_mode._enter_inference_mode: enter_inference_mode,
    grad_mode._exit_inference_mode: exit_inference_mode,
}


def restores_grad_mode(graph: fx.Graph) -> bool:
    """Whether the graph, entered in the current grad mode, ends in it."""
    changes = graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
    return not changes or changes[-1].args[0] is torch.is_grad_enabled()


def compile_with_cleanup(
    module: fx.GraphModule, compile_module: Callable[[fx.GraphModule], Callable[..., Any]]
) -> Callable[..., Any]:
    graphs = [part.graph for part in module.modules() if isinstance(part, fx.GraphModule)]
    targets = (*_TRACKED, torch._C._set_grad_enabled)
    nodes = [node for graph in graphs for node in graph.nodes if node.target in targets]
    for node in nodes:
        node.target = _TRACKED.get(node.target, node.target)
    function = compile_module(module)
    if not nodes:
        return function
    restores = restores_grad_mode(module.graph)

    def run(*args: Any) -> Any:
        depth, had_gradients = len(_open.blocks), torch.is_grad_enabled()
        try:
            return function(*args)
        except BaseException:
            for block in reversed(_open.blocks[depth:]):
                block.__exit__(None, None, None)
            if restores:
                torch._C._set_grad_enabled(had_gradients)
            raise
        finally:
            del _open.blocks[depth:]

    return run
