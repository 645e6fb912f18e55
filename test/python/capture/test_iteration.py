"""Iterators and generators, also when a break falls in the middle of one."""

import collections
import contextlib
import functools
import itertools
import operator
import sys
import types

import pytest
import torch
from scenarios import agrees, attempt, vector

import llvmjit

ITERABLES = {
    "list": lambda x: [x, x + 1, x + 2],
    "tuple": lambda x: (x, x + 1, x + 2),
    "reversed": lambda x: reversed([x, x + 1, x + 2]),
    "deque": lambda x: collections.deque([x, x + 1, x + 2]),
    "keys": lambda x: {1: x, 2: x, 3: x},
    "values": lambda x: {1: x, 2: x + 1, 3: x + 2}.values(),
    "reversed_items": lambda x: reversed({1: x, 2: x + 1, 3: x + 2}.items()),
    "ordered": lambda x: collections.OrderedDict(a=x, b=x + 1, c=x + 2).items(),
    "set": lambda x: {1, 2, 3},
    "string": lambda x: "abc",
    "rows": lambda x: x,
    "zip": lambda x: zip([x, x + 1, x + 2], "abc", strict=True),
    "enumerate": lambda x: enumerate([x, x + 1, x + 2], 4),
    "map": lambda x: map(torch.neg, [x, x + 1, x + 2]),
    "filter": lambda x: filter(None, [1, 0, 2, 3]),
    "chain": lambda x: itertools.chain([x, x + 1], [x + 2, x + 3]),
    "islice": lambda x: itertools.islice([x, x + 1, x + 2, x + 3], 1, None),
    "product": lambda x: itertools.product([x, x + 1], [1, 2]),
    "pairwise": lambda x: itertools.pairwise([x, x + 1, x + 2, x + 3]),
    "cycle": lambda x: itertools.islice(itertools.cycle([x, x + 1]), 5),
    "longest": lambda x: itertools.zip_longest([x, x + 1, x + 2], [1], fillvalue=x),
    "combinations": lambda x: itertools.combinations([x, x + 1, x + 2], 2),
    "generator": lambda x: (x + i for i in [1, 2, 3]),
}


@pytest.mark.parametrize("kind", ITERABLES)
def test_a_loop_goes_on_after_a_break(kind):
    def scenario(jit):
        @jit
        def f(x):
            seen = []
            for item in ITERABLES[kind](x):
                seen.append(item)
                if len(seen) == 2:
                    llvmjit.graph_break()
            return seen, x * 2

        for k in range(3):
            yield f(vector(k))

    agrees(scenario)()


@agrees
def test_a_dict_that_changes_while_a_broken_loop_reads_it(jit):
    @jit
    def f(x, table, grows):
        for key, value in table.items():
            llvmjit.graph_break()
            x = x * 2 + value
            table[key + 10 if grows else 2] = 7.0
        return x

    for k in range(6):
        yield attempt(f, vector(k), {1: 1.0, 2: 2.0}, k % 2 == 1)


@agrees(fullgraph=True)
def test_new_iterators_and_frozen_sets_escape(jit):
    @jit
    def f(x, box):
        items = iter([x, x + 1, x + 2])
        next(items)
        return items, frozenset([box, 1]), functools.partial(torch.add, other=x * 2)

    box = object()
    for k in range(3):
        items, frozen, add = f(vector(k), box)
        yield list(items), frozen == {box, 1}, add(vector(1))


@agrees(fullgraph=True)
def test_an_abandoned_generator_cleans_up_at_once(jit):
    log = []

    def numbers():
        try:
            with torch.no_grad():
                yield 1
                yield 2
        finally:
            log.append("closed")

    @jit
    def f(x):
        for n in numbers():
            x = x + n
            break
        log.append(torch.is_grad_enabled())
        return x * len(log[-2:])

    for k in range(3):
        yield f(vector(k)), log


@agrees
def test_a_variable_that_is_not_read_again_keeps_its_object(jit):
    log = []

    class Resource:
        def __del__(self):
            log.append("released")

    @jit
    def f(x):
        resource = Resource()  # noqa: F841
        llvmjit.graph_break()
        log.append("used")
        return x + 1

    for k in range(3):
        yield f(vector(k)), log


