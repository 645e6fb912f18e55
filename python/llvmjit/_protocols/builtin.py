"""Builtin functions, and those of `functools`, `itertools` and `math`, that call Python code."""

import _abc
import collections
import functools
import itertools
import math
import operator
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch

from .containers import (
    chain_from,
    count_elements,
    make_default,
    make_dict,
    make_ordered,
    sort_items,
)
from .language import binary
from .primitives import NOTHING, advance, look_up_in_type, look_up_special

_is_subtype = type.__subclasscheck__


# Classes


def check_any(check: Any, subject: Any, options: tuple[Any, ...]) -> bool:
    for option in options:  # noqa: SIM110
        if check(subject, option):
            return True
    return False


def check_by_hook(subject: Any, cls: Any, hook: str) -> bool:
    return bool(look_up_special(cls, hook)(subject))


def check_claimed_class(cls: type, instance: Any) -> bool:
    if _is_subtype(cls, type(instance)):
        return True
    claimed = getattr(instance, "__class__", None)
    return isinstance(claimed, type) and _is_subtype(cls, claimed)


def _is_abstract_instance(cls: Any, instance: Any) -> bool:
    claimed = instance.__class__
    return cls.__subclasscheck__(claimed) or (
        claimed is not type(instance) and cls.__subclasscheck__(type(instance))
    )


# Iterators. Each takes its iterators at once, as the builtin does, and the rest is a generator.


def _next(iterator: Any, default: Any = NOTHING, /) -> Any:
    if look_up_in_type(type(iterator), "__next__") is NOTHING:
        raise TypeError(f"'{type(iterator).__name__}' object is not an iterator")
    if default is NOTHING:
        return iterator.__next__()
    item = advance(iterator)
    return default if item is NOTHING else item


def iterate_calls(function: Any, sentinel: Any) -> Iterator[Any]:
    while True:
        try:
            item = function()
        except StopIteration:
            return
        if item is sentinel or item == sentinel:
            return
        yield item


def reverse_by_index(sequence: Any) -> Iterator[Any]:
    return _map(sequence.__getitem__, range(len(sequence) - 1, -1, -1))


def zip_(*iterables: Any, strict: bool = False) -> Iterator[tuple[Any, ...]]:
    iterators = []
    for iterable in iterables:
        iterators.append(iter(iterable))
    return _zip(iterators, strict)


def _zip(iterators: list[Any], strict: bool) -> Iterator[tuple[Any, ...]]:
    while iterators:
        row: list[Any] = []
        for iterator in iterators:
            item = advance(iterator)
            if item is NOTHING:
                if strict:
                    _check_exhausted(iterators, len(row))
                return
            row.append(item)
        yield tuple(row)


def _check_exhausted(iterators: list[Any], first: int) -> None:
    for position in range(1, len(iterators)):
        if position == first or (not first and advance(iterators[position]) is not NOTHING):
            others = "argument 1" if position == 1 else f"arguments 1-{position}"
            length = "shorter" if first else "longer"
            raise ValueError(f"zip() argument {position + 1} is {length} than {others}")


def enumerate_(iterable: Any, start: int = 0) -> Iterator[tuple[int, Any]]:
    return _enumerate(iter(iterable), start)


def _enumerate(iterator: Any, position: int) -> Iterator[tuple[int, Any]]:
    for item in iterator:
        yield position, item
        position += 1


def _map(function: Any, iterable: Any, /, *others: Any) -> Iterator[Any]:
    return _star_map(function, zip_(iterable, *others))


def _star_map(function: Any, rows: Any, /) -> Iterator[Any]:
    for row in rows:
        try:
            item = function(*row)
        except StopIteration:
            return
        yield item


def _filter(test: Any, iterable: Any, /) -> Iterator[Any]:
    return _keep(bool if test is None else test, iter(iterable))


def _keep(test: Any, iterator: Any) -> Iterator[Any]:
    for item in iterator:
        if test(item):
            yield item


def chain(*iterables: Any) -> Iterator[Any]:
    return chain_from(None, iterables)


def islice(iterable: Any, *bounds: Any) -> Iterator[Any]:
    # CPython checks the bounds.
    itertools.islice((), *bounds)
    picked = slice(*bounds)
    return _pick(iter(iterable), picked.start or 0, picked.stop, picked.step or 1)


