"""Random programs with control flow and effects, whose state changes between calls."""

import collections
import contextlib
import os
import random
import textwrap
import types

import pytest
import torch
from scenarios import attempt, snapshot, vector

import llvmjit

SEEDS = int(os.environ.get("LLVMJIT_TEST_SEEDS", "40"))

# In a template, N is an integer, T a tensor, C a condition and B a block.
TEMPLATES = {
    "N": [
        *("n", "m", "0", "2", "5", "a.count", "b.count", "G", "cell", "Box.shared", "len(row)"),
        *("row[0]", "row[-1]", "len(table)", "x.shape[0]", "slots.value", "len(log) % 3"),
        *("({N} + {N})", "({N} - {N})", "({N} * {N} % 7)", "(9 // {N})", "min({N}, {N})"),
        *("table.get({N} % 3, 4)", "table[{N} % 3]", "int({T}.sum() % 5)", "bump({N})"),
        *("sum(i + n for i in row)", "({N} if {C} else {N})", "a.doubled", "next(ticks)"),
    ],
    "T": [
        *("x", "y", "x", "y", "a.tensor", "b.tensor", "({T} + {T})", "({T} * {N} % 11)"),
        *("({T} - {N})", "{T}.flip(0)", "{T}[torch.tensor([{N} % 4, 0, 1])]", "sum(pieces({T}))"),
    ],
    "C": [
        *("flag", "a is b", "row", "torch.is_grad_enabled()", "hasattr(a, 'extra')"),
        *("{N} > {N}", "{N} % 2", "{T}.sum() > 9", "{N} in seen", "not {C}", "({C} and {C})"),
    ],
    "S": [
        *("n = {N}", "m += {N}", "x = {T}", "y = {T}", "a.count = {N}", "b.count += 1"),
        *("G = {N}", "cell = {N}", "Box.shared = {N}", "slots.value = {N}", "a.extra = {N}"),
        *("del b.extra", "a.tensor = {T} + 1", "b.tensor.add_(1)", "log.append({N})"),
        *("log.append({T} * 1)", 'log.append(f"{{{N}}}!")', "row[-1] = {N}", "row.reverse()"),
        *("table[{N} % 3] = {N}", "table.pop({N} % 3, None)", "seen.add({N} % 4)", "n, m = m, n"),
        *("recent.append({N})", "log.append(list(table.items()))", "llvmjit.graph_break()"),
        *("a, b = b, a", "a = Box({N}, {T} + 1)", "log.append(a)", "assert {C}, {N}"),
        *("row = [*row[:2], {N}]", "if {C}: return x, n", "if {C}: raise KeyError({N})"),
    ],
    "K": [
        "if {C}:\n{B}\nelse:\n{B}",
        "for m in range({N} % 3):\n{B}",
        "for y in pieces({T}):\n{B}\n    if {C}: break",
        "for n in [{N}, {N}]:\n    if {C}: continue\n{B}",
        "for m, n in dict(table).items():\n{B}",
        "try:\n{B}\nexcept (LookupError, AssertionError) as e:\n    log.append(type(e))\n{B}",
        "try:\n{B}\nfinally:\n{B}",
        "with scope({N}) as m:\n{B}",
        "with torch.no_grad():\n{B}",
        "match {N} % 3, row:\n  case 0, [n, *_]:\n{B}\n  case _:\n{B}",
    ],
}

PROGRAM = """
G = 1
log, table, seen, recent = [], {{0: 1}}, set(), collections.deque(maxlen=2)
ticks = iter(range(10**6))

class Box:
    shared = 2
    def __init__(self, count, tensor):
        self.count, self.tensor = count, tensor
    @property
    def doubled(self):
        return self.count * 2

class Slots:
    __slots__ = ("value",)
slots = Slots()
slots.value = 3

def pieces(x):
    try:
        yield x + 1
        yield x * 2
    finally:
        log.append("closed")

@contextlib.contextmanager
def scope(n):
    try:
        yield n + 1
    except ArithmeticError:
        log.append("swallowed")

def make():
    cell = 1
    def bump(by):
        nonlocal cell
        cell = (cell + by) % 9
        return cell
    def f(x, n, flag, a, b, row):
        global G
        nonlocal cell
        y, m = x + 1, 1
{body}
        return x + y, n, m, cell, a
    return f
"""


class Writer(dict):
    """Fills the holes of a template, with simpler choices as it goes deeper."""

    def __init__(self, rng, depth=0):
        self.rng, self.depth = rng, depth

    def __missing__(self, hole):
        if hole == "B":
            return textwrap.indent(self.block(self.rng.randint(1, 3)), "    ")
        options = [t for t in TEMPLATES[hole] if self.depth < 4 or "{" not in t or hole == "S"]
        return self.rng.choice(options).format_map(Writer(self.rng, self.depth + 1))

    def block(self, length):
        kinds = "SSK" if self.depth < 3 else "S"
        return "\n".join(self[self.rng.choice(kinds)] for _ in range(length))


def observe(source, seed, jit):
    scope = {"collections": collections, "contextlib": contextlib}
    scope |= {"torch": torch, "llvmjit": llvmjit}
    exec(source, scope)
    world, rng = types.SimpleNamespace(**scope), random.Random(seed)
    f = jit(world.make())
    boxes = [world.Box(k, vector(k)) for k in range(2)]
    n, flag, a, b, row = 2, True, *boxes, [1, 2]
    for k in range(12):
        match rng.randrange(10):
            case 0 | 1:
                n = rng.randrange(-2, 6)
            case 2:
                flag = not flag
            case 3:
                a, b = rng.choices(boxes, k=2)
            case 4:
                row = [rng.randrange(5) for _ in range(rng.randrange(4))]
            case 5:
                scope["G"] = world.table[k % 3] = world.Box.shared = a.count = k
        result = attempt(f, vector(k), n, flag, a, b, row)
        state = [scope["G"], world.Box.shared, world.slots.value, world.table, world.seen]
        result = type(result) if isinstance(result, Exception) else result
        yield snapshot(
            [result, state, world.log, world.recent, boxes, row, torch.is_grad_enabled()]
        )
        world.log.clear()


@pytest.mark.filterwarnings("ignore:llvmjit runs the code")
@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_program(seed):
    body = Writer(random.Random(seed)).block(5)
    source = PROGRAM.format(body=textwrap.indent(body, " " * 8))
    expected = list(observe(source, seed, lambda f: f))
    for k, seen in enumerate(observe(source, seed, llvmjit.compile(backend="eager"))):
        assert seen == expected[k], f"call {k} of:\n{body}"
