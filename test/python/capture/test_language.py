"""Python's expressions and objects, each as one graph."""

# ruff: noqa: F401  (the expressions use these modules)

import collections
import copy
import dataclasses
import enum
import functools
import itertools
import math
import operator
import re
import types
import typing

import pytest
import torch
from scenarios import agrees, attempt, vector

PAIR = re.compile(r"(\w)(\d)")


class Color(enum.Enum):
    RED = 1
    BLUE = 2


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Point(typing.NamedTuple):
    x: object
    y: object = 2


@dataclasses.dataclass(order=True)
class Record:
    n: int
    items: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.twice = self.n * 2


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    value: object


class Doubled:
    def __set_name__(self, owner, name):
        self.name = "_" + name

    def __get__(self, instance, owner):
        return getattr(instance, self.name) * 2

    def __set__(self, instance, value):
        setattr(instance, self.name, value)


class Fancy:
    doubled = Doubled()
    bound = classmethod(functools.partial(lambda a, cls: cls.__name__ * a, 2))

    def __init__(self, value):
        self.doubled = value

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return name

    @property
    def broken(self):
        raise AttributeError

    @functools.cached_property
    def cached(self):
        return self.doubled + 1

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return [self.doubled, 5][index]

    def __radd__(self, other):
        return other * self.doubled


class Unruly:
    def __len__(self):
        return -1

    def __iter__(self):
        return 1

    def __str__(self):
        return 1

    def __int__(self):
        return "1"

    def __hash__(self):
        return 2**70


def matched(value):
    match value:
        case Point(x, 2) | Record(n=x):
            return x
        case {"a": first, **rest}:
            return first, rest
        case [int(n), *others] if n > 2:
            return others
        case Color.RED | None:
            return "plain"


@functools.singledispatch
def dispatch(value):
    return -value


dispatch.register(int, lambda value: value + 1)
dispatch(0), dispatch(vector(0))


def signature(a, /, b=2, *rest, c, d=4, **more):
    return a, b, rest, c, d, more


EXPRESSIONS = """
signature(x, *[n, 3], **{"c": x}, a=n)
[matched(v) for v in (Point(x), Record(n), {"a": x, "b": n}, [n, x], Color.RED, 1.5)]
{k: [x * j for j in range(k)] for k in {1, 2}}
(Color(1).name, Color["BLUE"].value, [c.value for c in Color], {Color.RED: x}[Color.RED])
(x * Level.HIGH, Level.LOW + n, Level(2) > Level.LOW, f"{Color.RED} {Level.LOW}")
(Point(x)._replace(y=n), Point._make([n, x])._asdict(), Point(1, n) == (1, 3))
(Record(n, [x]).twice, Record(n) == Record(3), Record(n) < Record(4))
(dataclasses.replace(Frozen(1), value=x).value, [f.name for f in dataclasses.fields(Record)])
(dataclasses.asdict(Record(n, [1])), dataclasses.is_dataclass(Record))
(Fancy(x).doubled, Fancy(x).other, Fancy(x).broken, hasattr(Fancy(x), "_no"), Fancy.bound())
(list(Fancy(x)), list(reversed(Fancy(x))), 5 in Fancy(1), bool(Fancy(x)), [n] + Fancy(2))
(getattr(Color, "__abstractmethods__", 1), hasattr(Fancy, "__abstractmethods__"))
(copy.copy([x]), copy.copy({1: x}), vars(copy.copy(Record(n, [x]))))
(copy.deepcopy({"a": [n, (1, [2])]}), vars(copy.deepcopy(Record(n, [1]))))
(sorted([(n, 1), (3, 0)]), max([(n, 2), (3, 1)]), sorted([n, 3, 1], key=operator.neg))
([(1, x), (0, x)] < [(2, x)], (n, x) > (0, x), min([(1, x), (0, -x)]))
(collections.Counter("aab").most_common(1), collections.ChainMap({1: x}, {2: n})[2])
(collections.defaultdict(list, a=[x])["b"], collections.deque([x, n, 1], 2), {1: x} | {2: n})
({1: x}.keys() & {1, 2}, {1: x}.keys() == {1}, {1: x, 2: n}.keys() - [1], (1, 2) in {1: 2}.items())
(collections.OrderedDict(a=1) == collections.OrderedDict(a=n), x in collections.deque([x]))
(n in {1: 3}.values(), n in range(4), types.SimpleNamespace(a=x).a)
(functools.reduce(torch.add, [x, x]), functools.partial(signature, c=n)(x))
(functools.wraps(signature)(lambda: x).__name__, functools.partial(max, n)(3))
(operator.itemgetter(1, 0)([x, n]), operator.attrgetter("x.ndim")(Point(x)))
(f"{n:>{n}} {x.shape} {x.dtype!r}", "%s-%d" % ("a", n), "-".join(map(str, x.shape)))
(math.log(8, 2), math.prod(x.shape), math.gcd(n, 6), math.isclose(n, 3), sum([x, x]))
(torch.finfo(x.dtype).eps, torch.iinfo(torch.int8).max, torch.promote_types(x.dtype, torch.half))
(torch._assert(x.shape[0] == 3, "size"), torch._shape_as_tensor(x), torch.result_type(x, 1))
(x.device.type, x.dtype.is_floating_point, torch.get_default_dtype(), torch.device("cpu"))
(torch.is_tensor(x), torch.is_floating_point(x), torch.numel(x), x.is_contiguous(), x.stride())
(torch.distributed.is_available() and torch.distributed.is_initialized(), torch.jit.is_scripting())
(torch.cuda.is_available(), torch.jit.is_tracing(), torch.is_autocast_enabled(), x.element_size())
(isinstance(x, typing.Sequence), isinstance([x], collections.abc.Sized), isinstance(n, int | str))
(PAIR.match('a1').group(2), PAIR.match('b2')[1], PAIR.match('-'), x.max(0), x.sort().indices)
[(k, list(v)) for k, v in itertools.groupby([1, 3, n, 2, 5], lambda i: i % 2)]
([k for k, _ in itertools.groupby("aabca")], [list(t) for t in itertools.tee(iter([x, n]))])
(sorted([3, n], key=functools.cmp_to_key(lambda a, b: b - a)), operator.methodcaller("add", n)(x))
(dispatch(n), dispatch(x), Fancy.__len__.__get__(x) == Fancy.__len__.__get__(x))
(typing.cast(list[int], n), callable(x), type(x).__name__, issubclass(Level, int))
""".strip().splitlines()

ERRORS = """
Fancy(x).cached
len(Unruly())
bool(Unruly())
list(Unruly())
[item for item in Unruly()]
str(Unruly())
int(Unruly())
hash(Unruly())
b"a" + bytearray(b"b")
"a" + [n]
[x].index(None)
(n,).index(9)
min(1, n, default=3)
divmod("a", n)
sum(["a", str(n)], "")
signature(x)
signature(x, **{"c": 1}, **{"c": 2})
{[n]: 1}
""".strip().splitlines()


def scenario_of(body):
    def scenario(jit):
        scope = dict(globals())
        exec(f"def f(x, n):\n{body}", scope)
        f = jit(scope["f"])
        for k, n in enumerate((2, 2, 3, 4, 4)):
            yield attempt(f, vector(k), n)

    return scenario


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(expression):
    agrees(scenario_of(f" return x + 1, {expression}"), fullgraph=True)()


@pytest.mark.parametrize("expression", ERRORS)
def test_error(expression):
    body = f" try: return x + 1, {expression}\n except Exception as error: return x + 2, error"
    agrees(scenario_of(body))()