def _pick(iterator: Any, target: int, stop: int | None, step: int) -> Iterator[Any]:
    position = 0
    while stop is None or position < stop or position < target:
        item = advance(iterator)
        if item is NOTHING:
            return
        position += 1
        if position > target:
            yield item
            target = target + step if stop is None else min(target + step, stop)


def _pairwise(iterable: Any, /) -> Iterator[Any]:
    previous = NOTHING
    for item in iterable:
        if previous is not NOTHING:
            yield previous, item
        previous = item


def _cycle(iterable: Any, /) -> Iterator[Any]:
    saved = []
    for item in iterable:
        saved.append(item)
        yield item
    while saved:
        yield from saved


def _zip_longest(*iterables: Any, fillvalue: Any = None) -> Iterator[Any]:
    iterators = list(map(iter, iterables))
    active = len(iterators)
    while active:
        row = []
        for position, iterator in enumerate(iterators):
            item = NOTHING if iterator is None else advance(iterator)
            if item is NOTHING and iterator is not None:
                iterators[position] = None
                active -= 1
                if not active:
                    return
            row.append(fillvalue if item is NOTHING else item)
        yield tuple(row)


def _take_while(test: Any, iterable: Any, /) -> Iterator[Any]:
    for item in iterable:
        if not test(item):
            return
        yield item


def _drop_while(test: Any, iterable: Any, /) -> Iterator[Any]:
    drops = True
    for item in iterable:
        drops = drops and bool(test(item))
        if not drops:
            yield item


def _filter_false(test: Any, iterable: Any, /) -> Iterator[Any]:
    for item in iterable:
        if not (item if test is None else test(item)):
            yield item


def _compress(data: Any, selectors: Any) -> Iterator[Any]:
    for item, is_selected in zip_(data, selectors):
        if is_selected:
            yield item


def _repeat(object: Any, times: Any = None) -> Iterator[Any]:
    for _ in itertools.count() if times is None else range(times):
        yield object


def _accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    total = NOTHING if initial is None else initial
    if initial is not None:
        yield initial
    for item in iterable:
        total = item if total is NOTHING else total + item if func is None else func(total, item)
        yield total


def _group_by(iterable: Any, key: Any = None) -> Iterator[tuple[Any, Any]]:
    iterator, target = iter(iterable), NOTHING
    ahead: list[Any] = []
    while _look_ahead(iterator, key, ahead):
        if target is not NOTHING and (ahead[0] is target or target == ahead[0]):
            ahead.clear()
            continue
        target, is_current = ahead[0], [True]
        yield target, _group(iterator, key, ahead, target, is_current)
        is_current.clear()


def _look_ahead(iterator: Any, key: Any, ahead: list[Any]) -> bool:
    """Puts the next key and item in `ahead`, unless they are there."""
    if not ahead and (item := advance(iterator)) is not NOTHING:
        ahead += (item if key is None else key(item), item)
    return bool(ahead)


def _group(iterator: Any, key: Any, ahead: list[Any], target: Any, is_current: Any) -> Any:
    while is_current and _look_ahead(iterator, key, ahead):
        if not (ahead[0] is target or target == ahead[0]):
            return
        item = ahead[1]
        ahead.clear()
        yield item


def _tee(iterable: Any, n: int = 2, /) -> tuple[Any, ...]:
    if n < 0:
        raise ValueError("n must be >= 0")
    return tuple(map(functools.partial(_follow, iter(iterable)), [[]] * n))


def _follow(iterator: Any, link: list[Any]) -> Iterator[Any]:
    """Walks a linked list of items, which the copy that is furthest ahead extends."""
    while True:
        if not link:
            if (item := advance(iterator)) is NOTHING:
                return
            link += (item, [])
        item, link = link
        yield item


# Callables


class _Key:
    __slots__ = ("compare", "obj")

    def __init__(self, compare: Any, obj: Any) -> None:
        self.compare, self.obj = compare, obj

    def __lt__(self, other: Any) -> Any:
        return self.compare(self.obj, other.obj) < 0

    def __le__(self, other: Any) -> Any:
        return self.compare(self.obj, other.obj) <= 0

    def __gt__(self, other: Any) -> Any:
        return self.compare(self.obj, other.obj) > 0

    def __ge__(self, other: Any) -> Any:
        return self.compare(self.obj, other.obj) >= 0

    def __eq__(self, other: Any) -> Any:
        return self.compare(self.obj, other.obj) == 0


