"""Whatever a trace read, a later call sees afresh."""

import collections
import functools
import gc
import math
import operator
import threading
import types
import weakref

import pytest
import torch
from scenarios import agrees, attempt, vector

import llvmjit

NUMBERS = [3, 5, 7, 0, -4, 1, 2**31, -(2**40), 2**62, 2**70, 2.5, 1.5, 0.0, -0.0, -3.5, 1e300]
FORMULAS = [
    "(a // b, a % b, divmod(a, b))",
    "(a / b, 1)[1]",
    "(a * a * a * b, a - b, -a, abs(a))",
    "(a / b, a ** 2)",
    "(a ** -1, a ** 0.5)",
    "(a << 3, a >> 1, a & b, a | b, ~a)",
    "(a < b, a == b, not a, min(a, b), max(a, 1))",
    "(int(a), float(a), math.floor(a), math.ceil(a))",
    "(math.sqrt(a), 1)[1]",
    "(f'{a} {b:5.1f}', '%d' % a, str(a) + '!')",
    "(round(a), [1, 2][a > b])",
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_changing_numbers_compute_as_python_does(formula):
    def scenario(jit):
        f = jit(eval(f"lambda x, a, b: (x + 1, {formula})", {"math": math}))
        for a, b in zip(
            [*NUMBERS, math.inf, math.nan], [2, 3, 4, 2, 3, 0, *[-3, 7] * 6], strict=True
        ):
            yield attempt(f, vector(0), a, b)

    agrees(scenario, fallbacks=4)()


@agrees(fullgraph=True)
def test_formats_and_errors_that_depend_on_a_value(jit):
    @jit
    def f(x, real, whole):
        try:
            return x + 1, "%d" % real, f"{whole:c}", type(OSError(whole, "text"))  # noqa: UP031
        except ValueError:
            return x + 2
        except OverflowError:
            return x + 3

    for real, whole in ((1.5, 65), (2.5, 66), (math.nan, 66), (3.5, -1), (3.5, 2), (1.5, 65)):
        yield f(vector(0), real, whole)


@agrees(fullgraph=True, graphs=2)
def test_counters_become_symbols(jit):
    class Slotted:
        __slots__ = ("n",)

    class Counter:
        total = 0

    plain, slotted, table, row, cell = Counter(), Slotted(), {"n": 0.5}, [1, 2], 0
    plain.n = slotted.n = 0

    @jit
    def f(x):
        nonlocal cell
        cell += 1
        plain.n += 2
        slotted.n += 3
        table["n"] *= 2
        row[0] += row[1]
        Counter.total += 1
        return x * cell + plain.n + slotted.n + table["n"] + row[0] + plain.total

    for k in range(6):
        yield f(vector(k)), plain.n, slotted.n, table, row, cell, Counter.total


@agrees(fullgraph=True)
def test_one_element_under_two_indices(jit):
    f = jit(lambda x, row: x * row[-1] + row[1])
    for row in ([1, 2], [1, 3], [1, 4], [1, 5, 6], [1, 7, 8]):
        yield f(vector(1), row)


@agrees(fullgraph=True)
def test_class_attributes_of_one_name(jit):
    class A:
        n = 1

    class B:
        n = 1

    class Child(A):
        def inherited(self):
            return super().n

    @jit
    def f(x, child):
        before = A.n, child.inherited()
        A.n = 1
        x = x * B.n + Child.n
        A.n, B.n = 4, 5
        return x + A.n, before, child.inherited()

    for k in range(8):
        A.n, B.n = 1, 1 + k // 3
        if k == 2:
            Child.n = 9
        yield f(vector(k), Child()), A.n, B.n


@pytest.mark.parametrize(
    ("make", "write", "read"),
    [
        (lambda: [1], lambda a: a.append(2), len),
        (lambda: [1], lambda a: a.append(2), lambda b: b[-1]),
        (lambda: [1, 2], lambda a: a.pop(), sum),
        (dict, lambda a: a.update(k=2), lambda b: b.get("k", 5)),
        (dict, lambda a: a.update(k=2), bool),
        (set, lambda a: a.add(2), lambda b: 2 in b),
        (set, lambda a: a.add(2), len),
        (collections.deque, lambda a: a.append(2), len),
        (types.SimpleNamespace, lambda a: setattr(a, "k", 2), lambda b: getattr(b, "k", 5)),
    ],
)
def test_objects_that_turn_out_to_be_one(make, write, read):
    def scenario(jit):
        @jit
        def f(x, a, b):
            write(a)
            return x + read(b)

        for same in (False, False, True, True, False):
            a = make()
            yield f(vector(1), a, a if same else make()), a

    agrees(scenario, fullgraph=True)()


@agrees(fullgraph=True)
def test_tuples_keep_their_identity(jit):
    f = jit(lambda x, a, b: (x + 1, a is b))
    for same in (True, True, False, False, True):
        a = ([], 1)
        yield f(vector(0), a, a if same else (a[0], 1))


@agrees(fullgraph=True)
def test_a_partial_of_a_partial(jit):
    def scale(state, x, *, by):
        state.append(by)
        return x * by

    f = jit(lambda inner, x: functools.partial(inner, x)())
    for k in range(4):
        state = []
        yield f(functools.partial(scale, state, by=k), vector(k)), state


@agrees(fullgraph=True)
def test_a_copied_defaultdict_has_the_current_factory(jit):
    f = jit(lambda x, table: x + table.copy()["missing"])
    for k in range(4):
        yield f(vector(0), collections.defaultdict(functools.partial(abs, k // 2)))


@agrees(fullgraph=True)
def test_functions_that_share_their_code(jit):
    f = jit(lambda op, x: op(x, 2))
    for op in (torch.Tensor.__rsub__, torch.Tensor.__rdiv__, torch.Tensor.__rpow__, operator.add):
        yield f(op, vector(1)), f(op, vector(2))


@agrees
def test_a_cached_result_that_is_also_an_argument(jit):
    @functools.lru_cache
    def settings():
        return {"scale": 2.0}

    f = jit(lambda x, given: x * given["scale"] + settings()["scale"])
    for given in (settings(), settings(), {"scale": 5.0}):
        yield f(vector(1), given)


@agrees(fullgraph=True)
def test_a_cache_evicts_in_eagers_order(jit):
    misses = []

    @functools.lru_cache(maxsize=2)
    def scale(n):
        misses.append(n)
        return n * 2

    f = jit(lambda x, n: x * scale(n))
    for n in (1, 1, 2, 1, 3, 1, 2, 3, 3):
        yield f(vector(n), n), misses


@agrees
def test_a_cached_function_writes_what_its_caller_has_read(jit):
    misses, state = 0, {"last": 0}

    @functools.cache
    def count(n):
        nonlocal misses
        misses += 1
        return n

    @functools.cache
    def remember(n):
        state["last"] = n
        return n

    f = jit(
        lambda x, n: x * misses + count(n) + misses * state["last"] + remember(n) - state["last"]
    )
    for n in (1, 1, 2, 2, 3, 1):
        yield f(vector(n), n)


@agrees(fullgraph=True, graphs=4)
def test_a_thread_local_counter(jit):
    local = threading.local()
    local.n = 0

    @jit
    def f(x):
        local.n += 1
        return x * local.n

    for k in range(20):
        yield f(vector(k)), local.n


@agrees(fullgraph=True)
def test_stand_ins_do_not_stay_in_the_users_objects(jit):
    f = jit(lambda x, table, row: x * table["n"] + row[0])
    for n in range(2, 5):
        table, row = {"n": n}, [n]
        yield f(vector(0), table, row), table["n"] is n, row[0] is n


@agrees(fullgraph=True)
def test_functions_and_classes_are_patched(jit):
    def helper(x, by=1, *, plus=0):
        return x * by + plus

    class Base:
        def apply(self, x):
            return helper(x)

    class Other:
        apply = staticmethod(torch.neg)

    class Layer(Base):
        pass

    layer = Layer()
    f = jit(lambda x: layer.apply(x))
    for change in (
        lambda: None,
        lambda: setattr(helper, "__defaults__", (3,)),
        lambda: helper.__kwdefaults__.update(plus=4),
        lambda: setattr(helper, "__code__", (lambda x, by, *, plus: x - by).__code__),
        lambda: setattr(Layer, "apply", lambda self, x: x * x),
        lambda: setattr(layer, "apply", torch.abs),
        lambda: delattr(layer, "apply"),
        lambda: setattr(layer, "__class__", Other),
    ):
        change()
        yield f(vector(1)), f(vector(2))


@pytest.mark.parametrize(
    "kind", ["set", "deque", "stack", "sum", "cat", "table", "identity", "slice"]
)
def test_state_that_keeps_changing_stops_compiling(kind):
    def scenario(jit):
        seen, recent, stack, rows, table = set(), collections.deque(maxlen=50), [*range(50)], [], {}
        slices = [slice(k) for k in range(30)]
        step = {
            "set": lambda x, k: seen.add(k) or len(seen),
            "deque": lambda x, k: recent.append(x) or len(recent),
            "stack": lambda x, k: stack.pop(),
            "sum": lambda x, k: rows.append(x) or sum(row * 2 for row in rows),
            "cat": lambda x, k: rows.append(x) or torch.cat(rows).sum(),
            "table": lambda x, k: table.setdefault(k, x) * len(table),
            "slice": lambda x, k: sum(stack[slices[k]]),
            "identity": lambda x, k: table.setdefault(x, k),
        }[kind]
        f = jit(lambda x, k: x * 2 + step(x + 1 if kind != "identity" else x, k))
        for k in range(30):
            yield f(vector(k), k), seen, recent, stack

    agrees(scenario)()


def test_the_limit_of_variants_warns_once_and_names_the_guard():
    f = llvmjit.compile(lambda x, holder: x + holder.value, backend="eager")
    classes = [type(f"Holder{n}", (), {"value": n}) for n in range(24)]
    with pytest.warns(RuntimeWarning, match="has the type Holder") as caught:
        for cls in classes:
            assert f(vector(0), cls()).equal(vector(cls.value))
    assert len(caught) == 1


@pytest.mark.parametrize(
    "use",
    [
        lambda box, table: box.weight,
        lambda box, table: box.method(),
        lambda box, table: table.get(box, 1),
        lambda box, table: table.get(box.weight, 1),
        lambda box, table: box in {box},
        lambda box, table: isinstance(box, collections.abc.Sized),
        lambda box, table: box.getter(box),
    ],
)
def test_guards_keep_no_object_alive(use):
    class Box:
        def method(self):
            return self.weight * 2

    f = llvmjit.compile(lambda x, box, table: x + use(box, table), backend="eager")
    box = Box()
    box.weight, box.getter = vector(1), operator.attrgetter("weight")
    for k in range(2):
        f(vector(k), box, {})
    assert llvmjit.stats()["graph_runs"] > 0
    references = [weakref.ref(box), weakref.ref(box.weight), weakref.ref(Box)]
    del box, Box
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
