"""The statements and operators of the language."""

import operator
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from .primitives import NOTHING, advance, has_type_flag, look_up_in_type, look_up_special

# Py_TPFLAGS_MATCH_SELF: a class pattern's one positional sub-pattern matches the subject itself.
_MATCH_SELF = 1 << 22
_is_subtype = type.__subclasscheck__
_exception = sys.exception


class Sample:
    """Shows the tracer what a class statement makes."""


# Calls and attributes


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def call_natively(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A graph break: the tracer leaves this call to CPython."""
    return function(*args, **kwargs)


def call_special(receiver: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return look_up_special(receiver, name)(*args, **kwargs)


def call_checked(name: str, receiver: Any, /, *args: Any) -> Any:
    """A special method, with the checks that CPython's slot makes of its result."""
    method = look_up_special(receiver, name)
    if method is None and name == "__iter__":
        raise TypeError(f"'{type(receiver).__name__}' object is not iterable")
    result = method(*args)
    cls = type(result)
    if name == "__iter__":
        if look_up_in_type(cls, "__next__") is NOTHING:
            raise TypeError(f"iter() returned non-iterator of type '{cls.__name__}'")
    elif name == "__len__":
        result = result if cls is int else operator.index(result)
        if result < 0:
            raise ValueError("__len__() should return >= 0")
        if result > 2**63 - 1:
            raise OverflowError("cannot fit 'int' into an index-sized integer")
    elif name == "__hash__":
        if not _is_subtype(int, cls):
            raise TypeError("__hash__ method should return an integer")
        if cls is not int or result == -1 or not -(2**63) <= result < 2**63:
            return int.__hash__(result)
    elif name in ("__int__", "__index__", "__float__"):
        wanted: Any = float if name == "__float__" else int
        if not _is_subtype(wanted, cls):
            raise TypeError(f"{name} returned non-{wanted.__name__} (type {cls.__name__})")
        return result if cls is wanted else look_up_in_type(wanted, name)(result)
    elif name in ("__str__", "__repr__", "__format__") and not _is_subtype(str, cls):
        raise TypeError(f"{name} returned non-string (type {cls.__name__})")
    return result


def call_method(name: str, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(receiver, name)(*args, **kwargs)


def construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    instance = cls.__new__(cls, *args, **kwargs)
    if type(instance) is cls or _is_subtype(cls, type(instance)):
        result = look_up_special(instance, "__init__")(*args, **kwargs)
        if result is not None:
            raise TypeError(f"__init__() should return None, not '{type(result).__name__}'")
    return instance


def merge_keywords(source: Any, keywords: dict[Any, Any], function: Any) -> None:
    if type(source) is not dict and not hasattr(source, "keys"):
        raise TypeError(
            f"{_name_of(function)} argument after ** must be a mapping, not {type(source).__name__}"
        )
    for key in source.keys():  # noqa: SIM118
        if key in keywords:
            raise TypeError(
                f"{_name_of(function)} got multiple values for keyword argument '{key}'"
            )
        keywords[key] = source[key]


def _name_of(function: Any) -> str:
    module = getattr(function, "__module__", None)
    prefix = "" if module in (None, "builtins") else f"{module}."
    return (
        f"{prefix}{function.__qualname__}()" if hasattr(function, "__qualname__") else str(function)
    )


def get_or_default(instance: Any, name: str, default: Any) -> Any:
    try:
        return getattr(instance, name)
    except AttributeError:
        return default


def has_attribute(instance: Any, name: str) -> bool:
    return get_or_default(instance, name, NOTHING) is not NOTHING


def get_with_fallback(instance: Any, name: str) -> Any:
    try:
        return look_up_special(instance, "__getattribute__")(name)
    except AttributeError:
        pass
    return look_up_special(instance, "__getattr__")(name)


def get_property(descriptor: Any, instance: Any, owner: Any = None) -> Any:
    """`property.__get__`, called from a subclass's own."""
    if instance is None:
        return descriptor
    if descriptor.fget is None:
        raise AttributeError(f"property of '{type(instance).__qualname__}' object has no getter")
    return descriptor.fget(instance)


def import_from(module: Any, name: str) -> Any:
    value = getattr(module, name, NOTHING)
    if value is NOTHING:
        value = sys.modules.get(f"{module.__name__}.{name}", NOTHING)
    if value is NOTHING:
        path = getattr(module, "__file__", None)
        raise ImportError(
            f"cannot import name '{name}' from '{module.__name__}' ({path or 'unknown location'})",
            name=module.__name__,
            path=path,
        )
    return value


# Operators


def _attempt(name: str, left: Any, right: Any) -> Any:
    method = look_up_special(left, name)
    return NotImplemented if method is NOTHING else method(right)


def binary(left: Any, right: Any, name: str, reflected: str, in_place: Any, symbol: str) -> Any:
    first, second = type(left), type(right)
    # A sequence concatenates or repeats only if the other operand has declined.
    right_first = first is not second and (
        (isinstance(left, (list, tuple, str)) and symbol in ("+", "*") and _is_builtin(first, name))
        or (
            _is_subtype(first, second)
            and look_up_in_type(first, reflected) is not look_up_in_type(second, reflected)
        )
    )
    result = NotImplemented if in_place is None else _attempt(in_place, left, right)
    if result is NotImplemented and right_first:
        result = _attempt(reflected, right, left)
    if result is NotImplemented:
        result = _attempt(name, left, right)
    if result is NotImplemented and not right_first and first is not second:
        result = _attempt(reflected, right, left)
    if result is NotImplemented and symbol == "+" and first is str:
        raise TypeError(f'can only concatenate str (not "{second.__name__}") to str')
    if result is NotImplemented:
        shown = symbol + "=" if in_place else "** or pow()" if symbol == "**" else symbol
        raise TypeError(
            f"unsupported operand type(s) for {shown}: '{first.__name__}' and '{second.__name__}'"
        )
    return result


def _is_builtin(cls: type, name: str) -> bool:
    return type(look_up_in_type(cls, name)) is type(list.__add__)


def compare(left: Any, right: Any, name: str, reflected: str, symbol: str) -> Any:
    first, second = type(left), type(right)
    right_first = first is not second and _is_subtype(first, second)
    result = _attempt(reflected, right, left) if right_first else NotImplemented
    if result is NotImplemented:
        result = _attempt(name, left, right)
    if result is NotImplemented and not right_first:
        result = _attempt(reflected, right, left)
    if result is not NotImplemented:
        return result
    if symbol == "==":
        return left is right
    if symbol == "!=":
        return left is not right
    raise TypeError(
        f"'{symbol}' not supported between instances of '{first.__name__}' and '{second.__name__}'"
    )


def truth_by_bool(value: Any) -> bool:
    result = look_up_special(value, "__bool__")()
    if type(result) is not bool:
        raise TypeError(f"__bool__ should return bool, returned {type(result).__name__}")
    return result


def truth_by_length(value: Any) -> bool:
    return len(value) != 0


def negate(value: Any) -> bool:
    return not value


def contains(container: Any, item: Any) -> bool:
    method = look_up_special(container, "__contains__")
    return search(container, item) if method is NOTHING else bool(method(item))


def search(iterable: Any, item: Any) -> bool:
    for element in iterable:  # noqa: SIM110
        if element is item or element == item:
            return True
    return False


def subscript_class(cls: Any, item: Any) -> Any:
    if not hasattr(cls, "__class_getitem__"):
        raise TypeError(f"type '{cls.__name__}' is not subscriptable")
    return cls.__class_getitem__(item)


# Iteration and unpacking


def advance_object(iterator: Any) -> Any:
    try:
        return look_up_special(iterator, "__next__")()
    except StopIteration:
        return NOTHING


def resume_object(iterator: Any, value: Any, error: None) -> tuple[bool, Any]:
    try:
        return False, next(iterator) if value is None else iterator.send(value)
    except StopIteration as stop:
        return True, stop.value


def iterate_by_index(sequence: Any) -> Iterator[Any]:
    index = 0
    while True:
        try:
            item = sequence[index]
        except (IndexError, StopIteration):
            return
        yield item
        index += 1


def _iterate_to_unpack(iterable: Any) -> Any:
    cls = type(iterable)
    if look_up_in_type(cls, "__iter__") is NOTHING is look_up_in_type(cls, "__getitem__"):
        raise TypeError(f"cannot unpack non-iterable {cls.__name__} object")
    return iter(iterable)


def unpack(iterable: Any, count: int) -> tuple[Any, ...]:
    if type(iterable) is tuple and len(iterable) == count:
        return iterable
    iterator = _iterate_to_unpack(iterable)
    items = []
    for done in range(count):
        item = advance(iterator)
        if item is NOTHING:
            raise ValueError(f"not enough values to unpack (expected {count}, got {done})")
        items.append(item)
    if advance(iterator) is not NOTHING:
        raise ValueError(f"too many values to unpack (expected {count})")
    return tuple(items)


def unpack_starred(iterable: Any, before: int, after: int) -> tuple[Any, ...]:
    items = list(_iterate_to_unpack(iterable))
    end = len(items) - after
    if end < before:
        raise ValueError(
            f"not enough values to unpack (expected at least {before + after}, got {len(items)})"
        )
    return (*items[:before], items[before:end], *items[end:])


# Exceptions and context managers


def _instantiate(exception: Any, complaint: str) -> Any:
    if isinstance(exception, type) and _is_subtype(BaseException, exception):
        exception = exception()
    if not _is_subtype(BaseException, type(exception)):
        raise TypeError(f"{complaint} must derive from BaseException")
    return exception


def make_exception(exception: Any, cause: Any = NOTHING) -> Any:
    exception = _instantiate(exception, "exceptions")
    if cause is not NOTHING:
        exception.__cause__ = None if cause is None else _instantiate(cause, "exception causes")
    return exception


def active_exception() -> Any:
    exception = _exception()
    if exception is None:
        raise RuntimeError("No active exception to reraise")
    return exception


def exc_info() -> tuple[Any, Any, Any]:
    exception = _exception()
    if exception is None:
        return None, None, None
    return type(exception), exception, exception.__traceback__


def bind_context(manager: Any) -> tuple[Any, Any]:
    enter, leave = look_up_special(manager, "__enter__"), look_up_special(manager, "__exit__")
    if enter is NOTHING or leave is NOTHING:
        raise TypeError(
            f"'{type(manager).__name__}' object does not support the context manager protocol"
            + ("" if enter is NOTHING else " (missed __exit__ method)")
        )
    return enter, leave


def exit_context(leave: Callable[..., Any], exception: BaseException) -> Any:
    return leave(type(exception), exception, exception.__traceback__)


# Patterns


def match_keys(subject: Any, keys: tuple[Any, ...]) -> tuple[Any, ...] | None:
    values = []
    for position, key in enumerate(keys):
        if key in keys[:position]:
            raise ValueError(f"mapping pattern checks duplicate key ({key!r})")
        value = subject.get(key, NOTHING)
        if value is NOTHING:
            return None
        values.append(value)
    return tuple(values)


def match_class(subject: Any, cls: Any, keywords: tuple[str, ...], count: int) -> Any:
    if not isinstance(cls, type):
        raise TypeError("called match pattern must be a class")
    if not isinstance(subject, cls):
        return None
    names = getattr(cls, "__match_args__", NOTHING) if count else ()
    values = [subject] if names is NOTHING and has_type_flag(subject, _MATCH_SELF) else []
    names = () if names is NOTHING else names
    if type(names) is not tuple:
        raise TypeError(
            f"{cls.__name__}.__match_args__ must be a tuple (got {type(names).__name__})"
        )
    allowed = len(names) + len(values)
    if count > allowed:
        noun = "sub-pattern" if allowed == 1 else "sub-patterns"
        raise TypeError(f"{cls.__name__}() accepts {allowed} positional {noun} ({count} given)")
    names = names[:count] + keywords
    for position, name in enumerate(names):
        if name in names[:position]:
            raise TypeError(f"{cls.__name__}() got multiple sub-patterns for attribute {name!r}")
        values.append(getattr(subject, name, NOTHING))
        if values[-1] is NOTHING:
            return None
    return tuple(values)


# These are not traced. They help to plan an exit, or are steps of one.


def idle() -> None:
    pass


def skip(iterator: Any, count: int) -> Any:
    for _ in range(count):
        next(iterator)
    return iterator


def fails_for_some_values(template: Any, arguments: tuple[Any, ...]) -> bool:
    """Whether a format may take some numbers or strings and raise for others of the same type."""
    if type(template) is not str or re.search(r"^[^{%]*c$|c}|%[^a-z]*[c*]|{[^}]*[{[]", template):
        return True
    values = arguments[-1] if type(arguments[-1]) is tuple else arguments[-1:]
    conversions = re.findall(r"%[^a-zA-Z%]*([a-zA-Z])", template.replace("%%", ""))
    return any(
        type(value) is float and conversion in "diu"
        for value, conversion in zip(values, conversions, strict=False)
    )


def reduce_quietly(value: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return value.__reduce__()


def bind_native(receiver: Any, qualified_name: str) -> Any:
    """A method that a type written in C defines, whatever the receiver's class overrides."""
    owner, _, name = qualified_name.rpartition(".")
    for base in type(receiver).__mro__:
        method = vars(base).get(name)
        is_native = type(method) in (type(list.append), type(list.__add__))
        if is_native and owner in (base.__qualname__, type(receiver).__qualname__):
            return method.__get__(receiver, type(receiver))  # type: ignore[union-attr]
    return getattr(receiver, name)


def finished_generator() -> Any:
    generator = iterate_by_index(())
    next(generator, None)
    return generator
