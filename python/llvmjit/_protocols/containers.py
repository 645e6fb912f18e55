"""The methods of builtin types that call back into Python code, and the displays of containers."""

import collections
import copyreg
import functools
import itertools
import math
import operator
import types
from collections.abc import Iterator
from typing import Any

import torch

from .language import call_natively, search
from .primitives import NOTHING, advance, allocate, look_up_in_type, resume

_OrderedDict = collections.OrderedDict
_defaultdict = collections.defaultdict
_store = dict.__setitem__
_setitem = operator.setitem
_slot_names = vars(copyreg)["_slotnames"]
_new_object = vars(copyreg)["__newobj__"]
_HEAP_TYPE = 1 << 9

list_append = list.append
set_add = set.add
set_update = set.update


def with_list(function: Any, position: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls `function` with one argument, which it would iterate over, made into a list."""
    items = []
    for item in args[position]:
        items.append(item)
    return function(*args[:position], items, *args[position + 1 :], **kwargs)


def append_each(target: list[Any], iterable: Any, result: Any) -> Any:
    for item in list.copy(target) if iterable is target else iterable:
        list_append(target, item)
    return result


def extend_list(target: list[Any], iterable: Any) -> None:
    cls = type(iterable)
    if look_up_in_type(cls, "__iter__") is NOTHING is look_up_in_type(cls, "__getitem__"):
        raise TypeError(f"Value after * must be an iterable, not {cls.__name__}")
    list.extend(target, iterable)


# Dicts


def build_keyed_dict(values_and_keys: tuple[Any, ...]) -> dict[Any, Any]:
    result = {}
    for position, key in enumerate(values_and_keys[-1]):
        result[key] = values_and_keys[position]
    return result


def _update(store: Any, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if len(args) > 1:
        raise TypeError(f"expected at most 1 argument, got {len(args)}")
    source: Any
    for source in (*args, kwargs):
        if isinstance(source, dict) and type(source).__iter__ is dict.__iter__:
            source = dict.items(source)
        elif hasattr(source, "keys"):
            source = _items_of(source)
        for key, value in source:
            store(target, key, value)


def _items_of(mapping: Any) -> Iterator[tuple[Any, Any]]:
    for key in mapping.keys():  # noqa: SIM118
        yield key, mapping[key]


def update_dict(target: dict[Any, Any], mapping: Any) -> None:
    if not hasattr(mapping, "keys"):
        raise TypeError(f"'{type(mapping).__name__}' object is not a mapping")
    _update(_store, target, (mapping,), {})


def _update_dict(target: Any, /, *args: Any, **kwargs: Any) -> None:
    _update(_store, target, args, kwargs)


def _update_ordered(target: Any, /, *args: Any, **kwargs: Any) -> None:
    _update(_setitem, target, args, kwargs)


def _init_default(target: Any, factory: Any = None, /, *args: Any, **kwargs: Any) -> None:
    if factory is not None and not callable(factory):
        raise TypeError("first argument must be callable or None")
    target.default_factory = factory
    _update(_store, target, args, kwargs)


def make_dict(*args: Any, **kwargs: Any) -> Any:
    result: dict[Any, Any] = {}
    _update(_store, result, args, kwargs)
    return result


def make_ordered(*args: Any, **kwargs: Any) -> Any:
    result = allocate(_OrderedDict, _OrderedDict)
    _update(_setitem, result, args, kwargs)
    return result


def make_default(*args: Any, **kwargs: Any) -> Any:
    result = allocate(_defaultdict, _defaultdict)
    _init_default(result, *args, **kwargs)
    return result


def _missing(mapping: Any, key: Any) -> Any:
    if mapping.default_factory is None:
        raise KeyError(key)
    mapping[key] = value = mapping.default_factory()
    return value


def _from_keys(cls: Any, keys: Any, value: Any = None) -> Any:
    result = cls()
    for key in keys:
        result[key] = value
    return result


def _merge(left: Any, right: Any) -> Any:
    return {**left, **right} if isinstance(right, dict) else NotImplemented


def _merge_into(left: Any, right: Any) -> Any:
    _update(_store, left, (right,), {})
    return left


def _dicts_equal(left: Any, right: Any) -> Any:
    if not isinstance(right, dict):
        return NotImplemented
    if dict.__len__(left) != dict.__len__(right):
        return False
    for key, value in dict.items(left):
        other = dict.get(right, key, NOTHING)
        if other is NOTHING or not (value is other or value == other):
            return False
    return True


def _set_default(mapping: Any, key: Any, default: Any = None) -> Any:
    if key in mapping:
        return mapping[key]
    mapping[key] = default
    return default


def count_elements(counts: Any, iterable: Any) -> None:
    for item in iterable:
        counts[item] = counts.get(item, 0) + 1


_KEYS: Any = type({}.keys())


def _keys_equal(keys: Any, other: Any) -> Any:
    if not isinstance(other, (set, frozenset, _KEYS)):
        return call_natively(_KEYS.__eq__, keys, other)
    return set(keys) == set(other)


# Sequences


def _sequences_equal(left: Any, right: Any) -> Any:
    cls: Any = tuple if isinstance(left, tuple) else list
    if not isinstance(right, cls):
        return NotImplemented
    if cls.__len__(left) != cls.__len__(right):
        return False
    for a, b in zip(cls.__iter__(left), cls.__iter__(right), strict=False):
        if not (a is b or a == b):
            return False
    return True


def _sequences_differ(left: Any, right: Any) -> Any:
    equal = _sequences_equal(left, right)
    return equal if equal is NotImplemented else not equal


def _order(left: Any, right: Any, holds: Any) -> Any:
    cls: Any = tuple if isinstance(left, tuple) else list
    if not isinstance(right, cls):
        return NotImplemented
    for a, b in zip(cls.__iter__(left), cls.__iter__(right), strict=False):
        if not (a is b or a == b):
            return holds(a, b)
    return holds(cls.__len__(left), cls.__len__(right))


def _find(sequence: Any, item: Any, start: int = 0, stop: Any = None) -> int:
    for position in range(len(sequence))[start:stop]:
        if sequence[position] is item or sequence[position] == item:
            return position
    return -1


def _index(sequence: Any, item: Any, start: int = 0, stop: Any = None, /) -> int:
    position = _find(sequence, item, start, stop)
    if position >= 0:
        return position
    if isinstance(sequence, tuple):
        raise ValueError("tuple.index(x): x not in tuple")
    raise ValueError(f"{item!r} is not in {'list' if isinstance(sequence, list) else 'deque'}")


def _count(sequence: Any, item: Any) -> int:
    total = 0
    for element in sequence:
        if element is item or element == item:
            total += 1
    return total


def _remove(sequence: Any, item: Any) -> None:
    position = _find(sequence, item) if isinstance(sequence, list) else _index(sequence, item)
    if position < 0:
        raise ValueError("list.remove(x): x not in list")
    del sequence[position]


def sort_items(iterable: Any, /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    """A stable merge sort that, like CPython's, asks nothing of the keys but `<`."""
    items = list(iterable)
    keys = items if key is None else list(map(key, items))
    order = list(range(len(items)))
    order = _merge_sort(order[::-1], keys)[::-1] if reverse else _merge_sort(order, keys)
    return list(map(items.__getitem__, order))


def _merge_sort(order: list[int], keys: list[Any]) -> list[int]:
    if len(order) < 2:
        return order
    left = _merge_sort(order[: len(order) // 2], keys)
    right = _merge_sort(order[len(order) // 2 :], keys)
    merged = []
    i = j = 0
    while i < len(left) and j < len(right):
        if keys[right[j]] < keys[left[i]]:
            merged.append(right[j])
            j += 1
        else:
            merged.append(left[i])
            i += 1
    return merged + left[i:] + right[j:]


def _sort(target: list[Any], *, key: Any = None, reverse: bool = False) -> None:
    list.__setitem__(target, slice(None), sort_items(list.copy(target), key=key, reverse=reverse))


def _element_count(size: Any) -> Any:
    return math.prod(size)


# Generators


def _finish(outcome: tuple[bool, Any]) -> Any:
    if not outcome[0]:
        return outcome[1]
    raise StopIteration if outcome[1] is None else StopIteration(outcome[1])


def _send(generator: Any, value: Any) -> Any:
    return _finish(resume(generator, value, None))


def _throw(generator: Any, error: Any, value: Any = None, traceback: Any = None) -> Any:
    thrown = error if value is None else NOTHING
    if isinstance(error, type) and issubclass(error, BaseException):
        thrown = error() if value is None else value if isinstance(value, error) else NOTHING
    if not isinstance(thrown, BaseException) or (
        traceback is not None and traceback is not thrown.__traceback__
    ):
        return call_natively(types.GeneratorType.throw, generator, error, value, traceback)
    return _finish(resume(generator, None, thrown))


def _close(generator: Any) -> None:
    try:
        is_done = resume(generator, None, GeneratorExit())[0]
    except GeneratorExit:
        return
    if not is_done:
        raise RuntimeError("generator ignored GeneratorExit")


def next_native(iterator: Any) -> Any:
    if type(iterator) is types.GeneratorType:
        return _send(iterator, None)
    item = advance(iterator)
    if item is NOTHING:
        raise StopIteration
    return item


def chain_from(cls: Any, iterables: Any) -> Iterator[Any]:
    for iterable in iterables:
        for item in iterable:  # noqa: UP028  (chain forwards neither `send` nor `throw`)
            yield item


# Objects and callables


def _objects_equal(left: Any, right: Any) -> Any:
    return True if left is right else NotImplemented


def _objects_differ(left: Any, right: Any) -> Any:
    equal = look_up_in_type(type(left), "__eq__")(left, right)
    return equal if equal is NotImplemented else not equal


def _methods_equal(left: Any, right: Any) -> Any:
    if type(right) is not types.MethodType:
        return NotImplemented
    return left.__self__ is right.__self__ and left.__func__ == right.__func__


def _format_object(value: Any, specification: str) -> str:
    if specification:
        raise TypeError(f"unsupported format string passed to {type(value).__name__}.__format__")
    return str(value)


def _show_object(value: Any) -> str:
    return repr(value)


def _get_state(instance: Any) -> Any:
    state = dict(getattr(instance, "__dict__", ())) or None
    slots = {}
    for name in _slot_names(type(instance)):
        if hasattr(instance, name):
            slots[name] = getattr(instance, name)
    return (state, slots) if slots else state


def _reduce_object(instance: Any, protocol: int) -> Any:
    cls: Any = type(instance)
    if cls.__reduce__ is not object.__reduce__:
        return instance.__reduce__()
    if protocol < 2 or hasattr(cls, "__getnewargs_ex__") or not _has_plain_base(cls):
        return call_natively(object.__reduce_ex__, instance, protocol)
    args = instance.__getnewargs__() if hasattr(cls, "__getnewargs__") else ()
    items = iter(instance) if isinstance(instance, list) else None
    pairs = iter(instance.items()) if isinstance(instance, dict) else None
    return _new_object, (cls, *args), instance.__getstate__(), items, pairs


def _has_plain_base(cls: type) -> bool:
    """Whether all that C code keeps in an instance is the contents of a builtin container."""
    for base in cls.__mro__:
        if not base.__flags__ & _HEAP_TYPE:
            return base in (object, list, dict, tuple)
    return False


def _call_partial(partial: Any, /, *args: Any, **kwargs: Any) -> Any:
    return partial.func(*partial.args, *args, **{**partial.keywords, **kwargs})


def _get_items(getter: Any, source: Any) -> Any:
    values = []
    for key in getter.__reduce__()[1]:
        values.append(source[key])
    return values[0] if len(values) == 1 else tuple(values)


def _get_attributes(getter: Any, source: Any) -> Any:
    values = []
    for path in getter.__reduce__()[1]:
        values.append(functools.reduce(getattr, path.split("."), source))
    return values[0] if len(values) == 1 else tuple(values)


def _first_size(tensor: Any) -> Any:
    if tensor.dim() == 0:
        raise TypeError("len() of a 0-d tensor")
    return tensor.size(0)


GETTER_TYPES = (operator.itemgetter, operator.attrgetter)

# By the descriptor of the method that each stands for.
METHODS: dict[Any, Any] = {
    dict.__init__: _update_dict,
    dict.update: _update_dict,
    dict.__or__: _merge,
    dict.__ior__: _merge_into,
    dict.__eq__: _dicts_equal,
    dict.__ne__: _objects_differ,
    vars(dict)["fromkeys"]: _from_keys,
    _OrderedDict.__init__: _update_ordered,
    _OrderedDict.update: _update_ordered,
    _OrderedDict.setdefault: _set_default,
    vars(_OrderedDict)["fromkeys"]: _from_keys,
    _defaultdict.__init__: _init_default,
    _defaultdict.__missing__: _missing,
    list.sort: _sort,
    list.remove: _remove,
    collections.deque.remove: _remove,
    collections.deque.__contains__: search,
    collections.deque.index: _index,
    collections.deque.count: _count,
    _KEYS.__eq__: _keys_equal,
    _KEYS.__ne__: _objects_differ,
    _KEYS.__and__: lambda keys, other: set(keys).intersection(other),
    _KEYS.__rand__: lambda keys, other: set(other).intersection(keys),
    _KEYS.__or__: lambda keys, other: set(keys).union(other),
    _KEYS.__ror__: lambda keys, other: set(other).union(keys),
    _KEYS.__sub__: lambda keys, other: set(keys).difference(other),
    _KEYS.__rsub__: lambda keys, other: set(other).difference(keys),
    torch.Size.numel: _element_count,
    vars(torch._C.TensorBase)["__len__"]: _first_size,
    types.GeneratorType.send: _send,
    types.GeneratorType.throw: _throw,
    types.GeneratorType.close: _close,
    vars(itertools.chain)["from_iterable"]: chain_from,
    object.__getstate__: _get_state,
    object.__reduce_ex__: _reduce_object,
    types.MethodType.__eq__: _methods_equal,
    types.MethodType.__ne__: _objects_differ,
    object.__eq__: _objects_equal,
    object.__ne__: _objects_differ,
    object.__format__: _format_object,
    object.__str__: _show_object,
    functools.partial.__call__: _call_partial,
    operator.itemgetter.__call__: _get_items,
    operator.attrgetter.__call__: _get_attributes,
}
for _cls in (list, tuple):
    METHODS[_cls.__eq__] = _sequences_equal
    METHODS[_cls.__ne__] = _sequences_differ
    METHODS[_cls.__lt__] = lambda left, right: _order(left, right, operator.lt)
    METHODS[_cls.__le__] = lambda left, right: _order(left, right, operator.le)
    METHODS[_cls.__gt__] = lambda left, right: _order(left, right, operator.gt)
    METHODS[_cls.__ge__] = lambda left, right: _order(left, right, operator.ge)
    METHODS[_cls.__contains__] = search
    METHODS[_cls.index] = _index
    METHODS[_cls.count] = _count
