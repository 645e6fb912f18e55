"""Generates random tensor programs from a seed.

A program grows by one statement at a time, and a statement is kept if eager accepts it for every
set of arguments. Elements are small whole numbers, so most results are exact in any order of
summation. The others are *inexact*, and never reach an operator that would magnify their rounding.
"""

import ctypes
import math
import mmap
import random
import re
from dataclasses import dataclass

import torch
import torch.nn.functional as F

CALLS = 4
MAX_ELEMENTS = 600_000
DTYPES = ["float32"] * 8 + ["float64", "int64", "int64", "int32", "int16", "int8", "uint8"]
DTYPES += ["bool", "float16", "bfloat16"]
#: Whole numbers are exact well beyond these, so that a product or a sum of them is too.
LIMITS = {torch.bfloat16: 64, torch.float16: 512, torch.float32: 4096, torch.float64: 4096}
LENGTHS = [
    [0, 1, 1, 2, 3, 4, 5],
    [2, 3, 4, 5, 6, 8],
    [1, 3, 7, 12, 16, 17, 33],
    [2, 5, 16, 31, 64, 70, 130],
    [2, 3, 10, 67, 256, 300, 1100],
    [1, 2, 3, 20, 4100, 20_000, 70_001],
]

# In a statement, X is a variable, Y and Z broadcast to it, and L has its sizes and dtype. M is a
# mask for it, I a vector of positions along D, and G such positions in X's own shape. D and E are
# dimensions, S is a list of them, N the size along D, P a permutation, K a small number, Q a
# subscript and T a dtype.
VIEWS = """
    X[Q] ; X[Q] ; X[Q] ; X.transpose(D, E) ; X.permute(P) ; X.unsqueeze(D) ; X.squeeze(D)
    X.flatten() ; X.flatten(D) ; X.flatten(0, D) ; X.reshape(-1, N) ; X.reshape(N, -1)
    X.reshape(K, -1) ; X.unflatten(D, (-1, K)) ; X.unflatten(D, (K, -1)) ; X.diagonal(K - 2, D, E)
    X.unfold(D, K, K) ; X.chunk(2, D)[-1] ; X.narrow(D, N // 2, N - N // 2) ; X.select(D, -1)
    X.unsqueeze(0).expand(K, *X.shape) ; Y.expand_as(X) ; X.detach() ; X.contiguous()
    X.split([1, N - 1], D)[1] ; X.movedim(D, -1) ; X.mT.contiguous()
"""
MOVES = """
    X.clone() ; X.flip(D) ; X.roll(K, D) ; X.repeat_interleave(K, D) ; X.tile(K) ; X.tril(K - 2)
    torch.cat([X, L], D) ; torch.cat([L, X.narrow(D, 0, 1), X], D) ; torch.stack([X, L], D)
    F.pad(X, (K, K)) ; F.pad(X, (K, -1, 0, K), value=1) ; F.pad(X, (1, 1), mode="reflect")
    F.pad(X, (K, 0, 1, K), mode="replicate") ; X.index_select(D, I) ; X.gather(D, G)
    X[I0] ; X.movedim(D, -1)[..., I] ; F.embedding(I0, X) ; X.scatter(D, G, L)
    X.scatter_add(D, G, L) ; X.index_add(D, I, L.index_select(D, I)) ; X.index_fill(D, I, K)
    X.slice_scatter(L.narrow(D, 1, N - 1), D, 1) ; X.select_scatter(L.select(D, 0), D, -1)
    torch.zeros_like(X) ; torch.full_like(X, K) ; X.new_ones(N) ; torch.arange(N)
    F.max_pool2d(X, 3, K, 1) ; F.max_pool2d(X, 2) ; F.interpolate(X, scale_factor=2.0)
    torch.stack([X, L], -1).flatten(-2) ; torch.stack([L, X, L], -1) ; F.pixel_shuffle(X, 2)
    X.repeat_interleave(K + 1, -1) ; X.permute(P).contiguous() ; X.clone().transpose_(D, E)
"""
SMOOTH = """
    X + Y ; X + Y ; X - Y ; X * K ; X + N ; -X ; X.abs() ; X.relu() ; torch.maximum(X, Y)
    torch.where(M, X, Y) ; X.masked_fill(M, K) ; X.clamp(-K, K) ; X.amax(S) ; X.amin(D, True)
    X - X.amax(S, True) ; X.max()
"""
EXACT = """
    X * Y ; X * Y + Z ; X > Y ; X == K ; X.to(T) ; X.to(T) ; X % K ; X // K ; X & Y ; ~X
    X.sum(S) ; X.sum(S) ; X.sum(S, True) ; X.sum() ; X - X.sum(S, True) % 5 ; (X * Y).sum(D)
    X.argmax(D) ; X.argmin() ; X.max(D).indices ; X.min(D, True).values ; M.any(D) ; M.all()
    X.sign().prod(D) ; X.cumsum(D) ; X.sort(dim=D, stable=True).indices ; X.sort(D).values
    X @ L.mT ; X.mT @ L ; X.cummax(D).values ; X.scatter_reduce(D, G, L, "amax") ; X[M]
"""
INEXACT = """
    X.softmax(D) ; X.softmax(D) ; X.log_softmax(D) ; X.logsumexp(S) ; X.mean(S) ; X.tanh()
    X - X.mean(S, True) ; X.var(D, correction=0) ; X.sigmoid() * Y ; X.sin() ; F.gelu(X)
    F.layer_norm(X, X.shape[-1:]) ; F.avg_pool2d(X, 3, K, 1) ; X.norm(dim=D)
"""
WRITES = """
    X.add_(Y) ; X.add_(Y) ; X.sub_(K) ; X.mul_(Y) ; X.copy_(Y) ; X.copy_(L) ; X.fill_(K)
    X.zero_() ; X.neg_() ; X.clamp_(-K, K) ; X.masked_fill_(M, K) ; X[Q] = K ; X[Q] += 1
    X[Q0] = L[Q0] ; X[Q0] *= L[Q0] ; X[M] = K ; X[I0] = K ; X.scatter_(D, G, L)
    X.scatter_add_(D, G, L) ; X.index_add_(D, I, L.index_select(D, I)) ; X.index_fill_(D, I, K)
    X.index_put_((I0,), L[I0], accumulate=True) ; X.cumsum_(D) ; X.tril_() ; X.copy_(X.flip(D))
    X.narrow(D, 1, N - 1).copy_(X.narrow(D, 0, N - 1) + 1) ; X.sub_(X.amax(S, True))
    X.copy_(X.transpose(D, E).clone()) ; torch._foreach_add_([X], [L])
    torch.sub(L, Y, out=X) ; X.random_(3) ; X.add_(Y.max().item())
"""
FAMILIES = {VIEWS: 5, MOVES: 4, SMOOTH: 4, EXACT: 4, INEXACT: 2, WRITES: 5}


