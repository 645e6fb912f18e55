"""What the tracer knows of autograd functions, checkpointing and optimizers."""

from typing import Any

import torch
from torch.optim.adam import _fused_adam, _single_tensor_adam
from torch.optim.sgd import _fused_sgd, _single_tensor_sgd

from .._checkpoint import CHECKPOINT_OPTIONS, checkpoint_compiled
from .containers import METHODS
from .language import call_natively


class _Context:
    """The `ctx` of an autograd function whose backward will never run."""

    def __init__(self, count: int) -> None:
        self.needs_input_grad = (False,) * count

    def _ignore(self, *args: Any, **kwargs: Any) -> None:
        pass

    save_for_backward = save_for_forward = _ignore
    mark_dirty = mark_non_differentiable = set_materialize_grads = _ignore


_DEFAULT_SETUP = torch.autograd.Function.setup_context


def _apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
    if torch.is_grad_enabled() and any(
        getattr(arg, "requires_grad", False) is True for arg in args
    ):
        return leave_to_autograd(cls.apply, *args, **kwargs)
    with torch.no_grad():
        if cls.setup_context is _DEFAULT_SETUP:
            return cls.forward(_Context(len(args)), *args, **kwargs)
        return cls.forward(*args, **kwargs)


def leave_to_autograd(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A trace ends here, and the next starts once `function` has returned."""
    return function(*args, **kwargs)


def checkpoint(settings: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if torch.is_grad_enabled():
        return leave_to_autograd(checkpoint_compiled, settings, function, *args, **kwargs)
    return function(*args, **{k: v for k, v in kwargs.items() if k not in CHECKPOINT_OPTIONS})


METHODS[vars(torch._C._FunctionBase)["apply"]] = _apply


def _get_value(x: Any) -> Any:
    """Eager reads a step count into a Python float. This has that precision, and ends no trace."""
    return x.double() if isinstance(x, torch.Tensor) else x


# Traced tensor by tensor, a step is one pass over each parameter. So that form stands for the
# `foreach` and `fused` ones, unless a `GradScaler` has left its work to the latter.
def _adam(*args: Any, **kwargs: Any) -> Any:
    if kwargs["grad_scale"] is None and kwargs["found_inf"] is None:
        return _single_tensor_adam(*args, **kwargs)
    return call_natively(_fused_adam, *args, **kwargs)


def _sgd(*args: Any, **kwargs: Any) -> Any:
    if kwargs["grad_scale"] is None and kwargs["found_inf"] is None:
        return _single_tensor_sgd(*args, **kwargs)
    return call_natively(_fused_sgd, *args, **kwargs)


def _group_tensors(lists: Any, with_indices: bool = False) -> Any:
    if len(lists) != 1 or with_indices or not lists[0]:
        return call_natively(torch._C._group_tensors_by_device_and_dtype, lists, with_indices)
    groups: dict[Any, Any] = {}
    for tensor in lists[0]:
        groups.setdefault((tensor.device, tensor.dtype), ([[]], []))[0][0].append(tensor)
    return groups


# By the module and qualified name of the Python function that each stands for.
REPLACEMENTS = {
    "torch.autograd.function.Function.apply": _apply,
    "torch.optim.adam._fused_adam": _adam,
    "torch.optim.adam._multi_tensor_adam": _adam,
    "torch.optim.optimizer._get_value": _get_value,
    "torch.optim.sgd._fused_sgd": _sgd,
    "torch.optim.sgd._multi_tensor_sgd": _sgd,
    "torch.utils._foreach_utils._group_tensors_by_device_and_dtype": _group_tensors,
}