def _compare_to_key(mycmp: Any) -> Any:
    return functools.partial(_Key, mycmp)


def _method_caller(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return functools.partial(_call_by_name, name, args, kwargs)


def _call_by_name(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], receiver: Any) -> Any:
    return getattr(receiver, name)(*args, **kwargs)


# Folds


def _reduce(function: Any, iterable: Any, total: Any = NOTHING, /) -> Any:
    for item in iterable:
        total = item if total is NOTHING else function(total, item)
    if total is NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


def _sum(iterable: Any, /, start: Any = 0) -> Any:
    if isinstance(start, str):
        raise TypeError("sum() can't sum strings [use ''.join(seq) instead]")
    items = list(iterable)
    # From 3.12, CPython sums floats with compensation.
    if sys.version_info >= (3, 12) and items and _all(type(item) is float for item in items):
        return math.fsum([start, *items])
    return _reduce(operator.add, items, start)


def _product(iterable: Any, /, *, start: Any = 1) -> Any:
    return _reduce(operator.mul, iterable, start)


def _any(iterable: Any, /) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


def _all(iterable: Any, /) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


def _extreme(name: str, beats: Any, args: tuple[Any, ...], key: Any, default: Any) -> Any:
    if len(args) > 1 and default is not NOTHING:
        raise TypeError(f"Cannot specify a default for {name}() with multiple positional arguments")
    best = best_key = NOTHING
    for item in args[0] if len(args) == 1 else args:
        item_key = item if key is None else key(item)
        if best is NOTHING or beats(item_key, best_key):
            best, best_key = item, item_key
    if best is NOTHING and default is NOTHING:
        raise ValueError(f"{name}() arg is an empty sequence")
    return default if best is NOTHING else best


def _min(*args: Any, key: Any = None, default: Any = NOTHING) -> Any:
    return _extreme("min", operator.lt, args, key, default)


def _max(*args: Any, key: Any = None, default: Any = NOTHING) -> Any:
    return _extreme("max", operator.gt, args, key, default)


def _divmod(a: Any, b: Any, /) -> Any:
    if type(a) is type(b) is int and b:
        return a // b, a % b
    return binary(a, b, "__divmod__", "__rdivmod__", None, "divmod()")


def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    return base**exp if mod is None else base.__pow__(exp, mod)


# CPython computes these itself if it is given only constants.
FOLDS: dict[Any, Any] = {
    sum: _sum,
    any: _any,
    all: _all,
    min: _min,
    max: _max,
    sorted: sort_items,
    math.prod: _product,
    divmod: _divmod,
    pow: _pow,
}

STAND_INS: dict[Any, Any] = {
    next: _next,
    map: _map,
    filter: _filter,
    dict: make_dict,
    collections.OrderedDict: make_ordered,
    collections.defaultdict: make_default,
    functools.reduce: _reduce,
    itertools.repeat: _repeat,
    itertools.starmap: _star_map,
    itertools.accumulate: _accumulate,
    itertools.pairwise: _pairwise,
    itertools.cycle: _cycle,
    itertools.zip_longest: _zip_longest,
    itertools.takewhile: _take_while,
    itertools.dropwhile: _drop_while,
    itertools.filterfalse: _filter_false,
    itertools.compress: _compress,
    itertools.groupby: _group_by,
    itertools.tee: _tee,
    functools.cmp_to_key: _compare_to_key,
    operator.methodcaller: _method_caller,
    vars(collections)["_count_elements"]: count_elements,
    _abc._abc_instancecheck: _is_abstract_instance,
}

# These read all their arguments and change nothing.
PURE = (
    *(ascii, bin, bytes, chr, complex, hex, oct, ord, round, operator.attrgetter),
    *(sys.intern, sys.getdefaultencoding, sys.getfilesystemencoding),
    *(torch.can_cast, torch.device, torch.finfo, torch.iinfo, torch.promote_types),
)

# These only store their arguments.
CONTAINERS_OF_ARGUMENTS = (
    *(object, slice, operator.itemgetter),
    *(types.MappingProxyType, types.MethodType, types.SimpleNamespace),
)