@agrees(fullgraph=True)
def test_a_replaced_attribute_is_finalized_at_once(jit):
    log, holder = [], types.SimpleNamespace()

    class Resource:
        def __del__(self):
            log.append("released")

    @jit
    def f(x):
        log.append("before")
        holder.resource = None
        log.append("after")
        return x + 1

    for k in range(3):
        holder.resource = Resource()
        yield f(vector(k)), log


@pytest.mark.parametrize("breaks", [False, True])
def test_send_throw_and_close_through_yield_from(breaks):
    def scenario(jit):
        log = []

        def inner(x):
            try:
                while True:
                    try:
                        x = x + (yield x)
                    except KeyError:
                        log.append("caught")
                        x = -x
                    except IndexError:
                        return x * 3
                    if breaks:
                        llvmjit.graph_break()
            finally:
                log.append("inner done")

        def outer(x):
            x = yield from inner(x)
            yield from inner(x)

        @jit
        def f(x):
            g = outer(x)
            seen = [next(g), g.send(2), g.throw(KeyError("a")), g.throw(IndexError), g.send(x)]
            g.close()
            return seen, next(g, "end")

        for k in range(3):
            yield f(vector(k)), log

    agrees(scenario, fullgraph=not breaks)()


@agrees(fullgraph=True)
def test_a_generator_handles_its_own_exceptions(jit):
    def handling():
        try:
            raise KeyError
        except KeyError:
            yield sys.exception()
            try:
                yield
            except ValueError as thrown:
                yield thrown.__context__
        yield sys.exception()

    @jit
    def f(x):
        generator = handling()
        try:
            raise IndexError
        except IndexError:
            first = next(generator)
        return x + 1, first, next(generator), generator.throw(ValueError), next(generator)

    for k in range(3):
        yield f(vector(k)), sys.exception()


@agrees(fullgraph=True)
def test_generator_context_managers(jit):
    log = []

    @contextlib.contextmanager
    def scope(name):
        log.append(name)
        try:
            yield len(name)
        except KeyError:
            log.append("swallowed")
        finally:
            log.append("left")

    @jit
    def f(x, key):
        with contextlib.ExitStack() as stack, scope("ab") as n, contextlib.suppress(IndexError):
            stack.callback(log.append, "callback")
            x = x * n + stack.enter_context(scope("abc"))
            x = x + {0: [1], 1: []}[key][0]
        return x

    for k in range(7):
        yield f(vector(k), k % 3), log


@agrees(fullgraph=True)
def test_iterator_tools_are_lazy(jit):
    log = []

    def naturals():
        for n in itertools.count():
            log.append(n)
            yield n

    def first(count, items):
        return list(itertools.islice(items, count))

    @jit
    def f(x):
        skipped = naturals()
        next(itertools.islice(skipped, 3, 3), None)
        return (
            x + next(skipped),
            first(2, itertools.pairwise(naturals())),
            first(2, itertools.cycle(naturals())),
            first(3, itertools.zip_longest(naturals(), "a")),
            list(itertools.takewhile(lambda n: n < 3, naturals())),
            first(2, itertools.dropwhile(lambda n: n < 3, naturals())),
            first(2, itertools.filterfalse(lambda n: n % 2, naturals())),
            list(itertools.compress(naturals(), [1, 0, 1])),
            list(itertools.accumulate([x, x], operator.mul)),
            list(map(next, [iter([1]), iter([]), iter([2])])),
        )

    for k in range(2):
        yield f(vector(k)), log


@agrees(fullgraph=True)
def test_extend_keeps_what_came_before_an_error(jit):
    @jit
    def f(x, target):
        with contextlib.suppress(ZeroDivisionError):
            target.extend(x * (6 // n) for n in (1, 2, 0))
        unique = []
        unique.extend(n for n in (1, 1, 2) if n not in unique)
        return unique

    for k in range(3):
        target = []
        yield f(vector(k), target), target
