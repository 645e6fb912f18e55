"""What the nodes of a Dynamo graph are to the recorder."""

import enum
import operator
import re
from typing import Any

import torch
from torch import fx

from ._protocols.pytorch import AUTOGRAD_METHODS
from ._scopes import enter_autocast, exit_autocast, restores_grad_mode


class Role(enum.Enum):
    TRACED = enum.auto()
    # Traced, but with side effects, so that nothing that can fail may follow it in a segment.
    LAST = enum.auto()
    # Takes an element of a tuple or list, and goes where its source goes.
    UNPACKS = enum.auto()
    # Runs in Python, between segments.
    PYTHON = enum.auto()
    # A higher-order operator whose bodies are compiled, and one that runs uncompiled.
    CONTROL = enum.auto()
    OPAQUE = enum.auto()
    # Changes what the tensors of the whole graph are.
    TRANSFORM = enum.auto()


_COMPILED_BODIES = ("cond", "while_loop", "tag_activation_checkpoint")
_SCOPES = (torch._C._set_grad_enabled, enter_autocast, exit_autocast)

# These return None and run no operator, but guards, or nothing at all, repeat what they do.
EFFECTLESS = (
    *_SCOPES,
    torch._assert,
    torch._check,
    torch._C._log_api_usage_once,
    torch.ops.aten._assert_scalar.default,
    # It does nothing if the index selects no element.
    operator.setitem,
)


def example_of(node: fx.Node) -> Any:
    return node.meta.get("example_value", node.meta.get("val"))


def source_of(node: fx.Node) -> tuple[str, int]:
    """The innermost file and line of the user's code that made `node`."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    file, line = frames[-1] if frames else ("<graph>", 0)
    return file.encode(errors="backslashreplace").decode(), int(line)


def classify(graph: fx.Graph) -> dict[fx.Node, Role]:
    """The role of each node but the placeholders and the output, in order."""
    roles = {
        node: _role_of(node) for node in graph.nodes if node.op not in ("placeholder", "output")
    }
    # A segment may change grad mode or autocast only if it changes them back.
    scopes = [node for node in roles if node.target in _SCOPES]
    targets = [node.target for node in scopes]
    closes_autocast = targets.count(enter_autocast) == targets.count(exit_autocast)
    is_balanced = closes_autocast and restores_grad_mode(graph)
    if not is_balanced or not {Role.TRACED, Role.UNPACKS}.issuperset(roles.values()):
        roles.update(dict.fromkeys(scopes, Role.PYTHON))
    return roles


def _role_of(node: fx.Node) -> Role:
    target = node.target
    if node.op in ("get_attr", "call_module"):
        return Role.PYTHON
    if isinstance(target, torch._ops.HigherOrderOperator):
        return Role.CONTROL if target.name() in _COMPILED_BODIES else Role.OPAQUE
    module = getattr(target, "__module__", None) or ""
    if "functorch" in module or "dual" in getattr(target, "__name__", ""):
        return Role.TRANSFORM
    if target in EFFECTLESS:
        return Role.TRACED
    if target is operator.getitem and isinstance(source := node.args[0], fx.Node):
        example = example_of(source)
        if example is None or isinstance(example, tuple | list):
            return Role.UNPACKS
    if module.endswith("profiler") or (example_of(node) is None and not _takes_tensors(node)):
        return Role.PYTHON
    if _belongs_to_autograd(node):
        return Role.PYTHON
    if not _has_effects(target):
        return Role.TRACED
    # A graph that needs gradients may have to run again, so it can hold no effects.
    return Role.PYTHON if _needs_gradients(node.graph) else Role.LAST


def _tracks_gradients(node: fx.Node) -> bool:
    examples = torch.utils._pytree.tree_leaves(example_of(node))
    return any(isinstance(x, torch.Tensor) and x.requires_grad for x in examples)


def _needs_gradients(graph: fx.Graph) -> bool:
    return any(_tracks_gradients(node) for node in graph.nodes if node.op != "placeholder")


def _belongs_to_autograd(node: fx.Node) -> bool:
    """Whether it makes a leaf, acts on autograd's graph, or has a formula that the user wrote."""
    target = node.target
    if node.kwargs.get("requires_grad") or (
        node.op == "call_method" and target in AUTOGRAD_METHODS
    ):
        return True
    if target in (torch.autograd.grad, torch.autograd.backward):
        return True
    return _namespace_of(target) not in (None, "aten") and _tracks_gradients(node)


def _namespace_of(target: Any) -> str | None:
    if isinstance(target, torch._ops.OpOverloadPacket):
        return target._qualified_op_name.partition("::")[0]
    return target.namespace if isinstance(target, torch._ops.OpOverload) else None


def _takes_tensors(node: fx.Node) -> bool:
    return any(example_of(source) is not None for source in node.all_input_nodes)


def _has_effects(target: Any) -> bool:
    if isinstance(target, torch._ops.OpOverloadPacket):
        return any(_has_effects(getattr(target, name)) for name in target.overloads())
    if not isinstance(target, torch._ops.OpOverload) or target.namespace == "aten":
        return False
    return "c10d" in target.namespace or target._schema.is_mutable or not target._schema.returns