def fenced(count, dtype, at_end):
    """Memory that starts or ends at a page that cannot be read."""
    size, page = count * dtype.itemsize, mmap.PAGESIZE
    if not size:
        return torch.empty(0, dtype=dtype)
    inside = -(-size // page) * page
    memory = mmap.mmap(-1, inside + 2 * page)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for fence in (start, start + page + inside):
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence), ctypes.c_size_t(page), 0)
    offset = page + (inside - size if at_end else 0)
    return torch.frombuffer(memory, dtype=dtype, count=count, offset=offset)


@dataclass
class Input:
    #: For each dimension, which of the program's lengths it has.
    dims: list[int]
    dtype: torch.dtype
    #: The dimensions from the innermost in memory, each with the gap between its elements.
    layout: list[tuple[int, int]]

    def draw(self, lengths, call):
        sizes, strides, stride = [lengths[dim] for dim in self.dims], [0] * len(self.dims), 1
        for dim, step in self.layout:
            strides[dim] = stride * step
            stride = strides[dim] * max(sizes[dim], 1) or stride
        extent = 1 + sum((size - 1) * step for size, step in zip(sizes, strides, strict=True))
        memory = fenced(extent if all(sizes) else 0, self.dtype, at_end=call % 2)
        memory.copy_(torch.randint(-3 if self.dtype.is_signed else 0, 4, memory.shape))
        return memory.new_empty(0).set_(memory.untyped_storage(), 0, sizes, strides)


def overlaps_itself(tensor):
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * max(size - 1, 0)
    return False


