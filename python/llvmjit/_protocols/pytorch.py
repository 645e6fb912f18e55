"""What the tracer knows of PyTorch's Python interface."""

import contextvars
import operator
import re
import types
from collections.abc import Iterator
from typing import Any

import torch

from . import training
from .containers import _first_size

_NAMESPACES = (
    torch._C._VariableFunctions,
    torch._C._nn,
    *(getattr(torch._C, name) for name in ("_linalg", "_special", "_fft")),
)

# What is called whole, on traced tensors, with the recorder watching.
TORCH_BUILTINS = frozenset(
    function
    for namespace in _NAMESPACES
    for name in dir(namespace)
    if not name.endswith("__")
    and isinstance(function := getattr(namespace, name), types.BuiltinFunctionType)
)
TORCH_MODULES = frozenset({"torch.nn.functional", "torch.functional", "torch._tensor"})
OPERATOR_TYPES = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)

# Functions and methods that end a trace, by name.
TENSOR_READERS = frozenset(
    "tolist numpy data_ptr const_data_ptr storage untyped_storage equal allclose is_nonzero item "
    "__bool__ __int__ __float__ __index__ __complex__ __array__ __format__ __repr__ __contains__ "
    "__deepcopy__ __reduce_ex__ __dlpack__".split()
)
AUTOGRAD_METHODS = frozenset(
    "backward register_hook retain_grad requires_grad_ detach_ as_subclass _make_subclass _is_view "
    "share_memory_ register_post_accumulate_grad_hook".split()
)

# Attributes of a tensor that the graph's own guards cover, and those that are guarded by value.
TENSOR_ATTRIBUTES = frozenset(
    "shape ndim dtype device layout requires_grad itemsize nbytes data T mT H mH real imag is_cpu "
    "is_cuda is_xpu is_mps is_xla is_meta is_sparse is_sparse_csr is_mkldnn is_nested "
    "is_quantized".split()
)
AUTOGRAD_ATTRIBUTES = frozenset({"grad", "grad_fn", "is_leaf"})

kind_of_tensor = operator.attrgetter("is_cpu", "layout")
get_variable = contextvars.ContextVar.get

# By the name of a function written in C, or of the class whose method it is; the first match.
_SETTINGS = [
    (re.compile(pattern), role)
    for pattern, role in [
        ("_InferenceMode", "seam"),
        ("_log_api_usage_once", "ignored"),
        ("_has_torch_function.*", "overrides"),
        ("autocast_decrement_nesting", "leave autocast"),
        (
            "_set_grad_enabled|set_autocast_.*|autocast_increment_nesting|clear_autocast_cache",
            "write",
        ),
        ("DisableTorchFunction.*|_saved_tensors_hooks_(enable|disable)", "write"),
        ("(?!.*(rng|random|seed|stream|time|memory|stack_at))_?(is|get|has|are|len)_.*", "read"),
        ("_saved_tensors_hooks_(is|get)_.*|_cuda_getDeviceCount|ProcessGroup.(rank|size)", "read"),
    ]
]


def role_of_setting(callee: Any, first: Any) -> str | None:
    """What the tracer does with a call that reads or changes a setting; None for other calls."""
    owner = getattr(callee, "__objclass__", None)
    if owner is contextvars.ContextVar:
        return "variable"
    module = (owner or callee).__module__ or ""
    if not module.startswith("torch"):
        return None
    name = (owner or callee).__name__
    cls = type(first).__name__
    if name in ("__enter__", "__exit__"):
        name = cls
    elif cls == "ProcessGroup":
        name = f"{cls}.{name}"
    return next((role for pattern, role in _SETTINGS if pattern.fullmatch(name)), None)


def readers_of_setting(callee: Any, first: Any) -> tuple[Any, ...]:
    """The functions whose answers a call with the role "write" changes."""
    if type(first).__name__.startswith("DisableTorchFunction"):
        return torch._C._is_torch_function_enabled, torch._C._is_torch_function_all_disabled
    if callee.__name__.startswith("_saved_tensors_hooks"):
        return (vars(torch._C._autograd)["_saved_tensors_hooks_is_enabled"],)
    return (torch.is_grad_enabled,) if callee is torch._C._set_grad_enabled else ()


def read_element(tensor: torch.Tensor, wants_truth: bool) -> Any:
    if wants_truth and tensor.dtype is not torch.bool:
        tensor = tensor != 0
    return (tensor.long() if tensor.dtype is torch.bool else tensor).item()


def choose_branch(predicate: Any) -> bool:
    """The truth of a predicate of structured control flow, where a new graph is no break."""
    return bool(predicate)


def _cond(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
    return (true_fn if choose_branch(pred) else false_fn)(*operands)


def _while_loop(cond_fn: Any, body_fn: Any, carried_inputs: Any) -> Any:
    carried = carried_inputs
    while choose_branch(cond_fn(*carried)):
        carried = body_fn(*carried)
    if carried is carried_inputs:
        return tuple(x.clone() if isinstance(x, torch.Tensor) else x for x in carried)
    return carried


def _check(error: Any, condition: Any, message: Any) -> None:
    if not condition:
        raise error("Expected cond to be True, but got False." if message is None else message())


def _rows(tensor: Any) -> Iterator[Any]:
    if tensor.dim() == 0:
        raise TypeError("iteration over a 0-d tensor")
    return iter(tensor.unbind(0))


def _address(tensor: Any) -> int:
    return id(tensor)


def _skip_tag(tracker: Any, module: Any) -> None:
    """Once Dynamo has run, it tags each new module for its own use."""


# By the module and qualified name of the Python function that each stands for.
REPLACEMENTS = {
    "torch._higher_order_ops.cond.cond": _cond,
    "torch._higher_order_ops.while_loop.while_loop": _while_loop,
    "torch._check_with": _check,
    "torch._dynamo.mutation_guard.GenerationTracker.tag": _skip_tag,
    "torch._dynamo.mutation_guard._GenerationTracker.tag": _skip_tag,
    "torch._tensor.Tensor.__iter__": _rows,
    "torch._tensor.Tensor.__len__": _first_size,
    "torch._tensor.Tensor.__hash__": _address,
    **training.REPLACEMENTS,
}