class Program:
    def __init__(self, seed):
        self.seed = seed
        self.random = rng = random.Random(seed)
        self.dynamic = rng.random() < 0.35
        rank = rng.choice([1, 2, 2, 2, 3, 3, 4])
        first = self._lengths([None] * rank)
        varies = [self.dynamic and length > 1 and rng.random() < 0.7 for length in first]
        nearby = [length + 6 * v for length, v in zip(first, varies, strict=True)]
        far = self._lengths(
            [None if v else length for length, v in zip(first, varies, strict=True)]
        )
        self.lengths = [first, nearby, first, far]
        self.inputs = [self._input(rank, number) for number in range(rng.randint(1, 3))]
        self.statements, self.inexact = [], set()
        self._replay()
        wanted = rng.choice([2, 4, 6, 9, 14, 22])
        # Programs that lean to some families go deeper than an even mix does.
        self.weights = [weight * rng.choice([0.2, 1, 1, 3]) for weight in FAMILIES.values()]
        for _ in range(wanted * 12):
            if len(self.statements) < wanted:
                self._grow()
        text = " ".join(self.statements)
        self.results = [
            name
            for name in self._names()
            if rng.random() < (0.9 if len(re.findall(rf"\b{name}\b", text)) == 1 else 0.15)
        ]
        self.parameters = [f"v{number}" for number in range(len(self.inputs))]
        if rng.random() < 0.2:
            # An index that is out of range in one call, when eager has made only some writes.
            self.statements.insert(rng.randint(0, len(self.statements)), "v98 = v99.gather(0, v99)")
            self.parameters.append("v99")
            self.results.append("v98")

    def arguments(self, call):
        index = torch.tensor([0, 2 if call == 2 else 1])
        return [*self._draw(call), index][: len(self.parameters)]

    def _draw(self, call):
        torch.manual_seed(call)
        return [spec.draw(self.lengths[call], call) for spec in self.inputs]

    def source(self):
        parameters = ", ".join(self.parameters)
        lines = [*self.statements, f"return [{', '.join(self.results)}]"]
        return f"def program({parameters}):\n" + "".join(f"    {line}\n" for line in lines)

    def function(self):
        scope = {"torch": torch, "F": F}
        exec(self.source(), scope)
        return scope["program"]

    def __str__(self):
        inputs = [(tuple(x.shape), x.stride(), x.dtype) for x in self.arguments(0)]
        return f"seed {self.seed}, dynamic={self.dynamic}, {inputs}\n{self.source()}"

    def _lengths(self, fixed):
        while True:
            pool = self.random.choice(LENGTHS)
            for _ in range(20):
                lengths = [self.random.choice(pool) if n is None else n for n in fixed]
                if math.prod(max(length, 1) for length in lengths) <= MAX_ELEMENTS // 3:
                    return lengths

    def _input(self, rank, number):
        rng = self.random
        dims = list(range(rank))
        if number and rng.random() < 0.4:
            dims = rng.sample(dims, rng.randint(0, rank))
        order = list(reversed(range(len(dims))))
        if rng.random() < 0.3:
            rng.shuffle(order)
        layout = [(dim, rng.choice([1] * 15 + [0, 2, 3])) for dim in order]
        return Input(dims, getattr(torch, rng.choice(DTYPES)), layout)

    def _replay(self):
        self.scopes = []
        for call in range(CALLS):
            scope = {f"v{number}": x for number, x in enumerate(self._draw(call))}
            exec("\n".join(self.statements), {"torch": torch, "F": F}, scope)
            self.scopes.append(scope)

    def _names(self, exact=False):
        return [name for name in self.scopes[0] if not (exact and name in self.inexact)]

    def _grow(self):
        rng = self.random
        (family,) = rng.choices(list(FAMILIES), self.weights)
        template = rng.choice(re.split(r" ; |\n +", family.strip()))
        # Sums of many inexact terms, as in a scatter, would need a tolerance of their own.
        exact = family in (EXACT, INEXACT, WRITES) or "_add" in template
        names = self._names(exact)
        name = rng.choice(names[-2:] if rng.random() < 0.5 else names)
        if family is WRITES and not all(self._is_writable(scope, name) for scope in self.scopes):
            return
        text = self._fill(template, name, names, copies=family is WRITES)
        target = name if family is WRITES else f"v{len(self.scopes[0])}"
        statement = text if family is WRITES else f"{target} = {text}"
        inexact = family is INEXACT or bool(self.inexact & set(re.findall(r"v\d+", text)))
        if all(self._accepts(statement, scope, target, inexact) for scope in self.scopes):
            self.statements.append(statement)
            self.inexact |= {target} if inexact else set()
        elif family is WRITES:
            self._replay()
        else:
            for scope in self.scopes:
                scope.pop(target, None)

    def _is_writable(self, scope, name):
        """A write to elements that overlap, or to an input that has such, runs uncompiled."""
        storage = scope[name].untyped_storage()
        inputs = [scope[f"v{number}"] for number in range(len(self.inputs))]
        bases = [base for base in inputs if base.untyped_storage() is storage]
        return not any(map(overlaps_itself, [scope[name], *bases]))

    @staticmethod
    def _accepts(statement, scope, target, inexact):
        try:
            exec(statement, {"torch": torch, "F": F}, scope)
        except (RuntimeError, IndexError, ValueError, TypeError, AssertionError):
            return False
        value = scope[target]
        if value.numel() > MAX_ELEMENTS or value.dim() > 5:
            return False
        if inexact and value.dtype not in (torch.float32, torch.float64):
            return False
        if not value.numel():
            return True
        least, most = value.aminmax()
        return max(-float(least), float(most)) <= (
            64 if inexact else LIMITS.get(value.dtype, 2**20)
        )

    def _fill(self, template, name, names, copies):
        rng, x = self.random, self.scopes[0][name]
        rank = max(x.dim(), 1)
        dim = rng.randrange(rank)

        def fitting(whole):
            choices = [f"{name}.flip({rng.randrange(rank)})"]
            for other in names:
                for form in (other, f"{other}.transpose(0, -1)"):
                    if all(self._fits(eval(form, {}, s), s[name], whole) for s in self.scopes):
                        choices.append(form)
            text = rng.choice(choices)
            # Eager leaves the result undefined if a source overlaps what is written.
            shares = eval(text.split(".")[0], {}, self.scopes[0]).untyped_storage()
            return f"{text}.clone()" if copies and shares is x.untyped_storage() else text

        def positions(along):
            size = f"{name}.shape[{along}]"
            count = rng.choice([size, "3", "20"])
            return f"(torch.arange({count}) * {rng.choice([1, 3, 7])} % {size})"

        def subscript():
            parts = [":", ":", "1:", ":-1", "::2", "1::3", "0", "-1", ":2", "-3:", "None", "1:-1"]
            return ", ".join(rng.choices(parts, k=rng.randint(1, rank)))

        def mask():
            other = fitting(False)
            if other.split(".")[0] in self.inexact:
                return f"torch.ones_like({name}, dtype=torch.bool).tril()"
            return f"({other} > {rng.randint(-1, 2)})"

        def spread():
            other = fitting(True)
            if other.split(".")[0] in self.inexact:
                return f"torch.zeros_like({name}, dtype=torch.int64)"
            return f"({other}.long() * 5 % {name}.shape[{dim}])"

        shared_subscript = subscript()
        holes = {
            "X": lambda: name,
            "Y": lambda: fitting(False),
            "Z": lambda: fitting(False),
            "L": lambda: fitting(True) + ("" if name in self.inexact else f".to({x.dtype})"),
            "M": mask,
            "I": lambda: positions(dim),
            "I0": lambda: positions(0),
            "G": spread,
            "D": lambda: dim,
            "E": lambda: rng.randrange(rank),
            "S": lambda: rng.sample(range(rank), rng.randint(1, min(rank, 2))),
            "N": lambda: f"{name}.shape[{dim}]",
            "P": lambda: rng.sample(range(x.dim()), x.dim()),
            "K": lambda: rng.randint(1, 3),
            "Q": subscript,
            "Q0": lambda: shared_subscript,
            "T": lambda: "torch." + rng.choice([t for t in DTYPES if t != "uint8"]),
        }
        if name not in self.inexact:
            names = [other for other in names if other not in self.inexact or "L" not in template]
        return re.sub(r"\b(?!F\b)[A-Z]0?\b", lambda hole: str(holes[hole[0]]()), template)

    @staticmethod
    def _fits(value, like, whole):
        if whole or value.dim() > like.dim():
            return value.shape == like.shape
        return all(a in (1, b) for a, b in zip(value.shape[::-1], like.shape[::-1], strict=False))
